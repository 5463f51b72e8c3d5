"""A layer's weights, inputs and outputs in shared memory, and the jobs that run over them."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from cython_kernels import balance, host
from presk.analysis.lab.balance.layer import KERNELS, Product, Split
from presk.backends.cpu import toolchain
from presk.backends.cpu.packed import Matrices
from presk.backends.cpu.packing import Packing
from presk.backends.memory import PAGE
from presk.lowering.graph.elements import Array
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant

# A NaN that no arithmetic produces.
SENTINEL = 0x7FBFDEAD


class Arm(Enum):
    """Who does what with a split."""

    BASELINE = auto()  # A computes everything, and B sleeps.
    SPLIT = auto()
    UNMET = auto()  # The workers meet only at the end.
    A_ALONE = auto()
    B_ALONE = auto()
    POISON = auto()  # B leaves its rows undone.
    MEETINGS = auto()  # Neither computes.
    COPY = auto()  # B copies as many bytes as the weights have.

    def parts(self, split: Split, products: Sequence[Product]) -> Iterator[tuple[int, int, bool]]:
        """Of each product: where A's rows end, where B's start, and whether they then meet."""
        taken = [0] * len(products) if self is Arm.BASELINE else split.rows_of_b(products)
        meets = self in (Arm.SPLIT, Arm.POISON, Arm.MEETINGS)
        a_works = self not in (Arm.B_ALONE, Arm.MEETINGS, Arm.COPY)
        b_works = self in (Arm.SPLIT, Arm.UNMET, Arm.B_ALONE)
        for product, rows, meeting in zip(
            products, taken, split.meets_after(products), strict=True
        ):
            edge = product.rows - rows
            yield edge if a_works else 0, edge if b_works else product.rows, meets and meeting


def kernels() -> dict[str, int]:
    """The address of each of B's kernels that this machine runs."""
    addresses = {"lane4": balance.one_lane(True), "lane1": balance.one_lane(False)}
    addresses |= {name: host.routines(name)["product_f32"] for name in host.VARIANTS}
    return {name: addresses[name] for name in KERNELS if name in addresses}


def operands(product: Product, number: int) -> tuple[Array, Array]:
    """The real weights and the input of the product with this number."""
    random = np.random.default_rng(number)
    shapes = (product.rows, product.columns), (product.columns,)
    weights, vector = (random.random(shape, np.float32) - np.float32(0.5) for shape in shapes)
    return weights, vector


def packing_of(product: Product, bits: int) -> Packing:
    matrices = Matrices(product.rows, product.columns, transposed=True)
    packing = Packing.of(matrices, (product.rows, product.columns), Quant(bits, over=1))
    assert packing is not None
    return packing


@dataclass(frozen=True)
class Link:
    """One product's arrays. `copy` is B's own copy of the input."""

    weights: Array
    input: Array
    copy: Array
    output: Array


class Chain:
    def __init__(self, products: Sequence[Product], bits: int) -> None:
        self.products, self.bits = products, bits
        self._kernels = kernels()
        self._ordinary = self._kernels[toolchain.variant()]
        self.links = [self._link(product, number) for number, product in enumerate(products)]
        self.weight_bytes = self.bytes_of([product.rows for product in products])
        self._memory = [_shared(n) for n in (balance.CHAIN_BYTES, host.WORKSPACE, host.WORKSPACE)]
        self._copied = [_shared(self.weight_bytes) for _ in range(2)]
        self.native = balance.Chain(*map(_address, self._memory))

    def _link(self, product: Product, number: int) -> Link:
        weights, vector = operands(product, number)
        integers = quantize(weights, Quant(self.bits, over=1), f"product {number}")
        packed = packing_of(product, self.bits).pack(integers)
        output = np.zeros(product.rows, np.float32)
        return Link(*map(_shared_copy, (packed, vector, vector, output)))

    def bytes_of(self, rows: Sequence[int]) -> int:
        """The weight bytes in so many rows of each product."""
        pairs = zip(rows, self.products, strict=True)
        return sum(count * product.columns for count, product in pairs) * self.bits // 8

    def set_job(self, arm: Arm, split: Split, layers: int) -> None:
        parts = zip(self.products, self.links, arm.parts(split, self.products), strict=True)
        for number, (product, link, (a_end, b_start, meets)) in enumerate(parts):
            self.native.link(
                number,
                weights=_address(link.weights),
                input=_address(link.input),
                b_input=_address(link.input if split.input == "remote" else link.copy),
                output=_address(link.output),
                group=product.group,
                a_end=a_end,
                b_start=b_start,
                meets=meets,
            )
        self.native.job(
            layers=layers,
            alone=arm in (Arm.BASELINE, Arm.A_ALONE),
            spins=split.way == "spinning",
            staged=split.input == "staged",
            a_routine=self._ordinary,
            b_routine=self._kernels[split.kernel],
            copy_to=_address(self._copied[0]),
            copy_from=_address(self._copied[1]),
            copy_bytes=self.weight_bytes if arm is Arm.COPY else 0,
        )

    def blank_outputs(self) -> None:
        for link in self.links:
            link.output.view(np.uint32).fill(SENTINEL)

    def output_bits(self) -> Array:
        return np.concatenate([link.output.view(np.uint32) for link in self.links])

    def set_copies(self, *, garbled: bool) -> None:
        for link in self.links:
            link.copy[...] = link.input + garbled


def _shared(size: int) -> Array:
    """Bytes that a forked process shares, each page of them already in memory."""
    array = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    array[::PAGE] = 0
    return array


def _shared_copy(array: Array) -> Array:
    copy = _shared(array.nbytes).view(array.dtype)
    copy[...] = array
    return copy


def _address(array: Array) -> int:
    return int(array.ctypes.data)
