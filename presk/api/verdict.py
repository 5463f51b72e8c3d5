"""Whether rounding explains the numbers that PyTorch or ONNX Runtime got from the same model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from presk.analysis.precision.verdict.judge import LIMIT, Check, Verdict, judge
from presk.analysis.precision.verdict.matching import INPUT
from presk.api.precision import case_of
from presk.api.subjects import Subject, call_of
from presk.data.listeners import Progress, ignore
from presk.data.reals import FORMATS
from presk.diag import PreskError
from presk.diag.extras import import_extra
from presk.diag.text import brief
from presk.lowering.realize.file import read_realization
from presk.lowering.realize.realization import Realization
from presk.running.call.arrays import Array, as_numpy, is_torch

__all__ = ["LIMIT", "Check", "Verdict", "recording", "verdict"]


def verdict(
    fn: Subject,
    /,
    *args: Any,
    output: Any,
    format: Any,
    layers: Mapping[str, Any] | None = None,
    progress: Progress = ignore,
) -> Verdict:
    """Whether `output` is as near to `fn(*args)` as rounding in `format` explains.

    `format` is what the other program computed in: a type, a dtype, or what `realize` takes.
    `layers` has its modules' outputs by their paths, and their inputs under `PATH:input`.
    """
    call = call_of(fn, "verdict", args)
    if not args and call is not fn:
        raise PreskError(None, "`verdict` needs the weights and inputs that gave `output`")
    if not isinstance(layers, Mapping | None) or not all(isinstance(x, str) for x in layers or ()):
        raise PreskError(
            None, f"`layers` must map modules' paths to tensors, not be {brief(layers)}"
        )
    if not (reals := list(_reals(output, "`output`"))):
        raise PreskError(None, f"`output` must hold a tensor of reals, not be {brief(output)}")
    theirs = {name: list(_reals(x, f"the layer `{name}`")) for name, x in (layers or {}).items()}
    return judge(case_of(call), _realization(format), reals, theirs, progress)


def recording(module: Any) -> AbstractContextManager[dict[str, Any]]:
    """`with recording(model) as layers:` fills `layers` for `verdict`, from one call inside it."""
    torch = import_extra("torch", "torch", "`recording`")
    from presk.interop.importing.pytorch.recording import recording

    if not isinstance(module, torch.nn.Module):
        message = f"`recording` takes a `torch.nn.Module`, not a `{type(module).__name__}`"
        raise PreskError(None, message)
    return recording(module, INPUT)


def _realization(format: Any) -> Realization:
    if isinstance(format, np.dtype | type) or type(format).__module__ == "torch":
        format = getattr(format, "__name__", str(format))
    return read_realization(format)


def _reals(value: Any, what: str) -> Iterator[Array]:
    """The real tensors in tuples, lists and mappings. A cache or `None` beside them is no error."""
    if isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _reals(part, what)
    elif is_torch(value) or isinstance(value, np.ndarray | np.generic | float):
        array = as_numpy(value.cpu() if is_torch(value) else value, what)
        if array.dtype in FORMATS:
            yield array
