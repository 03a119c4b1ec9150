"""Write to the terminal. Users' text is shown as text: never as markup or control codes."""

import codecs
import io
import logging
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import typer

from batchyard.cli.json_text import json_pieces
from batchyard.contract.states import State
from batchyard.text import printable

_COLOURS: dict[str, str] = {
    State.SUCCEEDED: "green",
    State.FAILED: "red",
    State.RUNNING: "cyan",
    State.QUEUED: "yellow",
    State.CANCELLED: "magenta",
}


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    typer.secho(printable(text), fg=colour, err=err)


def prepare_console() -> None:
    """Show warnings in yellow, and write an escape such as \\u2713 for a character that the output cannot encode.

    On Windows, redirected output has a legacy encoding, in which most characters would raise an error.
    """
    if isinstance(sys.stdout, io.TextIOWrapper) and codecs.lookup(sys.stdout.encoding).name != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("batchyard").addHandler(_WARNINGS)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow", err=True)


_WARNINGS = _Warnings()


def colour_of(state: str) -> str | None:
    return _COLOURS.get(state)


def print_json(value: Any) -> None:
    sys.stdout.writelines(json_pieces(value))
    print(flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is wrapped or cut, so ids can be copied and lines searched."""
    header, *cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    if any(header):
        typer.secho("  ".join(map(str.ljust, header, widths)).rstrip(), bold=True)
    for row in cells:
        padded = (
            typer.style(cell, fg=colour_of(cell)) + " " * (width - len(cell))
            if colour_of(cell)
            else cell.ljust(width)
            for cell, width in zip(row, widths, strict=True)
        )
        typer.echo("  ".join(padded).rstrip())


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def repeatedly(show: Callable[[], None], watch: bool) -> None:
    """Call `show` once or, with `watch`, every two seconds until Ctrl-C."""
    with suppress(*([KeyboardInterrupt] if watch else [])):
        while True:
            if not (watch and sys.stdout.isatty()):
                show()
            else:
                with redirect_stdout(frame := _Frame()):  # drawn at once, so that it does not flicker
                    show()
                print(f"\x1b[H\x1b[2J{frame.getvalue()}", end="", flush=True)
            if not watch:
                return
            time.sleep(2)


class _Frame(io.StringIO):
    def isatty(self) -> bool:
        return True
