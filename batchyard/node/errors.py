"""The ways in which an attempt ends."""

import time
from typing import Any

from batchyard.contract.states import Cause, State


class Ended(Exception):
    """The attempt is over, for `reason`. `log` names the log that shows why; `cause` is for `batchyard why`."""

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
        # When one rank fails the others soon do too, and the first is to blame.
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
