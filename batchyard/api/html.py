"""HTML tables, for Jupyter. Every value is escaped."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from html import escape
from typing import Any, TypeVar

from batchyard.text import printable

T = TypeVar("T")


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(printable(_text(cell)))}</td>" for cell in row) + "</tr>"
        for row in rows
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


class Table(list[T]):
    """A list of dataclasses that Jupyter shows as a table."""

    def _repr_html_(self) -> str:
        items: list[Any] = self[:200]
        names = [field.name for field in fields(items[0]) if field.repr] if items else []
        more = f"<p>and {len(self) - len(items):,} more</p>" if len(self) > len(items) else ""
        return html_table(names, [[getattr(item, name) for name in names] for item in items]) + more


def _text(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
