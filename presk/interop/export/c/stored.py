"""The leaves of a `.psk.d` file, and the forms in which the C runtime holds them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from presk.backends.cpu.compressed import InPlace
from presk.backends.cpu.packing import Packing
from presk.data.container import Layout
from presk.data.leaf_table import table_line
from presk.data.nearest import Rounding
from presk.interop.export.c.text import listed, string
from presk.lowering.realize.realization import Quant
from presk.lowering.schedule.liveness import rounded
from presk.types import Axis, Shape, TensorType
from presk.types.formats import Format

SCALE_BYTES = 4


def dtype_text(format: Format) -> str:
    """A `presk_dtype`."""
    name = f"PRESK_{format.container.name}"
    return f"PRESK_EMULATED({name}, {Rounding(format).code})" if format.is_emulated else name


@dataclass(frozen=True)
class Channels:
    """A `presk_channels`."""

    outer: int
    k: int
    inner: int
    group: int
    bits: int
    scheme: str
    element: int = 0
    tensors: int = 0

    @staticmethod
    def of(shape: Sequence[int], quant: Quant) -> Channels:
        assert isinstance(quant.over, int)
        before, k, after = shape[: quant.over], shape[quant.over], shape[quant.over + 1 :]
        group = max(1, min(quant.group or k, k))
        sizes = math.prod(before), k, math.prod(after), group, quant.bits
        if (scaled := quant.scaled) and isinstance(scaled.element, Format):
            element = Rounding(scaled.element, saturate=True).code
            return Channels(*sizes, f"by_{scaled.scaling}", element, quant.tensors(shape))
        return Channels(*sizes, quant.scheme)

    @property
    def elements(self) -> int:
        return self.outer * self.k * self.inner

    @property
    def bytes(self) -> int:
        """Of the integers and of their scales, in the arena."""
        scales = self.outer * -(-self.k // self.group) * self.inner
        return rounded(-(-self.elements * self.bits // 8)) + rounded(SCALE_BYTES * scales)

    def __str__(self) -> str:
        numbers = f"{self.outer}, {self.k}, {self.inner}, {self.group}, {self.bits}"
        return f"{{{numbers}, PRESK_{self.scheme.upper()}, {self.element}, {self.tensors}}}"


@dataclass(frozen=True)
class Stored:
    """A `presk_stored`. With `dequantized`, integers that are not packed are held as reals."""

    path: str
    type: TensorType
    dtype: Format
    channels: Channels | None = None
    packing: Packing | InPlace | None = None
    dequantized: bool = False

    @property
    def bytes(self) -> int:
        """In the arena."""
        if isinstance(self.packing, InPlace):
            return rounded(self.packing.nbytes) * self.packing.has_reals
        if self.packing:
            return rounded(4 * self.packing.words)
        if self.channels and not self.dequantized:
            return self.channels.bytes
        return rounded(math.prod(self.type.extents) * self.dtype.size)

    @property
    def name(self) -> str:
        """Its line in a table of leaves, whose paths start below the argument."""
        return table_line(self.path.partition(".")[2], self.type.extents)

    def __str__(self) -> str:
        (column,) = Layout.of(self.type).columns
        fields = [
            f".path = {string(self.path)}",
            f".leaf = {{{column.bound or 0}u, {column.elements}}}",
            f".dtype = {dtype_text(self.dtype)}",
        ]
        if isinstance(self.packing, InPlace):
            fields.append(f".form = PRESK_{'BOTH' if self.packing.has_reals else 'MAPPED'}")
            fields.append(f".compressed = {self.packing.compression.nbytes}")
        elif self.packing or self.channels:
            form = "PANELS" if self.packing else "DEQUANTIZED" if self.dequantized else "INTEGERS"
            fields.append(f".form = PRESK_{form}")
        if self.channels:
            fields.append(f".channels = {self.channels}")
        if self.packing:
            fields.append(f".panels = {{{', '.join(map(str, self.packing.header))}}}")
        return listed(fields, "    {", "},", " " * 5)


@dataclass(frozen=True)
class Contents:
    """A `presk_contents`. Without a type there is no such file."""

    type: str | None = None
    leaves: tuple[Stored, ...] = ()

    @staticmethod
    def of(leaves: Sequence[Stored]) -> Contents:
        """A file of a closed type, which needs no program to be read."""
        types = [
            str(TensorType(x.element, Shape(tuple(map(Axis, x.lengths))), x.bound))
            for x in (leaf.type for leaf in leaves)
        ]
        text = types[0] if len(types) == 1 else f"({', '.join(types)})"
        return Contents(text, tuple(leaves)) if leaves else Contents()

    @property
    def bytes(self) -> int:
        return sum(leaf.bytes for leaf in self.leaves)

    def declared(self, name: str) -> str:
        table = [f"static const presk_stored {name}_leaves[] = {{", *map(str, self.leaves), "};"]
        fields = ["NULL" if self.type is None else string(self.type), str(len(self.leaves))]
        fields.append(f"{name}_leaves" if self.leaves else "NULL")
        is_named = bool(self.leaves) and str(self.type).startswith("params")
        fields.append(f"{name}_names" if is_named else "NULL")
        if is_named:
            names = (string(leaf.name) for leaf in self.leaves)
            table.append(listed(names, f"static const char *const {name}_names[] = {{", "};"))
        head = f"static const presk_contents {name} = {{"
        return "\n".join([*(table if self.leaves else ()), listed(fields, head, "};")])
