"""Reads each function into an e-graph, saturates it, and writes the cheapest form back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from presk.core import ops
from presk.core.ir import Core, Derivation, Function, Let, Op, Var, post_order
from presk.core.ops.base import trailing
from presk.core.passes.rewrite.egraph import EGraph, Node, Parameter
from presk.core.passes.rewrite.extract import cheapest
from presk.core.passes.rewrite.patterns import Rule
from presk.core.passes.rewrite.prices import Counts, Prices
from presk.core.passes.rewrite.report import FunctionReport, Report, Stop
from presk.core.passes.rewrite.rules import RULES
from presk.core.passes.rewrite.saturate import saturate
from presk.core.prune import prune
from presk.core.verify import InvalidCore, verify_function
from presk.types import TensorType


def rewrite(
    core: Core, roots: Iterable[str], rules: Sequence[Rule] = RULES, prices: Prices | None = None
) -> tuple[Core, Report]:
    """The differentiated program, with the roots and all that they reach rewritten.

    Those functions are renumbered, and each binding's origin names its site in `core`.
    """
    prices = prices or Counts()
    results = [_rewrite(core, fn, rules, prices) for fn in core.reachable(roots)]
    report = Report(tuple(row for _, row in results), prices.unit)
    return core.including(fn for fn, _ in results), report


def _rewrite(
    core: Core, fn: Function, rules: Sequence[Rule], prices: Prices
) -> tuple[Function, FunctionReport]:
    def cost(fn: Function) -> float:
        costs = (prices(x.op, [arg.type for arg in x.args], x.var.type) for x in fn.body)
        return sum(costs) / prices.scale

    live = prune(fn)
    graph, classes = read(live)
    plain = _write(live, graph, classes, cheapest(graph, (), prices))
    reads = Counter(arg for node in graph.nodes() for arg in node.args)

    stop = saturate(graph, rules)
    shared = {graph.find(number) for number, count in reads.items() if count > 1}
    best = _write(live, graph, classes, cheapest(graph, shared, prices))
    # Extraction only estimates what is shared, and rounding should not change without a gain.
    result = best if cost(best) < cost(plain) else plain
    try:
        verify_function(core, result)
    except InvalidCore:
        result, stop = _as_written(fn), Stop.INVALID

    used = {let.derivation.rule for let in result.body if let.derivation}
    return result, FunctionReport(
        name=fn.name,
        lets_before=len(fn.body),
        lets_after=len(result.body),
        cost_before=cost(fn),
        cost_after=cost(result),
        nodes=len(graph),
        stop=stop,
        rules=tuple(rule.name for rule in rules if rule.name in used),
    )


def _as_written(fn: Function) -> Function:
    """A binding must not stay marked as a copy of a function that has been renumbered."""
    body = (replace(let, derivation=Derivation(fn.name, let.var.id, "rewrite")) for let in fn.body)
    return replace(fn, body=tuple(body))


def read(fn: Function) -> tuple[EGraph, dict[Var, int]]:
    """The e-graph of a function as it stands, and the class of each variable."""
    graph = EGraph()
    classes = {var: graph.add(Parameter(var), var.type, (), None, "") for var in fn.params}
    for let in fn.body:
        args = tuple(classes[arg] for arg in let.args)
        classes[let.var] = graph.add(_canonical(let), let.var.type, args, let, "")
    graph.rebuild()
    return graph, classes


def _canonical(let: Let) -> Op:
    """The operation without an alignment that only lines up the last axes, as rules spell it."""
    ranks = [len(arg.type.axes) if isinstance(arg.type, TensorType) else 0 for arg in let.args]
    # A prefix lines up with the result's prefix, so an open operand must have all of its axes.
    leading = any(
        isinstance(arg.type, TensorType) and arg.type.shape.open and rank < max(ranks)
        for arg, rank in zip(let.args, ranks, strict=True)
    )
    if isinstance(let.op, ops.Elementwise) and let.op.align == tuple(map(trailing, ranks)):
        return let.op if leading else replace(let.op, align=())
    return let.op


def _write(
    fn: Function, graph: EGraph, classes: Mapping[Var, int], chosen: Mapping[int, Node]
) -> Function:
    """The function of the chosen nodes, in the order of the bindings that they stand for."""
    # Going backwards leaves each class with its first binding, and its first name.
    originals = {graph.find(classes[let.var]): let for let in reversed(fn.body)}
    names = {graph.find(n): var.name for var, n in reversed(list(classes.items())) if var.name}
    result = graph.find(classes[fn.result])
    needed = set(post_order([result], lambda number: chosen[number].args))
    wanted = (number for var in classes if (number := graph.find(classes[var])) in needed)

    params = tuple(replace(var, id=k) for k, var in enumerate(fn.params))
    variables = {graph.find(classes[old]): new for old, new in zip(fn.params, params, strict=True)}
    body: list[Let] = []
    for number in post_order(wanted, lambda number: chosen[number].args):
        node = chosen[number]
        if isinstance(node.op, Parameter):
            continue
        source = originals.get(number, node.source) if node.rule else node.source
        assert source is not None
        variables[number] = Var(len(params) + len(body), graph.type_of(number), names.get(number))
        args = tuple(variables[arg] for arg in node.args)
        derivation = Derivation(fn.name, source.var.id, "rewrite", node.rule)
        body.append(Let(variables[number], node.op, args, source.span, derivation))
    return replace(fn, params=params, body=tuple(body), result=variables[result])
