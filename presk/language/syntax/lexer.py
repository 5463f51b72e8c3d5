"""Source text to tokens."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from presk.diag import Code, Diagnostic, Label, Source, Span, limits
from presk.diag.text import LOOKALIKES

RESERVED = frozenset({
    "as", "assert", "axis", "const", "dim", "effect", "ein", "fn", "idx", "import", "inference",
    "init", "let", "module", "optimizer", "param", "params", "static", "training", "type", "use",
    "uses", "Real",
})  # fmt: skip

SPELLINGS = {"Real": "ℝ", "\\": "λ", "@": "·", "><": "⊗", "<<": "∘"}
# Each comes before those that start it.
MARKS = ("...", "..", "->", "==", "<=", ">=", "|>", "><", "<<", *"-.,:=()[]{}+*/%^<>|·⊗∘ℝλ\\@")
_BY_CHARACTER = {
    **dict.fromkeys("!≠", "write `not(m)` or `not(a == b)`"),
    "&": "write `and(m, n)`",
    ";": "a line ends without `;`, and holds one `let`",
    "?": "choose by a value with `where(a > b, x, y)`",
}
_BY_CATEGORY = {"Zs": "type an ordinary space instead", "Cf": "it is invisible; delete it"}

_SPACE = r"[ \t\r\f\u00a0\u2007\u202f]"
_TOKEN = re.compile(
    rf"""
    {_SPACE}*+ (?:--[^\n]*+)?
    (?: (?P<word> [A-Za-z_][A-Za-z0-9_]* )
      | (?P<mark> {"|".join(map(re.escape, MARKS))} )
      | (?P<NL> \n )
      | (?P<number> (?P<digits> [0-9]+ (?:\.[0-9]+)? ) (?:[eE][+-]? (?P<exponent> [0-9]+ ))?
                    (?P<unit> [^\W\d_][^\W_]* (?:/[^\W\d_][^\W_]*)? )? )
      | (?P<string> " (?:[^"\\\n] | \\[^\n])*+ (?P<closed> ")? )
      | (?P<other> . )
      | (?P<EOF> \Z ) )
    """,
    re.VERBOSE,
)
_ASCII_TAIL = re.compile(r"[A-Za-z0-9_]*")
_ESCAPE = re.compile(r"\\(.)")


class Token(NamedTuple):
    """`kind` is ID, NAT, FLOAT, QUANTITY, STRING, NL, EOF or ERROR, or the word or sign itself.

    `text` is a name in normal form, or the value of a string.
    """

    kind: str
    text: str
    start: int
    end: int


def tokenize(source: Source) -> tuple[list[Token], list[Diagnostic]]:
    """The tokens, ending in NL and EOF. Each diagnostic leaves an ERROR token in its place."""
    text = source.text.replace("−", "-")
    tokens: list[Token] = []
    errors: list[Diagnostic] = []
    position = 0

    def refuse(code: Code, message: str, label: str, help: str | None = None) -> None:
        place = Label(Span(source, start, position), label)
        errors.append(Diagnostic(code, message, (place,), help=help))
        tokens.append(Token("ERROR", text[start:position], start, position))

    while len(errors) < limits.DIAGNOSTICS:
        match = _TOKEN.match(text, position)
        assert match and match.lastgroup
        group = match.lastgroup
        start, position = match.span(group)
        spelled = match[group]
        if group == "word" or (group == "other" and spelled.isidentifier()):
            position = _end_of_name(text, position)
            name = unicodedata.normalize("NFC", text[start:position])
            kind = SPELLINGS.get(name, name) if name in RESERVED else "ID"
            tokens.append(Token(kind, name, start, position))
        elif group == "mark":
            tokens.append(Token(SPELLINGS.get(spelled, spelled), spelled, start, position))
        elif group == "NL":
            if not tokens or tokens[-1].kind != "NL":
                tokens.append(Token("NL", spelled, start, position))
        elif group == "number":
            if excess := _excess(match["digits"], match["exponent"] or ""):
                refuse(Code.E0010, excess, "this number")
            else:
                kind = "QUANTITY" if match["unit"] else "NAT" if spelled.isdigit() else "FLOAT"
                tokens.append(Token(kind, spelled, start, position))
        elif group == "string":
            if match["closed"]:
                content = source.text[start + 1 : position - 1]
                tokens.append(Token("STRING", _unescaped(content), start, position))
            else:
                refuse(Code.E0001, "this string is not closed on its line", 'it needs a final `"`')
        elif group == "other":
            refuse(
                Code.E0002,
                f"the character U+{ord(spelled):04X} starts no token",
                unicodedata.name(spelled, "this character").lower(),
                _advice(spelled),
            )
        else:
            break
    else:
        tokens.append(Token("ERROR", "", position, position))

    if not tokens or tokens[-1].kind != "NL":
        tokens.append(Token("NL", "", position, position))
    tokens.append(Token("EOF", "", position, position))
    return tokens, errors


def _advice(char: str) -> str | None:
    if char in LOOKALIKES:
        return f"type `{LOOKALIKES[char]}` instead"
    return _BY_CHARACTER.get(char) or _BY_CATEGORY.get(unicodedata.category(char))


def _end_of_name(text: str, position: int) -> int:
    while tail := _ASCII_TAIL.match(text, position):
        position = tail.end()
        char = text[position : position + 1]
        if char.isascii() or char == "·" or not f"_{char}".isidentifier():
            break
        position += 1
    return position


def _excess(digits: str, exponent: str) -> str | None:
    count = len(digits.replace(".", "")) + max(0, len(exponent) - len(str(limits.EXPONENT)))
    if count > limits.DIGITS:
        return f"a number may have {limits.DIGITS:,} digits, and this one has {count:,}"
    if exponent and int(exponent) > limits.EXPONENT:
        return f"an exponent may reach ±{limits.EXPONENT:,}, and this one is {int(exponent):,}"
    return None


def _unescaped(content: str) -> str:
    return _ESCAPE.sub(lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), content)
