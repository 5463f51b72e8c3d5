"""Calls: of functions, of sub-modules, through stacks, and on a state dict."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from math import prod
from typing import TYPE_CHECKING

from presk.diag import limits
from presk.diag.spelling import option
from presk.interop.export.pytorch.code import Code, call, subscript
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
    arguments, keywords = _arguments(body, node, operands)
    return call(f"{body.code(owner)}{suffix}", *arguments, **keywords)


def _arguments(
    body: Body, node: typed.Call, operands: Sequence[typed.Expr], *, folds: bool = False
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
            value = body.tensor(operand)
        if len(arguments) == position:
            arguments.append(value)
        else:
            keywords[printed.names[position]] = value
    for var, keyword in printed.keywords.items():
        keywords[keyword] = body.frame.lengths.dim(solver.final_dim(bound.get(var, Dim.of(var))))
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
    arguments, keywords = _arguments(body, node, node.operands[1:], folds=True)
    first = next(k for k, parameter in enumerate(node.callee.parameters) if parameter.is_runtime)
    carried = Code(name or frame.space.fresh(printed.names[first]))
    start, arguments[first] = arguments[first], carried
    arguments = [frame.named(x, n) for x, n in zip(arguments, printed.names, strict=False)]
    keywords = {key: frame.named(value, key) for key, value in keywords.items()}
    frame.assign(carried.text, start, frame.lengths.type_text(body.function.type_of(node)))

    def step(layer: Code) -> None:
        frame.assign(carried.text, call(f"{layer}{suffix}", *arguments, **keywords))

    counts = [int(stack.count) for stack in node.stacks]
    if not body.printer.unroll:
        with ExitStack() as loops:
            for _ in counts:
                layer = Code(frame.space.fresh("layer"))
                loops.enter_context(frame.block(f"for {layer} in ", layers))
                layers = layer
            step(layers)
    elif prod(counts) > limits.CHAIN:
        advice = f"use {option('stack', 'loop')}"
        raise no_form(f"a stack of {prod(counts):,} calls", node.span, advice)
    else:
        for indices in product(*map(range, counts)):
            layer = layers
            for index in indices:
                layer = subscript(layer, index)
            step(layer)
    return carried


def _within(operand: typed.Node, whole: typed.Node) -> bool:
    at, span = operand.span, whole.span
    return at.source is span.source and span.start <= at.start < span.end
