"""Layers of real models, in the shapes and the spellings that those models have."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.cases.case import Case, Imported, Written


class _InvertedResidual(nn.Module):
    """MobileNetV3's block: widen, filter each channel, weigh the channels, and narrow."""

    def __init__(self, narrow: int = 40, wide: int = 120) -> None:
        super().__init__()
        self.widen = nn.Sequential(nn.Conv2d(narrow, wide, 1), nn.BatchNorm2d(wide), nn.Hardswish())
        self.filter = nn.Sequential(
            nn.Conv2d(wide, wide, 5, padding=2, groups=wide), nn.BatchNorm2d(wide), nn.Hardswish()
        )
        self.weigh = nn.Sequential(
            nn.Conv2d(wide, 32, 1), nn.ReLU(), nn.Conv2d(32, wide, 1), nn.Hardsigmoid()
        )
        self.narrow = nn.Conv2d(wide, narrow, 1)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.filter(self.widen(x))
        return x + self.narrow(hidden * self.weigh(hidden.mean((2, 3), keepdim=True)))


def _resnet_stem() -> nn.Module:
    convolution = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1))


def _super_resolution() -> nn.Module:
    return nn.Sequential(nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3))


def _rotary(x: Tensor, cosine: Tensor, sine: Tensor, y: Tensor) -> Tensor:
    even, odd, c, s = x[..., 0::2], x[..., 1::2], cosine[:, None], sine[:, None]
    return (torch.stack([even * c - odd * s, odd * c + even * s], -1).flatten(-2) * y).sum()


def _channel_norm(x: Tensor, gain: Tensor, y: Tensor) -> Tensor:
    normal = functional.layer_norm(x.permute(0, 2, 3, 1), (96,), gain, eps=1e-6)
    return (normal.permute(0, 3, 1, 2) * y).mean()


def _selective_scan(step: Tensor, a: Tensor, x: Tensor, b: Tensor, c: Tensor) -> Tensor:
    state, outputs = torch.zeros(8, 128, 16), []
    for now, heard, into, out in zip(step.sigmoid(), x, b, c, strict=True):
        kept = torch.exp(-now[..., None] * a.abs())
        state = kept * state + (now * heard)[..., None] * into[:, None]
        outputs.append((state * out[:, None]).sum(-1))
    return torch.stack(outputs).square().mean()


def _messages(h: Tensor, weight: Tensor, source: Tensor, target: Tensor) -> Tensor:
    sent = h.index_select(0, source) * weight[:, None]
    return torch.zeros_like(h).index_add(0, target, sent).square().mean()


def _rays(density: Tensor, colour: Tensor) -> Tensor:
    depth = density.relu() / 16
    share = torch.exp(depth - depth.cumsum(1)) * (1 - torch.exp(-depth))
    return (share[..., None] * colour.sigmoid()).sum(1).square().mean()


LAYERS: dict[str, Case] = {
    "ResNet's stem, imported": Imported(_resnet_stem, (4, 3, 224, 224)),
    "MobileNetV3's block, imported": Imported(_InvertedResidual, (8, 40, 28, 28)),
    "sub-pixel convolution, imported": Imported(_super_resolution, (1, 32, 120, 160)),
    "Whisper's strided conv1d, training": Written(
        """
        fn f(x : ℝ[b: 2, i: 192, t: 1000], w : ℝ[o: 192, i: 192, dt: 3]) -> ℝ =
          let near = windows(axis t, dt: 3, pad(axis t, 1, 1, x), stride = 2)
          mean(gelu(ein[b, o, t](w * near) / 24))
        """,
        lambda x, w: functional.gelu(functional.conv1d(x, w, stride=2, padding=1) / 24).mean(),
        wrt=(0, 1),
    ),
    "Mamba's causal conv1d, training": Written(
        """
        fn f(x : ℝ[b: 8, t: 256, d: 512], w : ℝ[d: 512, k: 4]) -> ℝ =
          mean(nn.silu(sum(axis k, windows(axis t, k: 4, pad(axis t, 3, 0, x)) * w)))
        """,
        lambda x, w: functional.silu(
            functional.conv1d(x.mT, w[:, None], padding=3, groups=512)[..., :256]
        ).mean(),
        wrt=(0, 1),
    ),
    "U-Net's group norm, training": Written(
        """
        type X = ℝ[b: 16, c: 64, r: 24, s: 24]
        fn f(x : X, gain : ℝ[c: 64], shift : ℝ[b: 16, c: 64]) -> ℝ =
          let parts = split(axis c, g: 8, m: 8, x)
          let centred = parts - mean(axis (m, r, s), parts)
          let scaled = centred / sqrt(mean(axis (m, r, s), centred^2) + 1e-5)
          mean(nn.silu(merge(axis g, axis m, c, scaled) * gain + shift))
        """,
        lambda x, gain, shift: functional.silu(
            functional.group_norm(x, 8, gain) + shift[..., None, None]
        ).mean(),
        wrt=(0, 1, 2),
    ),
    "U-Net's upsampling and skip, training": Written(
        """
        fn f(x : ℝ[b: 8, c: 48, row: 28, col: 28], skip : ℝ[b: 8, c: 24, row: 56, col: 56]) -> ℝ =
          mean(concat(axis c, nn.upsample(x), skip)^2)
        """,
        lambda x, skip: (
            torch.cat([functional.interpolate(x, scale_factor=2), skip], 1).square().mean()
        ),
        wrt=(0, 1),
    ),
    "Inception's average pool, training": Written(
        """
        fn f(x : ℝ[batch: 8, channel: 192, row: 35, col: 35]) -> ℝ =
          mean(nn.avg_pool{3, stride = 1, padding = 1}(x)^2)
        """,
        lambda x: functional.avg_pool2d(x, 3, 1, 1).square().mean(),
        wrt=(0,),
    ),
    "ConvNeXt's norm over channels, training": Written(
        """
        type X = ℝ[b: 8, c: 96, r: 56, s: 56]
        fn f(x : X, gain : ℝ[c: 96], y : X) -> ℝ =
          let centred = x - mean(axis c, x)
          mean(centred / sqrt(mean(axis c, centred * centred) + 1e-6) * gain * y)
        """,
        _channel_norm,
        wrt=(0, 1),
    ),
    "a loss for each pixel, training": Written(
        """
        fn f(z : ℝ[b: 4, k: 21, r: 128, s: 128], y : idx[21][b: 4, r: 128, s: 128]) -> ℝ =
          -mean(gather(axis k, log_softmax(axis k, z), y))
        """,
        functional.cross_entropy,
        wrt=(0,),
    ),
    "Swin's window attention, training": Written(
        """
        type X = ℝ[w: 128, h: 3, t: 49, d: 32]
        fn f(q : X, k : X, v : X, bias : ℝ[h: 3, t: 49, t2: 49]) -> ℝ =
          let shares = softmax(axis t2, ein[w, h, t, t2](q * k) / 6 + bias)
          mean(ein[w, h, t, d](shares * v)^2)
        """,
        lambda q, k, v, bias: ((q @ k.mT / 6 + bias).softmax(-1) @ v).square().mean(),
        wrt=(0, 1, 2, 3),
    ),
    "one query on a cache": Written(
        """
        type Cache = ℝ[b: 4, t: 1500, h: 6, d: 64]
        fn f(q : ℝ[b: 4, h: 6, d: 64], k : Cache, v : Cache) =
          ein[b, h, d](softmax(axis t, ein[b, h, t](q * k) / 8) * v)
        """,
        lambda q, k, v: functional.scaled_dot_product_attention(
            q[:, :, None], k.transpose(1, 2), v.transpose(1, 2)
        )[:, :, 0],
    ),
    "GPT-J's rotary pairs, training": Written(
        """
        type X = ℝ[b: 4, t: 512, h: 16, d: 64]
        fn f(x : X, cosine : ℝ[t: 512, p: 32], sine : ℝ[t: 512, p: 32], y : X) -> ℝ =
          let pairs = split(axis d, p: 32, two: 2, x)
          let (even, odd) = (pairs[two: 0..1], pairs[two: 1..2])
          let turned = concat(axis two, even * cosine - odd * sine, odd * cosine + even * sine)
          sum(merge(axis p, axis two, d, turned) * y)
        """,
        _rotary,
        wrt=(0,),
    ),
    "LoRA of rank 8, training": Written(
        """
        type X = ℝ[b: 8, t: 128, 768]
        fn f(x : X, down : ℝ[768, 8], up : ℝ[8, 768], y : X) -> ℝ = mean((y + x · down · up / 64)^2)
        """,
        lambda x, down, up, y: (y + x @ down @ up / 64).square().mean(),
        wrt=(0, 1, 2),
    ),
    "regression on 13 features, training": Written(
        """
        fn f(w : ℝ[13], b : ℝ, x : ℝ[n: 200000, 13], y : ℝ[n: 200000]) -> ℝ =
          nn.mse_loss(x · w + b, y)
        """,
        lambda w, b, x, y: functional.mse_loss(x @ w + b, y),
        wrt=(0, 1),
    ),
    "a router's top 2 of 16": Written(
        """
        fn f(x : ℝ[t: 16384, 64], w : ℝ[64, e: 16]) =
          let (shares, _) = top_k(axis e, k: 2, softmax(axis e, x · w / 8))
          shares / sum(axis k, shares)
        """,
        lambda x, w: functional.normalize((x @ w / 8).softmax(-1).topk(2).values, p=1),
    ),
    "the nearest of 512 codes": Written(
        """
        fn f(z : ℝ[n: 8192, d: 32], codes : ℝ[k: 512, d: 32]) =
          minimum(axis k, sum(axis d, codes^2) - 2 * ein[n, k](z * codes))
        """,
        lambda z, codes: torch.addmm(codes.square().sum(1), z, codes.T, alpha=-2).amin(1),
    ),
    "messages along edges, training": Written(
        """
        type Ends = idx[20000][e: 100000]
        fn f(h : ℝ[n: 20000, d: 24], weight : ℝ[e: 100000], source : Ends, target : Ends) -> ℝ =
          mean(scatter_add(axis e, n: 20000, gather(axis n, h, source) * weight, target)^2)
        """,
        _messages,
        wrt=(0, 1),
    ),
    "Mamba's selective scan, training": Written(
        """
        type X = ℝ[t: 64, b: 8, d: 128]
        type Gate = ℝ[t: 64, b: 8, n: 16]
        fn told(h : ℝ[b: 8, d: 128, n: 16], out : ℝ[b: 8, n: 16]) = (h, ein[b, d](h * out))
        fn f(step : X, a : ℝ[d: 128, n: 16], x : X, b : Gate, c : Gate) -> ℝ =
          let (_, y) = scan(axis t, λ (h, (now, heard, into, out)).
              told(exp(-ein[b, d, n](now * abs(a))) * h + ein[b, d, n](now * heard * into), out),
            zeros(b: 8, d: 128, n: 16), (sigmoid(step), x, b, c))
          mean(y^2)
        """,
        _selective_scan,
        wrt=(0, 1, 2, 3, 4),
    ),
    "NeRF's rays, training": Written(
        """
        fn f(density : ℝ[r: 4096, s: 64], colour : ℝ[r: 4096, s: 64, c: 3]) -> ℝ =
          let depth = relu(density) / 16
          let share = exp(depth - cumsum(axis s, depth)) * (1 - exp(-depth))
          mean(sum(axis s, sigmoid(colour) * share)^2)
        """,
        _rays,
        wrt=(0, 1),
    ),
}
