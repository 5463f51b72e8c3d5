"""A call against number formats: whether its values fit one, and what each costs in accuracy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from presk.analysis.precision import ranges as magnitudes
from presk.analysis.precision.costs import AFTER, BETWEEN, Cost, LayerCost, costs
from presk.analysis.precision.ranges import Ranges, Spread
from presk.api.precision import case_of
from presk.api.subjects import Subject, call_of
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError, did_you_mean
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.lowering.realize.file import read_realization
from presk.lowering.realize.matrices import scale_axes
from presk.running.call.numbers import finite
from presk.types import REAL
from presk.types.formats import ELEMENTS, LISTED, Format, format_named

__all__ = ["AFTER", "BETWEEN", "Cost", "LayerCost", "Ranges", "Spread", "formats", "ranges"]

# What `formats` measures unless it is told: for all values, for products, and for matrices at rest.
EVERYWHERE = ("f16", "bf16", "autocast-fp8", "autocast-mxfp4")
AT_REST = ("fp8", "mxfp4", "int4")


def ranges(
    fn: Subject,
    /,
    *args: Any,
    format: str | None = None,
    loss_scale: float | None = None,
    progress: Progress = ignore,
) -> Ranges:
    """The magnitudes of every value of one call, and for a scalar result of every cotangent.

    `format` is an element type: by default the function's own if that is narrow, or else `f16`.
    """
    call = call_of(fn, "ranges", args)
    entry, own = call.pipeline.entry, call.options.realization.default
    if entry.result == REAL:
        loss_scale = 1.0 if loss_scale is None else finite(loss_scale, option("loss_scale"))
        if loss_scale <= 0:
            raise PreskError(None, f"{option('loss_scale')} must be above 0, not {loss_scale:g}")
    elif loss_scale is not None:
        message = f"`{entry.name}` returns `{entry.result}`, and only a scalar has cotangents"
        raise PreskError(None, message, help=f"leave out {option('loss_scale')}")
    element = (own if own.is_narrow else Format.F16) if format is None else _element(format)
    return magnitudes.ranges(case_of(call), element, loss_scale, progress)


def _element(name: object) -> Format:
    format = format_named(name) if isinstance(name, str) else None
    if format is None or format is Format.F64:
        known = LISTED.removeprefix("f64, ")
        advice = did_you_mean(name, ELEMENTS[1:]) if isinstance(name, str) else None
        message = f"a range is that of an element type, not of {brief(name)}"
        raise PreskError(None, message, notes=[f"the types are {known}"], help=advice)
    return format


def formats(
    fn: Subject,
    /,
    *args: Any,
    formats: Sequence[str] | Mapping[str, Any] | None = None,
    layers: Sequence[str] | None = None,
    progress: Progress = ignore,
) -> Iterator[Cost]:
    """What each format costs the call, as soon as it is measured.

    `formats` has what `realize` takes: names, or any realizations under names of your own.
    `layers` has call paths, such as `layers[*].mlp`, to take in place of the outermost layers.
    """
    case = case_of(call_of(fn, "formats", args))
    if formats is None:
        has_matrices = bool(scale_axes(case.pipeline.core, case.pipeline.entry))
        formats = EVERYWHERE + AT_REST * has_matrices
    keys = _texts(list(formats) if isinstance(formats, Mapping) else formats, "formats", "bf16")
    named = formats if isinstance(formats, Mapping) else dict(zip(keys, keys, strict=True))
    realizations = {name: read_realization(each) for name, each in named.items()}
    patterns = None if layers is None else _texts(layers, "layers", "layers[*].mlp")
    return costs(case, realizations, patterns, progress)


def _texts(given: object, what: str, example: str) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(x, str) for x in texts)):
        message = f'`{what}` is a list of names, such as `["{example}"]`, not {brief(given)}'
        raise PreskError(None, message)
    return list(texts)
