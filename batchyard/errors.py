"""The errors that users see. Anything else that escapes is a bug."""

from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from batchyard.text import some_of

MAX_PROBLEMS = 25
_MAX_COMPARED, _LONGEST_NAME = 200, 150


class BatchyardError(Exception):
    """An operation failed. The message says why and what to do."""


@dataclass(frozen=True)
class Problem:
    """One mistake in what the user wrote, and where it is."""

    message: str
    file: str = ""
    line: int | None = None
    key: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, self.key, self.message) if part)


class InputError(BatchyardError):
    """The input is wrong, and nothing was changed."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = list(dict.fromkeys(Problem(p) if isinstance(p, str) else p for p in problems))
        super().__init__("\n".join(map(str, self.problems)))


def first_problems(problems: Iterable[Problem]) -> list[Problem]:
    """As many as a person would read, and a last line if there are more. The rest are never worked out."""
    found = list(islice(problems, MAX_PROBLEMS + 1))
    if len(found) > MAX_PROBLEMS:
        found[-1] = Problem(
            f"only the first {MAX_PROBLEMS} are shown. Mend them to see more.", found[-1].file
        )
    return found


def suggest(word: str, choices: Iterable[str], noun: str = "choices") -> str:
    """The sentence that follows 'unknown name': its nearest match, or else what there is."""
    by_lower = {choice.lower(): choice for choice in choices}
    # Comparing is slow, so among very many names only the word's neighbours in the alphabet are tried.
    names, word = sorted(by_lower), word.lower()
    start = max(0, min(bisect(names, word) - _MAX_COMPARED // 2, len(names) - _MAX_COMPARED))
    near = names[start : start + _MAX_COMPARED] if len(word) <= _LONGEST_NAME else []
    if close := get_close_matches(word, near, n=1, cutoff=0.7):
        return f"Did you mean '{by_lower[close[0]]}'?"
    if not by_lower:
        return f"There are no {noun}."
    return f"The {noun} are: {some_of(sorted(by_lower.values()), 40)}."
