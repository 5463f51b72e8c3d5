"""An example's inputs, and what ONNX Runtime makes of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto, helper

from presk.diag import Code, PreskError
from presk.diag.extras import import_extra
from presk.diag.spelling import option
from presk.interop.importing.onnx.model import Example, Input, Translation
from presk.interop.importing.onnx.reading import File, shown
from presk.interop.importing.onnx.values import dtype_of, is_real, plain, range_of, type_name
from presk.interop.importing.tensor import DType

# The most elements of one tensor in a run that only checks an import.
ELEMENTS = 2**30


def given(inputs: Sequence[ValueInfoProto], arrays: Example) -> Example:
    """The user's example in the model's order and types."""
    if set(arrays) != {x.name for x in inputs}:
        listed, theirs = (
            ", ".join(f"`{shown(x)}`" for x in own) for own in ([x.name for x in inputs], arrays)
        )
        raise PreskError(
            None,
            f"the model takes {listed or 'nothing'}, and the example has {theirs or 'nothing'}",
        )
    example = {}
    for name, elem in ((x.name, x.type.tensor_type.elem_type) for x in inputs):
        with np.errstate(all="ignore"):
            example[name] = arrays[name].astype(helper.tensor_dtype_to_np_dtype(elem))
        if dtype_of(elem) is not DType.FLOAT and not np.array_equal(example[name], arrays[name]):
            raise PreskError(
                None, f"the example's `{shown(name)}` does not fit `{type_name(elem)}`"
            )
    return example


def check_size(translation: Translation) -> None:
    if translation.largest > ELEMENTS:
        message = f"checking the import needs a tensor of {translation.largest:,} elements"
        advice = f"give smaller lengths, or {option('check', False)}"
        raise PreskError(Code.E9006, f"{message}; the limit is {ELEMENTS:,}", help=advice)


def drawn(inputs: Sequence[Input]) -> Example:
    """Normal reals, and indices of all that they index. Other integers may be masks or lengths."""
    draws, example = np.random.default_rng(0), {}
    for own in inputs:
        dtype = dtype_of(own.elem)
        if dtype is DType.FLOAT:
            array: NDArray[Any] = draws.standard_normal(own.shape, np.float32)
        elif dtype is DType.INT and own.bound:
            array = draws.integers(min(own.bound, range_of(own.elem)[1] + 1), size=own.shape)
        else:
            array = np.ones(own.shape, np.int8)
            if array.ndim > 1 and array.shape[-1] > 1:
                array[1:, ..., -1] = 0
        example[own.name] = np.asarray(array, helper.tensor_dtype_to_np_dtype(own.elem))
    return example


class Unrunnable(Exception):
    """Why ONNX Runtime does not run the model."""


def outputs_of(file: File, example: Example) -> list[NDArray[Any]]:
    """The model as it is written: the runtime's rewritings approximate."""
    ort = import_extra("onnxruntime", "onnx", "checking an import")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    try:
        session = ort.InferenceSession(
            file.path, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        return list(session.run(None, dict(example)))
    except Exception as error:  # Its errors have no base of their own.
        raise Unrunnable(shown(str(error).strip().rpartition(" : ")[2])) from None


def widened(example: Example) -> list[NDArray[Any]]:
    return [plain(x, helper.np_dtype_to_tensor_dtype(x.dtype)) for x in example.values()]


def width(file: File, outputs: Sequence[NDArray[Any]]) -> int:
    """The bytes of the narrowest reals that the original stores or gives."""
    elems = {x.data_type for x in file.model.graph.initializer if is_real(x.data_type)}
    dtypes = [
        *map(helper.tensor_dtype_to_np_dtype, elems),
        *(x.dtype for x in outputs if x.dtype.kind == "f"),
    ]
    return min((int(x.itemsize) for x in dtypes), default=4)
