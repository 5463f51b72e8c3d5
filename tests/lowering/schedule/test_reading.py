"""Windows, padding, gathers, prefix sums and recurrences on the machine, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import presk
from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.native import kernels_of
from presk.backends.cpu.program import launches
from presk.lowering.schedule.ir import Effect, Kernel

RANDOM = np.random.default_rng(0)


def whole_numbers(*shape):
    """Their sums and products are exact, so any order of operations gives the same."""
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


def run(source, *args, realize="f32"):
    """The native result, which the interpreter and any number of threads must repeat."""
    program = presk.loads(source)
    results = [
        program.compile("f", backend=backend, realize=realize, **options)(*args)
        for backend, options in [
            ("native", {"threads": 1}),
            ("native", {"threads": 3}),
            ("kernel", {}),
        ]
    ]
    first, *others = (x if isinstance(x, tuple) else (x,) for x in results)
    for other in others:
        assert [x.tobytes() for x in other] == [x.tobytes() for x in first]
    return results[0]


def host(source):
    return presk.loads(source).compile("f", backend="kernel", realize="f32").pipeline.host()


CONVOLUTION = """
dim B
fn conv(x : ℝ[batch: B, inp: {c}, row: {n}, col: {n}], w : ℝ[out: {f}, inp: {c}, dy: 3, dx: 3]) =
  let framed = pad(axis row, 1, 1, pad(axis col, 1, 1, x))
  let strips = windows(axis col, dx: 3, framed, stride = {s})
  ein[{order}](windows(axis row, dy: 3, strips, stride = {s}) * w)
"""


@pytest.mark.parametrize(
    ("channels", "filters", "side", "stride", "order", "realize"),
    [
        (50, 7, 19, 1, "batch, out, row, col", "f32"),
        (3, 530, 9, 2, "batch, out, row, col", "f32"),
        (25, 20, 11, 1, "batch, row, col, out", "f64"),
        (2, 5, 6, 1, "batch, out, row, col", "bf16"),
    ],
)
def test_a_convolution(channels, filters, side, stride, order, realize):
    source = CONVOLUTION.format(c=channels, f=filters, n=side, s=stride, order=order)
    x, w = whole_numbers(2, channels, side, side), whole_numbers(filters, channels, 3, 3)
    framed = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = sliding_window_view(framed, (3, 3), (2, 3))[:, :, ::stride, ::stride]
    letters = "".join(name[0] for name in order.split(", "))
    expected = np.einsum(f"bircyx,oiyx->{letters}", patches, w)
    assert np.array_equal(run(source.replace("fn conv", "fn f"), x, w, realize=realize), expected)


def test_a_convolution_stores_no_patches():
    source = CONVOLUTION.format(c=8, f=8, n=32, s=1, order="batch, out, row, col")
    arena = arena_of(host(source.replace("fn conv", "fn f")), {"B": 1})
    assert arena.size <= 4 * (8 * 34 * 34 + 8 * 32 * 32) + 128


STENCIL = """
dim M
dim N
fn f(x : ℝ[row: M, col: N]) =
  let p = pad(axis row, 1, 2, pad(axis col, 2, 1, x, value = 7), value = -3)
  let inner = p[row: 1..M + 1, col: 2..N + 2]
  p[row: 0..M, col: 1..N + 1] + 10 * p[row: 3..M + 3, col: 3..N + 3] + 100 * inner
"""


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (70, 501), (0, 4)])
def test_a_padded_argument_is_read_where_it_lies(shape):
    x = whole_numbers(*shape)
    p = np.pad(np.pad(x, [(0, 0), (2, 1)], constant_values=7), [(1, 2), (0, 0)], constant_values=-3)
    m, n = shape
    assert np.array_equal(run(STENCIL, x), p[:m, 1 : n + 1] + 10 * p[3:, 3:] + 100 * x)
    assert arena_of(host(STENCIL), {"M": m, "N": n}).size == 0


def blocked_prefix_sums(x):
    blocks = [np.cumsum(x[start : start + 256], dtype=x.dtype) for start in range(0, len(x), 256)]
    if len(blocks) > 1:
        before = blocked_prefix_sums(np.array([block[-1] for block in blocks]))
        blocks[1:] = [block + total for block, total in zip(blocks[1:], before, strict=False)]
    return np.concatenate(blocks)


@pytest.mark.parametrize("length", [1, 256, 257, 1025, 256 * 258 + 3])
def test_prefix_sums_go_by_blocks(length):
    x = RANDOM.standard_normal((length, 2), np.float32)
    source = """
        dim N
        fn f(x : ℝ[i: N, c: 2]) =
          (cumsum(axis i, x), grad(λ y. sum(x * cumsum(axis i, y)))(x))
    """
    forward, backward = run(source, x)
    assert forward[:, 1].tobytes() == blocked_prefix_sums(x[:, 1]).tobytes()
    assert backward[::-1, 0].tobytes() == blocked_prefix_sums(x[::-1, 0]).tobytes()


COLLATZ = """
dim N
fn next(x : ℝ[N]) -> ℝ[N] = where(x == 2 * floor(x / 2), x / 2, 3 * x + 1)
fn f(x : ℝ[N]) =
  let (last, steps) = iterate(100, λ (y, n). (next(y), n + 1), (x, 0 * x), until = λ (y, n). y == 1)
  {result}
"""


def collatz(start):
    for steps in range(1, 101):
        start = start // 2 if start % 2 == 0 else 3 * start + 1
        if start == 1 or steps == 100:
            return start, steps


def test_each_element_iterates_until_its_own_end():
    x = np.arange(1, 78, dtype=np.float32)
    last, steps = zip(*(collatz(int(each)) for each in x), strict=True)
    assert [list(part) for part in run(COLLATZ.format(result="(last, steps)"), x)] == [
        list(last),
        list(steps),
    ]
    assert tuple(run(COLLATZ.format(result="steps"), x)) == steps
    program = host(COLLATZ.format(result="steps"))
    assert [kernel.effect for kernel in kernels_of(program)] == [Effect.ITERATE]


def test_a_stated_layout_keeps_an_iteration_a_loop():
    program = presk.loads(COLLATZ.format(result="steps"))
    x = np.arange(1, 78, dtype=np.float32)

    def planned(split):
        plan = {"realization": "f32", "layout": {"next/%18": {"split": split}}}
        return program.compile("f", plan=plan, threads=2)

    fn = planned("none")
    assert list(fn(x)) == [collatz(int(each))[1] for each in x]
    assert any(loops for _, loops in launches(fn.pipeline.host().body))
    with pytest.raises(presk.PreskError, match="condition 5"):
        planned({"depth": 0, "workers": 7})(x)


def test_an_iteration_that_mixes_elements_is_a_loop():
    source = "fn f(x : ℝ[3], m : ℝ[3, 3]) = iterate(4, λ y. y · m, x)"
    x, m = whole_numbers(3), whole_numbers(3, 3)
    assert np.array_equal(run(source, x, m), x @ np.linalg.matrix_power(m, 4))


def test_an_iteration_inside_a_loop():
    source = """
        fn f(x : ℝ[2]) = iterate(2, λ a. iterate(3, λ z. z / 2, a, until = λ z. z < 3), x)
    """
    assert list(run(source, np.array([256, 8], np.float32))) == [4, 1]


def test_take_clamps_and_its_derivative_adds():
    source = """
        dim R
        fn pick(x : ℝ[a: R, b: 5], i : ℝ[s: 6], j : ℝ[s: 6]) =
          take(x, index(a: R, i), index(b: 5, j))
        fn f(x : ℝ[a: R, b: 5], i : ℝ[s: 6], j : ℝ[s: 6]) =
          (pick(x, i, j), grad(λ y. sum(pick(y, i, j)))(x))
    """
    x = whole_numbers(3, 5)
    i = np.array([0.9, 2, 1e30, np.nan, -7, 1.5], np.float32)
    j = np.array([4, np.inf, 4.2, 4, 1, -np.inf], np.float32)
    places = ([0, 2, 2, 0, 0, 1], [4, 4, 4, 4, 1, 0])
    counts = np.zeros_like(x)
    np.add.at(counts, places, 1)
    taken, gradient = run(source, x, i, j)
    assert np.array_equal(taken, x[places]) and np.array_equal(gradient, counts)


def test_pooling_and_the_derivative_of_windows():
    source = """
        fn framed(x : ℝ[c: 2, t: 41]) = windows(axis t, w: 3, x, stride = 2)
        fn f(x : ℝ[c: 2, t: 41]) = (maximum(axis w, framed(x)), grad(λ y. sum(framed(y)^2))(x))
    """
    x = whole_numbers(2, 41)
    pooled, gradient = run(source, x)
    assert np.array_equal(pooled, sliding_window_view(x, 3, 1)[:, ::2].max(-1))
    assert np.array_equal(gradient, 2 * x * ([1, 1] + [2, 1] * 19 + [1]))


@pytest.mark.parametrize("length", [0, 1, 9])
def test_a_scan_is_one_loop_of_any_length(length):
    source = """
        dim T
        fn f(s : ℝ[d: 3], x : ℝ[d: 3, t: T]) = scan(axis t, λ (s, x). (x - s, s * x), s, x)
    """
    state, x = whole_numbers(3), whole_numbers(3, length)
    last, emitted = run(source, state, x)
    for t in range(length):
        assert np.array_equal(emitted[t], state * x[:, t])
        state = x[:, t] - state
    assert np.array_equal(last, state) and emitted.shape == (length, 3)
    steps = [
        step for launch, loops in launches(host(source).body) if loops for step in launch.steps
    ]
    assert 0 < len(steps) <= 3 and all(isinstance(step.routine, Kernel) for step in steps)


def test_offsets_have_no_buffer():
    source = """
        dim T
        fn f(x : ℝ[h: 2, t: T, t2: T]) = where(offsets(t: T) < 2, x - offsets(t: T), 0)
    """
    x, offsets = whole_numbers(2, 40, 40), np.subtract.outer(range(40), range(40))
    assert np.array_equal(run(source, x), np.where(offsets < 2, x - offsets, 0))
    assert arena_of(host(source), {"T": 1000}).size < 8 * 1000
