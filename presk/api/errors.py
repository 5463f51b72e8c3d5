"""The error of a call as it is measured: where it comes from, and what less of it would cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

from presk.analysis.precision import errors as analysis
from presk.analysis.precision.case import ReferenceKind, Truth
from presk.analysis.precision.errors import Errors, Row
from presk.analysis.precision.quantization import parameter_tree
from presk.analysis.precision.solve import Solver
from presk.analysis.precision.solver.settings import Settings
from presk.analysis.precision.tradeoff import REPEATS, Point, pareto, points
from presk.api.function import Function
from presk.api.precision import case_of
from presk.api.subjects import Subject, call_of
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.language.notation.bindings import nest_text
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant
from presk.running.call.arrays import Array
from presk.running.call.numbers import finite
from presk.running.call.values import reader
from presk.types import flatten, leaves

__all__ = [
    "REPEATS",
    "Errors",
    "Point",
    "ReferenceKind",
    "Row",
    "Settings",
    "Truth",
    "dequantized",
    "errors",
    "nest_text",
    "pareto",
    "tradeoff",
]


def errors(
    fn: Subject, /, *args: Any, reference: ReferenceKind = "f64", progress: Progress = ignore
) -> Errors:
    """Measures every stored value of one call, and its share of the result's error."""
    return analysis.errors(case_of(call_of(fn, "errors", args)), Truth(reference), progress)


def tradeoff(
    fn: Subject,
    /,
    *args: Any,
    budgets: float | Sequence[float],
    holdout: Subject | None = None,
    reference: ReferenceKind = "f64",
    bits: int = 128,
    **flags: Any,
) -> Iterator[Point]:
    """The uniform types and then a solve at each relative budget, each as soon as it is measured.

    No choice is made on `holdout`, as in `fn.invocation(*others)`. The flags are `solve`'s.
    """
    call = call_of(fn, "tradeoff", args)
    listed: Any = [budgets] if isinstance(budgets, Real) else budgets
    limits = [finite(budget, "each of `budgets`") for budget in listed]
    other = None if holdout is None else case_of(call_of(holdout, "holdout"))
    solver = Solver(case_of(call), Truth(reference, bits), checked=call.checked)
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
