"""The printed code computes what the reference does, for every builtin and on random programs."""

import os
from itertools import filterfalse

import numpy as np
import pytest

from presk.core import ops
from presk.diag import PreskError
from presk.interop.export.pytorch.lengths import nodes_of
from presk.interop.export.pytorch.operations import ON_NUMBERS, ON_TENSORS
from presk.language.front import loads, typed
from presk.language.front.names import BUILTIN_NAMES
from tests.support import primitives
from tests.support.random_programs import body, case_of
from tests.support.random_programs.program import is_large
from tests.support.torch_export import assert_lints, run_tests, write_case

# PRESK_TORCH_SEEDS=0:2000:1 tries more. Those from 250 on use the operations of every kind.
SEEDS = range(*map(int, os.environ.get("PRESK_TORCH_SEEDS", "0:400:4").split(":")))
ROWS = [row for row in primitives.ROWS if isinstance(row.body, str)]
TRANSFORMED = [
    "map(axis row, λ line. grad(λ q. sum(tanh(q) * line))(line), x)",
    "grad(λ q. sum(q * custom_grad(λ a. round(a), λ (a, b, d). d * cos(a), q)))(x)",
]


def table(bodies):
    """The entry `f`, which returns all these expressions over the table's inputs."""
    parameters = ", ".join(f"{name} : {ty}" for name, (ty, _) in primitives.INPUTS.items())
    lets = "".join(f"  let r{k} = {text}\n" for k, text in enumerate(bodies))
    results = ", ".join(f"r{k}" for k in range(len(bodies)))
    return loads(f"{primitives.PRELUDE}\nfn f({parameters}) uses Rand =\n{lets}  ({results},)")


def slope(row, x):
    return f"grad(λ {x}. sum(sin({row.body})))({x})"


def curvature(row, x):
    along = f"second(jvp(λ {x}. sum(sin({row.body})), {x}, cos({x})))"
    return f"({along}, grad(λ {x}. {along})({x}), second(jvp(λ {x}. {along}, {x}, {x})))"


@pytest.mark.parametrize(
    "bodies",
    [
        [row.body for row in ROWS],
        [slope(row, x) for row, x in primitives.SLOPES if row in ROWS],
        [curvature(row, x) for row, x in primitives.TANGENTS if row in ROWS],
        TRANSFORMED,
    ],
    ids=["values", "slopes", "curvatures", "transformed"],
)
def test_the_table_of_primitives(bodies, tmp_path):
    checked = table(bodies)
    write_case(tmp_path, checked, checked.entry("f"), primitives.ARGUMENTS, {}, shapes=True)
    assert run_tests(tmp_path) == ["test_conformance"]
    assert_lints(tmp_path)


def test_every_builtin_has_a_form():
    """A new builtin fails here until the table has it, and above until it is printed."""
    text = primitives.PRELUDE + " ".join([*(row.body for row in ROWS), *TRANSFORMED, "jvp("])
    assert [name for name in BUILTIN_NAMES if f"{name}(" not in text] == []
    bodies = [function.body for function in table([row.body for row in ROWS]).functions.values()]
    nodes = [node for each in bodies for node in nodes_of(each, typed.Node)]
    written = {type(node.primitive) for node in nodes if isinstance(node, typed.Operation)}
    assert written == ON_NUMBERS.keys() | ON_TENSORS.keys()


def test_a_primitive_without_a_form_is_refused(tmp_path, monkeypatch):
    monkeypatch.delitem(ON_TENSORS, ops.Cumsum)
    checked = loads("fn f(x : ℝ[a: 2]) = cumsum(axis a, x)")
    with pytest.raises(PreskError, match=r"E8001.*`cumsum`"):
        write_case(tmp_path, checked, checked.entry("f"), [np.ones(2)], {})


@pytest.mark.parametrize("equal", [False, True], ids=["any lengths", "equal lengths"])
def test_random_programs(equal, tmp_path, monkeypatch):
    """Where all lengths are equal, an axis in the wrong place raises nothing."""
    if equal:
        monkeypatch.setattr(body, "SMALL_LENGTHS", (3,))
    faults = {}
    for seed in filterfalse(is_large, SEEDS):
        case, folder = case_of(seed), tmp_path / f"seed-{seed}"
        if case.entry.name != "f":
            continue
        try:
            printing = {"shapes": seed % 2 == 0, "unroll": seed % 3 == 0}
            write_case(folder, case.checked, case.entry, case.args, case.dims, **printing)
            run_tests(folder)
        except Exception as error:
            faults[seed] = repr(error)[:200]
    assert faults == {}
    assert_lints(tmp_path)


NAN, INF = np.nan, np.inf
ROW = "x : ℝ[a: 4]"
OF_X = "grad(λ p. sum({}))(x)"
EDGES = {
    "ties of max": (OF_X.format("max(p, real(positions(a: 4))) + 2 * min(1, p)"), [0, 1, 1, 5]),
    "clamp at its ends": (OF_X.format("clamp(p, -1, 1) + relu(p) + abs(p)"), [-1, 0, 1, 2]),
    "the last maximum": (f"(argmax(x), {OF_X.format('maximum(axis a, p)')})", [3, 7, 7, 1]),
    "the last minimum": (OF_X.format("minimum(axis a, p)"), [1, 7, 1, 3]),
    "NaN along an axis": ("(maximum(axis a, x), minimum(axis a, x), argmax(x))", [1, NAN, 3, NAN]),
    "NaN in max": ("(max(x, 2), min(x, 2))", [1, NAN, 3, 2]),
    "NaN compares false": ("(x < 2, x >= 2, x == x, not(x > 0))", [1, NAN, 3, -INF]),
    "index": ("index(b: 3, x)", [NAN, -INF, INF, 1.5]),
    "a root not taken": (OF_X.format("max(sqrt(p), 1)"), [0, 4, 0, 9]),
    "branches not taken": (
        OF_X.format("where(p > 0, log(p) + sqrt(p), p) + where(p == 0, 1, sin(p) / p)"),
        [0, 4, -1, 9],
    ),
    "missing data": (
        "grad(λ w. sum(where(x == x, (x * w - 1)^2, 0)))(real(2))",
        [1, NAN, 3, NAN],
    ),
    "through a call": (OF_X.format("at_least_one(root(p))"), [0, 4, 0, 9]),
    "infinite constants": ("(exp(x + log(real(0))), exp(x - real(1) / 0))", [0, 1, 2, 3]),
    "large constants": ("x * real(2)^70 / real(18446744073709551615) / 1e-30", [0, 1, 2, 3]),
    "whole numbers": ("x * real((1 - 8) / (2 - 0)) + real(7 / 2) + real(2^3)", [0, 1, 2, 3]),
    "a scan of nothing": ("scan(axis a, λ (s, v). (s + v, x * s), 1, x[a: 0..0])", [0, 1, 2, 3]),
    "no window": ("windows(axis a, w: 5, x)", [0, 1, 2, 3]),
    "until": ("iterate(9, λ s. 2 * s, x, until = λ s. s > 5)", [0, 1, 6, 0.1]),
    "a whole pair": ("scan(axis a, λ both. swapped(both), 1, x)", [0, 1, 2, 3]),
    "nested state": (
        "scan(axis a, λ ((s, t), (u, v)). ((t + u, s * v), (s, x)), (1, 2), (x, x))",
        [1, 2, 3, 4],
    ),
}
HELPERS = """
fn root(x : ℝ[...]) = sqrt(x)
fn at_least_one(x : ℝ[...]) = max(x, 1)
fn swapped(both : (ℝ, ℝ)) =
  let (a, b) = both
  (b, a)
"""


@pytest.mark.parametrize("name", EDGES)
def test_ties_and_values_that_are_not_finite(name, tmp_path):
    text, values = EDGES[name]
    checked = loads(f"{HELPERS}\nfn f({ROW}) = {text}")
    arguments = [np.array(values, float)]
    write_case(tmp_path, checked, checked.entry("f"), arguments, {}, backend="kernel")
    assert run_tests(tmp_path)


def test_a_row_that_allows_nothing_is_zeros(tmp_path):
    shares = "softmax(axis b, p, where = m)"
    checked = loads(
        f"fn f(p : ℝ[a: 2, b: 2], m : bool[a: 2, b: 2]) = ({shares}, grad(λ p. sum({shares}^2))(p))"
    )
    arguments = [np.arange(4.0).reshape(2, 2), np.array([[0, 0], [1, 1]])]
    write_case(tmp_path, checked, checked.entry("f"), arguments, {}, backend="kernel")
    assert run_tests(tmp_path)
