"""The functions whose plain formulas cancel or overflow, against mpmath at the extremes."""

import itertools
from functools import cache

import numpy as np
import pytest
from mpmath import mp

import presk

TYPES = {"f32": np.float32, "f64": np.float64}
# The documented ceiling for a value. A derivative multiplies a few such values.
ULPS = (4, 8, 12, 16)
SECOND = "fn second(pair : (ℝ[...], ℝ[...])) =\n  let (_, b) = pair\n  b\n"


@cache
def compiled(body, format, by="", reverse=False, backend="kernel"):
    """The elementwise expression in x and y, differentiated by each letter of `by`."""
    for name in by:
        forward = f"second(jvp(λ {name}. {body}, {name}, ones(like = {name})))"
        body = f"grad(λ {name}. sum({body}))({name})" if reverse else forward
    program = presk.loads(f"dim N\n{SECOND}fn f(x : ℝ[i: N], y : ℝ[i: N]) = {body}")
    return program.compile("f", realize=format, backend=backend)


def ulps(actual, exact, dtype):
    """Where the exact value is subnormal, in units of the least normal number."""
    info = np.finfo(dtype)
    if abs(exact) > float(info.max):
        return 0 if actual == mp.sign(exact) * np.inf else np.inf
    place = float(np.spacing(dtype(min(abs(exact), float(info.max) / 2))))
    unit = place if abs(exact) >= float(info.tiny) else float(info.tiny)
    return float(abs(mp.mpf(float(actual)) - exact) / unit) if np.isfinite(actual) else np.inf


def assert_within(limit, fn, oracle, x, y=None):
    y = x if y is None else y
    with mp.workprec(200):
        gaps = [
            ulps(actual, oracle(mp.mpf(float(a)), mp.mpf(float(b))), x.dtype.type)
            for actual, a, b in zip(fn(x, y), x, y, strict=True)
        ]
    worst = np.argmax(gaps)
    assert gaps[worst] <= limit, f"{gaps[worst]:.3g} ULP at {x[worst]!r}, {y[worst]!r}"


def sizes(dtype, count=150, seed=0):
    """Positive numbers from the least normal one to the largest, and many near 1."""
    info, rng = np.finfo(dtype), np.random.default_rng(seed)
    far = np.exp2(rng.uniform(info.minexp, info.maxexp - 1, count))
    near = np.exp2(rng.uniform(-5, 6, 2 * count))
    return np.array([info.tiny, info.max, info.eps, 1 - info.epsneg, *far, *near], dtype)


def signed(dtype, **options):
    return np.concatenate([x := sizes(dtype, **options), -x])


def tame_exp(x):
    """mpmath would spell out the exponent of e^(10³⁰⁰)."""
    return mp.exp(min(max(x, -5000), 5000))


def logistic(x):
    return 1 / (1 + tame_exp(-x))


# The value and the first three derivatives.
UNARY = {
    "log1p": [mp.log1p, *(lambda x, k=k: -mp.fac(k - 1) / (-1 - x) ** k for k in (1, 2, 3))],
    "expm1": [lambda x: mp.expm1(x) if abs(x) < 1 else tame_exp(x) - 1, *[tame_exp] * 3],
    "softplus": [
        lambda x: max(x, 0) + mp.log1p(tame_exp(-abs(x))),
        logistic,
        lambda x: logistic(x) * logistic(-x),
        lambda x: -logistic(x) * logistic(-x) * mp.tanh(min(max(x, -99), 99) / 2),
    ],
}
MODES = pytest.mark.parametrize("reverse", [False, True], ids=["jvp", "grad"])
FORMATS = pytest.mark.parametrize("format", TYPES)


@MODES
@FORMATS
@pytest.mark.parametrize("order", range(4))
@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_element(name, order, format, reverse):
    x = signed(TYPES[format])
    x = x[x > -1] if name == "log1p" else x
    fn = compiled(f"{name}(x)", format, "x" * order, reverse)
    assert_within(ULPS[order], fn, lambda x, _: UNARY[name][order](x), x)


def powers(dtype):
    """Bases of every size, with exponents that spread the results over every size."""
    x, rng = sizes(dtype), np.random.default_rng(1)
    x = np.concatenate([x, (1 + rng.uniform(-1, 1, 100) ** 9 / 2).astype(dtype)])
    x = x[x != 1]
    p = rng.uniform(-1, 1, x.size) * np.finfo(dtype).maxexp / np.log2(x.astype(float))
    return np.tile(x, 2), np.concatenate([p, rng.uniform(-3, 3, x.size)]).astype(dtype)


@MODES
@FORMATS
@pytest.mark.parametrize("by", ["", "x", "xx", "xxx", "y", "yy", "yyy"])
def test_a_real_power(by, format, reverse):
    def oracle(x, p):
        k = by.count("x")
        return mp.ff(p, k) * x ** (p - k) * mp.log(x) ** by.count("y")

    x, p = powers(TYPES[format])
    # A power that is subnormal or infinite stays so, whatever multiplies it.
    with np.errstate(all="ignore"):
        power = abs(x ** (p - by.count("x")))
    kept = (power > np.finfo(x.dtype).tiny) & np.isfinite(power) if by else slice(None)
    assert_within(ULPS[len(by)], compiled("x ^ y", format, by, reverse), oracle, x[kept], p[kept])


@MODES
@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("", [1, 0, 0, 0, 0]),
        ("x", [0, np.inf, 1, 0, 0]),
        ("xx", [0, -np.inf, 0, 2, 0]),
        ("xxx", [0, np.inf, 0, 0, 6]),
    ],
)
def test_the_derivatives_of_a_power_at_zero(by, expected, reverse):
    p = np.array([0, 0.5, 1, 2, 3])
    assert compiled("x ^ y", "f64", by, reverse)(np.zeros(5), p).tolist() == expected
    assert compiled("x ^ y", "f64", "y", reverse)(np.zeros(4), p[1:]).tolist() == [0] * 4


@FORMATS
def test_an_angle(format):
    x, y = signed(TYPES[format]), signed(TYPES[format], seed=1)
    x, y = np.tile(x, 2), np.concatenate([y, -y])
    assert_within(ULPS[0], compiled("atan2(y, x)", format), lambda x, y: mp.atan2(y, x), x, y)


@MODES
@FORMATS
@pytest.mark.parametrize("by", ["x", "y", "xx", "xy", "yy", "xxy", "xyy", "yyy"])
def test_the_derivatives_of_an_angle(by, format, reverse):
    """They are the imaginary parts of those of log z, and pass through 0 as z turns."""
    dtype, order = TYPES[format], len(by)
    reach = (np.finfo(dtype).maxexp - 8) / order
    rng = np.random.default_rng(2)
    z = np.exp2(rng.uniform(-reach, reach, 200)) * np.exp(1j * rng.uniform(-3, 3, 200))
    x, y = z.real.astype(dtype), z.imag.astype(dtype)
    for actual, a, b in zip(compiled("atan2(y, x)", format, by, reverse)(x, y), x, y, strict=True):
        with mp.workprec(200):
            exact = -mp.fac(order - 1) / mp.mpc(-float(a), -float(b)) ** order * 1j ** by.count("y")
            assert abs(float(actual) - exact.imag) <= ULPS[order] * np.finfo(dtype).eps * abs(exact)


EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.0, -2.5, 3.0, -3.0, 1e30, np.inf, -np.inf, np.nan]


@FORMATS
@pytest.mark.parametrize("backend", ["kernel", "native"])
def test_zeros_infinities_and_nans_are_those_of_c(format, backend):
    x, y = np.array(list(itertools.product(EDGES, repeat=2)), TYPES[format]).T.copy()
    body = "(x ^ y, atan2(x, y), log1p(x), expm1(x), round(x), softplus(x))"
    with np.errstate(all="ignore"):
        wanted = x**y, np.arctan2(x, y), np.log1p(x), np.expm1(x), np.rint(x), np.logaddexp(x, 0)
    for actual, expected in zip(compiled(body, format, backend=backend)(x, y), wanted, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(x.dtype).eps)
        numbers = ~np.isnan(expected)
        assert (np.signbit(actual) == np.signbit(expected))[numbers].all()


@FORMATS
def test_rounding_is_exact(format):
    dtype = TYPES[format]
    ties = np.array([0.5, 1.5, 2.5, 2**22 + 0.5, 2**23 + 1, 2**51 + 0.5, 2**52 + 1], dtype)
    x = np.concatenate([signed(dtype), ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, 9)])
    assert compiled("round(x)", format)(x, x).tobytes() == np.rint(x).tobytes()


def of_line(body, format, by, reverse):
    """A scalar of the line x, differentiated along each of the unit vectors `by`."""
    for position in by:
        unit = f"[i: {', '.join(str(int(k == position)) for k in range(3))}]"
        forward = f"second(jvp(λ x. {body}, x, {unit}))"
        body = f"grad(λ x. {body})(x)[i: {position}]" if reverse else forward
    program = presk.loads(f"{SECOND}fn f(x : ℝ[i: 3]) = {body}")
    return program.compile("f", realize=format, backend="kernel")


# Differences that both types hold exactly, so that only the function's own roundings count.
LINES = [(0, -40, -60), (0, -12, -13), (70, 20, 0), (1e6, 1e6 - 30, 0), (-3000, -3001, -3003)]


@MODES
@FORMATS
@pytest.mark.parametrize(
    "by", [(), (0,), (1,), (0, 0), (0, 1), (1, 1), (0, 0, 0), (0, 1, 1)], ids=str
)
@pytest.mark.parametrize("body", ["logsumexp(axis i, x)", "log_softmax(axis i, x)[i: 0]"])
def test_a_share_near_one_keeps_its_distance_from_one(body, by, format, reverse):
    def oracle(*x):
        return (
            mp.log(sum(map(mp.exp, x)))
            if "sum" in body
            else -mp.log(sum(mp.exp(z - x[0]) for z in x))
        )

    fn = of_line(body, format, by, reverse)
    for line in LINES:
        with mp.workprec(400):
            exact = mp.diff(oracle, line, [by.count(k) for k in range(3)])
            # A share is the exponential of its rounded logarithm, which here is down to −50.
            assert ulps(fn(np.array(line, TYPES[format])), exact, TYPES[format]) <= 32, line


def test_lines_of_infinities():
    text = """fn total(x : ℝ[i: 2, j: 2]) = logsumexp(axis (i, j), x)
fn f(x : ℝ[i: 2, j: 2]) = (logsumexp(axis j, x), grad(λ p. total(p))(x), log_softmax(axis j, x))
fn empty(x : ℝ[i: 0]) = logsumexp(axis i, x)"""
    program = presk.loads(text)
    fn = program.compile("f", backend="kernel")
    lines, slopes, shares = fn(np.array([[-np.inf, -np.inf], [-np.inf, 5]]))
    assert (lines.tolist(), slopes.tolist()) == ([-np.inf, 5], [[0, 0], [0, 1]])
    np.testing.assert_array_equal(shares, [[np.nan, np.nan], [-np.inf, 0]])
    np.testing.assert_array_equal(
        fn(np.array([[np.inf, np.inf], [np.nan, 0]]))[0], [np.inf, np.nan]
    )
    assert program.compile("empty", backend="kernel")(np.zeros(0)) == -np.inf
