"""What each of several realizations costs a call in accuracy, layer by layer and as a whole.

Each is compiled and run once, and gives what enters and leaves every layer. A run in binary64 that
goes on from those values says what each layer adds itself. One backward pass serves all
realizations, and says what that comes to in the result.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.precision.case import Case, Truth, gap, magnitude, real_leaves
from presk.analysis.precision.distance import difference, finite_norm, norm, relative
from presk.analysis.precision.doubles import DoublesEvaluator
from presk.analysis.precision.sweep import map_reals
from presk.analysis.precision.tape import Array, scaled
from presk.analysis.precision.taps import tapped
from presk.analysis.precision.unrolled import Kind, Ref, unroll
from presk.analysis.precision.walk import Walk, argument_leaves
from presk.core.algebra import Tensor
from presk.core.evaluate import Frame
from presk.core.ir import Core, Field, Var
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.diag.limits import deep_stack
from presk.lowering.realize.paths import Path, calls, names, spelled, spellings, unknown_paths
from presk.lowering.realize.realization import Realization
from presk.types import FunctionType, flatten, is_real, leaves

# The rows of the code that is in no layer: up to the last layer, and after it.
BETWEEN, AFTER = "(between)", "(after)"


@dataclass(frozen=True)
class LayerCost:
    """2-norms, each relative to that of the true value. They are NaN after an overflow."""

    layer: str
    # Of its output.
    error: float
    # Of its output, against what binary64 makes of the same inputs.
    local: float
    # An estimate of what `local` alone does to the result.
    cost: float


@dataclass(frozen=True)
class Cost:
    """The result's `error` is a relative 2-norm, and its `gap` the relative largest difference."""

    name: str
    error: float
    gap: float
    # The share of the rows of the result's first tensor whose largest element stays the same one.
    same_top: float
    # The result, if it is one number.
    value: float
    layers: tuple[LayerCost, ...]


@dataclass(frozen=True)
class _True:
    """A tensor at a layer's border."""

    row: str
    value: Array
    cotangent: Array


def costs(
    case: Case,
    realizations: Mapping[str, Realization],
    patterns: Sequence[str] | None = None,
    progress: Progress = ignore,
) -> Iterator[Cost]:
    """The layers are the calls that `patterns` name, or else the outermost ones."""
    device, backend = case.pipeline.options.device, case.pipeline.options.backend
    backend = case.quickest() if device.is_exact else backend
    pipelines = {name: case.under(each, backend) for name, each in realizations.items()}
    for pipeline in pipelines.values():
        _ = pipeline.warnings
    borders, parts = _Borders(case, patterns), 1 + len(pipelines)
    truths = _truths(case, borders, lambda done: progress(done / parts))
    for number, (name, pipeline) in enumerate(pipelines.items(), 1):
        progress(number / parts)
        seen = tapped(pipeline, case.args, case.dims, borders.is_border)
        realized = [x for each in seen for x in real_leaves(each.type, each.value)]
        yield _cost(name, truths, realized, _own_errors(case, borders, realized))


class _Borders:
    def __init__(self, case: Case, patterns: Sequence[str] | None) -> None:
        core, function = case.pipeline.final, case.pipeline.entry.function
        paths = list(dict.fromkeys(path for path, _ in calls(core, function) if path))
        if patterns is None:
            chosen = _usual_layers(paths)
        elif unknown := list(unknown_paths(core, function, patterns)):
            notes = unknown[0].notes
            raise PreskError(None, unknown[0].message.replace("`paths`", "`layers`"), notes=notes)
        else:
            chosen = {path for path in paths if any(names(core, key, path) for key in patterns)}
        outermost = (x for x in chosen if not any(x[:k] in chosen for k in range(len(x))))
        self._rows = _row_names(core, sorted(outermost))

    def row(self, frame: Frame, var: Var) -> str | None:
        """That to which an error in this value is charged, if it is at a border."""
        fn = frame.function
        if frame.caller is None:
            return AFTER if var == fn.result else None
        outer, let = frame.caller
        if frame.path not in self._rows or outer.path == frame.path:
            return None
        if var == fn.result:
            holds_function = any(isinstance(x.type, FunctionType) for x in leaves(var.type))
            return None if holds_function else self._rows[frame.path]
        if var not in fn.params or not is_real(var.type):
            return None
        # A layer answers for the rounding of its weights, however they reach it.
        given = let.args[fn.params.index(var)]
        is_weight = any(x.var == given and isinstance(x.op, Field) for x in outer.function.body)
        return None if is_weight else BETWEEN

    def is_border(self, frame: Frame, var: Var) -> bool:
        return self.row(frame, var) is not None


def _usual_layers(paths: Sequence[Path]) -> set[Path]:
    """All but the calls that hold a stack, or most of the others, and are no layers themselves."""
    under = Counter(path[:k] for path in paths for k in range(len(path)))
    stacks = {path[:k] for path in paths if path[-1].endswith("]") for k in range(len(path))}

    def is_open(path: Path) -> bool:
        return not path[-1].endswith("]") and (path in stacks or 2 * under[path] >= len(paths))

    return {path for path in paths if not is_open(path)}


def _row_names(core: Core, paths: Sequence[Path]) -> dict[Path, str]:
    """As short as tells them apart."""
    short = {path: [text for text in spellings(core, path) if text][-1] for path in paths}
    counts = Counter(short.values())
    return {path: text if counts[text] == 1 else spelled(path) for path, text in short.items()}


def _truths(case: Case, borders: _Borders, progress: Progress) -> list[_True]:
    """The cotangents are those of one number, or of the result's elements with random signs."""
    entry = case.pipeline.entry
    unrolled = unroll(case.pipeline.final, entry, case.args, case.dims, borders.is_border)
    walk = Walk(unrolled, argument_leaves(entry, case.args), to_arguments=False, progress=progress)
    results, draws = [x.data.array for x in walk.outputs], np.random.default_rng(0)
    case.finite(results, Truth("f64"))
    seeds = [draws.choice([-1.0, 1.0], x.shape) for x in results]
    cells = {
        visit.step.results[0]: (visit.results[0].array, visit.results[0].accumulator())
        for visit in walk.backward(seeds)
        if visit.step.kind is Kind.NAMES and visit.step.let is None
    }
    return [
        _True(borders.row(frame, var) or "", *cells[x])
        for frame, var, value in unrolled.watched
        for x in flatten(var.type, value)
        if isinstance(x, Ref) and x.is_real
    ]


def _own_errors(case: Case, borders: _Borders, realized: Sequence[Array]) -> list[Array]:
    """Each realized value, less what binary64 makes of the realized values before it."""
    errors: list[Array] = []

    def followed(x: Tensor) -> Tensor:
        value = realized[len(errors)]
        errors.append(difference(value, x.data.array))
        return evaluator.algebra.tensor(value)

    def tap(frame: Frame, var: Var, value: Any) -> Any:
        return map_reals(var.type, value, followed) if borders.is_border(frame, var) else value

    evaluator = DoublesEvaluator(case.pipeline.final, tap)
    with deep_stack(), np.errstate(all="ignore"):
        evaluator.call(case.pipeline.entry, case.args, case.dims)
    return errors


def _cost(
    name: str, truths: Sequence[_True], realized: Sequence[Array], own: Sequence[Array]
) -> Cost:
    numbers: dict[str, list[int]] = {}
    for k, truth in enumerate(truths):
        # Most inputs are the output before them, and would only dilute the others.
        is_passed_on = truth.row == BETWEEN and not own[k].any()
        numbers.setdefault(truth.row, []).extend([] if is_passed_on else [k])
    ours, true = ([x[k] for k in numbers[AFTER]] for x in (realized, [x.value for x in truths]))
    whole, is_scalar = math.hypot(*map(norm, true)), sum(x.size for x in true) == 1
    overflow = next((k for k, x in enumerate(own) if norm(x) == math.inf), len(own))

    def figures(chosen: Sequence[int]) -> tuple[float, float, float]:
        if chosen and chosen[-1] >= overflow:
            chosen = [k for k in chosen if k <= overflow]
            if not chosen or chosen[-1] == overflow:
                return (math.inf if chosen else math.nan,) * 3
        size = math.hypot(*(finite_norm(truths[k].value) for k in chosen))
        error = math.hypot(*(norm(difference(realized[k], truths[k].value)) for k in chosen))
        local = math.hypot(*(norm(own[k]) for k in chosen))
        terms = [scaled(truths[k].cotangent, own[k]) for k in chosen]
        cost = (
            abs(sum(float(x.sum()) for x in terms)) if is_scalar else math.hypot(*map(norm, terms))
        )
        return relative(error, size), relative(local, size), relative(cost, whole)

    layers = tuple(LayerCost(row, *figures(chosen)) for row, chosen in numbers.items())
    return Cost(
        name,
        error=relative(math.hypot(*map(norm, map(difference, ours, true))), whole),
        gap=relative(gap(ours, true), magnitude(true)),
        same_top=_same_top(ours[0], true[0]),
        value=next(x.item() for x in ours if x.size) if is_scalar else math.nan,
        layers=layers,
    )


def _same_top(ours: Array, true: Array) -> float:
    if not true.size or not true.ndim or true.shape[-1] < 2:
        return math.nan
    return float(np.mean((ours.argmax(-1) == true.argmax(-1)) & np.isfinite(ours).all(-1)))
