"""One table of sample programs, each beside its formula in mpmath, for every executor.

A row reads the inputs that its formula names. The entry `values` returns every row's value, and
`slopes` the gradient of `sum(sin(row))` for each of its real operands, so that one compilation
serves the whole table and no cotangent is uniform. `curvatures` has that sum's derivative along
`cos(x)` by `jvp`, the gradient of this, and its derivative along `x` by another `jvp`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from mpmath import mp

from presk.core import ops
from presk.core.builder import Builder
from presk.core.entry import Entry, Parameter
from presk.core.ir import Call, Core
from presk.data import keys
from presk.language.front import loads
from presk.types import Binding, flatten

PRELUDE = """
const H = 2
const HD = 2

module Gate {
  param mix  : ℝ[4, col: 4]  init = xavier_uniform
  param bias : ℝ[col: 4]     init = normal(std = 0.5)
  fn apply(x : ℝ[..., col: 4], s : ℝ[]) -> ℝ[..., col: 4] = tanh(x · mix + bias) * s
}

module Spread {
  param level : ℝ[2]  init = constant(-1.5)
  param noise : ℝ[3]  init = uniform(-1, 0.25)
}

module Net {
  param gain  : ℝ[col: 4]  init = ones
  param spare : ℝ[2]
  use gates : stack{2}(Gate)
  fn apply(x : ℝ[row: 3, col: 4], s : ℝ[]) -> ℝ[row: 3, col: 4] = gates.apply(x * gain, s) + gain
}

type Grid = ℝ[row: 3, col: 4]

fn twice(a : ℝ) = (a, a)
fn joined(pair : (ℝ[col: 4], Grid)) =
  let (last, all) = pair
  all + last
fn outputs(pair : (ℝ, ℝ[col: 4])) =
  let (_, all) = pair
  all
fn second(pair : (ℝ[...], ℝ[...])) =
  let (_, b) = pair
  b
fn routed(pair : (ℝ[row: 3, best: 2], idx[4][row: 3, best: 2])) =
  let (values, places) = pair
  values * real(places)
fn apart(pair : (Grid, Grid)) =
  let (a, b) = pair
  a - b
"""

_random = np.random.default_rng(5)


def _draw(*shape):
    """Distinct multiples of 1/128 that bf16 holds exactly, away from 0 and from every kink."""
    sizes = _random.choice(np.arange(16, 128), int(np.prod(shape)), replace=False) / 128
    return (sizes * _random.choice([-1, 1], sizes.size)).reshape(shape)


_x, _y = _draw(2, 3, 4)
_net = {"gain": _draw(4), "spare": _draw(2), "gates": {"mix": _draw(2, 4, 4), "bias": _draw(2, 4)}}
INPUTS = {
    "net": ("params Net", _net),
    "x": ("ℝ[row: 3, col: 4]", _x),
    "y": ("ℝ[row: 3, col: 4]", _y),
    "p": ("ℝ[row: 3, col: 4]", abs(_draw(3, 4)) // (1 / 64) / 64 + 1),
    "u": ("ℝ[row: 3]", _draw(3)),
    "v": ("ℝ[col: 4]", _draw(4)),
    "w": ("ℝ[col: 4, out: 5]", _draw(4, 5)),
    "c": ("ℝ[col: 4, row: 3, out: 2]", _draw(4, 3, 2)),
    "q": ("ℝ[row: 3, row2: 3]", _draw(3, 3)),
    "d": ("ℝ[i: 3, i: 3]", _draw(3, 3)),
    "e": ("ℝ[col: 4, hd: 2]", _draw(4, 2)),
    "long": ("ℝ[len: 33]", _draw(33)),
    "s": ("ℝ[]", np.array(0.75)),
    "t": ("idx[4][row: 3]", np.array([2, 0, 2])),
    "m": ("bool[col: 4]", np.array([1, 0, 1, 1])),
    "k": ("key", keys.seed_key(3)),
    "h": ("f64", 0.375),
    "r": ("rat", Fraction(1, 3)),
}
ARGUMENTS = [value for _, value in INPUTS.values()]
REALS = [name for name, (ty, _) in INPUTS.items() if ty.startswith(("ℝ", "params"))]


@dataclass(frozen=True)
class Row:
    """`body` is source text, or else builds Core that source text cannot express."""

    name: str
    body: str | Callable
    formula: Callable
    differentiable: bool = True

    @property
    def operands(self):
        return list(inspect.signature(self.formula).parameters)


def _each(function):
    return np.frompyfunc(function, 1, 1)


exp, log, tanh, sin, cos = map(_each, (mp.exp, mp.log, mp.tanh, mp.sin, mp.cos))


def _softmax(x, axis, allowed=1):
    terms = exp(x) * allowed
    return terms / terms.sum(axis, keepdims=True)


def _apply_net(net, x, s):
    x = x * net["gain"]
    for mix, bias in zip(net["gates"]["mix"], net["gates"]["bias"], strict=True):
        x = tanh(x @ mix + bias) * s
    return x + net["gain"]


def _initial_net(k):
    layers = [keys.split(keys.split(k, 2), i) for i in range(2)]
    mix = [(2 * keys.uniform(keys.split(key, 0), 16) - 1) * np.sqrt(6 / 8) for key in layers]
    bias = [keys.normal(keys.split(key, 1), 4) * 0.5 for key in layers]
    gates = {"mix": np.reshape(mix, (2, 4, 4)), "bias": np.array(bias)}
    return {"gain": np.ones(4), "spare": np.zeros(2), "gates": gates}


def _dropout(x, k):
    return x * np.where(keys.uniform(k, 12).reshape(3, 4) < 1 - 0.3, 1 / (1 - 0.3), 0)


def _sample(x, k):
    return (_softmax(x, 1).cumsum(1) <= keys.uniform(k, 3)[:, None]).sum(1)


def _sum_squares(net):
    return sum((leaf**2).sum() for leaf in (net["gain"], net["spare"], *net["gates"].values()))


def _initial_spread(k):
    return {"level": np.full(2, -1.5), "noise": -1 + keys.uniform(keys.split(k, 1), 3) * 1.25}


def _windows(x, width, stride):
    return np.array([x[start : start + width] for start in range(0, len(x) - width + 1, stride)])


def _recurrence(x, v, s):
    outputs = []
    for row in x:
        outputs.append(v * row)
        v = tanh(v * s + row)
    return np.array(outputs) + v


def _over_columns(x, m, s):
    outputs = []
    for column, keep in zip(x.T, m, strict=True):
        s = s * column.sum() if keep else s
        outputs.append(s)
    return np.array(outputs)


def _iterated(x, y):
    for _ in range(3):
        x, y = y, sin(x * y)
    return x - y


def _halvings(p):
    def count(size):
        return next(n for n in range(1, 7) if size**3 / 2**n < 1 or n == 6)

    return _each(count)(p)


def _cholesky(a):
    return np.array(mp.cholesky(mp.matrix(((a + a.T) / 2).tolist())).tolist())


def _inverse(a):
    return np.array(mp.inverse(mp.matrix(a.tolist())).tolist())


_DOMINANT = "q + where(offsets(row: 3) == 0, 4, 0)"


def _by_group(reduce, x, t):
    return np.array([reduce(x[t == k]) if k in t else 0 * x[0] for k in range(4)])


def _three_bits(x):
    with mp.workprec(3):
        return +x


ROWS = [
    Row("add", "x + y", lambda x, y: x + y),
    Row("add_by_name", "x + u", lambda x, u: x + u[:, None]),
    Row("sub", "v - x", lambda x, v: v - x),
    Row("mul", "x * y", lambda x, y: x * y),
    Row("mul_scalar", "s * x", lambda x, s: x * s),
    Row("div", "x / p", lambda x, p: x / p),
    Row("neg", "-x", lambda x: -x),
    Row("pow0", "x^0", lambda x: x**0),
    Row("pow2", "x^2", lambda x: x**2),
    Row("pow5", "x^5", lambda x: x**5),
    Row("exp", "exp(x)", lambda x: exp(x)),
    Row("log", "log(p)", lambda p: log(p)),
    Row("sqrt", "sqrt(p)", lambda p: _each(mp.sqrt)(p)),
    Row("sin", "sin(x)", lambda x: sin(x)),
    Row("cos", "cos(x)", lambda x: _each(mp.cos)(x)),
    Row("tanh", "tanh(x)", lambda x: tanh(x)),
    Row("sigmoid", "sigmoid(x)", lambda x: (1 + tanh(x / 2)) / 2),
    Row("gelu", "gelu(x)", lambda x: x * _each(mp.ncdf)(x)),
    Row("erf", "erf(x)", lambda x: _each(mp.erf)(x)),
    Row("floor", "floor(x * 3) * x", lambda x: _each(mp.floor)(x * 3) * x),
    Row("round", "round(x * 3.25) * x", lambda x: _each(mp.nint)(x * 3.25) * x),
    # Its derivative is not that of its value, so it has tests of its own.
    Row("rounded", "rounded(e6m2, x * p)", lambda x, p: _each(_three_bits)(x * p), False),
    Row("sign", "sign(x) * y", lambda x, y: _each(mp.sign)(x) * y),
    Row("log1p", "log1p(x / 2)", lambda x: log(1 + x / 2)),
    Row("expm1", "expm1(x * p)", lambda x, p: exp(x * p) - 1),
    Row("softplus", "softplus(x)", lambda x: log(1 + exp(x))),
    Row("atan2", "atan2(x, v)", lambda x, v: np.frompyfunc(mp.atan2, 2, 1)(x, v)),
    Row("power", "p ^ v", lambda p, v: exp(v * log(p))),
    Row("power_of_negative", "(x - 2) ^ -3", lambda x: 1 / (x - 2) ** 3),
    Row("logsumexp", "logsumexp(axis row, c)", lambda c: log(exp(c).sum(1))),
    # Its slopes add up to 0, so alone they would cancel.
    Row(
        "log_softmax",
        "log_softmax(axis (col, out), c) / 4 + c",
        lambda c: log(_softmax(c, (0, 2))) / 4 + c,
    ),
    Row("rename", "ein[col, other](rename(axis col, other, x) * y)", lambda x, y: y.T @ x),
    Row("transpose", "transpose(axis col, axis out, c)", lambda c: c.swapaxes(0, 2)),
    Row("flip", "flip(axis row, c) * u", lambda c, u: c[:, ::-1] * u[:, None]),
    Row("stride", "long[len: 1..12 by 3]", lambda long: long[1:12:3]),
    Row("repeat", "repeat(row: 3, v) * x", lambda v, x: v * x),
    Row("repeat_each", "repeat(axis row, 2, x)", lambda x: x.repeat(2, 0)),
    Row("full", "full(s, like = t) + ones(row: 3) + zeros(like = t)", lambda s, t: s + np.ones(3)),
    Row("list", "[[s, 2], [-0.5, s * s]]", lambda s: np.array([[s + 0, 2], [-0.5, s * s]])),
    Row(
        "windows_dilated",
        "windows(axis len, near: 3, long, stride = 6, dilation = 4)",
        lambda long: _windows(long, 9, 6)[:, ::4],
    ),
    Row("cholesky", f"cholesky({_DOMINANT})", lambda q: _cholesky(q + 4 * np.eye(3))),
    Row(
        "solve",
        f"solve_triangular({_DOMINANT}, x)",
        lambda q, x: _inverse(np.tril(q) + 4 * np.eye(3)) @ x,
    ),
    Row(
        "solve_upper",
        f"solve_triangular(upper = {_DOMINANT}, u)",
        lambda q, u: _inverse(np.triu(q) + 4 * np.eye(3)) @ u,
    ),
    Row("relu", "relu(x)", lambda x: (x + abs(x)) / 2),
    Row("abs", "abs(x)", lambda x: abs(x)),
    Row("max", "max(x, y)", lambda x, y: np.maximum(x, y)),
    Row("min", "min(x, y)", lambda x, y: np.minimum(x, y)),
    Row("clamp", "clamp(x, -(s * s), s * s)", lambda x, s: np.clip(x, -(s**2), s**2)),
    Row("compare", "x < y", lambda x, y: (x < y).astype(int), False),
    Row(
        "where",
        "where(x >= u, x * y, v)",
        lambda x, y, u, v: np.where(u <= x.T, (x * y).T, v[:, None]).T,
    ),
    Row("where_numbers", "where(m, 2, -s)", lambda m, s: np.where(m, 2, -s)),
    Row(
        "where_harmless",
        "where(x > 0, x * log(x), x)",
        lambda x: np.where(x > 0, x * log(abs(x)), x),
    ),
    Row(
        "logic",
        "where(or(and(x <= y, m), not(x == x)), x, y)",
        lambda x, y, m: np.where((x <= y) & (m == 1), x, y),
    ),
    Row("maximum", "maximum(axis row, c)", lambda c: c.max(1)),
    Row("minimum", "minimum(axis len, long)", lambda long: long.min()),
    Row("cumsum", "cumsum(axis row, c)", lambda c: c.cumsum(1)),
    Row("stop_grad", "stop_grad(x)", lambda x: x, False),
    Row("index_of", "index(col: 4, x * 9)", lambda x: np.clip(_each(mp.floor)(x * 9), 0, 3), False),
    Row("take", "take(x, positions(row: 3), t)", lambda x, t: x[range(3), t]),
    Row("take_twice", "take(v, t)", lambda v, t: v[t]),
    Row("gather", "gather(axis col, w, t)", lambda w, t: w[t]),
    Row("gather_lined_up", "gather(axis col, c, t)", lambda c, t: c[t, range(3)]),
    Row(
        "gather_indices",
        "gather(axis row, t, argsort(axis row, u))",
        lambda t, u: t[u.argsort()],
        False,
    ),
    Row(
        "gathered_product",
        "ein[row2, out](q * gather(axis col, c, rename(axis row, row2, t)))",
        lambda q, c, t: (q.T[..., None] * c[t]).sum(1),
    ),
    Row("scatter_add", "scatter_add(axis row, bin: 4, x, t)", lambda x, t: _by_group(sum, x, t)),
    Row(
        "scatter_mean",
        "scatter_mean(axis row, bin: 4, x, t)",
        lambda x, t: _by_group(lambda rows: sum(rows) / len(rows), x, t),
    ),
    Row(
        "scatter_max",
        "scatter_max(axis row, bin: 4, x, t)",
        lambda x, t: _by_group(lambda rows: rows.max(0), x, t),
    ),
    Row("sort", "sort(axis row, c)", lambda c: np.sort(c, 1)),
    Row("argsort", "argsort(axis len, long)", lambda long: long.argsort(), False),
    Row(
        "top_k",
        "routed(top_k(axis col, best: 2, x / 2))",
        lambda x: -np.sort(-x / 2)[:, :2] * (-x).argsort()[:, :2],
    ),
    Row(
        "index_arithmetic",
        "2 * t + positions(row: 3) - 3",
        lambda t: np.maximum(2 * t + range(3) - 3, 0),
        False,
    ),
    Row(
        "index_choice",
        "concat(axis row, where(t == 2, 7, t), t)",
        lambda t: np.array([7, 0, 7, *t]),
        False,
    ),
    Row("pad", "pad(axis row, 1, 2, c)", lambda c: np.hstack([0 * c[:, :1], c, 0 * c[:, :2]])),
    Row("pad_value", "pad(axis col, 2, 1, v, value = s)", lambda v, s: np.hstack([s, s, v, s])),
    Row("windows", "windows(axis col, near: 2, w)", lambda w: _windows(w, 2, 1)),
    Row(
        "windows_stride",
        "windows(axis len, near: 4, long, stride = 3)",
        lambda long: _windows(long, 4, 3),
    ),
    Row("offsets", "offsets(row: 3) * q", lambda q: np.subtract.outer(range(3), range(3)) * q),
    Row("scan", "joined(scan(axis row, λ (a, b). (tanh(a * s + b), a * b), v, x))", _recurrence),
    Row(
        "scan_masked",
        "outputs(scan(axis col, λ (a, (b, keep)). twice(where(keep, a * sum(b), a)), s, (x, m)))",
        _over_columns,
    ),
    Row("iterate", "apart(iterate(3, λ (a, b). (b, sin(a * b)), (x, y)))", _iterated),
    Row(
        "until",
        "second(iterate(6, λ (a, n). (a / 2, n + 1), (p^3, p * 0), until = λ (a, n). a < 1))",
        _halvings,
        False,
    ),
    Row(
        "jvp",
        "second(jvp(λ a. gelu(a) * a, x, y))",
        lambda x, y: y * _each(lambda a: a * (2 * mp.ncdf(a) + a * mp.npdf(a)))(x),
    ),
    Row("sum", "sum(x)", lambda x: x.sum()),
    Row("sum_first", "sum(axis row, x)", lambda x: x.sum(0)),
    Row("sum_long", "sum(axis len, long)", lambda long: long.sum()),
    Row("mean", "mean(x)", lambda x: x.sum() / 12),
    Row("mean_middle", "mean(axis row, c)", lambda c: c.sum(1) / 3),
    # The shares alone are so small that their cotangents would all be near 1, and cancel.
    Row("softmax", "softmax(axis len, long) * real(16)", lambda long: 16 * _softmax(long, 0)),
    Row("softmax_first", "softmax(axis row, x)", lambda x: _softmax(x, 0)),
    Row("softmax_masked", "softmax(axis col, x, where = m)", lambda x, m: _softmax(x, 1, m)),
    Row(
        "softmax_causal",
        "softmax(axis row2, q, where = causal_mask(row: 3))",
        lambda q: _softmax(q, 1, np.tri(3)),
    ),
    Row("cross_entropy", "cross_entropy(x, t)", lambda x, t: -log(_softmax(x, 1)[range(3), t])),
    Row("argmax", "argmax(x)", lambda x: x.argmax(1), False),
    Row("dot", "x · w", lambda x, w: x @ w),
    Row("dot_vectors", "long · long", lambda long: long @ long),
    Row("dot_rank3", "x · c", lambda x, c: np.tensordot(x, c, 1)),
    Row("matmul", "matmul(q, x)", lambda q, x: q @ x),
    Row("ein_transpose", "ein[out, col, row](c)", lambda c: c.transpose(2, 0, 1)),
    Row("ein_sum", "ein[out, col](c)", lambda c: c.sum(1).T),
    Row("ein_outer", "ein[col, row](u * v)", lambda u, v: np.outer(v, u)),
    Row("ein_batched", "ein[out, row](x * c)", lambda x, c: (x * c.T).sum(2)),
    Row("ein_relabelled", "ein[row, row2](x * y)", lambda x, y: x @ y.T),
    Row("ein_one_sided", "ein[col](x * v)", lambda x, v: x.sum(0) * v),
    Row("ein_three", "ein[out](u * x * w)", lambda u, x, w: u @ x @ w),
    Row("ein_diagonal", "ein[i](d)", lambda d: d.diagonal()),
    Row("index", "c[row: -1]", lambda c: c[:, -1]),
    Row("slice", "x[col: 1..3]", lambda x: x[:, 1:3]),
    Row("slices", "x[col: 0..2] * x[col: 2..4]", lambda x: x[:, :2] * x[:, 2:]),
    Row("concat", "concat(axis col, x, y)", lambda x, y: np.hstack([x, y])),
    Row("split", "split(axis len, a: 3, b: 11, long)", lambda long: long.reshape(3, 11)),
    Row("merge", "merge(axis row, axis out, c)", lambda c: c.reshape(4, 6)),
    Row("split_heads", "split_heads(x)", lambda x: x.reshape(3, 2, 2).swapaxes(0, 1)),
    Row(
        "merge_heads",
        "merge_heads(split(axis col, heads: 2, row: 2, e))",
        lambda e: np.hstack([e[:2], e[2:]]),
    ),
    Row("embed", "embed(w, t)", lambda w, t: w[t]),
    Row("one_hot", "one_hot(t)", lambda t: np.eye(4)[t]),
    Row("positions", "positions(row: 5)", lambda: np.arange(5)),
    Row("real_of_index", "real(t)", lambda t: t),
    Row("hyper", "real(h^2 / 0.1 - h) * real(9 / 2)", lambda h: 4 * (h * h / 0.1 - h)),
    Row("rational", "real(r + r * r)", lambda r: mp.mpf(4) / 9),
    Row("dropout", "dropout(0.3, k, x)", _dropout),
    Row("sample", "sample(k, x)", _sample, False),
    Row("normal", "normal(k, like = x) * x", lambda x, k: keys.normal(k, 12).reshape(3, 4) * x),
    Row("uniform", "uniform(k, like = t)", lambda t, k: keys.uniform(k, 3)),
    Row("randint", "randint(k, 9, like = v)", lambda v, k: keys.uniform(k, 4) * 9 // 1, False),
    Row("split_key", "split_key(k)", lambda k: (keys.split(k, 0), keys.split(k, 1))),
    Row("stack", "Net.apply(net, x, s)", _apply_net),
    Row("leaves", "sum(net * net)", lambda net: _sum_squares(net)),
    Row("pi", lambda b: b.apply(ops.Pi()), lambda: +mp.pi),
    Row("sum_squares", lambda b, net: net.then(ops.SumSquares()), _sum_squares, False),
    Row(
        "select_leaves",
        lambda b, net: net.then(ops.SelectLeaves(("gates.bias",))),
        lambda net: {"gates.bias": net["gates"]["bias"]},
        False,
    ),
    Row(
        "init",
        lambda b, net, k: k.then(ops.InitParams(net.type)),
        lambda net, k: _initial_net(k),
        False,
    ),
    Row(
        "init_spread",
        lambda b, k: k.then(ops.InitParams(loads(PRELUDE).tree("Spread"))),
        _initial_spread,
        False,
    ),
]
SLOPES = [
    (row, name) for row in ROWS if row.differentiable for name in row.operands if name in REALS
]

TANGENTS = [(row, name) for row, name in SLOPES if name != "net"]


def _function(name, operands, body):
    parameters = ", ".join(f"{x} : {INPUTS[x][0]}" for x in operands)
    return f"fn {name}({parameters}) {'uses Rand' if 'k' in operands else ''} = {body}"


def _source(name):
    lines = [PRELUDE, _function("inputs", INPUTS, "s")]
    written = (row for row in ROWS if isinstance(row.body, str))
    lines += [_function(f"{row.name}_value", row.operands, row.body) for row in written]
    for row, x in TANGENTS if name == "curvatures" else ():
        along = f"second(jvp(λ {x}. sum(sin({row.body})), {x}, cos({x})))"
        both = f"({along}, grad(λ {x}. {along})({x}), second(jvp(λ {x}. {along}, {x}, {x})))"
        lines.append(_function(f"{row.name}_along_{x}", row.operands, both))
    for row, x in SLOPES if name == "slopes" else ():
        gradient = f"grad(λ {x}. sum(sin({row.body})))({x})"
        lines.append(_function(f"{row.name}_by_{x}", row.operands, gradient))
    return "\n".join(lines)


@cache
def program(name, unroll_stack=False):
    """The Core and the entry of `values`, `slopes` or `curvatures`. All take `ARGUMENTS`."""
    core: Core = loads(_source(name), unroll_stack=unroll_stack).core
    b = Builder()
    inputs = {var.name: b.param(var.type, var.name) for var in core["inputs"].params}

    def call(row, callee):
        operands = [inputs[x] for x in row.operands]
        if callable(row.body):
            return row.body(b, *operands)
        return b.bind(Call(callee), core[callee].result.type, *operands)

    if name == "values":
        result = b.tuple(*(call(row, f"{row.name}_value") for row in ROWS))
    elif name == "slopes":
        result = b.tuple(*(call(row, f"{row.name}_by_{x}") for row, x in SLOPES))
    else:
        result = b.tuple(*(call(row, f"{row.name}_along_{x}") for row, x in TANGENTS))
    parameters = tuple(Parameter(x, value.type) for x, value in inputs.items())
    entry = Entry(name, name, (), Binding(), parameters, result.type)
    return core.including([b.finish(name, result)]), entry


def parts(name, result):
    """The leaves of each row's part of a result of `values` or `slopes`."""
    types = program(name)[1].result.items
    return [flatten(ty, part) for ty, part in zip(types, result, strict=True)]


def to_mpmath(value):
    """A real array, or a tree of them, of floats or of `mpfr`, at mpmath's present precision."""
    if isinstance(value, dict):
        return {name: to_mpmath(part) for name, part in value.items()}

    def convert(x):
        numerator, denominator = x.as_integer_ratio()
        return mp.mpf(int(numerator)) / int(denominator)

    return np.asarray(_each(convert)(value), object)


def formula_arguments(row):
    return {x: to_mpmath(INPUTS[x][1]) if x in REALS else INPUTS[x][1] for x in row.operands}
