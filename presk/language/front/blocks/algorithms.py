"""Finds an optimizer's functions in a program or in the library, and checks their types."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from presk.core.entry import Parameter
from presk.core.ir import Call, Closure, Core, Fold, Function, Op
from presk.diag import Code, PreskError, did_you_mean
from presk.language.front.blocks.optimizers import (
    DEFAULT_KIND,
    Algorithm,
    Pair,
    Written,
    as_written,
)
from presk.language.front.entries import Entries
from presk.language.front.library import library_syntax
from presk.language.front.program import Program, Signature
from presk.language.front.report import fault
from presk.types import REAL, ScalarType, TensorType, TreeType, TupleType, Type, is_real, leaves

LIBRARY = "std/optim.psk"
MATRIX = "_matrix"
# What the trainer gives to a step that has a parameter of the name.
TIME = ("t", "total")
# These say something of the whole optimizer, so no function may have a field of the name.
RESERVED = ("kind", "betas", "grad_clip", "schedule", "groups", "ema", "train", "no_decay", "name")
FORM = "an optimizer is a pair `NAME_init(θ) -> s` and `NAME_step(θ, s, g, lr : ℝ, …) -> (θ, s)`"


class Functions(NamedTuple):
    """Those of one checked program."""

    entries: Entries
    core: Core

    def written(self, signature: Signature, prefix: str) -> Written:
        """Its Core has names that start with the prefix, so that several programs' can meet."""
        functions = (_renamed(x, prefix) for x in with_sources(self.core, signature.name))
        entry = self.entries.of_function(signature)
        entry = replace(entry, function=prefix + entry.function)
        identity = signature.title if self.entries is library().entries else signature
        return Written(identity, signature, entry, Core({}).including(functions))


def with_sources(core: Core, name: str) -> list[Function]:
    """All that a function calls, and what any of those was generated from."""
    roots = [name]
    while True:
        found = core.reachable(roots)
        sources = {fn.source for fn in found} & core.functions.keys() - {fn.name for fn in found}
        if not sources:
            return found
        roots[:0] = sorted(filter(None, sources))


@cache
def library() -> Functions:
    from presk.language.front import loads

    return loads(library_syntax(LIBRARY).span.source.text, name=LIBRARY).for_optimizers


def top_level(program: Program) -> dict[str, Signature]:
    """The user's own functions by name. The main file's hide those of its imports."""
    files = (file for file in program.files if not file.is_library)
    return {name: signature for file in files for name, signature in file.functions.items()}


def own_kinds(program: Program) -> list[str]:
    names = top_level(program)
    kinds = (name.removesuffix("_step") for name in names if name.endswith("_step"))
    return [kind for kind in kinds if f"{kind}_init" in names and not kind.endswith(MATRIX)]


def _is_own(program: Program, kind: str) -> bool:
    """A program's pair hides the library's, but the default kind means the same in all."""
    if kind in own_kinds(program):
        return kind != DEFAULT_KIND
    if kind in (shipped := own_kinds(library().entries.program)):
        return False
    known = [*dict.fromkeys([*shipped, *own_kinds(program)])]
    lacking = [name for name in (f"{kind}_init", f"{kind}_step") if name not in top_level(program)]
    advice = f"the program lacks the function `{lacking[0]}`" if len(lacking) == 1 else None
    raise PreskError(
        None,
        f"no optimizer named `{kind}`",
        notes=[f"the kinds are {', '.join(known)}"],
        help=advice or did_you_mean(kind, known) or FORM,
    )


def field_names(program: Program, kind: str) -> list[str]:
    """As a block spells them. It needs no function to have been lowered."""
    functions = top_level(program if _is_own(program, kind) else library().entries.program)
    names = [
        parameter.name.text
        for stem in (kind, kind + MATRIX)
        for name, first in ((f"{stem}_step", 3), (f"{stem}_init", 1))
        if name in functions
        for parameter in functions[name].parameters[first:]
    ]
    fields = dict.fromkeys(name for name in names if name not in TIME)
    return [*dict.fromkeys([*as_written(fields), *fields])]


def find(own: Functions, kind: str) -> Algorithm:
    return own_algorithm(own, kind) if _is_own(own.entries.program, kind) else shipped(kind)


@cache
def shipped(kind: str, step: str | None = None) -> Algorithm:
    """`step` names a function in the place of the kind's own."""
    return own_algorithm(library(), kind, step)


def schedule_function(own: Functions, name: str) -> Written | None:
    """A function `(t [, total]) -> ℝ`, if the program has one of the name."""
    if (signature := top_level(own.entries.program).get(name)) is None:
        return None
    written = own.written(signature, "schedule.")
    types = [parameter.type for parameter in written.entry.parameters]
    if (
        len(types) not in (1, 2)
        or {*types} - {REAL, ScalarType.NAT}
        or written.entry.result != REAL
    ):
        message = f"`{name}` cannot be a schedule"
        help = "a schedule is a function `(t : ℝ [, total : ℝ]) -> ℝ`"
        raise fault(Code.E2010, message, signature.syntax.name.span, "declared here", help=help)
    return written


def outline(ty: Type) -> list[Hashable]:
    """What two types must share for a value of one to stand for the other."""
    return [
        (x.path, x.type.shape.open, x.type.lengths) if isinstance(x.type, TensorType) else x
        for x in leaves(ty)
    ]


def misfit(function: Written, problem: str, help: str = FORM) -> PreskError:
    message = f"`{function.entry.name}` cannot be part of an optimizer: {problem}"
    span = function.signature.syntax.name.span
    return fault(Code.E2010, message, span, "declared here", help=help)


def own_algorithm(functions: Functions, kind: str, step: str | None = None) -> Algorithm:
    declared, prefix = top_level(functions.entries.program), f"{kind}.step."

    def pair(*names: str) -> Pair | None:
        found = [functions.written(declared[name], prefix) for name in names if name in declared]
        if len(found) == 1:
            raise misfit(found[0], f"it needs both {' and '.join(f'`{x}`' for x in names)}")
        return _checked(Pair(*found)) if found else None

    main = pair(f"{kind}_init", step or f"{kind}_step")
    matrices = pair(f"{kind}{MATRIX}_init", f"{kind}{MATRIX}_step")
    assert main
    fields: dict[str, Parameter] = {}
    for each in filter(None, (main, matrices)):
        if matrices and isinstance(each.step.entry.parameters[0].type, TreeType):
            raise misfit(each.step, "beside a pair for matrices, both take one tensor at a time")
        for function, first in ((each.step, 3), (each.init, 1)):
            _add_fields(fields, function, function.entry.parameters[first:], is_step=first > 1)
    counts = frozenset(name for name, x in fields.items() if x.type is ScalarType.NAT)
    defaults = {
        name: None if x.default is None else int(x.default) if name in counts else float(x.default)
        for name, x in fields.items()
    }
    return Algorithm(kind, main, matrices, defaults, counts)


def _checked(pair: Pair) -> Pair:
    init, step = pair.init.entry, pair.step.entry
    if len(step.parameters) < 3:
        raise misfit(pair.step, "it must take a parameter, its state and its gradient")
    theta, state, gradient = (parameter.type for parameter in step.parameters[:3])
    if not is_real(theta) and not isinstance(theta, TreeType):
        raise misfit(pair.step, f"it takes `{theta}`, which is no real tensor and no `params`")
    if not init.parameters or type(init.parameters[0].type) is not type(theta):
        raise misfit(pair.init, f"it must take a parameter, as `{step.name}` does")
    if outline(gradient) != outline(theta):
        raise misfit(pair.step, f"the parameter is `{theta}`, and its gradient `{gradient}`")
    for function, ty in ((pair.step, state), (pair.init, init.result)):
        if not all(is_real(leaf.type) for leaf in leaves(ty)):
            raise misfit(function, f"its state `{ty}` holds more than real tensors")
    if outline(step.result) != outline(both := TupleType((theta, state))):
        raise misfit(pair.step, f"it returns `{step.result}`, and not `{both}`")
    if not any((x.name, x.type) == ("lr", REAL) for x in step.parameters[3:]):
        advice = "declare `lr : ℝ`, which gets the rate of each step"
        raise misfit(pair.step, "it has no real parameter `lr`", advice)
    return pair


def _add_fields(
    fields: dict[str, Parameter],
    function: Written,
    parameters: Iterable[Parameter],
    *,
    is_step: bool,
) -> None:
    """Of two parameters with one name, the first one's default holds."""
    for parameter in parameters:
        name, ty = parameter.name, parameter.type
        if name in RESERVED or (name in TIME and not is_step):
            raise misfit(function, f"the name `{name}` is the trainer's own", "rename it")
        types = [REAL, ScalarType.NAT, *[ScalarType.F64] * (name not in TIME)]
        if ty not in types:
            advice = f"make it {' or '.join(f'`{x}`' for x in types)}"
            raise misfit(function, f"the trainer has no `{ty}` to give for `{name}`", advice)
        first = parameter if name in TIME else fields.setdefault(name, parameter)
        if (first.type is ScalarType.NAT) != (ty is ScalarType.NAT):
            raise misfit(function, f"`{name}` is `{ty}` here, and `{first.type}` in its partner")


def _renamed(fn: Function, prefix: str) -> Function:
    def renamed(op: Op) -> Op:
        if isinstance(op, Fold) and op.until:
            op = replace(op, until=prefix + op.until)
        return (
            replace(op, callee=prefix + op.callee) if isinstance(op, Call | Closure | Fold) else op
        )

    body = tuple(replace(let, op=renamed(let.op)) for let in fn.body)
    return replace(fn, name=prefix + fn.name, body=body, source=fn.source and prefix + fn.source)
