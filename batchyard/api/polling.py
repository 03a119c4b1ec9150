"""Poll often at first, and less often as the wait goes on."""

import time
from collections.abc import Callable, Iterator

from batchyard.errors import BatchyardError


class WaitTimeout(BatchyardError, TimeoutError):
    """The time to wait ran out. The runs go on."""


def polls(timeout: float | None, what: str | Callable[[], str], slowest: float = 5) -> Iterator[None]:
    """Yield once for each poll. `what` names the awaited thing in a timeout's message, and may be a function."""
    started = time.monotonic()
    while True:
        yield
        waited = time.monotonic() - started
        if timeout is not None and waited >= timeout:
            raise WaitTimeout(f"still waiting for {what() if callable(what) else what} after {timeout:g}s.")
        pause = min(slowest, max(0.1, waited / 30))
        time.sleep(pause if timeout is None else min(pause, timeout - waited))
