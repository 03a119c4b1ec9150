"""Parse YAML text into nodes, and stop as soon as it is past a limit."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import ComposerError
from ruamel.yaml.resolver import VersionedResolver

from batchyard.errors import InputError, Problem

MAX_VALUES = 200_000
MAX_DEPTH = 40
TAG = "tag:yaml.org,2002:"
_LONG_TEXT = 20_000


@dataclass(slots=True)
class Node:
    value: Any
    """A scalar's text, a list's items, or a mapping's keys and values in turn."""
    tag: str
    line: int
    is_mapping: bool = False

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.value, str)


def compose(text: str, name: str) -> Node | None:
    """The document's root node. An alias is the same node as its anchor. Broken YAML raises ruamel.yaml's errors."""
    if len(text) > _LONG_TEXT:
        import yaml

        # Long text goes to libyaml first: it reaches the limits in about a second, where ruamel.yaml takes
        # many. But libyaml rejects some valid YAML 1.2, so ruamel.yaml parses whatever it rejects.
        # libyaml would also reject an emoji written as two \u escapes, as JSON writes it. Those are replaced
        # for the check of the limits, and ruamel.yaml then parses the original.
        masked = re.sub(r"\\u[dD](?=[89a-fA-F])", r"\\u4", text)
        with suppress(yaml.YAMLError):
            root = _compose(yaml.parse(masked, yaml.CBaseLoader), name)
            if masked == text:
                return root
    return _compose(YAML(typ="safe", pure=True).parse(text), name)


def _compose(events: Iterable[Any], name: str) -> Node | None:
    """Build nodes from either parser's events, which have the same names and attributes."""
    top = Node([], "", 1)
    parents, anchors, values = [top], {}, 0
    patterns: dict[str, list[tuple[str, re.Pattern[str]]]] = {}

    def plain_tag(text: str) -> str | None:
        for tag, pattern in patterns.get(text[:1], ()):
            if pattern.match(text):
                return tag
        return None

    for event in events:
        kind, line = type(event).__name__, event.start_mark.line + 1
        if kind == "ScalarEvent":
            tag = event.tag if event.tag not in (None, "!") else event.implicit[0] and plain_tag(event.value)
            node = Node(event.value, tag or TAG + "str", line)
        elif kind in ("SequenceStartEvent", "MappingStartEvent"):
            node = Node([], event.tag if event.tag not in (None, "!") else TAG, line, kind[0] == "M")
        elif kind == "AliasEvent":
            if (node := anchors.get(event.anchor)) is None:
                raise ComposerError(None, None, f"found undefined alias {event.anchor!r}", event.start_mark)
        else:
            if kind in ("SequenceEndEvent", "MappingEndEvent"):
                parents.pop()
            elif kind == "DocumentStartEvent" and top.value:
                context = "expected a single document in the stream"
                raise ComposerError(context, None, "but found another document", event.start_mark)
            elif kind == "DocumentStartEvent":
                patterns = VersionedResolver(event.version).versioned_resolver
            continue
        parent = parents[-1]
        values += not parent.is_mapping or len(parent.value) % 2
        if values > MAX_VALUES:
            message = f"holds more than {MAX_VALUES:,} values. Keep data in a file of its own."
            raise InputError(Problem(message, name, line))
        if len(parents) > MAX_DEPTH + 1:
            raise InputError(Problem(f"is nested more than {MAX_DEPTH} levels deep. Flatten it.", name, line))
        parent.value.append(node)
        if kind != "AliasEvent":
            if event.anchor:
                anchors[event.anchor] = node
            if not node.is_scalar:
                parents.append(node)
    return top.value[0] if top.value else None
