"""The type of each site of a program under a realization, and the checks that need the program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from presk.core import ops
from presk.core.evaluate import Frame
from presk.core.ir import Core, Function, FunctionRole, Let, Var, site_name
from presk.core.passes.rounding_groups import is_copy, roots
from presk.diag import Code, Diagnostic, Label, PreskError, Span, did_you_mean
from presk.diag.spelling import option
from presk.lowering.realize.fixed import Fact, FixedValues, is_fixed
from presk.lowering.realize.paths import Path, format_under, unknown_paths
from presk.lowering.realize.products import Products
from presk.lowering.realize.realization import Realization
from presk.types import Binding, Element, Shape, TensorType, Type
from presk.types.formats import Format

# A tensor with no axis but the leading ones that a call supplies.
_OPEN = TensorType(Element.REAL, Shape((), True))


@dataclass(frozen=True)
class Nest:
    """Where a binding is computed."""

    # The number of the nest's last binding, which is stored.
    root: int
    format: Format
    # The fixed values and scalars among the binding and its operands, if only a narrow default
    # chose the type. They keep the arithmetic type.
    spared: frozenset[int] = frozenset()
    # Whether the whole nest keeps the arithmetic type for that reason.
    widened: bool = False

    def format_of(self, var: Var) -> Format:
        """The type to which an operand is converted, or in which the binding's value is kept."""
        return self.format.arithmetic if var.id in self.spared else self.format


class Typing:
    """The nests of each call of a program under one realization, each worked out once."""

    def __init__(self, core: Core, realization: Realization) -> None:
        self.core, self.realization = core, realization
        self._fixed = FixedValues(core)
        self._nests: dict[Hashable, dict[int, Nest]] = {}
        self._forced: dict[Path, Format | None] = {}
        self._products: dict[Path, Products | None] = {}
        self._last: tuple[Frame, dict[int, Nest]] | None = None

    def nests(self, frame: Frame) -> dict[int, Nest]:
        """The nest of each binding that computes a tensor. Carried values have none."""
        if self._last is None or self._last[0] is not frame:
            self._last = frame, self._of_call(frame)
        return self._last[1]

    def products(self, path: Path) -> Products | None:
        """How the contractions of this call are computed."""
        if path not in self._products:
            own = format_under(self.core, self.realization.product_paths, path)
            self._products[path] = own or self.realization.products
        return self._products[path]

    def _of_call(self, frame: Frame) -> dict[int, Nest]:
        fn, realization = frame.function, self.realization
        if frame.path not in self._forced:
            self._forced[frame.path] = format_under(self.core, realization.paths, frame.path)
        forced = self._forced[frame.path]
        spares = not forced and realization.default is not realization.default.arithmetic
        arguments = self._fixed.arguments(frame) if spares else ()
        has_no_batch = spares and _is_scalar(frame.binding.type(_OPEN))
        key = fn.name, forced, arguments, has_no_batch
        if key not in self._nests:
            facts = self._fixed.of(fn, arguments) if spares else {}
            self._nests[key] = self._typed(fn, forced, facts, has_no_batch)
        return self._nests[key]

    def stated(self, fn: Function) -> dict[int, Nest]:
        """The nests of a call that no path covers, and whose real arguments are all data."""
        return self.nests(Frame(fn, Binding()))

    def _typed(
        self, fn: Function, forced: Format | None, facts: Mapping[int, Fact], has_no_batch: bool
    ) -> dict[int, Nest]:
        def is_spared(var: Var) -> bool:
            return is_fixed(facts[var.id]) or _is_scalar(var.type, has_no_batch)

        realization, root_of = self.realization, roots(self.core, fn)
        lets = {let.var.id: let for let in fn.body}
        originals, typed = _originals(self.core, fn), {}
        for let in filter(computes, fn.body):
            root = root_of.get(let.var.id, let.var.id)
            # A gradient may have dropped the root of a group whose members it copied.
            last, name = lets.get(root, let), lets[root].var.name if root in lets else None
            named = forced or _named(fn, root, name, originals.get(let.var.id, []), realization)
            if isinstance(let.op, ops.SumSquares) and let.op.binary64:
                nest = Nest(root, Format.F64)
            elif named or not facts:
                nest = Nest(root, named or realization.default)
            elif _stays_wide(last, facts, has_no_batch):
                nest = Nest(root, realization.default.arithmetic, widened=True)
            else:
                spared = frozenset(var.id for var in (let.var, *let.args) if is_spared(var))
                nest = Nest(root, realization.default, spared)
            typed[let.var.id] = nest
        return typed


def _is_scalar(ty: Type, has_no_batch: bool = False) -> bool:
    return isinstance(ty, TensorType) and not ty.axes and (has_no_batch or not ty.shape.open)


def _stays_wide(let: Let, facts: Mapping[int, Fact], has_no_batch: bool) -> bool:
    """Whether a narrow default leaves the nest that ends in this binding in its arithmetic type."""
    is_fixed_nest = all(is_fixed(facts[arg.id]) for arg in let.args)
    accumulates = isinstance(let.op, ops.Accumulate)
    return is_fixed_nest or accumulates or _is_scalar(let.var.type, has_no_batch)


def computes(let: Let) -> bool:
    """Whether the binding belongs to a nest."""
    roles = (ops.Role.NEST, ops.Role.ELEMENTWISE)
    return isinstance(let.op, ops.Primitive) and let.op.role in roles


def nests(core: Core, fn: Function, realization: Realization) -> dict[int, Nest]:
    """The nest of each binding that computes a tensor, whatever the function's caller."""
    return Typing(core, realization).stated(fn)


def _originals(core: Core, fn: Function) -> dict[int, list[str]]:
    """For each copied binding, the functions that it comes from, the nearest first."""
    if fn.source is None:
        return {}
    source = core.functions.get(fn.source)
    further = _originals(core, source) if source else {}
    # The rewriter leaves no binding marked as a copy.
    is_twin = fn.role in (FunctionRole.FORWARD, FunctionRole.MAP, FunctionRole.EACH)
    copies = (let.var.id for let in fn.body if is_copy(let) or is_twin)
    return {number: [fn.source, *further.get(number, ())] for number in copies}


def _named(
    fn: Function, root: int, named: str | None, originals: Sequence[str], realization: Realization
) -> Format | None:
    """The type that the realization states for the site or for its function."""
    names = [fn.name]
    if fn.source is not None and fn.role is FunctionRole.VALUE_VJP:
        names.append(FunctionRole.VJP.of(fn.source))
    for name in (*names, *originals):
        stated = (
            realization.storage.get(site_name(name, root))
            or (named and realization.storage.get(f"{name}/{named}"))
            or realization.functions.get(name)
        )
        if stated:
            return stated
    return None


def check_sites(
    core: Core, realization: Realization, *, machine: bool, entry: str | None = None
) -> list[Diagnostic]:
    """The warnings about a realization of this differentiated program, or its refusal (E7002).

    `paths` is checked against the calls under the function `entry`, if one is given.
    """
    found = list(_problems(core, realization, machine))
    if entry is not None:
        found += unknown_paths(core, entry, realization.patterns)
    if any(each.is_error for each in found):
        raise PreskError.of(found)
    return found


def _problems(core: Core, realization: Realization, machine: bool) -> Iterator[Diagnostic]:
    sites = dict.fromkeys([*realization.storage, *realization.accum])
    named = [*realization.functions, *(site.partition("/")[0] for site in sites)]
    for name in dict.fromkeys(named):
        if name in core.functions:
            continue
        backward = core.in_place_of_vjp(name, FunctionRole.BACKWARD)
        if backward is None or backward.source is None:
            message = f"the realization names `{name}`, which is no function of this program"
            yield Diagnostic(Code.E7002, message, help=did_you_mean(name, core.functions))
        elif {backward.name, forward := FunctionRole.FORWARD.of(backward.source)}.isdisjoint(named):
            yield Diagnostic(
                Code.W0004,
                f"the realization types `{name}`, but the gradient runs as `{forward}` and "
                f"`{backward.name}`",
                help=f"name those, or pass {option('remat', 'recompute')}",
            )
    typing, labelled = Typing(core, realization), cache(lambda name: _by_label(core[name]))
    for site in sites:
        name, _, label = site.partition("/")
        if name in core.functions:
            yield from _site_problems(typing, core[name], site, labelled(name)[label], machine)


def _by_label(fn: Function) -> defaultdict[str, list[tuple[Var, Span | None]]]:
    """A function's variables under their numbers, and under their names."""
    found = defaultdict(list)
    for var, span in (*((x, None) for x in fn.params), *((x.var, x.span) for x in fn.body)):
        for label in filter(None, (str(var), var.name)):
            found[label].append((var, span))
    return found


def _site_problems(
    typing: Typing,
    fn: Function,
    site: str,
    variables: Sequence[tuple[Var, Span | None]],
    machine: bool,
) -> Iterator[Diagnostic]:
    realization = typing.realization
    if not variables:
        known = [f"{fn.name}/{let.var.name}" for let in fn.body if let.var.name]
        yield Diagnostic(
            Code.E7002,
            f"the realization names the site `{site}`, which `{fn.name}` lacks",
            help=("/%" not in site and did_you_mean(site, known))
            or "`presk dump --stage core-after-ad` lists the sites",
        )
    for var, span in variables:
        labels = (Label(span, "this site"),) if span else ()
        nest = typing.stated(fn).get(var.id)
        if nest is None or nest.root != var.id:
            reason = (
                f"it is computed inside `{site_name(fn.name, nest.root)}`"
                if nest
                else "it only passes a value on"
            )
            yield Diagnostic(Code.W0005, f"the type of `{site}` has no effect: {reason}", labels)
            continue
        arithmetic = nest.format.arithmetic
        if machine and realization.accum.get(site, arithmetic) != arithmetic:
            message = (
                f"`{site}` is stored in {nest.format} and accumulates in {arithmetic}, "
                f"not in {realization.accum[site]}"
            )
            yield Diagnostic(Code.E7002, message, labels)
