"""Derivatives from Python: `value_and_grad`, `vjp`, `flatten` and PyTorch's autograd."""

import warnings

import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

import presk
from presk.api.operators import Operator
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
    return f(w) + (slope**2).sum()


def forward_tangent(f, w):
    with torch.autograd.forward_ad.dual_level():
        dual = f(torch.autograd.forward_ad.make_dual(w, torch.ones_like(w)))
        return torch.autograd.forward_ad.unpack_dual(dual).tangent


@pytest.mark.parametrize(
    "derive",
    [
        lambda f, w: torch.autograd.grad(penalized(f, w), w),
        torch.autograd.functional.hessian,
        lambda f, w: torch.autograd.functional.hvp(f, w, w),
        lambda f, w: torch.func.hessian(f)(w),
        lambda f, w: torch.func.jacrev(torch.func.jacrev(torch.func.grad(f)))(w),
        lambda f, w: torch.func.jvp(torch.func.grad(f), (w,), (w,)),
        lambda f, w: torch.func.vmap(torch.func.grad(f), 1)(torch.stack([w, 2 * w, -w], 1)),
        lambda f, w: torch.func.grad(lambda x: torch.func.vmap(f)(x).prod())(w.outer(w)),
        forward_tangent,
    ],
)
def test_torch_transforms_a_function_as_it_does_its_own(derive):
    fn = presk.loads("fn f(w : ℝ[...]) -> ℝ = sum(sin(w) * sum(w^3))").compile(
        "f", backend="kernel"
    )
    w = torch.tensor([0.5, -1.5], dtype=torch.float64, requires_grad=True)
    expected = derive(lambda x: (x.sin() * x.pow(3).sum()).sum(), w)
    torch.testing.assert_close(derive(fn.torch(), w), expected, rtol=1e-12, atol=0)


@pytest.fixture(scope="module")
def transformer():
    prog = presk.load(EXAMPLES / "gpt.psk", TINY_GPT)
    return prog.compile("loss", backend="kernel"), as_torch(random_params(prog, "GPT"))


def test_gradgradcheck_passes_on_a_transformer(transformer):
    (fn, params), text = transformer, torch.tensor([[1, 5, 1]])
    loss = fn.torch()

    def of_leaves(*leaves):
        return loss(dict(zip(params, leaves, strict=True)), (text, text))

    leaves = tuple(params.values())
    assert torch.autograd.gradgradcheck(of_leaves, leaves, fast_mode=True, check_fwd_over_rev=True)


def test_vmap_gives_the_gradients_of_each_sample_of_a_transformer(transformer):
    (fn, params), texts = transformer, torch.tensor([[[1, 5, 1]], [[2, 2, 0]]])
    each = torch.func.vmap(torch.func.grad(fn.torch()), (None, (0, None)))(
        params, (texts, texts[0])
    )
    for k, text in enumerate(texts):
        _, expected = fn.value_and_grad(params, (text, texts[0]))
        for path, leaf in expected.items():
            np.testing.assert_allclose(each[path][k].detach(), leaf, rtol=1e-10, atol=1e-14)


def test_transforms_pass_over_keys_unread_dimensions_and_broken_graphs():
    text = "dim B\nfn f(x : ℝ[3], k : key) uses Rand = (x * x, split_key(k))"
    f, x = presk.loads(text).compile("f", backend="kernel").torch(), torch.eye(3).double() + 1
    assert torch.func.vmap(torch.func.jacfwd(lambda y: f(y, 1)[0]))(x).equal(2 * x.diag_embed())
    assert torch.compile(lambda y: f(y, 1)[0], backend="aot_eager")(x[0]).equal(x[0] ** 2)


def test_torch_compile_sees_one_operator():
    text = """
module M { param w : ℝ[2, 3] }
fn f(θ : params M, k : key, x : ℝ[..., 3], by : f64) uses Rand =
  (by * sum(θ * θ) * dropout(0.5, k, x), argmax(x))
"""
    options = {"backend": "kernel", "mode": "training", "realize": "f32"}
    f, targets = presk.loads(text).compile("f", **options).torch(), []

    def record(graph, inputs):
        targets.append([str(x.target) for x in graph.graph.nodes].count("presk.call.default"))
        return make_boxed_func(graph)

    def model(w, k, x):
        y, best = f({"w": w}, k, x.sin(), by=0.5)
        return (y.cos() * best[:, None]).sum()

    compiled = torch.compile(model, backend=aot_autograd(fw_compiler=record), fullgraph=True)
    w = torch.linspace(-1, 1, 6).reshape(2, 3).requires_grad_()
    for seed, rows in enumerate([4, 4, 4, 4, 5]):
        x = torch.arange(rows * 3.0).reshape(rows, 3)
        ours, eager = (
            (y, *torch.autograd.grad(y, w)) for y in (g(w, seed, x) for g in (compiled, model))
        )
        torch.testing.assert_close(ours, eager, rtol=0, atol=0)
    # Forward and backward: for the first seed, for any seed, and for the new shape.
    assert targets == [1] * 6


def test_a_plain_call_warns_once_that_autograd_does_not_see_it(prog):
    fn, a = prog.compile("inner", backend="kernel"), torch.tensor(A, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fn.torch()(a, B)
        assert not caught
        assert fn(a, B) == fn(a, B) == 46
    assert ["fn.torch()" in str(each.message) for each in caught] == [True]


def test_a_training_loop_runs_each_pass_once_and_a_wrong_guess_changes_nothing(prog, monkeypatch):
    fn, ran, call = prog.compile("inner", realize="f32"), [], Operator.__call__
    monkeypatch.setattr(Operator, "__call__", lambda *args: ran.append(args[0]) or call(*args))
    loss, counts = fn.torch(), []
    for step, seed in enumerate([1.0, 1.0, 1.0, 1.0, 0.3, 0.3, 0.3, None, None, 0.0, -0.0]):
        a = torch.tensor(A / (3 + step), dtype=torch.float32, requires_grad=True)
        expected = fn.vjp(a.detach(), B, cotangent=np.float32(1 if seed is None else seed))
        ran.clear()
        value = loss(a, B)
        assert value.item() == fn(a.detach(), B)
        if seed is not None:
            value.backward(torch.tensor(seed))
            assert a.grad.numpy().tobytes() == expected[1].tobytes()
        counts.append([len(operator.steps) for operator in ran])
    assert counts == [[0, 1], [0, 1], [1], [1], [1, 1], [0, 1], [1], [1], [0], [0, 1], [0, 1]]


def test_a_gradient_that_is_computed_ahead_keeps_the_rules_of_autograd(prog):
    loss, a = prog.compile("inner").torch(), torch.tensor(A, requires_grad=True)

    def steady():
        for _ in range(2):
            torch.autograd.grad(loss(a, B), a)
        return loss(a, B)

    (slope,) = torch.autograd.grad(steady(), a, create_graph=True)
    assert torch.autograd.grad(slope.sum(), a)[0].tolist() == (4 * B).tolist()
    value = steady()
    torch.autograd.grad(value, a, retain_graph=True)[0].zero_()
    assert torch.autograd.grad(value, a)[0].tolist() == (4 * A * B).tolist()
    seeds = torch.tensor([1.0, 2.0], dtype=torch.float64)
    value = steady()
    both = torch.vmap(lambda seed: torch.autograd.grad(value, a, seed)[0])(seeds)
    assert both.tolist() == np.outer(seeds, 4 * A * B).tolist()
    value = steady()
    a.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


@pytest.mark.parametrize("batch", [([0, 1],), ([0, 5], torch.ones(2, 3)), ([0], torch.ones(2, 3))])
def test_torch_refuses_what_a_call_refuses(prog, batch):
    with pytest.raises(presk.PreskError) as plain:
        prog.compile("labelled")(batch)
    with pytest.raises(presk.PreskError) as on_tensors:
        prog.compile("labelled").torch()(batch)
    assert str(on_tensors.value) == str(plain.value)
