"""Ask often at first, and less often the longer nothing happens."""

import time
from collections.abc import Callable, Iterator

from batchyard.errors import BatchyardError


class WaitTimeout(BatchyardError, TimeoutError):
    """The time to wait ran out. The runs go on."""


def polls(timeout: float | None, what: str | Callable[[], str], slowest: float = 5) -> Iterator[None]:
    """`what` is awaited. A function is asked for it when the time runs out."""
    started = time.monotonic()
    while True:
        yield
        waited = time.monotonic() - started
        if timeout is not None and waited >= timeout:
            raise WaitTimeout(f"still waiting for {what() if callable(what) else what} after {timeout:g}s.")
        pause = min(slowest, max(0.1, waited / 30))
        time.sleep(pause if timeout is None else min(pause, timeout - waited))
