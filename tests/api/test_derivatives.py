"""Derivatives from Python: `value_and_grad`, `vjp`, `flatten` and PyTorch's autograd."""

import warnings

import numpy as np
import pytest
import torch

import presk
from tests.support.models import EXAMPLES, TINY_GPT, as_bytes, random_params
from tests.support.torch_models import as_torch

SOURCE = """
dim N
fn inner(a : ℝ[N], b : ℝ[N], n : nat = 2) -> ℝ[] = sum(a * a * b) * real(n)
fn ranked(x : ℝ[..., N]) -> (ℝ[..., N], idx[N][...]) = (sin(x), argmax(x))
fn labelled(batch : (idx[3][N], ℝ[N, 3])) -> ℝ[] =
  let (labels, scores) = batch
  sum(cross_entropy(scores, labels))
"""
A, B = np.array([1.0, 2.0]), np.array([3.0, 5.0])


@pytest.fixture(scope="module")
def prog():
    return presk.loads(SOURCE)


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_wrt_is_a_position_a_name_or_several(prog, backend):
    fn = prog.compile("inner", backend=backend)
    value, da = fn.value_and_grad(A, B)
    assert (value, da.tolist()) == (46, [12, 40])
    assert fn.value_and_grad(A, b=B, wrt="b")[1].tolist() == [2, 8]
    assert np.array(fn.value_and_grad(A, B, 1, wrt=(1, "a"))[1]).tolist() == [[1, 4], [6, 20]]
    assert fn.bind(A).value_and_grad(B)[1].tolist() == [2, 8]


def test_vjp_takes_any_result(prog):
    x = np.array([[0.5, 1.0], [2.0, -1.0]])
    (sines, best), dx = prog.compile("ranked", backend="kernel").vjp(x, cotangent=(3 * x, ()))
    assert best.tolist() == [1, 0]
    np.testing.assert_allclose(sines, np.sin(x), rtol=1e-15)
    np.testing.assert_allclose(dx, 3 * x * np.cos(x), rtol=1e-15)


def test_what_has_no_derivative_is_refused(prog):
    inner, ranked = (prog.compile(name, backend="kernel") for name in ("inner", "ranked"))
    for call, words in [
        (lambda: inner.value_and_grad(A, B, wrt="n"), "holds no real"),
        (lambda: inner.value_and_grad(A, B, wrt=3), "no argument"),
        (lambda: inner.value_and_grad(A, B, wrt=(0, "a")), "each once"),
        (lambda: ranked.value_and_grad(A), "use `vjp`"),
        (lambda: ranked.vjp(A, cotangent=(np.ones(3), ())), r"`cotangent\[0\]` has length 3"),
    ]:
        with pytest.raises(presk.PreskError, match=words):
            call()


def test_flatten_is_undone_by_its_function():
    tree = {"w": np.arange(6.0).reshape(2, 3), "s": np.array(7.0), "none": np.empty((0, 2))}
    vector, unflatten = presk.flatten(tree)
    assert vector.tolist() == [0, 1, 2, 3, 4, 5, 7]
    back = unflatten(vector)
    vector[:] = 0
    assert as_bytes(back) == as_bytes(tree)
    assert [leaf.shape for leaf in back.values()] == [(2, 3), (), (0, 2)]
    with pytest.raises(presk.PreskError, match=r"shape \[7\]"):
        unflatten(np.ones(8))


def test_gradcheck_passes_on_a_transformer():
    prog = presk.load(EXAMPLES / "gpt.psk", TINY_GPT)
    params, text = as_torch(random_params(prog, "GPT")), torch.tensor([[1, 5, 1]])
    logits = prog.compile("logits").torch()

    def of_leaves(*leaves):
        return logits(dict(zip(params, leaves, strict=True)), text)

    assert torch.autograd.gradcheck(of_leaves, tuple(params.values()), fast_mode=True)


def test_gradcheck_passes_beside_indices_and_constants(prog):
    inner, ranked, labelled = (
        prog.compile(name, backend="kernel").torch() for name in prog.entries
    )
    x = torch.tensor([[0.5, 1.0, -2.0], [0.3, 0.1, 0.2]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: inner(A, x[0, :2], n=3), x)
    assert torch.autograd.gradcheck(lambda x: inner(*x), x)
    assert torch.autograd.gradcheck(ranked, x)
    assert torch.autograd.gradcheck(lambda x: labelled(([2, 0], x)), x)


def test_backward_sees_the_arrays_of_the_forward_pass(prog):
    a, b = A.copy(), torch.tensor(B, dtype=torch.float32, requires_grad=True)
    value = prog.compile("inner", backend="kernel").torch()(a, b)
    a[:] = 0
    value.backward()
    assert b.grad.tolist() == [2, 8]


def penalized(f, w):
    (slope,) = torch.autograd.grad(f(w), w, create_graph=True)
    assert slope.tolist() == [3]
    return f(w) + (slope**2).sum()


def forward_mode(f, w):
    with torch.autograd.forward_ad.dual_level():
        return f(torch.autograd.forward_ad.make_dual(w, torch.ones_like(w)))


@pytest.mark.parametrize(
    "derive",
    [
        lambda f, w: torch.autograd.grad(penalized(f, w), w),
        lambda f, w: penalized(f, w).backward(),
        torch.autograd.functional.hessian,
        lambda f, w: torch.autograd.functional.jvp(f, w, w),
        lambda f, w: torch.autograd.functional.hvp(f, w, w),
        lambda f, w: torch.func.hessian(f)(w),
        lambda f, w: torch.func.vmap(f)(w[None]),
        forward_mode,
    ],
)
def test_a_derivative_that_torch_cannot_have_is_refused(derive):
    f = presk.loads("fn f(w : ℝ[1]) -> ℝ = sum(w^3)").compile("f", backend="kernel").torch()
    with pytest.raises(presk.PreskError, match="does not support"):
        derive(f, torch.ones(1, dtype=torch.float64, requires_grad=True))


def test_a_plain_call_warns_once_that_autograd_does_not_see_it(prog):
    fn, a = prog.compile("inner", backend="kernel"), torch.tensor(A, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fn.torch()(a, B)
        assert not caught
        assert fn(a, B) == fn(a, B) == 46
    assert ["fn.torch()" in str(each.message) for each in caught] == [True]
