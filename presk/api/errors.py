"""The error of a call as it is measured: where it comes from, and what less of it would cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any

from presk.analysis.precision.blame.cures import Healer, mend, written
from presk.analysis.precision.blame.question import Question
from presk.analysis.precision.blame.report import Culprit, Cure, Rewrite
from presk.analysis.precision.case import ReferenceKind, Truth
from presk.analysis.precision.errors import Errors, Row
from presk.analysis.precision.quantization import parameter_tree
from presk.analysis.precision.solve import Solver
from presk.analysis.precision.solver.settings import Settings
from presk.analysis.precision.tradeoff import REPEATS, Point, pareto, points, unbeaten
from presk.analysis.precision.yardsticks import LOSSES, Yardstick
from presk.api.function import Function, Wrt
from presk.api.precision import case_of
from presk.api.signature import Signature
from presk.api.subjects import Subject, call_of
from presk.core.entry import Entry
from presk.data.listeners import Progress, Stages, ignore, silent
from presk.diag import Code, PreskError
from presk.language.notation.bindings import nest_text
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant
from presk.running.call.arrays import Array
from presk.running.call.numbers import finite, natural, one_of
from presk.running.call.settings import switch
from presk.running.call.values import reader
from presk.types import REAL, flatten, leaves

__all__ = [
    "CURES",
    "LOSSES",
    "REPEATS",
    "Blame",
    "Culprit",
    "Cure",
    "Errors",
    "Point",
    "ReferenceKind",
    "Rewrite",
    "Row",
    "Settings",
    "Truth",
    "dequantized",
    "errors",
    "nest_text",
    "pareto",
    "tradeoff",
    "unbeaten",
]

CURES = 3


@dataclass(frozen=True)
class Blame(Errors):
    """The errors of a call, with the call, so that they can be mended."""

    _: KW_ONLY
    question: Question = field(repr=False, compare=False)
    truth: Truth

    def mend(self, budget: float, stages: Stages = silent) -> dict[str, Any]:
        """A realization under which the measured relative gap of this call is in the budget."""
        if (limit := finite(budget, "`budget`")) <= 0:
            raise PreskError(None, f"`budget` is a positive relative gap, not {budget!r}")
        return written(mend(self.question, self, self.truth, limit, stages))


def errors(
    fn: Subject,
    /,
    *args: Any,
    reference: ReferenceKind = "f64",
    grads: bool = False,
    wrt: Wrt | None = None,
    cures: int = CURES,
    progress: Progress = ignore,
    stages: Stages = silent,
) -> Blame:
    """Measures every operation of one call, and its share of the result's error.

    With `grads` the result is the gradient, in the arguments `wrt`, by default the first.
    Cures are sought for the `cures` worst culprits.
    """
    call, truth = call_of(fn, "errors", args), Truth(reference)
    count = natural(cures, "`cures`")
    positions = _differentiated(call.pipeline.entry, switch(grads, "`grads`"), wrt)
    question = Question(call.pipeline, call.args, call.dims, fn.options.realization, positions)
    report, expected = question.measured(truth, progress)
    culprits = Healer(question, report, expected).culprits(count, stages)
    return Blame(**vars(replace(report, culprits=culprits)), question=question, truth=truth)


def _differentiated(entry: Entry, grads: bool, wrt: Wrt | None) -> tuple[int, ...]:
    if not grads:
        if wrt is not None:
            raise PreskError(
                None, "`wrt` names the arguments of a gradient, and needs `grads=True`"
            )
        return ()
    if entry.result != REAL:
        message = f"`{entry.name}` returns `{entry.result}`, and only a scalar has a gradient"
        raise PreskError(Code.E7001, message, help="compile the loss")
    items: Sequence[object] = wrt if isinstance(wrt, tuple | list) else [0 if wrt is None else wrt]
    signature = Signature(entry.name, entry.parameters)
    signature.require_reals(positions := tuple(map(signature.position, items)), REAL)
    return positions


def tradeoff(
    fn: Subject,
    /,
    *args: Any,
    budgets: float | Sequence[float],
    loss: str | None = None,
    holdout: Subject | None = None,
    reference: ReferenceKind = "f64",
    bits: int = 128,
    **flags: Any,
) -> Iterator[Point]:
    """The uniform types and then a solve at each relative budget, each as soon as it is measured.

    With a `loss`, one of `kl`, `perplexity` and `changed`, the budgets and the gaps are that.
    No choice is made on `holdout`, as in `fn.invocation(*others)`. The flags are `solve`'s.
    """
    call = call_of(fn, "tradeoff", args)
    listed: Any = [budgets] if isinstance(budgets, Real) else budgets
    limits = [finite(budget, "each of `budgets`") for budget in listed]
    other = None if holdout is None else case_of(call_of(holdout, "holdout"))
    yardstick = Yardstick(None if loss is None else one_of(loss, "`loss`", LOSSES))
    solver = Solver(
        case_of(call), Truth(reference, bits), checked=call.checked, yardstick=yardstick
    )
    return points(solver, limits, Settings(**flags), other)


def dequantized(fn: Function, params: Mapping[str, Any]) -> dict[str, Array]:
    """By path, the values that the function's integer weights stand for."""
    if not isinstance(fn, Function):
        raise PreskError(None, "`dequantized` takes the result of `prog.compile(…)`")
    tree = parameter_tree(fn.entry)
    arrays = flatten(tree, reader(tree, "params", None)(params, []))
    storage = leaf_formats(fn.pipeline.options.realization, fn.entry)[0]
    return {
        leaf.path: quantize(array, how, leaf.path).dequantize()
        for leaf, array, how in zip(leaves(tree), arrays, storage, strict=True)
        if isinstance(how, Quant)
    }
