"""Where values come from, across `let`s and calls, which decides two forms.

In Presk a branch that is not chosen adds nothing to a gradient. In PyTorch it adds 0 times its
slope, which may be NaN. `ops.guarded` mends that, at a cost in speed and in clarity, so it goes
only around the roots, logarithms and quotients that can reach a choice, and around whatever else
is not linear in a branch of `where`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from presk.core import ops
from presk.core.ir import post_order
from presk.interop.export.pytorch.lengths import nodes_of
from presk.language.front import typed
from presk.language.front.context import constant_value
from presk.language.front.program import Signature

_SMOOTH = (type(op) for op in ops.UNARY if op.regularity(0) is ops.Regularity.SMOOTH)
_CURVED = (ops.Div, ops.Mul, ops.Pow, ops.RealPow, ops.Atan2, *_SMOOTH)


class Flow:
    def __init__(self, functions: Mapping[Signature, typed.Function]) -> None:
        self._functions = functions
        self._bound: dict[typed.Node, typed.Expr] = {}
        sources: dict[typed.Node, list[typed.Node]] = defaultdict(list)
        passed: dict[typed.Node, list[typed.Node]] = defaultdict(list)
        choices: list[typed.Node] = []
        branches: list[typed.Node] = []
        for node in (
            node for function in functions.values() for node in nodes_of(function.body, typed.Node)
        ):
            match node:
                case typed.Operation(primitive=ops.Elementwise() as primitive):
                    sources[node] += node.operands * (not isinstance(primitive, ops.Jump))
                    choices += node.operands if isinstance(primitive, ops.Max | ops.Min) else ()
                    branches += node.operands[1:] if isinstance(primitive, ops.Where) else ()
                case typed.Operation(primitive=ops.View()):
                    sources[node] += node.operands
                case typed.Variable():
                    sources[node].append(node.local)
                case typed.Tuple():
                    sources[node] += node.items
                case typed.Unpacking():
                    for item in node.items:
                        sources[item].append(node)
                case typed.Lets():
                    sources[node].append(node.body)
                    for pattern, value in node.bindings:
                        sources[pattern].append(value)
                        self._bound[pattern] = value
                case typed.Lambda():
                    sources[node].append(node.body)
                case typed.Map():
                    sources[node].append(node.step.function)
                case typed.Jvp():
                    sources[node].append(node.function.function)
                case typed.Apply():
                    sources[node] += [node.function, *node.operands]
                case typed.Call():
                    callee = functions[node.callee]
                    sources[node].append(callee.body)
                    for (local, _), operand in zip(callee.parameters, node.operands, strict=True):
                        passed[local].append(operand)
        self._chosen = _reached(choices + branches, sources, passed)
        self._in_branch = _reached(branches, sources)

    def is_guarded(self, node: typed.Operation) -> bool:
        if isinstance(node.primitive, _CURVED) and node in self._in_branch:
            return True
        if isinstance(node.primitive, ops.RealPow | ops.Log1p):
            return node in self._chosen
        is_singular = isinstance(node.primitive, ops.Div | ops.Log | ops.Sqrt)
        return is_singular and node in self._chosen and not self._is_offset(node.operands[-1])

    def needs_loop(self, node: typed.Map) -> bool:
        """`vmap` cannot stop early, and loses what the rule of a `custom_grad` captures."""

        def inside(whole: typed.Node) -> list[typed.Node]:
            parts = list(nodes_of(whole, typed.Node))
            if any(map(_stops_vmap, parts)):
                found.append(whole)
            named = [self._origin(x) for x in parts if isinstance(x, typed.Variable)]
            called = [self._functions[x.callee].body for x in parts if isinstance(x, typed.Call)]
            return [*called, *(x for x in named if isinstance(x, typed.Lambda | typed.Gradient))]

        found: list[typed.Node] = []
        roots: list[typed.Node] = [node.step]
        post_order(roots, inside)
        return bool(found)

    def is_causal(self, mask: typed.Expr) -> bool:
        mask = self._origin(mask)
        return isinstance(mask, typed.Operation) and isinstance(mask.primitive, ops.CausalMask)

    def _origin(self, node: typed.Expr) -> typed.Expr:
        while isinstance(node, typed.Variable) and node.local in self._bound:
            node = self._bound[node.local]
        return node

    def _is_offset(self, node: typed.Expr) -> bool:
        """Whether this is an even power plus a positive constant, or the root of one."""
        match self._origin(node):
            case typed.Operation(primitive=ops.Sqrt(), operands=[inner]):
                return self._is_offset(inner)
            case typed.Operation(primitive=ops.Add(), operands=[left, right]):
                return (constant_value(right) or 0) > 0 and self._is_square(left)
        return False

    def _is_square(self, node: typed.Expr) -> bool:
        match self._origin(node):
            case typed.Operation(primitive=ops.Pow(exponent=exponent)):
                return exponent % 2 == 0
            case typed.Operation(primitive=ops.Sum(), operands=[inner]):
                return self._is_square(inner)
        return False


def _stops_vmap(node: typed.Node) -> bool:
    samples = isinstance(node, typed.Operation) and isinstance(node.primitive, ops.Sample)
    stops = isinstance(node, typed.Iterate) and node.until is not None
    return samples or stops or isinstance(node, typed.CustomGrad)


def _reached(
    roots: list[typed.Node], *edges: Mapping[typed.Node, list[typed.Node]]
) -> set[typed.Node]:
    reached, pending = set(roots), list(roots)
    while pending:
        node = pending.pop()
        fresh = {source for table in edges for source in table.get(node, ())} - reached
        reached |= fresh
        pending += fresh
    return reached
