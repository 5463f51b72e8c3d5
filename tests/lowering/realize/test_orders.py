"""The four orders of summation against scalar formulas, bit for bit in f32."""

import gmpy2
import numpy as np
import pytest

import presk
from cython_kernels import elementary
from tests.support.backends import MACHINES
from tests.support.sums import column_sum, in_lanes, in_sequence

PROGRAM = presk.loads("""
fn f{N : dim}(x : ℝ[r: 3, c: N], y : ℝ[c: N, r: 3]) =
  (sum(axis c, x), sum(axis c, y), sum(x), softmax(axis c, y), x · y, ein[r](x * y))
""")
ORDERS = [
    {"kind": "tree"},
    {"kind": "sequential"},
    {"kind": "blocked", "width": 2},
    {"kind": "interleaved", "partials": 4},
]
SINGLE = gmpy2.ieee(32)


def chained(a, b):
    total = 0.0
    for x, y in zip(a.tolist(), b.tolist(), strict=True):
        total = SINGLE.fma(x, y, total)
    return np.float32(total)


def expected(order, x, y):
    along_rows = in_lanes if order["kind"] == "tree" else in_sequence
    along_columns = column_sum if order["kind"] == "tree" else in_sequence
    partials = order.get("partials", 1)
    partials = 1 if len(y) % partials else partials

    def dot(a, b):
        return in_sequence(
            np.array([chained(a[t::partials], b[t::partials]) for t in range(partials)])
        )

    terms = elementary.exp(y - y.max(0))
    return (
        [along_rows(row) for row in x],
        [along_columns(column) for column in y.T],
        along_rows(x.ravel()),
        terms / [along_rows(column) for column in terms.T],
        [[dot(row, column) for column in y.T] for row in x],
        [chained(row, column) for row, column in zip(x, y.T, strict=True)],
    )


def as_bytes(results):
    return [np.asarray(result, np.float32).tobytes() for result in results]


def arguments(length):
    rng = np.random.default_rng(length)
    return [rng.standard_normal(shape, np.float32) for shape in [(3, length), (length, 3)]]


@pytest.mark.parametrize("backend", MACHINES)
@pytest.mark.parametrize("order", ORDERS, ids=lambda order: order["kind"])
def test_each_order_follows_its_formula(order, backend):
    f = PROGRAM.compile("f", realize={"default": "f32", "order": order}, backend=backend)
    for length in (15, 33, 300):
        x, y = arguments(length)
        assert as_bytes(f(x, y)) == as_bytes(expected(order, x, y))


def test_the_formulas_tell_the_orders_apart():
    tree, sequential, blocked, interleaved = (
        as_bytes(expected(order, *arguments(300))) for order in ORDERS
    )
    assert tree != sequential == blocked != interleaved
