"""ONNX's own node tests with f32 results, each through `presk.from_onnx`.

    python -m benchmarks.onnx_nodes [PATTERN]

Integer inputs become initializers. A case passes if in f32 it is within the tolerance that ONNX
gives it, and is off by rounding if it is not, but within 1e-6 of its largest output.
"""

from __future__ import annotations

import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import presk
from presk.interop.importing.imported import gap

PASSED, ROUNDED, REFUSED, WRONG = KINDS = "passed", "off by rounding", "refused", "wrong"


def cases() -> list[Any]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    return [
        case
        for case in every
        if any(x.type.tensor_type.elem_type == TensorProto.FLOAT for x in case.model.graph.output)
    ]


def _array(value: Any) -> Any:
    own = numpy_helper.to_array(value) if isinstance(value, TensorProto) else value
    return np.asarray(own) if isinstance(own, np.generic) else own


def outcome(case: Any, folder: Path) -> tuple[str, str]:
    """And for a refusal, the first operator that it names, with the reason."""
    model, inputs = onnx.ModelProto(), []
    model.CopyFrom(case.model)
    ((given, wanted),) = case.data_sets
    for declared, value in zip(model.graph.input, map(_array, given), strict=True):
        if not isinstance(value, np.ndarray):
            continue
        if "int" in value.dtype.name:
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
        else:
            inputs.append(value.astype(np.float32) if "float" in value.dtype.name else value)
    onnx.save(model, path := folder / "case.onnx")
    try:
        program, params = presk.from_onnx(path, check=False)
    except presk.PreskError as error:
        first = error.found[0]
        if first.code and first.code.name == "E9006" and "because of `" in first.message:
            return REFUSED, re.sub(
                r" in the model itself(, at the node `[^`]*`)?", "", first.notes[0]
            )
        return WRONG, str(error)
    with np.errstate(all="ignore"):
        ours = program.compile("forward", realize="f32", backend="kernel")(params, *inputs)
    ours, wanted = ours if isinstance(ours, tuple) else [ours], [*map(_array, wanted)]
    pairs = [[np.asarray(x, float) for x in pair] for pair in zip(ours, wanted, strict=True)]
    close = partial(np.allclose, rtol=case.rtol, atol=case.atol, equal_nan=True)
    if all(a.shape == b.shape and close(a, b) for a, b in pairs):
        return PASSED, ""
    apart = gap(*zip(*pairs, strict=True))
    return ROUNDED if apart < 1e-6 else WRONG, f"{apart:.1e} of the largest output away"


def survey(selected: Iterable[Any]) -> bool:
    counts, reasons = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for case in selected:
            try:
                kind, detail = outcome(case, Path(folder))
            except Exception as error:
                kind, detail = WRONG, repr(error)
            counts[kind] += 1
            reasons[detail] += kind == REFUSED
            if kind in (ROUNDED, WRONG):
                print(f"{case.name}: {kind}, {detail}", flush=True)
    for reason, count in (+reasons).most_common():
        print(f"{count:5} {reason}")
    total = counts.total()
    shares = (f"{counts[x]:,} {x} ({counts[x] / total:.1%})" for x in KINDS)
    print(f"onnx {onnx.__version__}, {total:,} cases: {', '.join(shares)}")
    return not counts[WRONG]


if __name__ == "__main__":
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    sys.exit(not survey(case for case in cases() if re.search(pattern, case.name)))
