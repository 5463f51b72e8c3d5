"""Addresses such as `layers[3].attn.shares`: a call path and a `let`'s name, or a path alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from presk.core.evaluate import Frame
from presk.core.ir import Closure, Core, Fold, Function, FunctionRole, Var
from presk.diag import Code, PreskError
from presk.lowering.realize.paths import Path, calls, nearest, spellings
from presk.types import FunctionType, leaves

# The address of the entry's own result, unless the program gives this name to a value.
RESULT = "result"
# The generated functions that hold a copy of their source's body.
_FORWARD = (FunctionRole.FORWARD, FunctionRole.VJP, FunctionRole.VALUE_VJP)
_ADDRESSED = (*_FORWARD, FunctionRole.MAP)


@dataclass(frozen=True)
class Target:
    path: Path
    function: str
    id: int

    @staticmethod
    def of(frame: Frame, var: Var) -> Target:
        return Target(frame.path, frame.function.name, var.id)


# What one address names, by the layers that its `[*]`s stand for.
Targets = dict[tuple[int, ...], Target]


class Addresses:
    """Those under one function."""

    def __init__(self, core: Core, function: str) -> None:
        self.result = Target((), function, core[function].result.id)
        self._known = {RESULT: self.result} | _addresses(core, function)
        self._stepped = _in_steps(core, function)

    def __getitem__(self, address: str) -> Targets:
        if address in self._known:
            return {(): self._known[address]}
        pattern = re.compile(re.escape(address).replace(r"\[\*\]", r"\[(\d+)\]"))
        matches = ((pattern.fullmatch(text), target) for text, target in self._known.items())
        targets = {tuple(map(int, match.groups())): target for match, target in matches if match}
        if not targets:
            message = f"there is no value at `{address}`"
            raise PreskError(Code.E7001, message, notes=nearest(address, self._known))
        return targets

    def has_steps(self, target: Target) -> bool:
        return (target.path, target.function) in self._stepped


def _in_steps(core: Core, function: str) -> set[tuple[Path, str]]:
    """The calls that a `scan` or an `iterate` makes again at each step."""
    return {
        (path + inner, callee.name)
        for path, fn in calls(core, function)
        for let in fn.body
        if isinstance(let.op, Fold) and not let.op.has_layers
        for inner, callee in calls(core, let.op.callee)
    }


def _addresses(core: Core, function: str) -> dict[str, Target]:
    """An address that is spelled in full wins over a shortened one, and a `let` over a call."""
    ranked = []
    lambdas: set[str] = set()
    for path, fn in calls(core, function):
        if fn.source is not None and not (fn.name in lambdas or fn.role in _ADDRESSED):
            continue
        lambdas.update(let.op.callee for let in fn.body if isinstance(let.op, Closure))
        for name, var in _named(core, fn):
            if not any(isinstance(leaf.type, FunctionType) for leaf in leaves(var.type)):
                for dropped, text in enumerate(spellings(core, path)):
                    address = ".".join(filter(None, (text, name)))
                    ranked.append((dropped, not name, address, Target(path, fn.name, var.id)))
    targets: dict[str, Target] = {}
    for _, _, address, target in sorted(ranked, key=lambda row: row[:2]):
        if address:
            targets.setdefault(address, target)
    return targets


def _named(core: Core, fn: Function) -> Iterator[tuple[str, Var]]:
    """The result under no name, and each name's last binding first."""
    result = core[fn.source].result if fn.source and fn.role in _FORWARD else fn.result
    variables = [*fn.params, *(let.var for let in fn.body)]
    yield from ((var.name, var) for var in reversed(variables) if var.name)
    yield from (("", var) for var in variables if var == result)
    for let in fn.body:
        if isinstance(let.op, Fold) and let.op.label and not let.op.emits and not let.op.reverse:
            yield let.op.label, let.var
