"""Convolutions of every kind as programs, with their values and both gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import presk


@dataclass(frozen=True)
class Slide:
    length: int
    taps: int = 3
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] = (1, 1)
    # The positions that each pixel is first spread over, with zeros, as for a transposed one.
    spread: int = 1


@dataclass(frozen=True)
class Convolution:
    """`inputs` and `outputs` are each group's. An axis whose length is `None` is left out."""

    slides: tuple[Slide, ...]
    inputs: int | None
    outputs: int | None
    groups: int | None = None
    batch: int | None = 2
    channels_last: bool = False
    # Whether the last axis gets its windows first, which decides the order of the gradient's sums.
    inner_first: bool = True

    @property
    def source(self) -> str:
        def axes(**lengths: int | None) -> list[str]:
            return [f"{name}: {n}" for name, n in lengths.items() if n is not None]

        def image(channels: list[str]) -> list[str]:
            places = [f"p{k}: {x.length}" for k, x in enumerate(self.slides)]
            inner = places + channels if self.channels_last else channels + places
            return axes(b=self.batch) + inner

        taps = [f"t{k}: {x.taps}" for k, x in enumerate(self.slides)]
        filters = axes(g=self.groups, o=self.outputs, i=self.inputs)
        filters = taps + filters[::-1] if self.channels_last else filters + taps
        near = "x"
        for k, x in enumerate(self.slides):
            if x.spread > 1:
                cells = f"split(axis p{k}, p{k}: {x.length}, cell: 1, {near})"
                apart = f"pad(axis cell, 0, {x.spread - 1}, {cells})"
                near = f"merge(axis p{k}, axis cell, p{k}, {apart})"
            near = f"pad(axis p{k}, {x.padding[0]}, {x.padding[1]}, {near})"
        for k, x in list(enumerate(self.slides))[:: -1 if self.inner_first else 1]:
            steps = f"stride = {x.stride}, dilation = {x.dilation}"
            near = f"windows(axis p{k}, {taps[k]}, {near}, {steps})"
        result = [axis.split(":")[0] for axis in image(axes(g=self.groups, o=self.outputs))]
        x = image(axes(g=self.groups, i=self.inputs))
        return (
            f"fn f(x : ℝ[{', '.join(x)}], w : ℝ[{', '.join(filters)}]) =\n"
            f"  ein[{', '.join(result)}]({near} * w)\n"
            f"fn both(x : ℝ[{', '.join(x)}], w : ℝ[{', '.join(filters)}]) -> ℝ =\n"
            f"  let y = f(x, w)\n  sum(abs(y) * y)\n"
        )


def results(source: str, **options: Any) -> list[bytes]:
    """Of `both` and its gradients, which depend on every element of the convolution."""
    f = presk.loads(source).compile("both", **{"realize": "f32", **options})
    value, gradients = f.value_and_grad(*f.inputs().values(), wrt=(0, 1))
    return [np.asarray(x).tobytes() for x in (value, *gradients)]


def plain(source: str, **options: Any) -> list[bytes]:
    """Each nest alone, so the windows' gradient is stored and then scattered."""
    return results(source, backend="kernel", merge=False, **options)


def drawn(random: np.random.Generator) -> Convolution:
    def choice(*values: Any) -> Any:
        return values[random.integers(len(values))]

    def slide(longest: int) -> Slide:
        taps, dilation = choice(1, 2, 3, 3, 5), choice(1, 1, 1, 2, 3)
        padding = choice(0, 1, 2), choice(0, 1, 2)
        least = max(1, (taps - 1) * dilation + 1 - sum(padding))
        length, spread = least + int(random.integers(longest)), choice(1, 1, 1, 1, 2, 3)
        return Slide(length, taps, choice(1, 1, 2, 3), dilation, padding, spread)

    rank, groups = choice(1, 2, 2, 2, 3), choice(None, None, 2, 5, 19)
    widths = (None, 1, 2, 3, 9) if groups else (None, 1, 3, 16, 17, 40, 70)
    return Convolution(
        tuple(slide((70, 18, 4)[rank - 1]) for _ in range(rank)),
        choice(*widths),
        choice(*widths),
        groups,
        choice(None, 1, 2, 9),
        choice(False, True),
        choice(False, True),
    )
