"""A realization: the type of each stored value and parameter, and the order of each sum."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from presk.lowering.realize.products import Products
from presk.types.formats import Format


@dataclass(frozen=True)
class Order:
    """`size` is the width of `blocked` and the number of partial sums of `interleaved`."""

    kind: Literal["tree", "sequential", "blocked", "interleaved"] = "tree"
    size: int | None = None


@dataclass(frozen=True)
class Quant:
    """A parameter stored as integers, with one scale for each run of `group` along `over`."""

    bits: int
    over: int | str
    scheme: Literal["absmax", "pow2"] = "absmax"
    group: int | None = None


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
    # The bits of each matrix that no map names. A `Pipeline` spells this out in `quant`.
    matrices: int | None = None
    # The dimensions at which a solver measured it. A run at larger ones is warned.
    dims: Mapping[str, int] = field(default_factory=dict)
    # How contractions are computed, if not as their sites' other operations are.
    products: Products | None = None
    # The same for all that runs under a call. It wins over `products`.
    product_paths: Mapping[str, Products] = field(default_factory=dict)

    @property
    def patterns(self) -> tuple[str, ...]:
        """The call paths that it names."""
        return tuple(dict.fromkeys([*self.paths, *self.product_paths]))

    @property
    def all_products(self) -> tuple[Products, ...]:
        return tuple(filter(None, [self.products, *self.product_paths.values()]))
