"""The table of primitives on the machine backends: near the reference, and equal to each other."""

from functools import cache

import numpy as np
import pytest

from presk.data.reals import widen
from presk.lowering.realize.file import read_realization
from presk.running.pipeline import Options, Pipeline
from tests.support import primitives
from tests.support.primitives import ARGUMENTS, ROWS, SLOPES

# |x − x̂| ≤ ε·(|x| + a) holds for small programs without heavy cancellation.
BANDS = {"f64": (2**-40, 2**-50), "f32": (2**-15, 2**-20), "bf16": (2**-4, 2**-5)}
NAMES = {"values": [row.name for row in ROWS], "slopes": [f"{r.name} by {x}" for r, x in SLOPES]}


@cache
def results(name, backend, format="f64", remat="store"):
    """The row's name and the value of each leaf of the result."""
    options = Options(backend, realization=read_realization(format), mode="training", remat=remat)
    result = Pipeline(*primitives.program(name), options).executable()(ARGUMENTS, {})
    rows = zip(NAMES[name], primitives.parts(name, result), strict=True)
    return [(row, np.asarray(leaf)) for row, leaves in rows for leaf in leaves]


def differing(first, second, agree):
    pairs = zip(first, second, strict=True)
    return [row for (row, a), (_, b) in pairs if a.shape != b.shape or not agree(a, b)]


def same_bytes(a, b):
    return a.dtype == b.dtype and a.tobytes() == b.tobytes()


@pytest.mark.parametrize("format", BANDS)
@pytest.mark.parametrize("name", NAMES)
def test_the_kernel_interpreter_is_near_the_reference(name, format):
    relative, floor = BANDS[format]

    def near(exact, actual):
        if exact.dtype != object:
            return same_bytes(exact, actual)
        x = exact.astype(float)
        return np.all(abs(x - widen(actual)) <= relative * (abs(x) + floor))

    assert differing(results(name, "interp"), results(name, "kernel", format), near) == []


@pytest.mark.parametrize("format", BANDS)
@pytest.mark.parametrize("name", NAMES)
def test_native_code_has_the_bits_of_the_kernel_interpreter(name, format):
    both = (results(name, backend, format) for backend in ("kernel", "native"))
    assert differing(*both, same_bytes) == []


@pytest.mark.parametrize("format", BANDS)
def test_recomputing_has_the_bits_of_storing(format):
    both = (results("slopes", "kernel", format, remat) for remat in ("store", "recompute"))
    assert differing(*both, same_bytes) == []
