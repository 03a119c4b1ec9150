"""The ways in which an attempt ends."""

import time
from typing import Any

from batchyard.contract.states import Cause, State


class Ended(Exception):
    """Raised when the attempt is over, for whatever reason, success included.

    `reason` is a sentence for display, `cause` is the code for `batchyard why`, and `log` names the log to read.
    """

    def __init__(
        self,
        reason: str,
        exit_code: int | None = None,
        *,
        state: State = State.FAILED,
        log: str | None = None,
        cause: Cause | None = None,
        at: float | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason, self.exit_code, self.state, self.log, self.cause = reason, exit_code, state, log, cause
        # The time of the failure. When one rank fails the others soon do too, and the earliest is reported.
        self.at = at or time.time()

    def to_message(self) -> list[Any]:
        """The form in which one runner tells another."""
        return [self.reason, self.exit_code, self.state, self.log, self.cause, self.at]

    @staticmethod
    def from_message(message: list[Any]) -> "Ended":
        reason, exit_code, state, log, cause, at = message
        return Ended(reason, exit_code, state=State(state), log=log, cause=cause and Cause(cause), at=at)


class Exited(Ended):
    """A command exited by itself with a code other than 0."""


def success() -> Ended:
    return Ended("", 0, state=State.SUCCEEDED)
