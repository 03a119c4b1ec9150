"""Values that are too large for Linux to hand to a program, or for Batch to hand to a task."""

import json
from collections.abc import Iterator, Mapping

from batchyard.spec.document import KeyPath
from batchyard.spec.expressions import is_closed, split
from batchyard.spec.fields import as_text
from batchyard.spec.job import Step
from batchyard.spec.sweep import Dimension, Sweep

# Linux's MAX_ARG_STRLEN, less the closing NUL. It holds for each argument and for each NAME=value.
MAX_STRING = 128 * 1024 - 1
# A trial's params reach its task in one variable, as JSON in base64.
MAX_TRIAL = (MAX_STRING - len("BATCHYARD_TRIAL=")) // 4 * 3
_USE_A_FILE = "Put the text in a file of the job's code, and pass the file's name."


def size_errors(step: Step, swept: Mapping[str, int]) -> Iterator[tuple[KeyPath, str]]:
    """Errors for environment variables and arguments that are longer than Linux allows.

    `swept` has the size of each swept param's longest choice. Input and output paths are not counted, since
    only the node knows them.
    """

    def value_size(name: str) -> int:
        return swept[name] if name in swept else _size(as_text(step.params.get(name, "")))

    def filled(text: str) -> int:
        if "${{" not in text or not is_closed(text):
            return _size(text)
        return sum(
            _size(part) if isinstance(part, str) else value_size(part.name.removeprefix("params."))
            for part in split(text)
        )

    for name in (name for name, value in step.params.items() if isinstance(value, str) and name not in swept):
        if (size := len(f"BATCHYARD_PARAM_{name}=") + value_size(name)) > MAX_STRING:
            yield ("params", name), _too_long("is, with its name,", size, "variable")
    for name, text in step.env.items():
        if (size := len(name) + 1 + filled(text)) > MAX_STRING:
            yield ("env", name), _too_long("is, with its name,", size, "variable")
    for key, command in step.commands().items():
        for index, word in enumerate(command) if isinstance(command, list) else ():
            if (size := filled(word)) > MAX_STRING:
                yield (*key, index), _too_long("is", size, "argument")
    if step.notebook and (size := len(json.dumps(step.params))) > MAX_STRING:
        yield ("params",), _too_long("reach the notebook together, as", size, "argument")


def swept_sizes(sweep: Sweep | None) -> dict[str, int]:
    space = sweep.space if sweep else {}
    return {name: max(map(_size, _texts(each)), default=1) for name, each in space.items()}


def trial_errors(sweep: Sweep) -> Iterator[tuple[KeyPath, str]]:
    longest = {
        name: max(_texts(each), key=lambda text: len(json.dumps(text)), default=(each.choice or [0])[0])
        for name, each in sweep.space.items()
    }
    if (size := len(json.dumps(longest, separators=(",", ":")))) > MAX_TRIAL:
        yield (
            ("sweep", "space"),
            f"one trial's params take up to {size:,} bytes as JSON, and a Batch task can carry {MAX_TRIAL:,}. "
            "Put long texts in files of the job's code, and sweep over the files' names.",
        )


def _texts(dimension: Dimension) -> list[str]:
    return [value for value in dimension.choice or () if isinstance(value, str)]


def _size(text: str) -> int:
    return len(text.encode())


def _too_long(verb: str, size: int, noun: str) -> str:
    return f"{verb} {size:,} bytes, and Linux allows one {noun} less than 128 KiB. {_USE_A_FILE}"
