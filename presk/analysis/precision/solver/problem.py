"""The decisions of a solve, their costs, and the terms of the estimate."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from presk.analysis.lab.tune.profile import Profile
from presk.analysis.precision.case import Case, magnitude
from presk.analysis.precision.envelope import LARGEST, Figures
from presk.analysis.precision.packed import held_bytes, packing_of
from presk.analysis.precision.record import sizes_of
from presk.analysis.precision.sensitivity import Sensitivities
from presk.analysis.precision.solver.settings import Menu, Scheme, Settings, quant_of
from presk.analysis.precision.tape import Array
from presk.backends.cpu.packed import Matrices
from presk.core.ir import site_name
from presk.data.reals import convert
from presk.lowering.realize.matrices import TIED_BITS, scale_axes, tied_tables
from presk.lowering.realize.parameters import holds_parameters
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant, Realization
from presk.types import flatten, leaves
from presk.types.formats import USUAL, Format
from presk.types.scaled import Scaled

Rung = Format | Quant
# By the names of decisions. Whatever is absent is in the problem's `base`.
Assignment = Mapping[str, Rung]


def rung_name(rung: Rung) -> str:
    return rung.full_name if isinstance(rung, Quant) else rung.value


def formats_among(rungs: Mapping[str, list[Rung]]) -> list[Format]:
    """The types that are offered, and those that a problem may have as its base."""
    offered = (rung for own in rungs.values() for rung in own if isinstance(rung, Format))
    return list(dict.fromkeys([Format.F64, Format.F32, *offered]))


@dataclass(frozen=True, eq=False)
class Weights:
    """A parameter, and the nests that read it."""

    path: str
    readers: frozenset[str]
    array: Array
    # Along which its scales would be constant, if it is a matrix.
    axis: int | None
    # The form in which serving packs it, if it does.
    matrices: Matrices | None
    # Whether it is both looked up and read by a product.
    is_tied: bool
    # How many of its first axes count layers.
    stacks: int = 0

    @property
    def takes_integers(self) -> bool:
        """Whether they would stay integers in memory."""
        return bool(self.quants([(8, "absmax")]))

    def quants(self, integers: Iterable[tuple[int, Scheme | Scaled]]) -> list[Quant]:
        """Those of these widths and schemes that it may take."""
        if self.axis is None:
            return []
        least = TIED_BITS if self.is_tied else 0
        quants = (quant_of(bits, scheme, self.axis) for bits, scheme in integers)
        shape = self.array.shape
        return [x for x in quants if x.bits >= least and packing_of(shape, self.matrices, x)]

    def change(self, quant: Quant) -> Array:
        """ŵ − w."""
        stored = quantize(self.array, replace(quant, stacks=self.stacks), self.path).dequantize()
        return np.asarray(stored - convert(self.array, Format.F64))


@dataclass(frozen=True)
class Decision:
    """A stored value by its site, or with `weights` a parameter by its path.

    `work` is the operations that compute it, which matter only with a `profile`.
    """

    name: str
    op: str
    elements: int
    weights: Weights | None = field(default=None, repr=False)
    work: int = 0
    profile: Profile | None = field(default=None, repr=False)

    def cost(self, rung: Rung) -> float:
        """In seconds with a profile, and otherwise in bytes."""
        if self.profile is None:
            return self.bytes(rung)
        roofline = self.profile.roofline(rung if isinstance(rung, Format) else Format.F32)
        return roofline.seconds(self.work, self.bytes(rung))

    def bytes(self, rung: Rung) -> int:
        """An emulated type counts at its own width, which is what choosing it is meant to learn."""
        if isinstance(rung, Format) and rung.is_emulated:
            return math.ceil(self.elements * rung.bits / 8)
        if self.weights and rung is not Format.F64:
            return held_bytes(self.weights.array.shape, self.weights.matrices, rung)
        assert isinstance(rung, Format)
        return self.elements * rung.size

    def rungs(self, menu: Menu) -> list[Rung]:
        """The menu's widest, and then each that is cheaper than all the wider ones."""
        integers = self.weights.quants(menu.integers) if self.weights else []
        smaller = (rung for rung in integers if self.bytes(rung) < self.bytes(menu.floats[0]))

        def is_cheaper(rung: Rung) -> bool:
            wider = (other for other in rungs if self.bytes(other) > self.bytes(rung))
            return all(self.cost(rung) < self.cost(other) for other in wider)

        rungs: list[Rung] = sorted([*menu.floats, *smaller], key=self.bytes, reverse=True)
        return list(filter(is_cheaper, rungs))


@dataclass(frozen=True)
class Term:
    """Sensitivity times rounding, in the worst of the rungs that its `deciders` take."""

    name: str  # A site, or the path of a parameter.
    sizes: Mapping[Rung, float]
    deciders: tuple[str, ...]
    base: Format

    def at(self, assignment: Assignment) -> float:
        rungs = (self.base, *(assignment.get(name, self.base) for name in self.deciders))
        return max(self.sizes[rung] for rung in rungs)


@dataclass(frozen=True)
class SetAside:
    """A decision that stays in the base type.

    That is by rule 1 for its one element, by rule 2 for its `gain`, and by rule 3 because it reads
    a matrix that may become integers.
    """

    name: str
    rule: int
    gain: int


@dataclass(frozen=True, eq=False)
class Problem:
    """`decisions` has them all, sites before parameters, and `rungs` those that are offered.

    `base` is the realization's default, and `least_gain` the bytes that a decision must save.
    """

    decisions: dict[str, Decision]
    rungs: dict[str, list[Rung]]
    aside: tuple[SetAside, ...]
    terms: tuple[Term, ...]
    base: Format = Format.F64
    least_gain: float = 0.0

    @cached_property
    def terms_of(self) -> Mapping[str, list[Term]]:
        terms = defaultdict(list)
        for term in self.terms:
            for name in term.deciders:
                terms[name].append(term)
        return terms

    @property
    def widest(self) -> dict[str, Rung]:
        return {name: rungs[0] for name, rungs in self.rungs.items()}

    @property
    def narrowest(self) -> dict[str, Rung]:
        return {name: rungs[-1] for name, rungs in self.rungs.items()}

    def cost(self, assignment: Assignment) -> float:
        return sum(x.cost(assignment.get(x.name, self.base)) for x in self.decisions.values())

    def saving(self, name: str, old: Rung, new: Rung) -> float:
        return self.decisions[name].cost(old) - self.decisions[name].cost(new)

    def share(self, name: str, assignment: Assignment) -> float:
        return sum(term.at(assignment) for term in self.terms_of[name])

    def estimate(self, assignment: Assignment, *, rss: bool = False) -> float:
        sizes = [term.at(assignment) for term in self.terms]
        return math.hypot(*sizes) if rss else sum(sizes)

    def neighbour(self, name: str, rung: Rung, *, narrower: bool) -> Rung | None:
        """The nearest rung in cost on one side. Of two as near, that with the smaller term."""
        savings = {other: self.saving(name, rung, other) for other in self.rungs[name]}
        return min(
            (other for other, saving in savings.items() if saving and (saving > 0) == narrower),
            key=lambda other: (abs(savings[other]), self.share(name, {name: other})),
            default=None,
        )

    def realization(self, assignment: Assignment) -> Realization:
        storage, params, quant = {}, {}, {}
        for name, rung in sorted(assignment.items()):
            if isinstance(rung, Quant):
                quant[name] = rung
            elif rung is not self.base and self.decisions[name].weights:
                params[name] = rung
            elif rung is not self.base:
                storage[name] = rung
        return Realization(self.base, storage=storage, params=params, quant=quant)


def pose(
    case: Case,
    figures: Figures,
    sensitivities: Sensitivities,
    settings: Settings,
    packed: Mapping[str, Matrices] | None = None,
) -> Problem:
    """`packed` has the matrices that may become integers.

    Only `f32` products read integers in place, so with them the base is `f32` and nothing is wider.
    """
    base = Format.F32 if packed else Format.F64
    menu, weights = settings.rungs.up_to(base), parameters_of(case, packed)
    posed = _decisions(case, figures, sensitivities, weights, settings.profile)
    decisions = {decision.name: decision for decision in posed}
    least = settings.min_gain * sum(decision.bytes(base) for decision in decisions.values())
    readers = {site for weight in weights.values() if weight.matrices for site in weight.readers}
    aside = {}
    for name, decision in decisions.items():
        gain = decision.bytes(base) // 2
        rules = (decision.elements == 1, gain < least, name in readers)
        if any(rules):
            aside[name] = SetAside(name, 1 + rules.index(True), gain)
    rungs = {name: decisions[name].rungs(menu) for name in decisions if name not in aside}
    terms = _Terms(case, figures, sensitivities, rungs, settings.rounding == "unit", base)
    return Problem(decisions, rungs, tuple(aside.values()), tuple(terms.all(weights)), base, least)


def parameters_of(case: Case, packed: Mapping[str, Matrices] | None = None) -> dict[str, Weights]:
    """The real leaves of the first argument by path, if that is a tree of parameters."""
    core, entry = case.pipeline.core, case.pipeline.entry
    if not entry.parameters or not holds_parameters(ty := entry.parameters[0].type):
        return {}
    axes, tied = scale_axes(core, entry), tied_tables(core, entry)
    pairs = zip(leaves(ty), flatten(ty, case.args[0]), strict=True)
    arrays = {leaf.path: np.asarray(x) for leaf, x in pairs}
    own, forms = (x for x in case.structure.arguments.values() if x.position == 0), packed or {}
    return {
        path: Weights(
            path, readers, arrays[path], axes.get(path), forms.get(path), path in tied, stacks
        )
        for path, readers, stacks in ((x.leaf.path, x.readers, len(x.leaf.stacks)) for x in own)
    }


def _decisions(
    case: Case,
    figures: Figures,
    sensitivities: Sensitivities,
    weights: Mapping[str, Weights],
    profile: Profile | None,
) -> Iterator[Decision]:
    for name, site in sorted(case.structure.sites.items()):
        elements = figures.per_sample.get(name, site.elements)
        if site.root == name and name in sensitivities.sites and figures.sites[name] and elements:
            work = elements * site.weight if profile else 0
            yield Decision(name, site.op, elements, None, work, profile)
    for path, weight in sorted(weights.items()):
        if weight.array.size and (path in sensitivities.parameters or not weight.readers):
            yield Decision(path, "parameter", weight.array.size, weight, 0, profile)


@dataclass(frozen=True)
class _Terms:
    case: Case
    figures: Figures
    sensitivities: Sensitivities
    rungs: Mapping[str, list[Rung]]
    unit: bool
    base: Format

    @cached_property
    def formats(self) -> list[Format]:
        return formats_among(self.rungs)

    def all(self, weights: Mapping[str, Weights]) -> Iterator[Term]:
        structure, sensitivities = self.case.structure, self.sensitivities.sites
        for name, site in structure.sites.items():
            if site.root and name in sensitivities:
                yield self._term(name, sensitivities[name], self._recorded([name]), [site.root])

        inputs = defaultdict(list)
        for name, argument in structure.arguments.items():
            if argument.position or not weights:
                inputs[site_name(self.case.pipeline.entry.function, argument.position)].append(name)
        for origin, names in inputs.items():
            readers = {reader for name in names for reader in structure.arguments[name].readers}
            yield self._term(origin, sensitivities.get(origin, 0.0), self._recorded(names), readers)

        for path, weight in weights.items():
            sensitivity = self.sensitivities.parameters.get(path, 0.0)
            yield self._term(path, sensitivity, self._own(weight), [path, *weight.readers])

    def _term(
        self, of: str, sensitivity: float, errors: Mapping[Rung, float], by: Iterable[str]
    ) -> Term:
        def size(error: float) -> float:
            # An overflow is not first order, so no sensitivity excuses it.
            return math.inf if error >= LARGEST else error and sensitivity * error

        deciders = tuple(sorted(name for name in by if name in self.rungs))
        return Term(of, {rung: size(error) for rung, error in errors.items()}, deciders, self.base)

    def _recorded(self, sites: list[str]) -> dict[Rung, float]:
        def error(site: str, format: Format) -> float:
            size = self.figures.sites[site]
            if self.unit or site not in self.figures.rounding:
                return format.unit * size
            if format not in USUAL:  # An envelope has no measurement of it.
                return format.rounding(size) if size <= format.largest else LARGEST
            return float(getattr(self.figures.rounding[site], format))

        return {format: max(error(site, format) for site in sites) for format in self.formats}

    def _own(self, weights: Weights) -> dict[Rung, float]:
        """From the weights themselves, which need not be the envelope's."""
        if self.unit:
            size = magnitude([convert(weights.array, Format.F64)])
            sizes = [format.unit * size for format in self.formats]
        else:
            sizes = sizes_of(weights.array, self.formats)[1][1:]
        errors: dict[Rung, float] = dict(zip(self.formats, sizes, strict=True))
        integers = (x for x in self.rungs.get(weights.path, ()) if isinstance(x, Quant))
        return errors | {quant: magnitude([weights.change(quant)]) for quant in integers}
