"""Convert `inputs` and `outputs`. Literal inputs become params, and data gets a path in a volume."""

from pathlib import Path
from typing import Any

from batchyard.azureml.command import Meaning, Meanings, param
from batchyard.azureml.conversion import DATA_FOLDER, Conversion
from batchyard.azureml.local_files import uploaded_files
from batchyard.azureml.places import DEFAULT_VOLUME, is_remote, place_for, volume_name
from batchyard.azureml.section import Section
from batchyard.spec.fields import Scalar, as_scalar, variable_name

MOST_COPIED_BYTES = 1_000_000_000
_LITERAL_TYPES = ("string", "integer", "number", "boolean")
_DATA_TYPES = ("", "uri_file", "uri_folder", "custom_model", "mlflow_model", "triton_model")


def convert_inputs(inputs: Section, result: Conversion, meanings: Meanings) -> None:
    for name in inputs.data:
        meaning = None
        if isinstance(inputs.get(name), dict):
            meaning = _described_input(inputs.section(name), name, result)
        elif inputs.get(name) is not None:
            meaning = _literal_input(name, literal(inputs, name, inputs.get(name)), result)
        meanings[f"inputs.{name}"] = meaning


def convert_outputs(outputs: Section, result: Conversion, meanings: Meanings) -> None:
    for name in outputs.data:
        output = outputs.section(name)
        _check_output(output)
        is_file = output.word("type") == "uri_file"
        spec, file = _output_keys(output, name, is_file, result) if output.text("path") else (None, name)
        result.job.setdefault("outputs", {})[name] = spec
        # Our outputs are folders, so a file is one inside.
        meanings[f"outputs.{name}"] = Meaning(f"outputs.{name}", file=file if is_file else "")


def literal(section: Section, key: str, value: Any) -> Scalar:
    if isinstance(value, bool):
        section.note(key, f"is kept as the text '{value}', which is how Azure ML passes a boolean.")
        return str(value)
    if isinstance(value, str) and "${{" in value:
        section.edit(key, "holds an expression, and params are plain values. Move it into the command.")
    try:
        return as_scalar(value)
    except ValueError as error:
        raise section.error(key, str(error)) from None


def _literal_input(name: str, value: Scalar, result: Conversion) -> Meaning:
    # Azure ML keeps inputs and the search space apart; here both are params.
    if variable_name(name) in map(variable_name, result.job.get("sweep", {}).get("space", {})):
        name = f"input_{name}"
    result.job.setdefault("params", {})[name] = value
    return param(name, [value])


def _described_input(source: Section, name: str, result: Conversion) -> Meaning | None:
    source.asked |= {"optional", "description"}
    if source.word("type") in _LITERAL_TYPES:
        key = "value" if source.get("value") is not None else "default"
        value = source.get(key)
        return None if value is None else _literal_input(name, literal(source, key, value), result)
    _check_type(source)
    mode = _input_mode(source)
    if not (uri := source.text("path")):
        return None
    path = _remote(source, name, result) if is_remote(uri) else _local(source, name, result)
    result.job.setdefault("inputs", {})[name] = path if mode == "mount" else {"path": path, "mode": mode}
    return Meaning(f"inputs.{name}")


def _check_type(data: Section) -> None:
    if (kind := data.word("type")) == "mltable":
        data.edit("type", "an MLTable is a plain folder here. Put the files that it names into that folder.")
    elif kind not in _DATA_TYPES:
        data.edit("type", f"'{kind}' is unknown, and was read as a file or folder. Check that it is one.")


def _input_mode(source: Section) -> str:
    mode = source.word("mode")
    if mode == "direct":
        source.edit("mode", "the command gets a mounted path, not a URL. Have the code read files from it.")
    elif mode == "rw_mount":
        source.edit("mode", "inputs are read-only. To write there, add an output with `shared: true`.")
    elif mode not in ("", "ro_mount", "mount", "download"):
        source.edit("mode", f"'{mode}' has no equivalent. Check that a plain folder will do.")
    return "copy" if mode.endswith("download") else "mount"


def _remote(data: Section, name: str, result: Conversion) -> str:
    place = place_for(data.text("path"), name)
    result.volumes.setdefault(place.volume, {"type": "blob"})
    data.edit("path", place.remedy)
    return str(place)


def _local(source: Section, name: str, result: Conversion) -> str:
    """Copy the data into the job's folder, which seeds a volume as Azure ML's upload did."""
    assert result.folder
    path = source.folder / source.text("path").removeprefix("file:")
    files = uploaded_files(path) if path.exists() else {}
    if fault := _why_not_copied(files):
        result.volumes.setdefault(DEFAULT_VOLUME, {"type": "blob"})
        source.edit("path", f"{fault}. Run `batchyard upload SRC {DEFAULT_VOLUME}/{name}`.")
        return f"{DEFAULT_VOLUME}/{name}"
    if "/" in name or name.startswith("."):
        raise source.error(None, "is not a name for an input. Use letters, digits and '_'.")
    volume = volume_name(f"{result.folder.name}-data")
    result.volumes[volume] = {"type": "blob", "seed": result.in_project(DATA_FOLDER)}
    result.data |= {f"{name}/{inner}": file for inner, file in files.items()}
    return f"{volume}/{name}" if path.is_dir() else f"{volume}/{name}/{path.name}"


def _why_not_copied(files: dict[str, Path]) -> str | None:
    if not files:
        return "there is no such data beside this file"
    if sum(file.stat().st_size for file in files.values()) > MOST_COPIED_BYTES:
        return "is larger than 1 GB, and was not copied"
    return None


def _check_output(output: Section) -> None:
    output.get("description")
    _check_type(output)
    if (mode := output.word("mode")) == "upload":
        output.note("mode", "outputs are mounted, so files are stored as they are written, not at the end.")
    elif mode not in ("", "rw_mount", "mount"):
        output.edit("mode", f"'{mode}' has no equivalent. Have the code write files to the mounted folder.")
    output.get("version")
    output.left_out({"name": "Nothing is registered. Later jobs read it as {run: <job>, output: <name>}."})


def _output_keys(output: Section, name: str, is_file: bool, result: Conversion) -> tuple[Any, str]:
    """The output's keys, and the name of its file if it is one."""
    if not is_remote(output.text("path")):
        output.edit(
            "path", "is not in Azure, so the output is kept with the run. `batchyard download` gets it."
        )
        return None, name
    path, file = _remote(output, name, result), name
    if is_file and "/" in path:
        path, _, file = path.rpartition("/")
    if "${{" not in path:
        return {"path": path, "shared": True}, file
    path = path.partition("${{")[0].rpartition("/")[0]
    output.edit(
        "path", f"takes no expression here: each run writes to {path}/<job>/<run>/. Tell its readers."
    )
    return path, file
