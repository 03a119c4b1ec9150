"""Run requests in parallel, and wait for a condition with a deadline."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from batchyard.errors import BatchyardError

T = TypeVar("T")
R = TypeVar("R")

THREADS = 64


def each(function: Callable[[T], R], items: Iterable[T], threads: int = THREADS) -> list[R]:
    """`map`, in threads. The first error, or Ctrl-C, cancels the calls that have not begun."""
    rest = iter(items)  # Not a list, so that work begins while a generator still makes later items.
    if len(first := list(islice(rest, 2))) <= 1:
        return [function(item) for item in first]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, chain(first, rest)))
    finally:
        pool.shutdown(cancel_futures=True)


def in_background(function: Callable[[], R]) -> "Future[R]":
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future


def wait_until(done: Callable[[], bool], seconds: float, what: str) -> None:
    limit, pause = time.monotonic() + seconds, 0.05
    while not done():
        if time.monotonic() > limit:
            raise BatchyardError(
                f"gave up after {seconds:.0f}s of waiting for {what}. Run the command again."
            )
        time.sleep(pause)
        pause = min(pause * 1.5, 5)
