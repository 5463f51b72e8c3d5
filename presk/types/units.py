"""The table of tensor cores: how each chip adds the products of each type of operand."""

from __future__ import annotations

from dataclasses import dataclass, replace

from presk.types.formats import Format

# For each chip and each set of types of which it multiplies any two: L, F, P and the least E.
ROWS: dict[str, dict[tuple[str, ...], tuple[int, int, int, int]]] = {
    "a100": {
        ("bf16",): (8, 24, 23, -132),
        ("f16",): (8, 24, 23, -132),
        ("tf32",): (4, 24, 23, -132),
    },
    "h100": {
        ("bf16",): (16, 25, 23, -133),
        ("f16",): (16, 25, 23, -133),
        ("tf32",): (8, 25, 23, -133),
        ("f8e4m3", "f8e5m2"): (32, 13, 13, -133),
    },
}


@dataclass(frozen=True)
class TensorCore:
    """One chip's instruction for one pair of operands, as docs/tensor_cores.md defines it."""

    chip: str
    left: Format
    right: Format
    # L, the products in a block.
    length: int
    # F, the fraction bits to which a block's terms are cut, below the largest exponent E.
    aligned_bits: int
    # P, the fraction bits to which their sum is cut.
    kept_bits: int
    # The least E.
    least: int

    @staticmethod
    def of(chip: str, left: Format, right: Format) -> TensorCore | None:
        """`None` if the chip has no such instruction."""
        rows = (row for types, row in ROWS[chip].items() if {str(left), str(right)} <= {*types})
        return next((TensorCore(chip, left, right, *row) for row in rows), None)

    @property
    def turned(self) -> TensorCore:
        """With its operands in each other's places."""
        return replace(self, left=self.right, right=self.left)

    @property
    def fields(self) -> tuple[int, ...]:
        """Those of a `presk_unit`."""
        exponents = self.least, self.left.least_exponent, self.right.least_exponent
        return self.length, self.aligned_bits, self.kept_bits, *exponents

    def __str__(self) -> str:
        return f"{self.chip} {self.left}×{self.right}"


@dataclass(frozen=True)
class IntegerDots:
    """The dot instructions of a CPU, on int8 activations and then a compressed matrix."""

    chip = "int8 dots"

    def __str__(self) -> str:
        return self.chip


Unit = TensorCore | IntegerDots
