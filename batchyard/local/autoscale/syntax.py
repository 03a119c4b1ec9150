"""Parse an autoscale formula. Only what Batch documents is accepted."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from .samples import METRICS
from .values import CONSTANTS, FUNCTIONS, MEMBERS, FormulaError

MAX_LENGTH = 8192
MAX_STATEMENTS = 100
WRITABLE = ("$TargetDedicatedNodes", "$TargetLowPriorityNodes", "$NodeDeallocationOption")
READ_ONLY = tuple(f"${metric}" for metric in METRICS)

_METHODS = ("GetSample", "GetSamplePercent", "GetSamplePeriod", "Count", "HistoryBeginTime")
# Binary operators, the loosest first.
_LEVELS = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="), ("+", "-"), ("*", "/"))
_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*)
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<name>\$?[A-Za-z_]\w*)
      | (?P<string>"[^"\n]*")
      | (?P<symbol>&&|\|\||[<>=!]=|[-+*/<>!?:=(),.;])
      | (?P<other>.)""",
    re.VERBOSE | re.ASCII,
)

Form = Literal["number", "string", "name", "assign", "unary", "binary", "choice", "call", "method", "member"]


@dataclass(frozen=True)
class Expression:
    form: Form
    text: str
    parts: tuple["Expression", ...] = ()


@lru_cache(maxsize=256)
def parse(formula: str) -> tuple[Expression, ...]:
    """The formula's statements. Raises `FormulaError`."""
    if len(formula) > MAX_LENGTH:
        raise _refusal(f"The formula is longer than {MAX_LENGTH} characters")
    try:
        statements = _Parser(formula).statements()
    except RecursionError:
        raise _refusal("The formula is nested too deeply") from None
    if not 0 < len(statements) <= MAX_STATEMENTS:
        raise _refusal(f"A formula has 1 to {MAX_STATEMENTS} statements")
    return statements


def _refusal(message: str) -> FormulaError:
    return FormulaError(message, "AutoScalingFormulaSyntaxError")


class _Parser:
    def __init__(self, formula: str) -> None:
        self._formula = formula
        self._tokens = [token for token in _TOKEN.finditer(formula) if token.lastgroup != "skip"]
        self._at = 0
        self._defined = {*WRITABLE, *READ_ONLY, *CONSTANTS}

    def statements(self) -> tuple[Expression, ...]:
        found = []
        while self._peek():
            if self._take(";"):
                continue
            found.append(self._assignment() if self._peek(1) == "=" else self._expression())
            if self._peek():
                self._expect(";")
        return tuple(found)

    def _assignment(self) -> Expression:
        name = self._peek()
        if self._tokens[self._at].lastgroup != "name" or name in READ_ONLY or name in CONSTANTS:
            raise self._error(f"Cannot assign to {name}")
        self._at += 2
        value = self._expression()
        self._defined.add(name)
        return Expression("assign", name, (value,))

    def _expression(self) -> Expression:
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        chosen = self._expression()
        self._expect(":")
        return Expression("choice", "?", (condition, chosen, self._expression()))

    def _binary(self, level: int) -> Expression:
        if level == len(_LEVELS):
            return self._unary()
        left = self._binary(level + 1)
        while symbol := self._take(*_LEVELS[level]):
            left = Expression("binary", symbol, (left, self._binary(level + 1)))
        return left

    def _unary(self) -> Expression:
        if symbol := self._take("-", "!"):
            return Expression("unary", symbol, (self._unary(),))
        value = self._primary()
        while self._take("."):
            if name := self._take(*MEMBERS):
                value = Expression("member", name, (value,))
            elif value.text in READ_ONLY and (name := self._take(*_METHODS)):
                value = Expression("method", name, (value, *self._arguments()))
            else:
                raise self._error(f"Unknown method or member {self._peek()}")
        return value

    def _primary(self) -> Expression:
        if self._take("("):
            inner = self._expression()
            self._expect(")")
            return inner
        text = self._peek()
        form = self._tokens[self._at].lastgroup if text else None
        if form == "name" and self._peek(1) == "(":
            if not self._take(*FUNCTIONS, "time", "stop"):
                raise self._error(f"Unknown function {text}")
            return Expression("call", text, self._arguments())
        if form == "name" and text not in self._defined:
            raise FormulaError(f"{self._place()}: Undefined symbol: {text}")
        if form not in ("name", "number", "string"):
            raise self._error(f"Unexpected {text or 'end of formula'}")
        self._at += 1
        return Expression(form, text)

    def _arguments(self) -> tuple[Expression, ...]:
        self._expect("(")
        arguments = []
        while not self._take(")"):
            if arguments:
                self._expect(",")
            arguments.append(self._expression())
        return tuple(arguments)

    def _peek(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._tokens[at][0] if at < len(self._tokens) else ""

    def _take(self, *choices: str) -> str | None:
        text = self._peek()
        if text not in choices:
            return None
        self._at += 1
        return text

    def _expect(self, symbol: str) -> None:
        if not self._take(symbol):
            raise self._error(f"Expected {symbol} but found {self._peek() or 'the end of the formula'}")

    def _error(self, message: str) -> FormulaError:
        return _refusal(f"{self._place()}: {message}")

    def _place(self) -> str:
        offset = self._tokens[self._at].start() if self._peek() else len(self._formula)
        lines = self._formula[:offset].split("\n")
        return f"Line {len(lines)}, Col {len(lines[-1]) + 1}"
