"""The verdict: another program's values, against what rounding makes of the same inputs.

One run in binary64 goes on from each of their values, so that a difference shows only where it
arises. A few more runs do the same while they round, and their spread is what rounding explains.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from presk.analysis.precision.case import Case
from presk.analysis.precision.distance import difference, finite_norm, norm, relative
from presk.analysis.precision.tape import Array
from presk.analysis.precision.verdict.matching import INPUT, paired
from presk.analysis.precision.verdict.rounded import MASKING, Rounded, modelled
from presk.analysis.precision.verdict.watched import Side, Watched
from presk.core.defined import check_defined
from presk.data.listeners import Progress, ignore
from presk.data.reals import convert, format_of
from presk.diag import PreskError
from presk.lowering.realize.paths import calls, nearest, spellings
from presk.lowering.realize.realization import Realization
from presk.types.formats import Format

Answer = Literal["rounding", "overflow", "not rounding"]

# The largest ratio that passes for rounding.
LIMIT = 3.0
# How many spreads the worst of many elements is off, where the typical one is off by one.
OUTLIER = 3.0
# The runs that round. A tensor of few elements says little of its spread in each.
RUNS, RUNS_FOR_FEW, FEW = 3, 16, 64


@dataclass(frozen=True)
class Check:
    """One call's inputs or outputs. The figures are 2-norms, relative to that of our value."""

    # Their name of the call, which is empty for the whole model.
    module: str
    side: Side
    # Whose code computed these values: the module, or for its inputs, its caller.
    within: str
    difference: float
    explained: float
    # The difference over what rounding explains, element by element.
    ratio: float
    # Whether a value up to here is beyond the format's range.
    exceeds: bool
    answer: Answer


@dataclass(frozen=True)
class Verdict:
    """`checks` are in the order of the run. `unused` has the names that fit nothing of ours."""

    checks: tuple[Check, ...]
    unused: tuple[str, ...]

    @property
    def first(self) -> Check | None:
        """The first that is more than rounding."""
        return next((check for check in self.checks if check.answer != "rounding"), None)

    @property
    def answer(self) -> Answer:
        return self.first.answer if self.first else "rounding"

    @property
    def layer(self) -> str | None:
        """The module in whose code the first such difference arises: "" for the outermost one."""
        return self.first.within if self.first else None


@dataclass
class _Pair:
    ours: Array
    # In our layout, and as ours where both are masks.
    theirs: Array
    stored: Format
    # The sum of the rounding runs' squared errors.
    squares: Array


@dataclass
class _Place:
    module: str
    side: Side
    within: str
    pairs: dict[int, _Pair] = field(default_factory=dict)
    exceeds: bool = False


def judge(
    case: Case,
    realization: Realization,
    output: Sequence[Array],
    layers: Mapping[str, Sequence[Array]],
    progress: Progress = ignore,
) -> Verdict:
    """Their arrays are in the types in which they came."""
    core, entry = case.pipeline.final, case.pipeline.entry
    check_defined(core, entry, case.dims)
    realization = modelled(realization)
    _ = case.under(realization).warnings
    places: dict[tuple[str, Side], _Place] = {}

    def compare(module: str, side: Side, within: str, ours: Sequence[Array]) -> dict[int, Array]:
        theirs = layers.get(module + INPUT * (side == "input"), ()) if module else output
        place = _Place(module, side, within)
        wide = [convert(x, Format.F64) for x in theirs]
        for k, (j, x) in paired(ours, wide, surely=side == "output", moved=bool(module)).items():
            stored = format_of(theirs[j])
            # A mask is often its type's most negative number.
            masks = (ours[k] <= -MASKING) & (x <= -min(stored.largest / 2, MASKING))
            place.pairs[k] = _Pair(ours[k], np.where(masks, ours[k], x), stored, np.zeros(x.shape))
        if not module and len(place.pairs) < len(output):
            raise _misfit(entry.name, ours, output)
        if place.pairs:
            places[module, side] = place
        return _followed(place)

    Watched(case, layers).watch(compare)
    if layers and len(places) == 1:
        known = [text for path, _ in calls(core, entry.function) for text in spellings(core, path)]
        message = f"none of `layers` is a call of `{entry.name}` that has a tensor of its size"
        raise PreskError(None, message, notes=nearest(next(iter(layers)), known))

    least = min(pair.ours.size for place in places.values() for pair in place.pairs.values())
    runs = RUNS if least >= FEW else RUNS_FOR_FEW
    for number in range(runs):
        progress((1 + number) / (1 + runs))
        _spread(Rounded(case, layers, realization, number), places)

    used = {module for module, _ in places}
    names = dict.fromkeys(name.removesuffix(INPUT) for name in layers)
    checks = tuple(_check(place, runs) for place in places.values())
    return Verdict(checks, tuple(name for name in names if name not in used))


def _misfit(name: str, ours: Sequence[Array], theirs: Sequence[Array]) -> PreskError:
    own, other = (", ".join(str(list(x.shape)) for x in side) for side in (ours, theirs))
    return PreskError(None, f"`{name}` gives reals of the shapes {own}, and `output` has {other}")


def _followed(place: _Place) -> dict[int, Array]:
    return {k: np.where(np.isfinite(x.theirs), x.theirs, x.ours) for k, x in place.pairs.items()}


def _spread(run: Rounded, places: Mapping[tuple[str, Side], _Place]) -> None:
    def meet(module: str, side: Side, within: str, ours: Sequence[Array]) -> dict[int, Array]:
        if (place := places.get((module, side))) is None:
            return {}
        for k, pair in place.pairs.items():
            error = difference(run.rounded(ours[k], pair.stored), pair.ours)
            is_known = np.isfinite(error) & (np.abs(pair.ours) < MASKING)
            pair.squares += np.square(np.where(is_known, error, 0.0))
        place.exceeds |= run.exceeds
        return _followed(place)

    run.watch(meet)


def _check(place: _Place, runs: int) -> Check:
    pairs = place.pairs.values()
    offs = [difference(pair.theirs, pair.ours) for pair in pairs]
    size = math.hypot(*(finite_norm(x.ours[np.abs(x.ours) < MASKING]) for x in pairs))
    apart = relative(math.hypot(*map(norm, offs)), size)
    explained = relative(math.sqrt(sum(float(x.squares.sum()) for x in pairs) / runs), size)
    ratio = max(_ratio(off, pair, runs) for off, pair in zip(offs, pairs, strict=True))
    answer: Answer = "rounding" if ratio <= LIMIT else "not rounding"
    if apart == math.inf and place.exceeds:
        answer = "overflow"
    return Check(
        place.module, place.side, place.within, apart, explained, ratio, place.exceeds, answer
    )


def _ratio(off: Array, pair: _Pair, runs: int) -> float:
    """Of the whole tensor, or of its worst element if that stands out.

    An element is held to its own spread, so that a few huge ones do not excuse the others. The
    runs are few, so the median spreads of its row and of the tensor steady that.
    """
    if not np.isfinite(off).all():
        return math.inf
    off, variance = np.atleast_1d(off), np.atleast_1d(pair.squares) / runs
    rounded = pair.stored.unit * np.where(np.abs(pair.ours) < MASKING, pair.ours, 0.0)
    variance = np.maximum(variance, np.square(rounded) / 6 + pair.stored.underflow**2)
    usual = np.median(variance, axis=-1, keepdims=True)
    allowed = np.sqrt((variance + usual + np.median(variance)) / 2)
    with np.errstate(all="ignore"):
        scores = np.where(off == 0, 0.0, np.abs(off) / allowed)
    worst = relative(float(np.abs(off).max()), math.sqrt(variance.max()))
    return max(norm(scores) / math.sqrt(scores.size), worst / OUTLIER)
