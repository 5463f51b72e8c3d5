"""`gather`, the scatters, sorting, and arithmetic on indices."""

import numpy as np
import pytest
import torch

import presk
from presk.diag import PreskError
from tests.support.bits import same_bits
from tests.support.judged import judge
from tests.support.torch_export import run_tests, write_case

NAN, INF = np.nan, np.inf
HOWS = [{"backend": "interp"}, {"backend": "kernel"}, {}]


def test_gather_lines_axes_up_by_name(tmp_path):
    text = """
fn shared(w : ℝ[e: 5, d: 2], i : idx[5][..., k: 2]) = gather(axis e, w, i)
fn own(x : ℝ[..., e: 5, d: 2], i : idx[5][..., k: 2]) = gather(axis e, x, i)
fn same(x : ℝ[..., e: 5, d: 2], i : idx[4][d: 2]) = gather(axis e, x, i)
fn all(p : (ℝ[e: 5, d: 2], ℝ[t: 3, e: 5, d: 2]), i : idx[5][t: 3, k: 2], j : idx[4][d: 2]) =
  let (w, x) = p
  sum(sin(shared(w, i) * own(x, i))) + sum(sin(same(x, j) * gather(axis e, w, j[d: 0])))
fn f(p : (ℝ[e: 5, d: 2], ℝ[t: 3, e: 5, d: 2]), i : idx[5][t: 3, k: 2], j : idx[4][d: 2]) =
  (all(p, i, j), grad(λ p. all(p, i, j))(p))"""

    def model(p, i, j):
        def total(p):
            w, x = p
            own, same = x[torch.arange(3)[:, None], i], x[:, j, torch.arange(2)]
            return (w[i] * own).sin().sum() + (same * w[j[0]]).sin().sum()

        return total(p), torch.func.grad(total)(p)

    judge(text, model, tmp_path)


@pytest.mark.parametrize(("how", "reduce"), [("add", "sum"), ("mean", "mean"), ("max", "amax")])
def test_a_scatter_with_an_index_for_each_sample(how, reduce, tmp_path):
    text = f"""
fn pooled(x : ℝ[..., edge: 9, c: 2], at : idx[6][..., edge: 9]) =
  scatter_{how}(axis edge, node: 7, x, at)
fn f(x : ℝ[b: 3, edge: 9, c: 2], at : idx[6][b: 3, edge: 9]) =
  (pooled(x, at), grad(λ x. sum(sin(pooled(x, at))))(x))"""

    def model(x, at):
        def pooled(x):
            index = at[..., None].expand_as(x)
            return x.new_zeros(3, 7, 2).scatter_reduce(1, index, x, reduce, include_self=False)

        return pooled(x), torch.func.grad(lambda x: pooled(x).sin().sum())(x)

    judge(text, model, tmp_path)


SCATTER = """dim E
dim N
fn f(x : ℝ[edge: E], at : idx[N][edge: E]) = scatter_add(axis edge, node: N, x, at)"""


@pytest.mark.parametrize(
    ("edges", "nodes", "dtype"),
    [(0, 0, "f4"), (0, 3, "f4"), (20_000, 5, "f4"), (20_000, 4, "f8"), (70_000, 99, "f8")],
)
def test_a_scatter_adds_in_order_and_a_crowded_one_in_f64(edges, nodes, dtype):
    random = np.random.default_rng(0)
    x, at = random.standard_normal(edges, np.float32), random.integers(max(nodes, 1), size=edges)
    np.add.at(expected := np.zeros(nodes, dtype), at, x)
    for backend in ("kernel", "native"):
        f = presk.loads(SCATTER).compile("f", backend=backend, realize="f32", dims={"N": nodes})
        assert same_bits(f(x, at), expected.astype(np.float32))


EDGES = {
    "ties keep their order": (
        "(argsort(axis a, x), top_k(axis a, k: 4, x))",
        [2, 0.0, 2, -0.0, 1, 2],
        ([1, 3, 4, 0, 2, 5], ([2, 2, 2, 1], [0, 2, 5, 4])),
    ),
    "NaN counts as infinity": (
        "(sort(axis a, x), top_k(axis a, k: 2, x))",
        [1, NAN, -INF, INF, 0, 5],
        ([-INF, 0, 1, 5, NAN, INF], ([NAN, INF], [1, 3])),
    ),
    "the maximum of nothing is 0": (
        "scatter_max(axis a, b: 4, x, index(b: 3, real(positions(a: 6)) / 2))",
        [-3, -2, NAN, 1, -INF, -INF],
        [-2, NAN, -INF, 0],
    ),
    "the last maximum gets the gradient": (
        "grad(λ x. sum(scatter_max(axis a, b: 2, x, index(b: 2, positions(a: 6) - 2))))(x)",
        [4, 4, 1, 0, 0, 0],
        [0, 1, 0, 0, 0, 1],
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_ties_and_values_that_are_not_finite(name, tmp_path):
    body, x, expected = EDGES[name]
    program, x = presk.loads(f"fn f(x : ℝ[a: 6]) = {body}"), np.array(x, np.float32)
    for how in HOWS[not np.isfinite(x).all() :]:
        f = program.compile("f", **how)
        result = torch.utils._pytree.tree_map(lambda y: np.asarray(y, float).tolist(), f(x))
        np.testing.assert_equal(result, expected)
    write_case(tmp_path, program.checked, f.entry, [x], {}, backend="kernel")
    assert run_tests(tmp_path)


def test_long_rows_sort_as_numpy_does():
    text = "dim N\nfn f(x : ℝ[n: N + 9, r: 3]) = (argsort(axis n, x), top_k(axis n, k: 9, x))"
    f = presk.loads(text).compile("f", threads=2)
    for length in (9, 10, 5001):
        x = np.random.default_rng(0).integers(99, size=(length, 3)).astype(np.float32)
        order, (values, places) = f(x)
        assert np.array_equal(order, x.argsort(0, kind="stable"))
        assert np.array_equal(places, (-x).argsort(0, kind="stable")[:9])
        assert np.array_equal(values, -np.sort(-x, 0)[:9])


INDICES = "i : idx[5][a: 15], j : idx[3][a: 15], pad : nat"
I, J = np.divmod(np.arange(15), 3)  # noqa: E741
ARITHMETIC = {
    "i + j": (7, I + J),
    "i * 3 + j": (15, np.arange(15)),
    "i * j": (9, I * J),
    "i - j": (5, np.maximum(I - J, 0)),
    "4 - i": (5, 4 - I),
    "i + 2 - j + 1": (8, I + 3 - J),
    "where(i == j, 8, j)": (9, np.where(I == J, 8, J)),
    "where(i >= pad, i, j)": (5, np.where(I >= 2, I, J)),
    "where(where(i < 2, j == 0, 1 < j), j, 0)": (3, np.where(I < 2, J == 0, J > 1) * J),
    "concat(axis a, j, i)": (5, np.concatenate([J, I])),
    "index(b: 2, i)": (2, np.minimum(I, 1)),
    "sort(axis a, j)": (3, np.sort(J)),
}


@pytest.mark.parametrize("how", HOWS, ids=str)
def test_indices_reach_their_bounds_and_no_further(how, tmp_path):
    program = presk.loads(f"fn f({INDICES}) = ({', '.join(ARITHMETIC)})")
    f = program.compile("f", **how, **({} if "interp" in how.values() else {"realize": "bf16"}))
    for ty, result, (bound, expected) in zip(
        f.entry.result.items, f(I, J, 2), ARITHMETIC.values(), strict=True
    ):
        assert np.array_equal(result, expected) and ty.bound == bound == expected.max() + 1
    write_case(tmp_path, program.checked, f.entry, [I, J, 2], {})
    assert run_tests(tmp_path)


def test_bounds_follow_dimensions_and_large_indices_stay_exact():
    text = """dim N
dim M
fn f(i : idx[N][a: 1], j : idx[M][a: 1]) -> (idx[2*N + M - 2][a: 1], idx[N + M][a: 2]) =
  (2 * i + j, concat(axis a, i, j))"""
    f = presk.loads(text).compile("f", backend="kernel", dims={"N": 2**40, "M": 2})
    assert f([2**40 - 1], [1])[0].tolist() == [2**41 - 1]


def test_a_bound_that_a_caller_exceeds_is_refused():
    text = "dim N <= 4\nfn f(x : ℝ[a: 4], i : idx[N][b: 1]) = gather(axis a, x, i)"
    with pytest.raises(PreskError, match=r"may be outside|N <= 4"):
        presk.loads(text).compile("f", backend="kernel", dims={"N": 9})(np.ones(4), [8])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("gather(axis a, x, i + 1)", r"(?s)E2014.*below 6.*`index\(a: 5, i \+ 1\)` clamps"),
        ("scatter_add(axis a, n: 4, x, positions(a: 5))", "E2014"),
        ("gather(axis a, x, x)", "needs an index tensor"),
        ("gather(axis a, x, positions(b: 3))", "do not line up"),
        ("gather(axis a, one_hot(positions(a: 5)), bare)", "without one"),
        ("scatter_add(axis a, n: 5, x, i)", "need the axis `a`"),
        ("scatter_max(axis a, b: 5, x, positions(a: 5))", "`b` already"),
        ("top_k(axis a, k: 6, x)", "6 <= 5"),
        ("sort(axis a, x > 0)", "not a mask"),
        ("i - i + 3", "stops at 0"),
        ("i - 1 < 0", "stops at 0"),
        ("real(i - i)", "stops at 0"),
        ("i + n", "has no bound"),
        ("i / 2", "E2009"),
        ("i + 0.5", "E2009"),
        ("i * 281474976710656", "2\\^48"),
        ("where(i < 2, i, x[a: 0])", "needs an index tensor"),
        ("concat(axis b, i, x[a: 0])", "needs an index tensor"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(PreskError, match=message):
        presk.loads(
            f"fn f(x : ℝ[a: 5, b: 2], i : idx[5][b: 2], bare : idx[5][2], n : nat) = {body}"
        )


def test_under_map_with_prefixes_that_the_table_has_or_lacks():
    text = """
fn shared(w : ℝ[d: 2, e: 5], i : idx[5][..., k: 2]) = gather(axis e, w, i)
fn own(x : ℝ[..., d: 2, k: 2], i : idx[5][..., k: 2]) =
  scatter_mean(axis k, e: 5, x, i) * scatter_max(axis k, e: 5, x, i)
fn each(w : ℝ[d: 2, e: 5], i : idx[5][t: 3, k: 2]) =
  sum(sin(shared(w, i)) * gather(axis e, own(shared(w, i), i), i)) + sum(w * sort(axis e, w))
fn f(w : ℝ[d: 2, e: 5], ws : ℝ[b: 4, d: 2, e: 5], i : idx[5][b: 4, t: 3, k: 2]) =
  let by_index = map(axis b, λ i. grad(λ w. each(w, i))(w), i)
  (by_index, map(axis b, λ w. grad(λ w. each(w, i[b: 0]))(w), ws))
"""

    def each(w, i):
        x, index = w[:, i].transpose(0, 1), i[:, None].expand(3, 2, 2)
        mean, top = (
            x.new_zeros(3, 2, 5).scatter_reduce(2, index, x, how, include_self=False)
            for how in ("mean", "amax")
        )
        return (x.sin() * (mean * top).gather(2, index)).sum() + (w * w.sort().values).sum()

    def model(w, ws, i):
        slope = torch.func.grad(each)
        return torch.stack([slope(w, j) for j in i]), torch.stack([slope(v, i[0]) for v in ws])

    judge(text, model)


def test_an_export_groups_its_rows_by_matrix(tmp_path):
    text = """
fn mixed(x : ℝ[t: 9, d: 2], w : ℝ[d: 2, e: 5, f: 3], i : idx[4][t: 9, k: 2]) =
  ein[f, t](gather(axis e, w, i) * x)
fn f(x : ℝ[t: 9, d: 2], w : ℝ[d: 2, e: 5, f: 3], i : idx[4][t: 9, k: 2]) =
  let other = argsort(axis k, ein[t, k](real(i) * x)) + 2
  (mixed(x, w, i), grad(λ w. sum(sin(mixed(x, w, other))))(w))
"""

    def model(x, w, i):
        def mixed(w, i):
            return torch.einsum("dtkf,td->ft", w[:, i], x)

        other = (i * x.sum(1, keepdim=True)).argsort(stable=True) + 2
        return mixed(w, i), torch.func.grad(lambda w: mixed(w, other).sin().sum())(w)

    judge(text, model, tmp_path)
    assert any("ops.grouped_einsum(" in path.read_text() for path in tmp_path.glob("*.py"))
