"""Rewrite a script's expressions as variable references that are quoted right for where they stand.

The reader follows bash's grammar far enough to know which quotes are open, and where bash would take a
value for arithmetic. Where it cannot be sure, the script is refused.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from batchyard.spec.expressions import Expression, split

MAX_NESTING = 60
_HOLE = "\0"  # stands for an expression, and cannot occur in a command

# How to write a variable reference: unquoted, where bash splits no words, inside '...', and inside $'...'.
_BARE, _IN_TEXT, _IN_SINGLE, _IN_ANSI = '"${%s}"', "${%s}", "'\"${%s}\"'", "'\"${%s}\"$'"

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+")
_PLAIN = re.compile(r"[^\0\\$`'\"(){}\[\]<>;&| \t\n]+|.", re.S)
_PLAIN_TEXT = re.compile(r'[^\0\\$`"]+|.', re.S)
_WHOLE_WORD = re.compile(r"[^\0\\$`'\"(){\[<>;&| \t\n]++(?![^);&| \t\n])")
_SEPARATOR = re.compile(r";;&?|;&|[;|]|&(?!>)")
_REDIRECTION = re.compile(r"\d*+(?:<<<|<<-?|[<>]&|>\||<>|&?>>|&>|[<>](?!\())")
_DELIMITER = re.compile(r"""(?:'[^'\n\0]*'|"[^"\n\0]*"|\\[^\0\n]|[^\s;&|<>()'"\\\0])++""")
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.S)
_PARAMETER = re.compile(r"[#!]?(\w+|[@*#?!-]|\$(?![({]))", re.A)
_SUBSCRIPTED = re.compile(r"([A-Za-z_]\w*+)\[", re.A)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(?:\[[^=]*\])?\+?=", re.A)
_BEFORE_A_COMMAND = {
    "!",
    "{",
    "}",
    "if",
    "then",
    "elif",
    "else",
    "fi",
    "while",
    "until",
    "do",
    "done",
    "time",
}
_DECLARING = ("declare", "typeset", "local", "readonly", "export")
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def compile_script(script: str, whole_numbers: Collection[str] = (), *, strict: bool = True) -> str:
    """The script with each expression replaced by a reference to its environment variable.

    `whole_numbers` names the expressions that are safe in arithmetic, where bash would run other text as code.
    Without `strict`, an expression whose quoting is uncertain gets the likeliest one, and is not refused. That
    is for the stored scripts of jobs that were already accepted.
    """
    if "${{" not in script:
        return script
    reading = read_script(script, whole_numbers)
    if strict and reading.refusal:
        raise ValueError(reading.refusal)
    return reading.compiled


@dataclass
class Reading:
    """What is known of one script. The readers of its backticks and here-documents add to it."""

    holes: deque[Expression]
    """The expressions that are still ahead."""
    numbers: Collection[str]
    compiled: str = ""
    refusal: str = ""
    """The first reason to refuse the script."""
    stray_option: str = ""
    """The first option, such as --lr, that stands where a command should."""
    stray_backslash: bool = False
    """Whether a word starts with an escaped space, which is what a misplaced line continuation leaves."""
    mappings: set[str] = field(default_factory=set)
    """The associative arrays, whose subscripts are text."""
    depth: int = 0
    in_arithmetic: bool = False
    in_backticks: bool = False


def read_script(script: str, whole_numbers: Collection[str] = ()) -> Reading:
    parts = split(script)
    reading = Reading(deque(part for part in parts if isinstance(part, Expression)), whole_numbers)
    text = "".join(part if isinstance(part, str) else _HOLE for part in parts)
    reading.compiled = _Reader(text, reading).script()
    return reading


@dataclass
class _HereDocument:
    delimiter: str
    strips_tabs: bool
    quoted: bool
    written_at: int
    """Which piece of the output is its delimiter."""


class _Reader:
    """Each method reads one construct from `at`, and copies it to `out` with its expressions filled in."""

    def __init__(self, text: str, reading: Reading, *, in_document: bool = False) -> None:
        self.text, self.reading, self.in_document = text, reading, in_document
        self.at = 0
        self.out: list[str] = []
        # These two belong to the innermost command substitution.
        self.filled: list[Expression] = []
        self.documents: list[_HereDocument] = []

    def script(self) -> str:
        while self.commands():
            self.doubt("a ')' that closes nothing", "Remove it, or quote it.")
            self.copy(1)
        return "".join(self.out)

    # Commands.

    def commands(self, *, in_case: bool = False) -> str:
        """Read a list of commands. Returns what ends it, unread: ')', the end of a case's branch, or '' at the end."""
        words: list[str] = []
        while char := self.skip_blanks():
            if char == ")":
                return char
            if char == "\n":
                self.newline()
                words = []
            elif separator := _SEPARATOR.match(self.text, self.at):
                if in_case and len(separator[0]) > 1:
                    return separator[0]
                self.copy(len(separator[0]))
                words = []
            elif char == "(":
                self.arithmetic(2) if self.sees("((") else self.group(1)
                words = []
            elif redirection := _REDIRECTION.match(self.text, self.at):
                self.redirection(redirection[0])
            elif in_case and not words and self.sees_word("esac"):
                return "esac"
            else:
                words = self.command_word(words)
        return ""

    def command_word(self, words: list[str]) -> list[str]:
        """Read one word of a command. `words` are the earlier ones, with all leading assignments as one '='."""
        name = next((word for word in words[:2] if word != "="), None)
        first = len(self.filled)
        word = self.word(may_assign=name is None, is_split=name not in (":", "true", *_DECLARING))
        if (
            not words
            or (name == "coproc" and len(words) <= 2)
            or (len(words) == 2 and (name == "function" or (name in ("for", "select") and word == "do")))
        ):
            if word == "case":
                self.case()
            elif word == "[[":
                self.condition()
            if word in ("case", "[[", "-p") or word in _BEFORE_A_COMMAND:  # -p is the option of `time`
                return []
        if name is None and _ASSIGNMENT.match(word):
            return ["="]
        if name is None and re.match(r"--?[A-Za-z]", word):
            self.reading.stray_option = self.reading.stray_option or word.partition(_HOLE)[0]
        elif name == "let":
            self.need_numbers(first)
        elif name in _DECLARING or name == "unset":
            self.declaration(word, words, first)
        words.append(word)
        return words

    def declaration(self, word: str, words: list[str], first: int) -> None:
        options = "".join(option for option in words[1:4] if option.startswith("-"))
        if "A" in options:
            self.reading.mappings.add(word.partition("=")[0])
        element = _SUBSCRIPTED.match(word)
        in_subscript = element and _HOLE in word.partition("]")[0] and element[1] not in self.reading.mappings
        if "i" in options or in_subscript:
            self.need_numbers(first, first + word.partition("]")[0].count(_HOLE) if in_subscript else None)

    def group(self, opener: int) -> None:
        with self.inside(opener, "'('"):
            self.commands()
        self.copy(1)

    def substitution(self) -> None:
        """`$( )`, `<( )` or `>( )`."""
        outer = self.filled, self.documents
        self.filled, self.documents = [], []
        self.group(2)
        if self.documents:
            self.doubt("a here-document that starts in $( ) and goes on after it", "Move the ')' below it.")
        self.filled, self.documents = outer

    def case(self) -> None:
        with self.inside(0, "`case`"):
            for _ in ("the subject", "in"):
                self.skip_lines()
                self.word(is_split=False)
            while self.skip_lines() and not self.sees_word("esac"):
                self.copy(self.sees("("))
                while (char := self.skip_blanks()) and char != ")":
                    if char in ";&<>(\n":
                        self.doubt("a `case` pattern with no ')'", "Add it.")
                    self.copy(1) if char in "|;&<>(\n" else self.word()
                self.copy(1)
                if (end := self.commands(in_case=True)) == ")":
                    self.doubt("a `case` with no `esac`", "Add it.")
                    return
                self.copy(0 if end == "esac" else len(end))
        self.copy(len("esac"))

    def condition(self) -> None:
        """`[[ ]]`, which takes both sides of -eq and its like for arithmetic."""
        previous, previous_first = "", len(self.filled)
        with self.inside(0, "'[['"):
            while (char := self.skip_lines()) and not self.sees_word("]]"):
                first, start = len(self.filled), self.at
                word = self.word(is_split=False, is_regex=previous == "=~")
                if self.at == start:
                    self.copy(len(word := char))
                if word in _COMPARISONS or previous in _COMPARISONS:
                    self.need_numbers(previous_first, remedy=" Or compare it in [ ], which runs nothing.")
                previous, previous_first = word, first
        self.copy(2)

    # Words.

    def word(self, *, may_assign: bool = False, is_split: bool = True, is_regex: bool = False) -> str:
        """Read a word. Returns its unquoted text and expressions, with '"' standing for each other part."""
        if not is_regex and (whole := _WHOLE_WORD.match(self.text, self.at)):
            self.copy(len(whole[0]))
            return whole[0]
        self.reading.stray_backslash |= self.sees("\\ ")
        outline = [self.element()] if may_assign and _SUBSCRIPTED.match(self.text, self.at) else []
        is_split = is_split and not (may_assign and _ASSIGNMENT.match(self.text[self.at : self.at + 200]))
        while char := self.peek():
            last = outline[-1][-1] if outline else " "
            if self.sees("\\\n"):
                self.copy(2)
            elif self.sees(("<(", ">(")):
                self.substitution()
                outline.append('"')
            elif char == "(" and (is_regex or (last in "?*+@!" and (outline != ["!"] or not may_assign))):
                self.bracketed("(", ")")
                outline.append('"')
            elif char == "(" and last == "=" and (assignment := _ASSIGNMENT.match("".join(outline[:9]))):
                self.array(assignment[1])
                outline.append('"')
            elif char in " \t\n;&()<>" or (char == "|" and not is_regex):
                break
            elif self.special(_BARE, is_split=is_split):
                outline.append(_HOLE if char == _HOLE else '"')
            else:
                outline.append(self.plain(_PLAIN))
        word = "".join(outline)
        if re.search(r"\{(-?\w+\.\.\0|\0\.\.(-?\w+|\0))(\.\.\w+)?\}", word):
            self.refuse("bash expands {a..b} before an expression has its value. Use $(seq a b).")
        return word

    def element(self) -> str:
        """`name[subscript]` where an assignment may stand, or `[subscript]` in an array's list."""
        name = self.text[self.at : self.text.index("[", self.at)]
        self.copy(len(name))
        self.subscript(name, only_if_assigned=True)
        return f"{name}[]"

    def array(self, name: str) -> None:
        if re.search(r"\s-\w*A\w*\s[^;\n]*$", self.text[max(0, self.at - 200) : self.at]):
            self.reading.mappings.add(name)
        with self.inside(1, "'('"):
            while (char := self.skip_lines()) and char != ")":
                start = self.at
                if char == "[":
                    self.subscript(name, only_if_assigned=True)
                self.word()
                self.copy(self.at == start)
        self.copy(1)

    def subscript(self, name: str, *, only_if_assigned: bool = False) -> None:
        first = len(self.filled)
        self.bracketed("[", "]")
        if name not in self.reading.mappings and (self.sees(("=", "+=")) or not only_if_assigned):
            self.need_numbers(first, remedy=f" If it is a key, write `declare -A {name}` above it.")

    def bracketed(self, opener: str, closer: str, skip: int = 1, *, is_arithmetic: bool = False) -> None:
        """Part of a word in which brackets pair up, and blanks and '#' are plain."""
        depth = 0
        with self.inside(skip, f"'{opener}'"):
            while (char := self.peek()) and (char != closer or depth):
                depth += (char == opener) - (char == closer)
                if char == _HOLE and (is_arithmetic or self.reading.holes[0].name in self.reading.numbers):
                    self.fill(_IN_TEXT)
                elif not self.special(_BARE, is_split=False):
                    self.plain(_PLAIN)
        self.copy(1)

    def arithmetic(self, opener: int) -> None:
        outer, self.reading.in_arithmetic = self.reading.in_arithmetic, True
        ahead = len(self.reading.holes)
        self.bracketed("(", ")", opener, is_arithmetic=True)
        self.reading.in_arithmetic = outer
        if self.sees(")"):
            self.copy(1)
            return
        if len(self.reading.holes) < ahead:
            self.reading.refusal = "'((' starts two subshells here, but reads as arithmetic. Write '( ('."
        self.group(0)

    def special(self, spelling: str, *, is_split: bool = True) -> bool:
        """Reads an expression, an escape, a quotation or an expansion, if one starts here."""
        char, in_text = self.peek(), spelling == _IN_TEXT
        if char == _HOLE:
            self.fill(spelling)
        elif char == "\\":
            self.escape()
        elif char == "`":
            self.backticks(in_text=in_text)
        elif char == "$":
            self.dollar(in_text=in_text, is_split=is_split)
        elif char == '"' and not in_text:
            self.double_quotes()
        elif char == "'" and not in_text:
            self.single_quotes(_IN_SINGLE)
        else:
            return False
        return True

    def escape(self) -> None:
        if self.sees("\\" + _HOLE):
            self.out.append(
                "\\"
            )  # The backslash is doubled, so that it stays and leaves the reference alone.
            self.copy(1)
        else:
            self.copy(2)

    def dollar(self, *, in_text: bool, is_split: bool) -> None:
        if self.sees("$(("):
            self.arithmetic(3)
        elif self.sees("$("):
            self.substitution()
        elif self.sees("$["):
            first = len(self.filled)
            self.bracketed("[", "]", 2, is_arithmetic=True)
            self.need_numbers(first)
        elif self.sees("${"):
            self.parameter(in_text=in_text, is_split=is_split and not in_text)
        elif self.sees("$'") and not in_text:
            self.single_quotes(_IN_ANSI)
        else:
            if self.sees("$\\\n"):
                self.doubt("a line that ends in '$\\'", "Join the two lines.")
            self.copy(2 if self.sees("$$") else 1)

    def single_quotes(self, spelling: str) -> None:
        with self.inside(2 if spelling == _IN_ANSI else 1, "a quote"):
            while (char := self.peek()) and char != "'":
                if char == _HOLE:
                    self.fill(spelling)
                elif char == "\\" and spelling == _IN_ANSI:
                    self.escape()
                else:
                    self.plain(_PLAIN)
        self.copy(1)

    def double_quotes(self) -> None:
        with self.inside(1, "a quote"):
            self.text_until('"')
        self.copy(1)

    def text_until(self, closer: str) -> None:
        while self.peek() not in ("", closer):
            if not self.special(_IN_TEXT):
                self.plain(_PLAIN_TEXT)

    def parameter(self, *, in_text: bool, is_split: bool) -> None:
        """`${name}`, with any subscript and operator."""
        with self.inside(2, "'${'"):
            if name := _PARAMETER.match(self.text, self.at):
                self.copy(len(name[0]))
                if self.sees("["):
                    self.subscript(name[1])
            if self.sees(_HOLE):
                self.refuse("an expression cannot be part of a variable's name. Use an associative array.")
            first, assigns = len(self.filled), self.sees(("=", ":="))
            is_default = self.sees(("-", "=", "+", "?", ":-", ":=", ":+", ":?"))
            is_range = self.sees(":") and not is_default
            if is_range or (is_default and in_text):
                self.operand_in_text()
            else:
                self.operand(is_split=is_split and is_default)
            if is_range:
                self.need_numbers(first)
            elif len(self.filled) > first and is_split and (assigns or self.text_is_replaced(name)):
                self.refuse("bash would split the value that this ${ } yields. Put double quotes around it.")
        self.copy(1)

    def text_is_replaced(self, name: re.Match[str] | None) -> bool:
        """Whether an expression is in the replacement of the `${name/pattern/replacement}` just read."""
        operand = self.text[name.end() : self.at] if name else ""
        return operand.startswith("/") and _HOLE in operand[2:].partition("/")[2]

    def operand(self, *, is_split: bool) -> None:
        """A pattern, or a default outside quotes. Quotes work in it as they do in a word."""
        while self.peek() not in ("", "}"):
            if self.in_document and self.sees("$'"):
                self.doubt("$'...' in a here-document", "Set a variable to that text first.")
            if not self.special(_BARE, is_split=is_split):
                self.plain(_PLAIN)

    def operand_in_text(self) -> None:
        """A default within double quotes. Single quotes are plain there, but bash still pairs them."""
        in_single = False
        while char := self.peek():
            if (in_single and char in '}"') or self.sees("$'"):
                self.doubt("a single quote in a quoted ${ }", "Set a variable to that text first.")
            if char == "}":
                return
            in_single ^= char == "'"
            start = self.at
            if char == '"':
                self.double_quotes()
            elif not self.special(_IN_TEXT):
                self.plain(_PLAIN)
            if char in '"`' and re.search(r'`.*\\"|\\\0', self.text[start : self.at], re.S):
                self.doubt("a backslash in quotes within a quoted ${ }", "Set a variable to that text first.")

    def backticks(self, *, in_text: bool) -> None:
        """Read a command in backticks. Bash removes one layer of backslashes, and then reads it as a script."""
        if not (found := _BACKTICKS.match(self.text, self.at)):
            self.doubt("a backtick that is not closed", "Close it, or put a backslash before it.")
            self.copy(1)
            return
        if _HOLE not in found[1]:
            self.copy(len(found[0]))
            return
        if '\\"' in found[1] and (self.in_document or self.reading.depth > (1 if in_text else 0)):
            self.doubt('\\" in these backticks', "Use $( ) instead.")
        escaped = '\\$`"' if in_text else "\\$`"
        inner = re.sub(
            r"\\(.)", lambda m: m[1] if m[1] in escaped else m[0] * (m[1] != "\n"), found[1], flags=re.S
        )
        outer, self.reading.in_backticks = self.reading.in_backticks, True
        with self.inside(0, "a backtick"):
            self.out += ["`", re.sub(r"[\\`]", r"\\\g<0>", _Reader(inner, self.reading).script()), "`"]
        self.at, self.reading.in_backticks = found.end(), outer

    # Here-documents.

    def redirection(self, operator: str) -> None:
        self.copy(len(operator))
        self.skip_blanks()
        if operator.lstrip("0123456789") not in ("<<", "<<-"):
            self.word(is_split=not operator.endswith("<<<"))
            return
        written = found[0] if (found := _DELIMITER.match(self.text, self.at)) else ""
        self.copy(len(written))
        if not written or self.sees((_HOLE, "'", '"', "\\", "(")) or re.search(r"""\$['"]|`""", written):
            self.doubt("this here-document's delimiter", "Call it EOF.")
        delimiter = re.sub(r"""'([^']*)'|"([^"]*)"|\\(.)""", lambda m: m[m.lastindex or 0], written)
        self.documents.append(
            _HereDocument(delimiter, operator.endswith("-"), delimiter != written, len(self.out) - 1)
        )

    def newline(self) -> None:
        self.copy(1)
        documents, self.documents = self.documents, []
        for document in documents:
            self.here_document(document)

    def here_document(self, document: _HereDocument) -> None:
        end, after = self.end_of(document)
        body = self.text[self.at : end]
        if _HOLE in body:
            if document.quoted:
                # A quoted delimiter would stop variables too, so it is unquoted and the body escaped instead.
                if not re.fullmatch(r"[\w.-]+", document.delimiter):
                    self.refuse(
                        f"an expression cannot stand in the here-document '{document.delimiter}'. Call it EOF."
                    )
                self.out[document.written_at] = " " * document.delimiter.startswith("-") + document.delimiter
                body = re.sub(r"[\\$`]", r"\\\g<0>", body)
            reader = _Reader(body, self.reading, in_document=True)
            with self.inside(0, "a here-document", may_end_text=True):
                reader.text_until("")
            body = "".join(reader.out)
        self.out += [body, self.text[end:after]]
        self.at = after

    def end_of(self, document: _HereDocument) -> tuple[int, int]:
        """The start and end of the line that closes the here-document."""
        lines = re.compile(r".*\n?" if document.quoted else r"(?:[^\\\n]|\\[\s\S]?)*+\n?")
        for found in lines.finditer(self.text, self.at):
            line = (found[0] if document.quoted else found[0].replace("\\\n", "")).removesuffix("\n")
            line = line.lstrip("\t") if document.strips_tabs else line
            if line == document.delimiter:
                return found.span()
            if self.reading.depth and line.startswith(document.delimiter) and ")" in line:
                self.doubt("a ')' on the line that ends a here-document", "Move it to the next line.")
        return len(self.text), len(self.text)

    # Expressions and refusals.

    def fill(self, spelling: str) -> None:
        expression = self.reading.holes.popleft()
        self.filled.append(expression)
        if self.reading.in_arithmetic:
            self.need_numbers(len(self.filled) - 1)
        self.at += 1
        # A brace makes bash search the word for {a,b}, and that search can misread what is in backticks.
        if self.reading.in_backticks and (spelling != _IN_TEXT or not re.match(r"[\w\\]", self.peek())):
            spelling = spelling.replace("{%s}", "%s")
        self.out.append(spelling % expression.variable)

    def need_numbers(self, first: int, end: int | None = None, remedy: str = "") -> None:
        for name in (hole.name for hole in self.filled[first:end]):
            if name not in self.reading.numbers:
                self.refuse(f"'{name}' stands in shell arithmetic, so it must be a whole number.{remedy}")

    def doubt(self, cause: str, remedy: str) -> None:
        """Note syntax that cannot be read for sure. The script is refused only if an expression comes after it."""
        if self.reading.holes:
            name = self.reading.holes[0].name
            self.refuse(f"the quoting of '{name}' cannot be told for sure, because of {cause}. {remedy}")

    def refuse(self, message: str) -> None:
        self.reading.refusal = self.reading.refusal or message

    @contextmanager
    def inside(self, opener: int, what: str, *, may_end_text: bool = False) -> Iterator[None]:
        """Skip an opening quote or bracket. The `with` block must read up to the closing one."""
        holes = self.reading.holes
        ahead, name = len(holes), holes[0].name if holes else ""
        self.reading.depth += 1
        if self.reading.depth > MAX_NESTING:
            raise ValueError(f"is nested more than {MAX_NESTING} levels deep. Move it to a script file.")
        self.copy(opener)
        yield
        self.reading.depth -= 1
        if not (self.peek() or may_end_text) and len(holes) < ahead:
            self.refuse(f"'{name}' comes after {what} that is never closed. Close it.")

    # Moving through the text.

    def skip_blanks(self) -> str:
        """Also skips a comment. Returns the next character."""
        if self.sees((" ", "\t", "\\")):
            self.plain(_BLANKS)
        if self.sees("#"):
            while (char := self.peek()) not in ("", "\n"):
                self.fill(_IN_TEXT) if char == _HOLE else self.plain(_PLAIN)
        return self.peek()

    def skip_lines(self) -> str:
        while (char := self.skip_blanks()) == "\n":
            self.newline()
        return char

    def peek(self) -> str:
        return self.text[self.at : self.at + 1]

    def sees(self, text: str | tuple[str, ...]) -> bool:
        return self.text.startswith(text, self.at)

    def sees_word(self, word: str) -> bool:
        return self.sees(word) and self.text[self.at + len(word) : self.at + len(word) + 1] in " \t\n;&|()<>"

    def plain(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        assert found is not None
        self.copy(len(found[0]))
        return found[0]

    def copy(self, count: int) -> None:
        self.out.append(self.text[self.at : self.at + count])
        self.at = min(self.at + count, len(self.text))
