"""What may be typed at an offset.

Where no name has been started, a stand-in is put there and the text is checked again. So the
tree says what belongs there, and the types of all that is in scope are known.
"""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from presk.language.front.library import library_names
from presk.language.services import symbols
from presk.language.services.axes import axes_to_offer
from presk.language.services.describing import described
from presk.language.services.spots import Spot, spot_at, takes_axes
from presk.language.services.survey import Survey
from presk.language.services.symbols import Kind, Symbol
from presk.language.services.vocabulary import LETTERS, SYMBOLS
from presk.language.services.words import is_word, line_tokens
from presk.language.syntax import tree
from presk.language.syntax.expressions import DECLARATION_WORDS
from presk.language.syntax.lexer import Token

MOST = 200
_STAND_IN = "ǂ"
_IN_ASCII = str.maketrans({**LETTERS, "ℝ": "Real"})
_MEMBER_WORDS = ("fn", "param", "use", "buffer")

# A symbol, and what is written after its name.
_Offer = tuple[Symbol, str]


@dataclass(frozen=True)
class Completion:
    """`insert` takes the place of the text from `start` to `end`."""

    start: int
    end: int
    label: str
    insert: str
    kind: Kind
    # Its declaration, on one line.
    detail: str
    # The spelling that matches what has been typed, for an editor that filters again.
    typed: str


def completions(survey: Survey, offset: int) -> Iterable[Completion]:
    text, tokens = survey.source.text, line_tokens(survey.source, offset)
    before = [token for token in tokens if token.start < offset]
    last = before[-1] if before else None
    line_start = text.rfind("\n", 0, offset) + 1
    if "--" in text[last.end if last else line_start : offset].replace("−", "-"):
        return ()
    if last and text[last.start] == '"' and offset < last.end + (last.kind == "ERROR"):
        return _imports(survey, last, offset) if before[0].kind == "import" else ()
    touched = last if last and last.end >= offset else None
    if touched and touched.kind in ("NAT", "FLOAT", "QUANTITY", "ERROR"):
        return ()
    if touched and touched.text in SYMBOLS and not is_word(touched):
        return _signs(touched.text, touched.start, offset)
    if [token.kind for token in before[-2:]] == ["NAT", "."]:
        return ()

    word = touched if touched and is_word(touched) else None
    start, end = (word.start, word.end) if word else (offset, offset)
    if word and text[:start].endswith("\\"):
        return _signs(text[start - 1 : offset], start - 1, offset)
    if not word or word.kind != "ID":
        changed = text[:start] + _STAND_IN + text[end:]
        survey = Survey(changed, survey.around, is_whole=False)
    spot, prefix = spot_at(survey, start), unicodedata.normalize("NFC", text[start:offset])
    offers = _offers(spot, [token for token in before if token is not word])
    return islice(_matching(survey, offers, prefix, start, offset), MOST)


def _signs(typed: str, start: int, end: int) -> Iterator[Completion]:
    spellings: dict[str, str] = {}
    for spelling in sorted(SYMBOLS, key=lambda x: x != typed):
        if spelling.startswith(typed):
            spellings.setdefault(SYMBOLS[spelling], spelling)
    return (Completion(start, end, x, x, "symbol", own, own) for x, own in spellings.items())


def _imports(survey: Survey, string: Token, offset: int) -> Iterator[Completion]:
    start = string.start + 1
    typed = survey.source.text[start:offset]
    folder, names = os.path.dirname(typed), [*survey.around.imports, *library_names()]
    with suppress(OSError, ValueError), os.scandir(survey.around.base / folder) as entries:
        own = (x for x in entries if not x.name.startswith(".") and x.name.isprintable())
        files = (x.name + "/" * x.is_dir() for x in own if x.is_dir() or x.name.endswith(".psk"))
        names += sorted(os.path.join(folder, name) for name in files)
    itself = {survey.around.name, os.path.basename(survey.around.name)}
    fitting = (x for x in dict.fromkeys(names) if x.startswith(typed) and x not in itself)
    for name in islice(fitting, MOST):
        quoted = name.replace("\\", "\\\\").replace('"', '\\"')
        yield Completion(start, offset, name, quoted, "file", "", name)


def _words(words: Iterable[str], after: str = " ") -> list[_Offer]:
    return [(Symbol(word, "keyword"), after) for word in words]


def _plain(offered: Iterable[Symbol], after: str = "") -> Iterator[_Offer]:
    return ((symbol, after) for symbol in offered)


def _offers(spot: Spot, before: list[Token]) -> Iterable[_Offer]:
    """`before` has the tokens of the line so far."""
    if spot.name is None or (not before and spot.role in ("declaration", "field")):
        return _outside_expressions(spot, before)
    role, parent = spot.role, spot.trail[-2]
    if role == "axis":
        return _plain(axes_to_offer(spot))
    if role == "declaration":
        return _words(["as"]) if before and before[-1].kind == "STRING" else _letters()
    # No declaration may name itself.
    offers = _plain(x for x in spot.candidates() if not _is_around(x, spot))
    if not isinstance(parent, tree.Path) or parent.names[0] is not spot.name:
        return offers
    holder = spot.trail[-3]
    match holder:
        case tree.Selector(axis=None) | tree.Axis(name=None):
            offers = chain(_plain(axes_to_offer(spot), ": "), offers)
        case tree.Argument(form="positional") if role in ("value", "length"):
            call = spot.inside(tree.Call)
            words = _words(["axis"] if call and takes_axes(call) else [])
            offers = chain(words, offers, _plain(spot.keywords(), " = "))
        case tree.Named() if role == "length":
            offers = chain(offers, _plain(spot.keywords(), " = "))
    if role == "type":
        return chain(offers, _words(["params"]))
    if role == "value":
        module = spot.inside(tree.Module)
        has_buffer = module and any(getattr(x, "is_buffer", False) for x in module.members)
        words = _words([] if before else ["let", *["update"] * bool(has_buffer)])
        return chain(words, offers, _words(["ein"], "["), _words(["λ"]))
    return offers


def _is_around(symbol: Symbol, spot: Spot) -> bool:
    return symbol.node is spot.trail[1] and symbol.kind != "module"


def _outside_expressions(spot: Spot, before: list[Token]) -> Iterable[_Offer]:
    """Where the parser made nothing of the word."""
    if before:
        ends = {"import": "as", "static": "assert", "training": "run", "inference": "serve"}
        ends |= {"param": "init", "buffer": "init", "fn": "uses"}
        if before[0].text in ends and not spot.inside(tree.Lets):
            return _words([ends[before[0].text]])
        return _plain([*spot.visible, *symbols.BUILTINS]) if spot.inside(tree.Function) else ()
    if block := spot.inside(tree.Block):
        given = {field.name.text for field in block.fields if field.name is not spot.name}
        fields = (field for field in spot.fields() if field.name not in given)
        return ((x, " every " if x.name == "checkpoint" else " = ") for x in fields)
    if spot.inside(tree.Module):
        return _words(_MEMBER_WORDS)
    return _words(sorted(DECLARATION_WORDS))


def _letters() -> Iterator[_Offer]:
    return _plain(Symbol(letter, "symbol") for letter in LETTERS if letter != "λ")


def _matching(
    survey: Survey, offers: Iterable[_Offer], prefix: str, start: int, end: int
) -> Iterator[Completion]:
    """Each name once. Those that start as typed come first, and then those in another case."""
    seen: set[tuple[str, bool]] = set()
    later = []
    for symbol, after in offers:
        key = symbol.name, after in (": ", " = ")
        site = symbol.site.span if symbol.site else None
        is_being_typed = site and site.source is survey.source and site.start == start
        if key in seen or symbol.name in ("", "_") or _STAND_IN in symbol.name or is_being_typed:
            continue
        seen.add(key)
        # A new name is the author's own, so a letter is offered only for its spelling.
        if symbol.kind == "symbol" and len(prefix) < 2:
            continue
        spellings = (symbol.name, symbol.name.translate(_IN_ASCII))
        if typed := next((x for x in spellings if x.startswith(prefix)), None):
            yield _completion(survey, symbol, after, typed, start, end)
        elif typed := next((x for x in spellings if x.lower().startswith(prefix.lower())), None):
            later.append((symbol, after, typed))
    yield from (_completion(survey, *each, start, end) for each in later)


def _completion(
    survey: Survey, symbol: Symbol, after: str, typed: str, start: int, end: int
) -> Completion:
    code, _ = described(survey, symbol)
    if symbol.kind == "function" and symbol.node:
        code = " ".join(code.split()).replace("( ", "(").replace(", )", ")")
    label = symbol.name + (after.rstrip() if after in (": ", " = ") else "")
    detail = code.partition("\n")[0]
    return Completion(start, end, label, symbol.name + after, symbol.kind, detail, typed)
