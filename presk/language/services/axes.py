"""Axes are not declared. One is known by the tensors near a spot that have it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from presk.diag import PreskError
from presk.language.front import terms
from presk.language.front.definitions import scope_of
from presk.language.front.report import AlreadyReported
from presk.language.front.scope import Scope
from presk.language.front.terms import Term
from presk.language.services.describing import one_line, terms_of
from presk.language.services.spots import Spot, named
from presk.language.services.symbols import Symbol
from presk.language.syntax import tree


def _axes_of(types: Iterable[Term]) -> Iterator[Symbol]:
    for tensor in (x for term in types for x in terms.parts(term) if isinstance(x, terms.Tensor)):
        for axis in tensor.axes:
            if axis.name:
                yield Symbol(axis.name, "axis", code=f"{axis}", text=f"An axis of `{tensor}`.")


def axes_to_offer(spot: Spot) -> Iterable[Symbol]:
    """Where an operand's axis is chosen, and the operand is known, no other will do."""
    holder = next(x for x in reversed(spot.trail[:-1]) if not isinstance(x, tree.Path | tree.Tuple))
    chooses = isinstance(holder, tree.Selector) or getattr(holder, "form", "") in ("axis", "axes")
    return (list(_axes_of(_operands(spot))) if chooses else None) or _axes_near(spot)


def _axes_near(spot: Spot) -> Iterator[Symbol]:
    """Those of the operands, of the variables in scope, and of the file. A name may repeat."""
    yield from _axes_of(_operands(spot))
    yield from _axes_of(term for x in spot.visible for term in terms_of(spot.survey, x))
    for node in (*spot.trail[2:0:-1], spot.trail[0]):
        for name, length in _introduced(node):
            if name is not spot.name:
                yield _as_written(name, length)


def axis_at(spot: Spot, name: tree.Name) -> Symbol:
    """Its definition is a type parameter, or else the first place nearby that gives its length."""
    if fan := _fan_by_length(spot, name):
        return fan
    written = [length for own, length in _introduced(spot.trail[-2]) if own is name and length]
    if written:
        symbol = _as_written(name, written[0], _evaluated(spot, written[0]))
    else:
        symbol = named(_axes_near(spot), name.text) or _as_written(name, None)
    formal = named((x for x in spot.visible if x.kind == "axis"), name.text)
    files = (file.syntax for file in reversed(spot.survey.files))
    places = (own for node in chain(spot.trail[2:0:-1], files) for own, _ in _introduced(node))
    first = formal.site if formal else next((x for x in places if x.text == name.text), None)
    return replace(symbol, site=first)


def _fan_by_length(spot: Spot, name: tree.Name) -> Symbol | None:
    """A fan names an axis that has no name by its length."""
    is_fan = spot.inside(tree.Argument) and not spot.inside(tree.Function)
    dims = (x for x in spot.visible if x.kind in ("dimension", "constant"))
    return named(dims, name.text) if is_fan else None


def _as_written(name: tree.Name, length: tree.Expr | None, value: str | None = None) -> Symbol:
    shown = value or (one_line(length) if length else None)
    return Symbol(name.text, "axis", code=name.text + f": {shown}" * bool(shown), text="An axis.")


def _evaluated(spot: Spot, length: tree.Expr) -> str | None:
    survey, function, module = spot.survey, spot.inside(tree.Function), spot.inside(tree.Module)
    if survey.program is None:
        return None
    facts = survey.program.facts
    if function:
        scopes = [scope_of(x, facts) for x in survey.signatures.get(function, ())]
    elif module:
        scopes = [Scope(x.file, facts, (x.given,)) for x in survey.modules.get(module, ())]
    else:
        scopes = [Scope(survey.main, facts)]
    with suppress(PreskError, AlreadyReported):
        values = {str(scope.dim(length)) for scope in scopes}
        return values.pop() if len(values) == 1 else None
    return None


def _introduced(root: tree.Node) -> list[tuple[tree.Name, tree.Expr | None]]:
    """The names that axes are given under a node, in their order, and their written lengths."""
    given: list[tuple[tree.Name, tree.Expr | None]] = []
    for node in tree.parts(root):
        match node:
            case (
                tree.Axis(name=tree.Name() as name, length=length)
                | tree.Argument(form="new axis", name=tree.Name() as name, value=length)
            ):
                given.append((name, length))
            case tree.Listed(axis=tree.Name() as name):
                given.append((name, tree.Atom(name.span, "NAT", str(len(node.items)))))
            case tree.Call(
                callee=tree.Path(names=[tree.Name(text="rename")]), arguments=[_, new, _]
            ):
                given += [(title, None)] if (title := tree.bare_name(new.value)) else []
    return sorted(given, key=lambda pair: pair[0].span.start)


def _operands(spot: Spot) -> Iterator[Term]:
    """Of the call, the selection or the `ein` around the spot, and its result."""
    kinds = tree.Call | tree.Selection | tree.Ein
    holder = next((node for node in reversed(spot.trail) if isinstance(node, kinds)), None)
    survey = spot.survey
    operands: list[tree.Node]
    match holder:
        case tree.Call():
            operands = [x.value for x in holder.arguments if not x.form.startswith("ax")]
            operands.append(holder)
        case tree.Selection():
            operands = [holder.operand]
        case tree.Ein(body=tree.Chain(_, first, links)):
            operands = [holder, first, *(link.operand for link in links)]
        case tree.Ein():
            operands = [holder, holder.body]
        case _:
            operands = []
    for operand in operands:
        if typed := survey.types(operand):
            yield from (term for _, term in typed)
        elif isinstance(operand, tree.Path) and (symbol := named(spot.visible, str(operand))):
            # A call that has the wrong form so far types none of its arguments.
            yield from terms_of(survey, symbol)
    if member := spot.inside(tree.Param):
        for symbol in spot.visible:
            yield from terms_of(survey, symbol) if symbol.node is member else ()
