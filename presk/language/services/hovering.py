"""The name at an offset, and what it stands for."""

from __future__ import annotations

import unicodedata
from typing import NamedTuple

from presk.diag import Span
from presk.language.front import terms
from presk.language.services import symbols
from presk.language.services.axes import axis_at
from presk.language.services.describing import described
from presk.language.services.spots import Spot, named, spot_at
from presk.language.services.survey import Survey
from presk.language.services.symbols import Symbol
from presk.language.services.words import token_at
from presk.language.syntax import tree


class Meaning(NamedTuple):
    span: Span
    symbol: Symbol
    # What the call or the operator gives there, if it is one.
    results: tuple[str, ...] = ()

    def described(self, survey: Survey) -> tuple[str, str]:
        code, text = described(survey, self.symbol)
        if self.results:
            here = f"Here it gives {' or '.join(f'`{result}`' for result in self.results)}."
            text = f"{text}\n\n{here}".lstrip("\n")
        return code, text


def meaning_at(survey: Survey, offset: int) -> Meaning | None:
    """An offset just after a name means that name too."""
    if (token := token_at(survey.source, offset)) is None:
        return None
    span, spot = Span(survey.source, token.start, token.end), spot_at(survey, token.start)
    if name := spot.name:
        symbol = axis_at(spot, name) if spot.role == "axis" else spot.symbol()
        return Meaning(span, symbol, _results(spot)) if symbol else None
    last = spot.trail[-1]
    if token.kind == "STRING" and (line := spot.inside(tree.Import)):
        symbol = named((x for x in spot.visible if x.node is line), line.name.text)
    elif token.kind in ("ℝ", "idx") or (token.text == "bool" and isinstance(last, tree.TensorType)):
        symbol = named(symbols.TYPES, token.text if token.kind == "ID" else token.kind)
    elif token.kind == "ID":
        symbol = _passed_over(spot, token.start, unicodedata.normalize("NFC", token.text))
    elif isinstance(last, tree.Ein | tree.Lambda) and token.start == last.span.start:
        types = dict.fromkeys(f"{token.kind} … : {term}" for _, term in survey.types(last))
        symbol = Symbol(token.kind, "keyword", code="\n".join(types)) if types else None
    else:
        symbol = None
    return Meaning(span, symbol) if symbol else None


def _passed_over(spot: Spot, start: int, name: str) -> Symbol | None:
    """In a line of which the parser made nothing, the innermost name of any kind."""
    is_member = spot.survey.source.text[:start].endswith(".")
    return None if is_member else named([*spot.visible, *symbols.BUILTINS], name)


def _results(spot: Spot) -> tuple[str, ...]:
    call, name = spot.inside(tree.Call), spot.name
    if call is None or name is None or spot.role not in ("callee", "member"):
        return ()
    callee = call.callee.path if isinstance(call.callee, tree.Named) else call.callee
    if callee.span.end != name.span.end:
        return ()
    known = (term for _, term in spot.survey.types(call) if not isinstance(term, terms.Unknown))
    return tuple(dict.fromkeys(map(str, known)))
