"""Each layer of std/nn.psk against PyTorch's own, in f64, with the gradients of all operands."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map

import presk
from presk.language.front.library import library_syntax
from tests.support.judged import assert_close, judge, tensors
from tests.support.nested import nested
from tests.support.programs import checked
from tests.support.refusals import refused

NN = 'import "std/nn.psk" as nn\n'
ROWS = "ℝ[batch: 2, feature: 4]"
IMAGE = "ℝ[batch: 2, channel: 4, row: 7, col: 6]"
STREAM = "ℝ[batch: 2, seq: 3, model: 8]"
HEADS = "ℝ[batch: 2, heads: 2, seq: {}, hd: 4]"
STATE = "ℝ[batch: 2, state: 3]"
MEMORY = "memory : ℝ[batch: 2, source: 5, model: 8]"


def linear(θ, x):
    return F.linear(x, θ["weight"].T, θ.get("bias"))


def convolution(function, **settings):
    return lambda θ, x: function(x, θ["weight"], θ["bias"], **settings)


def batch_norm(θ, x):
    return F.batch_norm(x, θ["centre"].detach(), θ["variance"].detach(), θ["weight"], θ["bias"])


def multi_head(θ, x, memory=None, present=None, *, causal=False):
    parts = [θ["qkv"]] if "qkv" in θ else [θ[name] for name in ("queries", "keys", "values")]
    query = x.transpose(0, 1)
    key = query if memory is None else memory.transpose(0, 1)
    read, _ = F.multi_head_attention_forward(
        query, key, key, 8, 2,
        torch.cat([x["weight"].T for x in parts]), torch.cat([x["bias"] for x in parts]),
        None, None, False, 0.0, θ["out"]["weight"].T, θ["out"]["bias"],
        key_padding_mask=None if present is None else ~present,
        attn_mask=torch.ones(3, 3, dtype=torch.bool).triu(1) if causal else None,
    )  # fmt: skip
    return read.transpose(0, 1)


def rotary(x, base):
    length, half = x.shape[-2], x.shape[-1] // 2
    places, pairs = (torch.arange(n, dtype=torch.float64) for n in (length, half))
    angle = torch.outer(places, base ** (-pairs / half))
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angle), angle)
    return torch.cat([turned.real, turned.imag], -1)


def grouped(θ, x):
    q, k, v = (
        F.linear(x, θ[name].reshape(-1, 8)).unflatten(-1, (-1, 2)).transpose(1, 2)
        for name in ("queries", "keys", "values")
    )
    read = F.scaled_dot_product_attention(
        rotary(q, 50.0), rotary(k, 50.0), v, is_causal=True, enable_gqa=True
    )
    return F.linear(read.transpose(1, 2).flatten(2), θ["out"].reshape(8, 8))


def recurrent(kind, θ, x, start):
    weights = {"weight_ih_l0": θ["input"].T, "weight_hh_l0": θ["recurrent"].T}
    weights |= {"bias_ih_l0": θ["input_bias"], "bias_hh_l0": θ["state_bias"]}
    arguments = x.transpose(0, 1), tree_map(lambda state: state[None], start)
    return torch.func.functional_call(kind(8, 3).double(), weights, arguments)


def lstm(θ, x, h, c):
    states, (_, cell) = recurrent(torch.nn.LSTM, θ, x, (h, c))
    return states + cell[0]


# The module, its function's parameters, the call, and PyTorch's form.
MODULES = [
    ("Linear{4, 3}", f"x : {ROWS}", "m.apply(x)", linear),
    ("Projection{4, 3}", f"x : {ROWS}", "m.apply(x)", linear),
    (
        "Embedding{5, 4}", "t : idx[5][batch: 6]", "m.scores(m.apply(t))",
        lambda θ, t: F.linear(F.embedding(t, θ["weight"]), θ["weight"]),
    ),
    (
        "LayerNorm{4, eps = 0.1}", f"x : {ROWS}", "m.apply(x)",
        lambda θ, x: F.layer_norm(x, (4,), θ["weight"], θ["bias"], 0.1),
    ),
    ("RMSNorm{4}", f"x : {ROWS}", "m.apply(x)", lambda θ, x: F.rms_norm(x, (4,), θ["gain"], 1e-5)),
    (
        "GroupNorm{2, 4}", f"x : {IMAGE}", "m.apply(x)",
        lambda θ, x: F.group_norm(x, 2, θ["weight"], θ["bias"]),
    ),
    ("BatchNorm2d{4}", f"x : {IMAGE}", "m.apply(x)", batch_norm),
    ("BatchNorm1d{4}", f"x : {ROWS}", "m.apply(x)", batch_norm),
    ("Conv2d{4, 3, 3}", f"x : {IMAGE}", "m.apply(x)", convolution(F.conv2d)),
    (
        "Conv2d{4, 3, 3, stride = 2, padding = 1}", f"x : {IMAGE}", "m.apply(x)",
        convolution(F.conv2d, stride=2, padding=1),
    ),
    ("Conv2d{4, 3, 1, stride = 3}", f"x : {IMAGE}", "m.apply(x)", convolution(F.conv2d, stride=3)),
    (
        "Conv2d{4, 3, 2, 2, 2, 3}", f"x : {IMAGE}", "m.apply(x)",
        convolution(F.conv2d, stride=2, padding=2, dilation=3),
    ),
    (
        "GroupedConv2d{4, 6, 3, groups = 2, stride = 2}", f"x : {IMAGE}", "m.apply(x)",
        convolution(F.conv2d, stride=2, groups=2),
    ),
    (
        "ConvTranspose2d{4, 3, 2, stride = 2}", f"x : {IMAGE}", "m.apply(x)",
        convolution(F.conv_transpose2d, stride=2),
    ),
    (
        "ConvTranspose2d{4, 2, 3, 3, 1, 2, 2}", f"x : {IMAGE}", "m.apply(x)",
        convolution(F.conv_transpose2d, stride=3, padding=1, output_padding=2, dilation=2),
    ),
    (
        "Conv1d{4, 3, 3, 2, 1, 2}", "x : ℝ[batch: 2, channel: 4, seq: 10]", "m.apply(x)",
        convolution(F.conv1d, stride=2, padding=1, dilation=2),
    ),
    ("SelfAttention{8, 2}", f"x : {STREAM}", "m.apply(x)", multi_head),
    (
        "SelfAttention{8, 2}", f"x : {STREAM}, p : bool[batch: 2, seq: 3]", "m.padded(x, p)",
        lambda θ, x, p: multi_head(θ, x, present=p),
    ),
    (
        "CausalAttention{8, 2}", f"x : {STREAM}", "m.apply(x)",
        lambda θ, x: multi_head(θ, x, causal=True),
    ),
    ("CrossAttention{8, 2}", f"x : {STREAM}, {MEMORY}", "m.apply(x, memory)", multi_head),
    (
        "CrossAttention{8, 2}", f"x : {STREAM}, {MEMORY}, p : bool[batch: 2, source: 5]",
        "m.padded(x, memory, p)", multi_head,
    ),
    ("GroupedAttention{8, 4, 2, base = 50}", f"x : {STREAM}", "m.apply(x)", grouped),
    (
        "GRU{8, 3}", f"x : {STREAM}, h : {STATE}", "m.apply(x, h)",
        lambda θ, x, h: recurrent(torch.nn.GRU, θ, x, h)[0],
    ),
    (
        "LSTM{8, 3}", f"x : {STREAM}, h : {STATE}, c : {STATE}",
        "let ((_, cell), states) = m.apply(x, (h, c))\n states + cell", lstm,
    ),
]  # fmt: skip

PAIR = f"x : {ROWS}, y : {ROWS}"
LABELLED = f"x : {ROWS}, t : idx[4][batch: 2]"
FUNCTIONS = [
    (f"x : {ROWS}", "layer_norm(x)", lambda x: F.layer_norm(x, (4,))),
    (f"x : {ROWS}", "rms_norm(x)", lambda x: F.rms_norm(x, (4,), eps=1e-5)),
    (f"x : {IMAGE}", "max_pool{2}(x)", lambda x: F.max_pool2d(x, 2)),
    (f"x : {IMAGE}", "max_pool{3, 2, 1}(x)", lambda x: F.max_pool2d(x, 3, 2, 1)),
    (f"x : {IMAGE}", "avg_pool{3, 2, 1}(x)", lambda x: F.avg_pool2d(x, 3, 2, 1)),
    (f"x : {IMAGE}", "upsample(x)", lambda x: F.interpolate(x, scale_factor=2)),
    (
        f"x : {IMAGE}", "upsample_bilinear{3}(x)",
        lambda x: F.interpolate(x, scale_factor=3, mode="bilinear"),
    ),
    (
        f"q : {HEADS.format(3)}, k : {HEADS.format(5)}, v : {HEADS.format(5)}",
        "attention(q, k, v)", F.scaled_dot_product_attention,
    ),
    (f"x : {HEADS.format(3)}", "rotary(x)", lambda x: rotary(x, 10000.0)),
    (f"x : {ROWS}", "silu(x)", F.silu),
    (f"x : {ROWS}", "gelu_tanh(x)", lambda x: F.gelu(x, approximate="tanh")),
    (f"x : {ROWS}", "leaky_relu(x)", F.leaky_relu),
    (f"x : {ROWS}", "elu(x, 0.5)", lambda x: F.elu(x, 0.5)),
    (f"x : {ROWS}", "mish(x)", F.mish),
    (PAIR, "mse_loss(x, y)", F.mse_loss),
    (PAIR, "l1_loss(x, y)", F.l1_loss),
    (PAIR, "huber_loss(x, y, 0.7)", lambda x, y: F.huber_loss(x, y, delta=0.7)),
    (PAIR, "binary_cross_entropy_loss(x, y)", F.binary_cross_entropy_with_logits),
    (
        PAIR, "kl_loss(x, y)",
        lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    ),
    (LABELLED, "cross_entropy_loss(x, t)", F.cross_entropy),
    (
        LABELLED, "smoothed_cross_entropy_loss(x, t)",
        lambda x, t: F.cross_entropy(x, t, label_smoothing=0.1),
    ),
]  # fmt: skip


def module_text(module, parameters, call):
    return f"{NN}module M {{\n use m : nn.{module}\n fn f({parameters}) =\n {call}\n}}"


def function_text(parameters, call):
    return f"{NN}fn f({parameters}) = nn.{call}"


def compare(text, entry, model):
    fn = presk.loads(text).compile(entry, backend="kernel")
    random = np.random.default_rng(3)

    def drawn(x):
        if x.dtype == bool:
            return np.arange(x.size).reshape(x.shape) % 3 != 1
        return random.normal(size=x.shape) if x.dtype.kind == "f" else x.astype(np.int64)

    args = tree_map(drawn, list(fn.inputs().values()))
    if isinstance(args[0], dict) and "m.variance" in args[0]:
        args[0]["m.variance"] **= 2
    ours, theirs = (
        tree_map(lambda x: x.requires_grad_(x.is_floating_point()), tensors(args)) for _ in "ab"
    )
    actual, expected = fn.torch()(*ours), model(*theirs)
    assert_close(actual.detach().numpy(), expected)
    for value in (actual, expected):
        value.sin().sum().backward()
    for x, wanted in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        if wanted.requires_grad:
            assert_close(x.grad.numpy(), 0 * wanted if wanted.grad is None else wanted.grad)


@pytest.mark.parametrize("row", MODULES, ids=lambda row: row[0])
def test_a_module_is_pytorchs(row):
    compare(module_text(*row[:3]), "M.f", lambda θ, *args: row[3](nested(θ)["m"], *args))


@pytest.mark.parametrize("row", FUNCTIONS, ids=lambda row: row[1])
def test_a_function_is_pytorchs(row):
    compare(function_text(*row[:2]), "f", row[2])


TWICE = function_text(f"x : {ROWS}", "twice(x)")


def test_twice_gives_its_argument_twice():
    x = torch.arange(8.0).reshape(2, 4)
    both = presk.loads(TWICE).compile("f", backend="kernel")(x.numpy())
    assert [y.tolist() for y in both] == [x.tolist()] * 2


def test_the_rows_reach_the_whole_library():
    texts = [module_text(*row[:3]) for row in MODULES]
    texts += [TWICE, *(function_text(*row[:2]) for row in FUNCTIONS)]
    used = {x for text in texts for x in checked(text).program.files[0].syntax.declarations}
    assert [x.name.text for x in library_syntax("std/nn.psk").declarations if x not in used] == []


def test_a_strided_convolution_of_an_odd_size_has_a_second_derivative(tmp_path):
    image = "x : ℝ[batch: 1, channel: 1, row: 4, col: 5], w : ℝ[out: 2, inp: 1, dy: 2, dx: 2]"
    slope = "grad(λ y. sum(sin(nn.conv2d{2, stride = 2}(y, v))))(x)"

    def model(x, w):
        inner = torch.func.grad(lambda y, v: F.conv2d(y, v, stride=2).sin().sum())
        return torch.func.grad(lambda v: inner(x, v).square().sum())(w)

    judge(f"{NN}fn f({image}) = grad(λ v. sum({slope}^2))(w)", model, tmp_path)


def test_one_compiled_convolution_serves_every_even_size():
    image = "x : ℝ[batch: 1, channel: 1, row: 2*R, col: 2*R], w : ℝ[out: 1, inp: 1, dy: 3, dx: 3]"
    text = function_text(image, "conv2d{3, stride = 2, padding = 1}(x, w)")
    fn = presk.loads(f"{text}\ndim R").compile("f", backend="kernel")
    for size in (2, 6):
        x, w = (np.random.default_rng(0).normal(size=(1, 1, n, n)) for n in (size, 3))
        assert_close(fn(x, w), F.conv2d(*tensors([x, w]), stride=2, padding=1))


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (
            "dim R\n" + function_text(f"x : {IMAGE}".replace("7", "R"), "max_pool{2}(x)"),
            "E1006", "`2*N`",
        ),
        (function_text(f"x : {IMAGE}", "max_pool{9, 1}(x)"), "E2006", "too short"),
        (function_text(f"x : {IMAGE}", "max_pool(x)"), "E1003", "give `K`"),
        (module_text("Conv2d{3, 3, 3}", f"x : {IMAGE}", "m.apply(x)"), "E2006", "`3` and `4`"),
        (module_text("GroupNorm{3, 4}", f"x : {IMAGE}", "m.apply(x)"), "E1005", "GroupNorm{3, 4}"),
    ],
)  # fmt: skip
def test_a_mistake_is_refused_where_it_is_made(text, code, words):
    with refused(code, words, "<text>"):
        checked(text)
