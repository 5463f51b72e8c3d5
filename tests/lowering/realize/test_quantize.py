import math
from fractions import Fraction

import numpy as np
import pytest

from presk.data.reals import convert, widen
from presk.lowering.realize import quantize as module
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant
from presk.types.formats import Format
from tests.support.refusals import refused

pytestmark = pytest.mark.filterwarnings("error")

CHANNEL = np.array([0.75, -3.5, 1.25, 0.1])
FORMATS = [(bits, scheme) for bits in (8, 4) for scheme in ("absmax", "pow2")]


@pytest.mark.parametrize(
    ("bits", "scheme", "scale", "integers", "stored"),
    [
        (8, "absmax", 0.027559055, [27, -127, 45, 4], "1b812d04"),
        (8, "pow2", 0.03125, [24, -112, 40, 3], "18902803"),
        (4, "absmax", 0.5, [2, -7, 2, 0], "9202"),
        (4, "pow2", 0.5, [2, -7, 2, 0], "9202"),
    ],
)
def test_the_known_channel(bits, scheme, scale, integers, stored):
    found = quantize(CHANNEL, Quant(bits, 0, scheme), "w")
    assert found.scales.tobytes() == np.float32(scale).tobytes()
    assert found.unpacked().tolist() == integers
    assert found.integers.tobytes().hex() == stored


def by_definition(channel, bits, scheme):
    limit, peak = 2 ** (bits - 1) - 1, max(map(abs, channel))
    scale = peak / limit
    if scheme == "pow2":
        scale = next(2.0**k for k in range(-149, 128) if Fraction(peak) <= limit * Fraction(2) ** k)
    scale = np.float32(scale)
    integers = [max(-limit, min(limit, round(w / float(scale)))) for w in channel]
    return scale, [np.float32(q) * scale for q in integers]


@pytest.mark.parametrize("group", [None, 1, 2, 99])
@pytest.mark.parametrize("over", [0, 1, -1])
@pytest.mark.parametrize(("bits", "scheme"), FORMATS)
def test_each_channel_follows_the_definition(monkeypatch, bits, scheme, over, group):
    monkeypatch.setattr(module, "_BLOCK", 8)
    weights = np.random.default_rng(0).normal(size=(3, 5, 3))
    found = quantize(weights, Quant(bits, over, scheme, group), "w")
    source, scales, restored = (
        np.moveaxis(array, over, -1) for array in (weights, found.scales, found.dequantize())
    )
    length = source.shape[-1]
    step = group or length
    for at in np.ndindex(source.shape[:-1]):
        for run, start in enumerate(range(0, length, step)):
            scale, values = by_definition(source[at][start : start + step].tolist(), bits, scheme)
            assert scales[at][run] == scale
            assert restored[at][start : start + step].tolist() == values
    channels = 45 // length * math.ceil(length / step)
    assert found.nbytes == math.ceil(45 * bits / 8) + 4 * channels


def test_pow2_takes_the_least_power_that_fits():
    peaks = np.array([[127.0], [np.nextafter(127, 200)], [63.5], [1e-300]])
    found = quantize(peaks, Quant(8, 1, "pow2"), "w")
    assert found.scales[:, 0].tolist() == [1, 2, 0.5, 2.0**-149]


@pytest.mark.parametrize(("bits", "scheme"), FORMATS)
def test_zeros_tiny_weights_and_an_odd_tail(bits, scheme):
    weights = np.array([[0.0] * 5, [1e-40] * 5, [1, -2, 3, -4, 7]])
    found = quantize(weights, Quant(bits, 1, scheme), "w")
    restored = found.dequantize()
    assert restored[0].tobytes() == bytes(20) and found.scales[0] == 0
    assert np.isfinite(found.scales).all() and restored[1].all()
    assert (abs(restored - weights) <= found.scales.astype(float) * 0.5001).all()


def test_narrow_and_empty_weights():
    narrow = convert(CHANNEL, Format.BF16)
    expected = quantize(widen(narrow).astype(float), Quant(8, 0), "w").dequantize()
    assert quantize(narrow, Quant(8, 0), "w").dequantize().tobytes() == expected.tobytes()
    for over in (0, 1):
        empty = quantize(np.empty((0, 3)), Quant(4, over), "w")
        assert (empty.nbytes, empty.dequantize().shape) == (0, (0, 3))


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "-inf"), (1e39, "1e+39")])
@pytest.mark.parametrize(("bits", "scheme"), FORMATS)
def test_a_weight_that_no_f32_holds_is_refused_by_name(bits, scheme, value, cause):
    with refused("E7001", "layers.w", cause):
        quantize(np.array([1.0, value]), Quant(bits, 0, scheme), "layers.w")
