"""Turn pydantic's errors into sentences in the user's own keys."""

from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from batchyard.errors import MAX_PROBLEMS, InputError, Problem, first_problems, suggest
from batchyard.spec.document import KeyPath, whole_characters
from batchyard.spec.fields import describe

M = TypeVar("M", bound=BaseModel)
Locate = Callable[[KeyPath, str], Problem]

# What Azure ML, SkyPilot and Batch call our keys.
_PEER_KEYS = {
    "command": "run cmd command_line entrypoint script",
    "code": "workdir source source_directory",
    "deadline": "max_wall_clock_time",
    "env": "environment_variables envs environment environment_settings",
    "experiment": "experiment_name",
    "gpus": "accelerators num_gpus gpu",
    "idle": "idle_time_before_scale_down autostop",
    "image": "docker_image image_id container",
    "location": "region",
    "max_duration": "timeout time_limit",
    "max_nodes": "max_instances max_node_count nodes",
    "min_nodes": "min_instances min_node_count",
    "nodes": "num_nodes instance_count node_count nnodes",
    "params": "parameters hyperparameters args",
    "pool": "compute compute_target pool_id cluster",
    "processes_per_node": "process_count_per_instance nproc_per_node",
    "requirements": "pip dependencies",
    "retries": "max_retries max_task_retries max_task_retry_count",
    "slots": "task_slots_per_node",
    "space": "search_space",
    "spot": "use_spot low_priority preemptible",
    "vm_size": "size instance_type sku",
}
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list, as in [a, b]",
    "dict": "a mapping of keys to values",
    "model": "a mapping of keys to values",
}
_BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most", "lt": "less than"}


def parse(model: type[M], data: Any, locate: Locate) -> M:
    """Validate `data`, or raise one error that lists its problems."""
    data = _with_whole_characters(data, (), locate)
    # Pydantic collects every error, at 2 kB each. To bound that, validate the start of each long list or
    # mapping first, and stop if it already has more errors than we would show.
    if (start := _cut(data, 1000)) != data:
        try:
            model.model_validate(start)
        except ValidationError as error:
            if error.error_count() > MAX_PROBLEMS:
                raise _refusal(model, error, locate) from None
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise _refusal(model, error, locate) from None


def _refusal(model: type[BaseModel], error: ValidationError, locate: Locate) -> InputError:
    problems = (
        locate(tuple(part for part in mistake["loc"] if part != "[key]"), _sentence(model, mistake))
        for mistake in error.errors(include_url=False)
    )
    return InputError(*first_problems(problems))


def _cut(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut(item, length) for key, item in islice(value.items(), length)}
    return [_cut(item, length) for item in value[:length]] if isinstance(value, list) else value


def _with_whole_characters(value: Any, path: KeyPath, locate: Locate) -> Any:
    """Apply `whole_characters` to all text, since values from flags, Python or Pulumi skip the YAML reader."""
    if isinstance(value, dict):
        return {
            _with_whole_characters(key, path, locate): _with_whole_characters(item, (*path, key), locate)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_with_whole_characters(item, (*path, index), locate) for index, item in enumerate(value)]
    try:
        return whole_characters(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(locate(path, str(error))) from None


def _sentence(model: type[BaseModel], mistake: ErrorDetails) -> str:
    kind, context, got = mistake["type"], mistake.get("ctx", {}), describe(mistake["input"])
    if kind == "value_error":
        return str(context["error"])
    if kind == "extra_forbidden":
        return _unknown_key(str(mistake["loc"][-1]), _model_at(model, mistake["loc"][:-1]))
    if kind == "missing":
        field = _model_at(model, mistake["loc"][:-1]).model_fields.get(str(mistake["loc"][-1]))
        return f"is required. Add it. {(field and field.description) or ''}".strip()
    if kind == "literal_error":
        return f"must be {context['expected']}, not {got}."
    if kind in ("too_short", "string_too_short"):
        return (
            "must not be empty." if context["min_length"] == 1 else f"needs {context['min_length']} values."
        )
    if kind in ("too_long", "string_too_long"):
        return f"is too long: the limit is {context['max_length']:,}."
    if bound := next((key for key in _BOUNDS if key in context), None):
        return f"must be {_BOUNDS[bound]} {context[bound]}, not {got}."
    if expected := _EXPECTED.get(kind.split("_")[0]):
        return f"must be {expected}, not {got}."
    return f"{got} is not allowed: {mistake['msg'].lower()}."


def _unknown_key(key: str, model: type[BaseModel]) -> str:
    for ours in model.model_fields:
        if key.lower() in _PEER_KEYS.get(ours, "").split():
            return f"unknown key. Did you mean '{ours}'?"
    return f"unknown key. {suggest(key, model.model_fields, 'keys')}"


def _model_at(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    parts = list(path)
    while parts:
        annotation = model.model_fields[str(parts.pop(0))].annotation
        if getattr(annotation, "__origin__", None) in (dict, list):
            parts = parts[1:]  # the user's own name for the item
        model = _model_in(annotation) or model
    return model


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
