"""A whole compression: calibrate, choose the widths, round, tune the scales, and report."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from presk.analysis.compress.budgets import Budget
from presk.analysis.compress.calibration import calibrate, places_of
from presk.analysis.compress.encoding import WIDTHS, noise, scheme_of
from presk.analysis.compress.model import Example, Model, Params
from presk.analysis.compress.observing import Layout, Observer, Place
from presk.analysis.compress.report import Choice, Report
from presk.analysis.compress.rounding import Matrices, Rounder
from presk.analysis.compress.samples import Examples
from presk.analysis.compress.saved import Saved
from presk.analysis.compress.tuning import tuned
from presk.analysis.compress.widths import Frontier
from presk.analysis.quality.measures import Quality
from presk.data.compressed import Compressed
from presk.data.listeners import Stages, halves
from presk.diag import Code, PreskError
from presk.diag.quantities import amount
from presk.diag.spelling import option
from presk.running.call.compressed import with_compressed
from presk.running.call.options import make_options
from presk.types.formats import Format

# The width at which every matrix's effect is measured.
MEASURED_BITS = 4
# A search for a loss stops at a plan that uses this share of the budget, or after so many plans.
CLOSE_ENOUGH, ATTEMPTS = 0.9, 5


@dataclass(frozen=True)
class Job:
    model: Model
    params: Params
    examples: Examples
    budget: Budget
    # The name of the realization under which the compressed model is measured.
    realize: str
    # Those that a matrix may have, increasing.
    widths: Sequence[int]
    tuning_steps: int
    threads: int
    # The size of the weights' file, were these leaves compressed to so many bytes.
    file_bytes: Callable[[Mapping[str, int]], int]
    stages: Stages


def compressed(job: Job, saved: Saved) -> tuple[dict[str, Any], Report]:
    """The parameters, with a `Compressed` for each leaf of matrices."""
    return _Compression(job, saved).run()


def _shrinks(layout: Layout) -> bool:
    """A small or thin matrix is mostly padding."""
    widest = scheme_of(WIDTHS[-1], layout.inputs).nbytes(layout.outputs, layout.inputs)
    return widest < Format.F32.size * layout.outputs * layout.inputs


class _Compression:
    def __init__(self, job: Job, saved: Saved) -> None:
        self.job, self.saved = job, saved
        self.observer = Observer(job.model, job.params, job.examples.calibration[0], _shrinks)
        self.layouts: Mapping[str, Layout] = self.observer.layouts
        self.places = places_of(self.layouts)
        if not self.places:
            name = job.model.pipeline.entry.name
            message = f"the result of `{name}` depends on no matrix that compression would shrink"
            advice = "a matrix is a parameter that only products and lookups read"
            raise PreskError(Code.E7001, message, help=advice)

    def run(self) -> tuple[dict[str, Any], Report]:
        job = self.job
        matrices, effects, checked = self._rounded()
        gain = None
        if job.tuning_steps:
            before = checked or self._check(matrices)
            matrices, gain = self._tuned(matrices, before)
        params = self._packed(matrices)
        quality = self._quality(params, job.examples.held_out, "Reporting")
        choices = []
        for place, matrix in matrices.items():
            bits, (outputs, inputs) = matrix.scheme.bits, matrix.integers.shape
            size, effect = matrix.scheme.nbytes(outputs, inputs), effects[place] * noise(bits)
            choices.append(Choice(*place, outputs, inputs, bits, size, effect))
        return params, Report(
            entry=job.model.pipeline.entry.name,
            budget=job.budget,
            realize=job.realize,
            logits=job.model.logits,
            bytes=job.file_bytes({path: params[path].nbytes for path in self.layouts}),
            original_bytes=job.file_bytes({}),
            matrices=tuple(choices),
            kept={path: np.size(x) for path, x in params.items() if path not in self.layouts},
            calibration_samples=len(job.examples.calibration),
            checking_samples=len(job.examples.checking),
            tuning_gain=gain,
            quality=quality,
        )

    def _rounded(self) -> tuple[Matrices, dict[Place, float], Quality | None]:
        """Also each one's effect per unit of `noise`, and the check of a budget on the loss."""
        job, sizes = self.job, self._sizes()
        room = self._room(sizes)
        with job.stages("Calibrating") as progress:
            calibration = calibrate(self.observer, job.examples.calibration, self.saved, progress)
        rounder = Rounder(job.params, self.layouts, calibration, self.saved, job.threads)
        effects = self._effects(rounder)
        # A compiled function's buffers are large, and lie in cycles of references.
        del self.observer
        gc.collect()
        losses = np.outer(list(effects.values()), list(map(noise, job.widths)))
        frontier = Frontier(sizes, losses)

        def rounded(plan: int) -> Matrices:
            widths = (job.widths[choice] for choice in frontier.choices(plan))
            with job.stages("Rounding") as progress:
                return rounder.at(dict(zip(self.places, widths, strict=True)), progress)

        if not job.budget.is_on_loss:
            return rounded(frontier.of_size(room)), effects, None
        plan, checked = self._search(frontier, rounded)
        return rounded(plan), effects, checked

    def _sizes(self) -> Any:
        """[matrices, widths], in the budget's unit: bits of integers, or else bytes."""

        def size(layout: Layout, bits: int) -> int:
            if self.job.budget.kind == "bits":
                return bits * layout.outputs * layout.inputs
            return scheme_of(bits, layout.inputs).nbytes(layout.outputs, layout.inputs)

        layouts = (self.layouts[place.path] for place in self.places)
        return np.array([[size(x, bits) for bits in self.job.widths] for x in layouts], np.int64)

    def _room(self, sizes: Any) -> float:
        """What the matrices' sizes may add up to. A budget that cannot be met is refused."""
        budget, bits, narrowest = self.job.budget, self.job.widths[0], int(sizes[:, 0].sum())
        if budget.kind == "bits":
            if budget.limit < bits:
                message = f"a mean of {budget.limit:g} bits cannot be reached: the least is {bits}"
                raise PreskError(None, message)
            return budget.limit * (narrowest // bits)
        leaves = {
            path: Compressed.bytes_of(x.shape, x.axes, [scheme_of(bits, x.inputs)] * len(x.layers))
            for path, x in self.layouts.items()
        }
        least = self.job.file_bytes(leaves)
        if budget.kind == "size" and budget.limit < least:
            wanted = f"{int(budget.limit):,} bytes cannot be reached"
            message = f"{wanted}: the least is {amount(least)}, with {bits} bits for every matrix"
            raise PreskError(None, message, help=f"give at least {option('size', least)}")
        return budget.limit - least + narrowest

    def _effects(self, rounder: Rounder) -> dict[Place, float]:
        effects = np.full(len(self.places), np.nan)
        self.saved.restore("effects", [effects])
        if np.isnan(effects).any():
            with self.job.stages("Measuring each matrix's effect") as progress:
                first, second = halves(progress)
                rounder.at(dict.fromkeys(self.places, MEASURED_BITS), first)
                measured = rounder.effects(self.observer, self.job.examples.checking, second)
            effects[:] = [measured[place] / noise(MEASURED_BITS) for place in self.places]
            self.saved.save("effects", [effects])
        return dict(zip(self.places, effects.tolist(), strict=True))

    def _search(
        self, frontier: Frontier, rounded: Callable[[int], Matrices]
    ) -> tuple[int, Quality]:
        """The smallest plan found that passes its check. Each check corrects the prediction."""
        budget = self.job.budget
        aim = budget.limit * (1 + CLOSE_ENOUGH) / 2
        plan, failed, attempts = frontier.of_loss(aim), -1, 0
        passed: tuple[int, Quality] | None = None
        while True:
            quality = self._check(rounded(plan))
            attempts, loss = attempts + 1, budget.ceiling(quality)
            if loss <= budget.limit:
                passed = plan, quality
            elif (failed := plan) == frontier.largest:
                bits, name = self.job.widths[-1], option(budget.kind, budget.limit)
                # A little more, so that the figure is reached after its rounding.
                message = f"{name} cannot be reached: the least is {1.005 * loss:.3g}"
                raise PreskError(None, f"{message}, with {bits} bits wherever they help")
            if passed and (attempts >= ATTEMPTS or CLOSE_ENOUGH <= loss / budget.limit <= 1):
                return passed
            ratio = aim / min(max(loss, aim / 100), aim * 100)
            # While every plan fails it aims ever lower, so that the search ends.
            caution = 1 if passed else 0.8 ** max(0, attempts - 2)
            plan = frontier.of_loss(frontier.losses[plan] * ratio * caution)
            if passed and not failed < plan < passed[0]:
                plan = (failed + passed[0]) // 2
            if passed and plan == failed:
                return passed
            plan = max(plan, failed + 1)

    def _tuned(self, matrices: Matrices, before: Quality) -> tuple[Matrices, float]:
        """The tuned matrices if they are better, and which share of the loss that takes away."""
        job, calibration = self.job, self.job.examples.calibration
        with job.stages("Tuning the scales") as progress:
            gc.collect()
            given = job.model, job.params, self.layouts, matrices, calibration, job.tuning_steps
            tried = tuned(*given, self.saved, progress)
            gc.collect()
        after = self._check(tried)
        old, new = ((x.kl if job.model.logits else x.distance).value for x in (before, after))
        holds = not job.budget.is_on_loss or job.budget.ceiling(after) <= job.budget.limit
        return (tried, 1 - new / old) if holds and new < old < math.inf else (matrices, 0.0)

    def _packed(self, matrices: Matrices) -> dict[str, Any]:
        params = dict(self.job.params)
        for path, layout in self.layouts.items():
            own = (matrices[Place(path, layer)] for layer in layout.layers)
            params[path] = Compressed.of(layout.shape, layout.axes, own)
        return params

    def _check(self, matrices: Matrices) -> Quality:
        return self._quality(self._packed(matrices), self.job.examples.checking, "Checking")

    def _quality(self, packed: Params, examples: Sequence[Example], title: str) -> Quality:
        job, rows, pipeline = self.job, [], self.job.model.pipeline
        options = make_options(realize=job.realize, backend="native", threads=job.threads)
        model = replace(
            job.model, pipeline=replace(pipeline, options=with_compressed(options, packed))
        )
        with job.stages(title) as progress:
            for x in examples:
                results = model.results(packed, x), job.model.results(job.params, x)
                rows.append(model.compared(*results, x.labels))
                progress(len(rows) / len(examples))
        return Quality(tuple(rows))
