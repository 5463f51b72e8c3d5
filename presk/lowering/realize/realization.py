"""A realization: the type of each stored value and parameter, and the order of each sum."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from presk.lowering.realize.products import Products
from presk.types.formats import Format
from presk.types.matrices import Compression
from presk.types.scaled import Scaled


@dataclass(frozen=True)
class Order:
    """`size` is the width of `blocked` and the number of partial sums of `interleaved`."""

    kind: Literal["tree", "sequential", "blocked", "interleaved"] = "tree"
    size: int | None = None


@dataclass(frozen=True)
class Quant:
    """A parameter stored as integers, with one scale for each run of `group` along `over`.

    In a floating `scaled` format the integers are its elements' codes, and it fixes the scales.
    """

    bits: int
    over: int | str
    scheme: Literal["absmax", "pow2"] = "absmax"
    group: int | None = None
    scaled: Scaled | None = None
    # The first axes that count layers, each of which is a tensor of its own to a scaled format.
    stacks: int = 0

    @staticmethod
    def of(format: Scaled, over: int | str) -> Quant:
        return Quant(4 if format.bits <= 4 else 8, over, group=format.block, scaled=format)

    @property
    def name(self) -> str:
        return str(self.scaled or f"int{self.bits}")

    @property
    def full_name(self) -> str:
        return self.name if self.scaled else f"{self.name}/{self.scheme}"

    @property
    def fraction_bits(self) -> int:
        """Those of its elements, or 0 for integers."""
        element = self.scaled and self.scaled.element
        return element.fraction_bits if isinstance(element, Format) else 0

    def tensors(self, shape: Sequence[int]) -> int:
        """How many a leaf is to a scaled format. `over` is a position."""
        return math.prod(shape[: min(self.stacks, int(self.over) % len(shape))])

    def bytes(self, shape: Sequence[int]) -> int:
        """Those of the elements and the scales at the format's own widths. `over` is a position."""
        count, length = math.prod(shape), max(1, shape[int(self.over)])
        runs = count // length * math.ceil(length / (self.group or length))
        if not (scaled := self.scaled):
            return (count * self.bits + 7) // 8 + runs * Format.F32.size
        outer = self.tensors(shape) * Format.F32.size * scaled.reads_tensor
        return (count * scaled.bits + 7) // 8 + runs * scaled.scale_bytes + outer


@dataclass(frozen=True)
class Realization:
    """`paths` types all that runs under a call, and wins over the other maps."""

    default: Format = Format.F64
    functions: Mapping[str, Format] = field(default_factory=dict)
    storage: Mapping[str, Format] = field(default_factory=dict)
    accum: Mapping[str, Format] = field(default_factory=dict)
    order: Order = Order()
    params: Mapping[str, Format] = field(default_factory=dict)
    quant: Mapping[str, Quant] = field(default_factory=dict)
    envelope: str | None = None
    paths: Mapping[str, Format] = field(default_factory=dict)
    # The bits or format of each matrix that no map names. A `Pipeline` spells it out in `quant`.
    matrices: int | Scaled | None = None
    # The dimensions at which a solver measured it. A run at larger ones is warned.
    dims: Mapping[str, int] = field(default_factory=dict)
    # How contractions are computed, if not as their sites' other operations are.
    products: Products | None = None
    # The same for all that runs under a call. It wins over `products`.
    product_paths: Mapping[str, Products] = field(default_factory=dict)
    # What the other factor of each product with a compressed matrix is rounded to.
    activations: Literal["int8"] | None = None
    # The first argument's compressed parameters. They come from the weights, and no file has them.
    compressed: Mapping[str, Compression] = field(default_factory=dict, compare=False)

    @property
    def matrices_name(self) -> str | None:
        matrices = self.matrices
        if isinstance(matrices, Scaled):
            return matrices.name
        return f"int{matrices}" if matrices else None

    @property
    def patterns(self) -> tuple[str, ...]:
        """The call paths that it names."""
        return tuple(dict.fromkeys([*self.paths, *self.product_paths]))

    @property
    def all_products(self) -> tuple[Products, ...]:
        return tuple(filter(None, [self.products, *self.product_paths.values()]))
