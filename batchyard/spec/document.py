"""Read a YAML file into plain values, remembering the line of every key."""

import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ruamel.yaml.error import MarkedYAMLError, YAMLError

from batchyard.errors import InputError, Problem
from batchyard.host import relative_path
from batchyard.spec.yaml_nodes import MAX_DEPTH, MAX_VALUES, TAG, Node, compose

KeyPath = tuple[str | int, ...]

MAX_BYTES = 1_000_000
MAX_TEXT = 10_000_000
MAX_MERGED_KEYS = 400_000
_MAX_DIGITS = 3_500  # Python does not print a whole number that is much longer.
_SURROGATE = re.compile("[\ud800-\udfff]")


class WrittenFloat(float):
    """A number that remembers how it was written, so that a key that takes text gets `1.10` and not `1.1`."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text.replace("_", ""))
        number.text = text
        return number


@dataclass
class Document:
    """A file's values, and the line of each key."""

    name: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def problem(self, path: KeyPath, message: str) -> Problem:
        known = next((path[:n] for n in range(len(path), -1, -1) if path[:n] in self.lines), None)
        line = None if known is None else self.lines[known]
        return Problem(message, self.name, line, ".".join(map(str, path)))


def read_document(path: Path, *, like_pulumi: bool = False) -> Document:
    """`like_pulumi` reads numbers as the engine hands them to a program: `0777` is 511, `1.10` is 1.1."""
    name = display_path(path)
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(Problem(f"cannot be read: {error.strerror}.", name)) from None
    if len(raw) > MAX_BYTES:
        raise InputError(Problem("is larger than 1 MB. Keep data in a file of its own.", name))
    return parse_document(decode(raw, name), name, like_pulumi=like_pulumi)


def parse_document(text: str, name: str, *, like_pulumi: bool = False) -> Document:
    try:
        root = compose(text, name)
    except YAMLError as error:
        raise InputError(_syntax_problem(error, text, name)) from None
    except (ValueError, OverflowError):
        message = "broken YAML: a \\U escape names no character. In a path, use single quotes."
        raise InputError(Problem(message, name)) from None
    document = Document(name, lines={(): 1})
    if root is not None:
        document.data = _Builder(document, like_pulumi).build(root, ())
    return document


def decode(raw: bytes, name: str) -> str:
    """Text as editors save it: UTF-8 with or without a BOM, UTF-16, any line ending."""
    try:
        return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(Problem("is not UTF-8 text. Save the file as UTF-8.", name, line)) from None


def whole_characters(text: str) -> str:
    """JSON writes an emoji as two escapes, a surrogate pair. This joins them, and refuses a half alone."""
    if text.isascii():
        return text
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if half := _SURROGATE.search(joined):
        raise ValueError(
            f"holds \\u{ord(half[0]):x}, which is half of a character or a byte that is not UTF-8. "
            "Write the whole character in UTF-8, or remove it."
        )
    return joined


def display_path(path: Path) -> str:
    relative = relative_path(path)
    return str(path) if relative.startswith("../../") else relative


def _syntax_problem(error: YAMLError, text: str, name: str) -> Problem:
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return Problem("broken YAML: a control character. Remove it.", name, line)
    lines = text.split("\n")
    mark = error.problem_mark
    # An unclosed quote or bracket is noticed later than it is made.
    if error.context_mark is not None and re.search("quoted|flow|simple key", error.context or ""):
        mark = error.context_mark
    source = lines[min(mark.line, len(lines) - 1)]
    if "${{" in source and "flow" in (error.context or ""):
        remedy = "Inside { } or [ ], put quotes around a value that holds ${{ }}."
    elif "\t" in source:
        remedy = "Use spaces, not tabs."
    elif hidden := [n for n, line in enumerate(lines[: mark.line + 1]) if re.search(r"(^ *|:)\xa0", line)]:
        return Problem(
            "broken YAML: a no-break space, as pasted from a web page. Retype it.", name, hidden[0] + 1
        )
    elif source.startswith("```"):
        remedy = "Remove the Markdown fence."
    elif "single document" in (error.context or ""):
        remedy = "Keep one document in the file."
    else:
        remedy = "Check the indentation, close quotes and brackets, and quote values that hold ': '."
    return Problem(f"broken YAML: {error.problem}. {remedy}", name, mark.line + 1)


class _Builder:
    def __init__(self, document: Document, like_pulumi: bool) -> None:
        self.document = document
        self.like_pulumi = like_pulumi
        self.values = self.characters = self.merged_keys = 0

    def build(self, node: Node, path: KeyPath) -> Any:
        self.count(node, len(path))
        if not node.tag.startswith(TAG):
            raise self.error(node, f"YAML reads '{node.tag}' as a tag. Put quotes around the value.")
        if node.is_scalar:
            return self.scalar(node)
        if node.is_mapping:
            pairs = self.pairs(node, len(path))
            return {key: self.child(at, value, (*path, key)) for key, (at, value) in pairs.items()}
        return [self.child(item, item, (*path, i)) for i, item in enumerate(node.value)]

    def child(self, at: Node, value: Node, path: KeyPath) -> Any:
        self.document.lines[path] = at.line
        return self.build(value, path)

    def pairs(self, node: Node, depth: int) -> dict[str, tuple[Node, Node]]:
        if not node.is_mapping:
            raise self.error(node, "'<<' merges mappings only.")
        sources: list[Node] = []
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in zip(node.value[::2], node.value[1::2], strict=True):
            if not key.is_scalar:
                raise self.error(key, "a key must be plain text. Put quotes around a value that holds {{ }}.")
            if key.tag == TAG + "merge":
                sources += [value] if value.is_mapping or value.is_scalar else value.value
            elif (text := self.text(key)) in own:
                raise self.error(
                    key, f"duplicate key '{text}', first on line {own[text][0].line}. Remove one."
                )
            else:
                own[text] = (key, value)
        merged: dict[str, tuple[Node, Node]] = {}
        for source in reversed(sources):  # The first source wins.
            self.count(source, depth + 1)
            merged |= (more := self.pairs(source, depth + 1))
            self.merged_keys += len(more)
            if self.merged_keys > MAX_MERGED_KEYS:
                raise self.error(node, f"its '<<' merges copy more than {MAX_MERGED_KEYS:,} keys. Use fewer.")
        return merged | own

    def text(self, node: Node) -> str:
        self.characters += len(node.value)
        if self.characters > MAX_TEXT:
            raise self.error(node, "its aliases expand to more than 10 MB of text. Use fewer.")
        if node.value.isascii():
            return node.value
        try:
            text = whole_characters(node.value)
        except ValueError as error:
            raise self.error(node, str(error)) from None
        if self.like_pulumi and text != node.value:
            whole = next(char for char in text if char > "\uffff")
            message = f"Pulumi cannot read one character as two \\u escapes. Write \\U{ord(whole):08X}."
            raise self.error(node, message)
        return text

    def scalar(self, node: Node) -> Any:
        kind, text = node.tag.removeprefix(TAG), self.text(node)
        if kind == "null":
            return None
        if kind == "bool":
            return text.lower() in ("true", "yes", "y", "on")  # The last three, only under `%YAML 1.1`.
        try:
            if kind == "int" and len(text) <= _MAX_DIGITS:
                return self.integer(text)
            if kind == "float":
                return float(text.replace("_", "")) if self.like_pulumi else WrittenFloat(text)
        except ValueError:
            pass  # .inf, .nan and the like stay text: JSON cannot carry them
        return text

    def integer(self, text: str) -> int | str:
        if len(text) > 1 and text[0] == "0" and text.isdigit():
            return int(text, 8) if self.like_pulumi else text
        return int(text, 0)

    def count(self, node: Node, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self.error(node, f"is nested more than {MAX_DEPTH} levels deep, or refers to itself.")
        if self.values > MAX_VALUES:
            raise self.error(node, f"its aliases expand to more than {MAX_VALUES:,} values. Use fewer.")

    def error(self, node: Node, message: str) -> InputError:
        return InputError(Problem(message, self.document.name, node.line))
