"""A plan: a realization and a layout for some nests, and the checks that need only the program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from presk.backends.cpu.layout.decisions import Decisions, IllFormedError, Layout, require
from presk.backends.cpu.layout.launches import LaunchLayout, LaunchLayouts, by_name, stage_name
from presk.core.ir import Core, Function, FunctionRole, Let, site_name
from presk.core.ops import Primitive
from presk.core.ops.contraction import PREFIX, Dot, DotVjpLeft, DotVjpRight, Ein
from presk.core.ops.reduction import Softmax
from presk.core.passes.rounding_groups import is_copy
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import nests
from presk.types import TensorType, Type


@dataclass(frozen=True)
class Plan:
    """`profile` records what the layouts were chosen against, and is never read."""

    realization: Realization
    layout: Mapping[str, Layout] = field(default_factory=dict)
    profile: str | None = None
    launches: LaunchLayouts = field(default_factory=dict)

    @property
    def stated(self) -> dict[str, Decisions]:
        """The layouts of nests and then those of launches, by their names in the file."""
        launches = {f"the launch of {name}": x for name, x in by_name(self.launches).items()}
        return {**self.layout, **launches}


class NestKind(StrEnum):
    CONTRACTION = "contraction"  # (outer…, I, J), summed over K.
    PRODUCT = "product"  # Any other sum of products. It has only the packed form.
    SOFTMAX = "softmax"
    OTHER = "other"


_DECISIONS = {
    NestKind.CONTRACTION: {"form", "tile", "kblock", "order", "pack", "epilogue", "blocks"},
    NestKind.PRODUCT: {"form", "blocks"},
    NestKind.SOFTMAX: {"passes"},
    NestKind.OTHER: set(),
}


@dataclass(frozen=True)
class Pattern:
    """What a nest's primitive says about its loops. A softmax's `axis` counts from the end."""

    kind: NestKind = NestKind.OTHER
    is_dot: bool = False
    is_nt: bool = False
    axis: int | None = None


@dataclass(frozen=True)
class Planned:
    """A layout, and the site under which the plan states it."""

    site: str
    pattern: Pattern
    layout: Layout
    # Whether the nest is stored in a narrower type than it computes in.
    rounds: bool = False

    @property
    def depends_on_dims(self) -> bool:
        """Whether a default goes by the length of J, or the end of each sum by that of K."""
        layout = self.layout
        is_open = layout.form in (None, "tiled") and not layout.tile and not layout.blocks
        is_written = self.pattern.kind is NestKind.CONTRACTION and layout.form != "packed"
        ends_sums = is_written and bool(layout.epilogue or self.rounds)
        return (self.pattern.is_dot and is_open) or ends_sums


def pattern_of(let: Let) -> Pattern:
    match op := let.op:
        case Dot() if _is_matrix(let.args[1].type):
            return Pattern(NestKind.CONTRACTION, is_dot=True)
        case DotVjpLeft() if _is_matrix(let.args[1].type):
            return Pattern(NestKind.CONTRACTION, is_nt=True)
        case DotVjpRight() if _is_matrix(let.var.type):
            return Pattern(NestKind.CONTRACTION)
        case Dot() | DotVjpLeft() | DotVjpRight():
            return Pattern(NestKind.PRODUCT)
        case Ein() if len(op.inputs) > 1:
            return _ein_pattern(op)
        case Softmax():
            return Pattern(NestKind.SOFTMAX, axis=op.axis)
    return Pattern()


def _is_matrix(ty: Type) -> bool:
    return isinstance(ty, TensorType) and len(ty.axes) == 2 and not ty.shape.open


def _ein_pattern(op: Ein) -> Pattern:
    """The right operand is the one that has J, wherever it is written."""
    summed = {name for names in op.inputs for name in names} - set(op.output)
    if len(summed) == 1 and PREFIX not in {*summed, *op.output[-2:]} and len(op.output) > 1:
        (k,), (i, j) = summed, op.output[-2:]
        left, right = sorted(op.inputs, key=lambda names: j in names)
        if {i, j, k} & set(left) == {i, k} and {i, j, k} & set(right) == {j, k}:
            return Pattern(NestKind.CONTRACTION, is_nt=right[-1] == k)
    return Pattern(NestKind.PRODUCT if summed else NestKind.OTHER)


def planned_sites(
    core: Core, realization: Realization, layouts: Mapping[str, Layout]
) -> dict[str, Planned]:
    """The layout of each site that has one, its own or inherited, or the refusal (E7002)."""
    own: dict[str, Planned] = {}
    for site, layout in layouts.items():
        try:
            fn, let = nest_at(core, realization, site)
            name, pattern = site_name(fn.name, let.var.id), pattern_of(let)
            require(name not in own, 1, f"the plan names `{name}` twice")
            _check_decisions(let, pattern, layout)
            if layout.epilogue and (obstacle := epilogue_obstacle(core, fn, let, realization)):
                raise IllFormedError(1, f"it can have no epilogue, since {obstacle}")
        except IllFormedError as error:
            raise error.at(site, layout) from None
        stored = nests(core, fn, realization)[let.var.id].format
        own[name] = Planned(site, pattern, layout, stored is not stored.arithmetic)
    inherited = {
        site_name(fn.name, let.var.id): own[source]
        for fn in (core.functions.values() if own else ())
        for let in fn.body
        for name in _sources(fn, let)
        if (source := site_name(name, let.var.id)) in own
    }
    return {site: each for site, each in (inherited | own).items() if each.layout.decisions}


def planned_launches(core: Core, realization: Realization, layouts: LaunchLayouts) -> LaunchLayouts:
    """By the numbers of their sites, or the refusal (E7002). A training step takes a gradient's."""
    own: dict[str, dict[str, LaunchLayout]] = {}
    for site, stages in layouts.items():
        for lengths, layout in stages.items():
            try:
                fn, let = nest_at(core, realization, site)
                known = own.setdefault(name := site_name(fn.name, let.var.id), {})
                require(lengths not in known, 1, f"the plan names `{name}` twice")
            except IllFormedError as error:
                raise error.at(stage_name(site, lengths), layout) from None
            known[lengths] = layout
    inherited = {
        site_name(fn.name, let.var.id): own[source]
        for fn in (core.functions.values() if own else ())
        if fn.source and fn.role is FunctionRole.VALUE_VJP
        for let in fn.body
        if (source := site_name(FunctionRole.VJP.of(fn.source), let.var.id)) in own
    }
    return inherited | own


def _sources(fn: Function, let: Let) -> list[str]:
    """The functions whose layouts a generated binding takes. The last one wins."""
    if fn.source is None:
        return []
    trains = fn.role is FunctionRole.VALUE_VJP
    return [fn.source] * is_copy(let) + [FunctionRole.VJP.of(fn.source)] * trains


def nest_at(core: Core, realization: Realization, site: str) -> tuple[Function, Let]:
    name, _, label = site.partition("/")
    if name not in core.functions and (same := core.in_place_of_vjp(name, FunctionRole.VALUE_VJP)):
        name = same.name  # It has the same numbers.
    require(name in core.functions, 1, f"the program has no function `{name}`")
    fn = core[name]
    lets = [let for let in fn.body if label in (str(let.var), let.var.name)]
    listed = "`presk dump --stage core-after-ad` lists them"
    require(lets, 1, f"`{name}` has no such binding ({listed})")
    require(len(lets) == 1, 1, f"`{name}` has several bindings of that name; give its number")
    nest = nests(core, fn, realization).get(lets[0].var.id)
    if nest is None:
        raise IllFormedError(1, "it is no nest, and only passes a value on")
    root = site_name(name, nest.root)
    require(nest.root == lets[0].var.id, 1, f"it is no nest, and is computed inside `{root}`")
    return fn, lets[0]


def _check_decisions(let: Let, pattern: Pattern, layout: Layout) -> None:
    assert isinstance(let.op, Primitive)
    require(pattern.is_nt or not layout.pack, 9, "only an NT contraction takes `pack`")
    for decision in layout.decisions:
        has = decision in _DECISIONS[pattern.kind] or decision in ("lanes", "split")
        require(has, 1, f"this `{let.op.name}` has no decision `{decision}`")
    if pattern.kind is NestKind.PRODUCT:
        reason = f"this `{let.op.name}` is not of the pattern (…, I, J) over K, so it is packed"
        require(layout.form in (None, "packed"), 1, reason)


def epilogue_obstacle(core: Core, fn: Function, let: Let, realization: Realization) -> str | None:
    """Why the product cannot take its reader as an epilogue, unless it can."""
    readers = [reader for reader in fn.body for arg in reader.args if arg == let.var]
    if len(readers) != 1 or let.var == fn.result:
        return "an `add` must be its only reader"
    add, found = readers[0], nests(core, fn, realization)
    if not isinstance(add.op, Primitive) or add.op.name != "add":
        return "its reader is no `add`"
    nest = found[add.var.id]
    if [number for number, each in found.items() if each.root == nest.root] != [add.var.id]:
        return "its `add` is fused with other bindings"
    if nest.format is not found[let.var.id].format:
        return f"its `add` is stored in {nest.format}, and it is not"
    return None if add.var.type == let.var.type else "its `add` broadcasts it to a larger shape"


def show_plan(core: Core, plan: Plan) -> str:
    """The realization, and a line for each nest with its primitive and the stated decisions."""
    realization = plan.realization
    planned_sites(core, realization, plan.layout)
    planned_launches(core, realization, plan.launches)
    is_uniform = realization == Realization(realization.default)
    lines = [f"plan: {realization.default}{'' if is_uniform else ' with exceptions'}"]
    for site, layout in sorted(plan.layout.items()):
        _, let = nest_at(core, realization, site)
        assert isinstance(let.op, Primitive)
        lines.append(f"  {site}  {let.op.name}  {layout.key or 'nothing stated'}")
    for name, own in by_name(plan.launches).items():
        lines.append(f"  {name}  launch  {own.key or 'nothing stated'}")
    return "".join(f"{line}\n" for line in lines)
