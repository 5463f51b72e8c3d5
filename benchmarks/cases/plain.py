"""One plain case for each kind of work outside the transformer."""

from __future__ import annotations

import torch
from torch.nn import functional

from benchmarks.cases.case import Case, Written


def _lstm(x: torch.Tensor, u: torch.Tensor, w: torch.Tensor, h0: torch.Tensor) -> torch.Tensor:
    weights = [(u.T / 16).contiguous(), (w.T / 32).contiguous()]
    states = torch.lstm(x, (h0[None], h0[None]), weights, False, 1, 0.0, True, False, False)[0]
    return states.square().mean()


PLAIN: dict[str, Case] = {
    "conv 3x3, training": Written(
        """
        fn f(x : ℝ[b: 32, i: 64, r: 32, c: 32], w : ℝ[o: 64, i: 64, dy: 3, dx: 3]) -> ℝ =
          let framed = pad(axis r, 1, 1, pad(axis c, 1, 1, x))
          let near = windows(axis r, dy: 3, windows(axis c, dx: 3, framed))
          mean(ein[b, o, r, c](near * w)^2)
        """,
        lambda x, w: functional.conv2d(x, w, padding=1).square().mean(),
        wrt=(0, 1),
    ),
    "depthwise 7x7, training": Written(
        """
        fn f(x : ℝ[b: 16, i: 96, r: 28, c: 28], w : ℝ[i: 96, dy: 7, dx: 7]) -> ℝ =
          let framed = pad(axis r, 3, 3, pad(axis c, 3, 3, x))
          let near = windows(axis r, dy: 7, windows(axis c, dx: 7, framed))
          mean(ein[b, i, r, c](near * w)^2)
        """,
        lambda x, w: functional.conv2d(x, w[:, None], padding=3, groups=96).square().mean(),
        wrt=(0, 1),
    ),
    "batch norm, training": Written(
        """
        type X = ℝ[b: 32, i: 64, r: 32, c: 32]
        fn each(x : X) -> ℝ[i: 64] = mean(axis b, mean(axis r, mean(axis c, x)))
        fn f(x : X, g : ℝ[i: 64], y : X) -> ℝ =
          let centred = x - each(x)
          mean(centred / sqrt(each(centred^2) + 1e-5) * g * y)
        """,
        lambda x, g, y: (functional.batch_norm(x, None, None, g, None, True) * y).mean(),
        wrt=(0, 1),
    ),
    "max pool, training": Written(
        """
        fn f(x : ℝ[b: 32, i: 64, r: 32, c: 32]) -> ℝ =
          let near = windows(axis r, dy: 2, windows(axis c, dx: 2, x, stride = 2), stride = 2)
          mean(maximum(axis dy, maximum(axis dx, near))^2)
        """,
        lambda x: functional.max_pool2d(x, 2).square().mean(),
        wrt=(0,),
    ),
    "LSTM, training": Written(
        """
        type H = ℝ[b: 32, n: 256]
        fn cell(c : H, z : ℝ[b: 32, n: 1024]) -> ((H, H), H) =
          let kept = sigmoid(z[n: 256..512]) * c + sigmoid(z[n: 0..256]) * tanh(z[n: 512..768])
          let h = sigmoid(z[n: 768..1024]) * tanh(kept)
          ((h, kept), h)
        fn f(x : ℝ[t: 100, b: 32, 128], u : ℝ[128, n: 1024], w : ℝ[256, n: 1024], h0 : H) =
          let heard = x · (u / 16)
          let (_, all) = scan(axis t, λ ((h, c), z). cell(c, z + h · (w / 32)), (h0, h0), heard)
          mean(all^2)
        """,
        _lstm,
        wrt=(1, 2),
    ),
    "embedding, training": Written(
        """
        fn f(table : ℝ[100000, d: 64], ids : idx[100000][b: 4096, k: 20]) -> ℝ =
          mean(sum(axis k, embed(table, ids))^2)
        """,
        lambda table, ids: functional.embedding_bag(ids, table, mode="sum").square().mean(),
        wrt=(0,),
    ),
    "wide head, training": Written(
        """
        fn f(x : ℝ[b: 512, d: 256], w : ℝ[v: 50257, d: 256], y : idx[50257][b: 512]) -> ℝ =
          mean(cross_entropy(ein[b, v](x * w) / 16, y))
        """,
        lambda x, w, y: functional.cross_entropy(x @ w.T / 16, y),
        wrt=(0, 1),
    ),
    "small products": Written(
        "fn f(a : ℝ[n: 50000, i: 4, k: 4], b : ℝ[n: 50000, k: 4, j: 4]) = ein[n, i, j](a * b)",
        torch.bmm,
    ),
    "transpose": Written(
        "fn f(x : ℝ[i: 4096, j: 2048]) = ein[j, i](x)",
        lambda x: x.T.contiguous(),
    ),
    "whole sum": Written(
        "fn f(x : ℝ[16777216]) -> ℝ = sum(x^2)",
        lambda x: torch.linalg.vecdot(x, x),
    ),
    "column softmax": Written(
        "fn f(x : ℝ[i: 1024, j: 4096]) = softmax(axis i, x)",
        lambda x: x.softmax(0),
    ),
    "narrow rows": Written(
        "fn f(z : ℝ[b: 500000, k: 3], y : idx[3][b: 500000]) -> ℝ = mean(cross_entropy(z, y))",
        functional.cross_entropy,
        wrt=(0,),
    ),
    "layer norm, training": Written(
        """
        type X = ℝ[b: 4096, d: 768]
        fn f(x : X, g : ℝ[d: 768], y : X) -> ℝ =
          let centred = x - mean(axis d, x)
          mean(centred / sqrt(mean(axis d, centred^2) + 1e-5) * g * y)
        """,
        lambda x, g, y: (functional.layer_norm(x, (768,), g) * y).mean(),
        wrt=(0, 1),
    ),
    "row times matrix": Written(
        "fn f(x : ℝ[4096], w : ℝ[4096, 4096]) = x · w",
        lambda x, w: x @ w,
    ),
}
