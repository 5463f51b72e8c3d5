"""Calls: of functions, of sub-modules, through stacks, and on a state dict."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from itertools import product
from math import prod
from typing import TYPE_CHECKING

from presk.diag import limits
from presk.diag.spelling import option
from presk.interop.export.pytorch.code import Code, call, number, subscript
from presk.interop.export.pytorch.lengths import linear
from presk.interop.export.pytorch.printer import TRAINING, with_weights
from presk.interop.export.pytorch.site import no_form
from presk.language.front import terms, typed
from presk.types import Dim

if TYPE_CHECKING:
    from presk.interop.export.pytorch.body import Body


def print_call(body: Body, node: typed.Call, name: str | None) -> Code:
    callee, view = node.callee, body.frame.lengths.view
    own = view.names.definitions[callee]
    if callee.module is None:
        arguments, keywords = _arguments(body, node, node.operands)
        return call(view.definition(callee), *arguments, **keywords)
    owner, *operands = node.operands
    if not isinstance(owner, typed.Member):
        module, weights = _module(body, body.function.type_of(owner), node), body.code(owner)
        return with_weights(module, own, weights, *_arguments(body, node, operands))
    suffix = "" if own == "forward" else f".{own}"
    if node.stacks:
        return _fold(body, node, body.code(owner), suffix, name)
    layer, flat = body.code(owner), 0
    for index, count in zip(node.layers, _counts(body, node), strict=True):
        assert isinstance(index, int)
        layer, flat = subscript(layer, index), flat * count + index
    arguments, keywords = _arguments(body, node, operands, number(flat))
    return call(f"{layer}{suffix}", *arguments, **keywords)


def _counts(body: Body, node: typed.Call) -> list[int]:
    """Of all the stacks around the callee's module."""
    parts = terms.parts(body.function.type_of(node.operands[0]))
    return [int(part.count) for part in parts if isinstance(part, terms.Stack)]


def _arguments(
    body: Body,
    node: typed.Call,
    operands: Sequence[typed.Expr],
    index: Code | None = None,
    *,
    folds: bool = False,
) -> tuple[list[Code], dict[str, Code]]:
    """A default is left to the callee, but for the one that a stack `folds` over."""
    printed, solver = body.printer.printed[node.callee], body.function.solver
    pending, bound = iter(operands), dict(node.dims)
    arguments: list[Code] = []
    keywords: dict[str, Code] = {}
    for position, parameter in enumerate(node.callee.parameters):
        if isinstance(parameter.type, terms.Instance):
            wanted = terms.substituted(terms.Tree(parameter.type), bound)
            value = _module(body, solver.final(wanted), node)
        else:
            operand = next(pending)
            is_first = folds and operand is operands[0]
            if position >= printed.optional and not _within(operand, node) and not is_first:
                continue
            body.layer_index = index or body.layer_index
            value = body.tensor(operand)
        if len(arguments) == position:
            arguments.append(value)
        else:
            keywords[printed.names[position]] = value
    for var, keyword in printed.keywords.items():
        keywords[keyword] = body.frame.lengths.dim(solver.final_dim(bound.get(var, Dim.of(var))))
    body.reads_mode |= printed.is_random
    return arguments, keywords | ({TRAINING: Code(TRAINING)} if printed.is_random else {})


def _module(body: Body, weights: terms.Term, node: typed.Call) -> Code:
    """A module to run these weights in. Any of its type will do, and the call's own is best."""
    assert isinstance(weights, terms.Tree) and isinstance(weights.of, terms.Instance)
    wanted, own = weights.of, body.function.signature.module
    uses = [(name, x.module, body.member(name)) for name, x in own.uses.items()] if own else []
    fitting = [
        (name, value)
        for name, term, value in (*body.modules, *uses)
        if isinstance(term, terms.Instance)
        and (term.module, term.arguments) == (wanted.module, wanted.arguments)
    ]
    if fitting:
        written = re.findall(r"\w+", node.span.text)
        return min(fitting, key=lambda use: [*written, use[0]].index(use[0]))[1]
    lengths = body.frame.lengths
    return call("ops.skeleton", lengths.view.definition(wanted.module), *lengths.arguments(wanted))


def _fold(body: Body, node: typed.Call, layers: Code, suffix: str, name: str | None) -> Code:
    frame, printed = body.frame, body.printer.printed[node.callee]
    is_told = any(map(typed.is_layer_index, node.operands))
    index = Code(frame.space.fresh("index") if is_told else "")
    arguments, keywords = _arguments(body, node, node.operands[1:], index, folds=True)
    first = next(k for k, parameter in enumerate(node.callee.parameters) if parameter.is_runtime)
    carried = Code(name or frame.space.fresh(printed.names[first]))
    start, arguments[first] = arguments[first], carried

    def before(value: Code, wanted: str) -> Code:
        varies = is_told and re.search(rf"\b{index}\b", value.text)
        return value if varies else frame.named(value, wanted)

    arguments = [before(x, n) for x, n in zip(arguments, printed.names, strict=False)]
    keywords = {key: before(value, key) for key, value in keywords.items()}
    frame.assign(carried.text, start, frame.lengths.type_text(body.function.type_of(node)))

    counts = _counts(body, node)
    ranges = [range(x, x + 1) if isinstance(x, int) else x for x in node.layers]
    ranges = ranges or list(map(range, counts))

    def step(layer: Code, positions: Sequence[Code] = ()) -> None:
        if is_told:
            scales = (prod(counts[k + 1 :]) for k in range(len(counts)))
            frame.assign(index.text, linear(list(zip(scales, positions, strict=True)), 0))
        frame.assign(carried.text, call(f"{layer}{suffix}", *arguments, **keywords))

    if not body.printer.unroll:
        with ExitStack() as loops:
            positions = []
            for chosen in ranges:
                layer = Code(frame.space.fresh("k" if node.layers else "layer"))
                over = (
                    call("range", *[chosen.start] * bool(chosen.start), chosen.stop)
                    if node.layers
                    else layers
                )
                loops.enter_context(frame.block(f"for {layer} in ", over))
                layers = subscript(layers, layer) if node.layers else layer
                positions.append(layer)
            step(layers, positions)
    elif prod(counts) > limits.CHAIN:
        advice = f"use {option('stack', 'loop')}"
        raise no_form(f"a stack of {prod(counts):,} calls", node.span, advice)
    else:
        for indices in product(*ranges):
            step(reduce(subscript, indices, layers), list(map(number, indices)))
    return carried


def _within(operand: typed.Node, whole: typed.Node) -> bool:
    at, span = operand.span, whole.span
    return at.source is span.source and span.start <= at.start < span.end
