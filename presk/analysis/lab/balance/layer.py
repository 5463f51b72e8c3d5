"""A layer's products, and the ways to divide them between the workers. This loads no NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

KINDS = ("threads", "processes")
SHAPES = ("product", "group", "layer")
INPUTS = ("remote", "staged", "mirror")
WAYS = ("blocking", "spinning")
# How a GPU meets its partner: the host drains both, they wait for events, or one graph has it all.
DEVICE_WAYS = ("draining", "event", "graph")
MEETINGS = (8, 4, 2, 1)
GROUPS = 4
# B's one-lane kernels, and then the ordinary one for each instruction set.
KERNELS = ("lane4", "lane1", "baseline", "avx2", "avx512")


@dataclass(frozen=True)
class Product:
    group: int
    rows: int
    columns: int


def layer(*, small: bool = False) -> tuple[Product, ...]:
    groups = (
        ((8192, 2048), (512, 2048), (512, 2048)),
        ((2048, 4096),),
        ((1024, 2048), (8192, 2048)),
        ((2048, 512), (5120, 2048)),
    )
    cut = 16 if small else 1
    return tuple(
        Product(group, rows // cut, columns // cut)
        for group, shapes in enumerate(groups)
        for rows, columns in shapes
    )


@dataclass(frozen=True)
class Split:
    """B's `share` and how it is taken, the `meetings` of a layer, and how B reads and computes."""

    share: float = 0.0
    shape: str = "product"
    meetings: int = 4
    way: str = "spinning"
    input: str = "remote"
    kernel: str = KERNELS[0]

    @property
    def is_supported(self) -> bool:
        return self.shape != "layer" or self.meetings == 1

    @property
    def is_bound(self) -> bool:
        """Whether a real layer, whose inputs come from the group before, could not run so."""
        return self.meetings < GROUPS or self.input == "mirror"

    def rows_of_b(self, products: Sequence[Product]) -> list[int]:
        """How many of each product's last rows B computes."""
        if self.shape == "product":
            return [round(self.share * product.rows) for product in products]
        pools: dict[int, list[int]] = {}
        for number, product in enumerate(products):
            pools.setdefault(product.group if self.shape == "group" else 0, []).append(number)
        sizes, taken = [product.rows * product.columns for product in products], [0] * len(products)
        for pool in pools.values():
            left = self.share * sum(sizes[number] for number in pool)
            for number in sorted(pool, key=lambda number: -sizes[number]):
                taken[number] = round(min(left, sizes[number]) / products[number].columns)
                left = max(0, left - sizes[number])
        return taken

    def meets_after(self, products: Sequence[Product]) -> list[bool]:
        if self.meetings > GROUPS:
            return [True] * len(products)
        stretches = [product.group * self.meetings // GROUPS for product in products]
        return [here != after for here, after in zip(stretches, [*stretches[1:], -1], strict=True)]
