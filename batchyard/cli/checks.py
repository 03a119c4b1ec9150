"""Print the checks of `doctor` and `selftest`."""

from collections.abc import Sequence

import typer

from batchyard.api.checks import Check, Verdict
from batchyard.cli.output import print_json, say

_COLOURS = {Verdict.OK: "green", Verdict.WARNING: "yellow", Verdict.FAILED: "red"}


def show_checks(checks: Sequence[Check], *, as_json: bool) -> None:
    """One line for each check, with its remedy below it. Exits with 1 if any has failed."""
    width = max((len(check.name) for check in checks), default=0)
    if as_json:
        print_json({"checks": checks})
    for check in () if as_json else checks:
        say(f"{check.state:<7}  {check.name:<{width}}  {check.detail}", _COLOURS.get(check.state))
        if check.remedy:
            say(f"{'':<{width + 9}}  -> {check.remedy}")
    if any(check.state == Verdict.FAILED for check in checks):
        raise typer.Exit(1)
