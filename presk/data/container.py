"""The header of a `.psk.d` file, and where each leaf lies in a sample.

`presk check` reads headers, so this module imports no NumPy.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import BinaryIO

from presk.data.files import StrPath, reading, size_of
from presk.data.foreign import SAFETENSORS, looks_like, refuse_foreign
from presk.data.leaf_table import Shapes, check_table_length, parse_table, table_bytes
from presk.data.sample_types import ParameterType, parse_sample_type
from presk.diag import Code, PreskError
from presk.types import Axis, Dim, Element, Shape, TensorType, Type, leaves
from presk.types.formats import BY_CODE, Format

MAGIC = b"PSKD"
MAX_TYPE_BYTES = 1 << 20
MAX_LEAVES = 1 << 20
# The encoding code of a compressed leaf, which starts at a multiple of `ALIGNMENT` in the file.
COMPRESSED, ALIGNMENT = 64, 64


@dataclass(frozen=True)
class Column:
    """One leaf of a sample, `offset` bytes into it."""

    path: str
    type: TensorType
    encoding: Format
    offset: int
    # Its bytes, if it is compressed. It then denotes `f32` values.
    compressed: int = 0

    @property
    def bound(self) -> int | None:
        """The number that its elements are below, or `None` for reals."""
        if self.type.element is Element.REAL:
            return None
        return 2 if self.type.bound is None else int(self.type.bound)

    @property
    def width(self) -> int:
        bound = self.bound
        if bound is None:
            return self.encoding.size
        return next((width for width in (1, 2, 4) if bound <= 256**width), 8)

    @cached_property
    def elements(self) -> int:
        return math.prod(self.type.extents)

    @property
    def end(self) -> int:
        return self.offset + (self.compressed or self.elements * self.width)

    def __str__(self) -> str:
        return f"leaf {self.path} (`{self.type}`)" if self.path else f"`{self.type}`"


@dataclass(frozen=True)
class Layout:
    """The leaves of a sample, one after another."""

    columns: tuple[Column, ...]

    @staticmethod
    def of(
        ty: Type, encodings: Sequence[Format] | None = None, compressed: Mapping[str, int] = {}
    ) -> Layout:
        """The layout of a type whose leaves are tensors of constant lengths."""
        return Layout.of_leaves(
            {leaf.path: leaf.type for leaf in leaves(ty)}, encodings, compressed
        )

    @staticmethod
    def of_leaves(
        types: Mapping[str, Type], encodings: Sequence[Format] | None, compressed: Mapping[str, int]
    ) -> Layout:
        columns: list[Column] = []
        for position, (path, ty) in enumerate(types.items()):
            assert isinstance(ty, TensorType), f"`{ty}` cannot be stored"
            encoding = Format.F64 if encodings is None else encodings[position]
            offset = columns[-1].end if columns else 0
            if size := compressed.get(path, 0):
                offset, encoding = offset + -offset % ALIGNMENT, Format.F32
            columns.append(Column(path, ty, encoding, offset, size))
        return Layout(tuple(columns))

    @property
    def size(self) -> int:
        return self.columns[-1].end if self.columns else 0

    @cached_property
    def elements(self) -> int:
        return sum(column.elements for column in self.columns)

    def places(self) -> Iterator[tuple[Column, slice]]:
        """Each leaf, and which of a sample's elements are its own."""
        start = 0
        for column in self.columns:
            yield column, slice(start, start + column.elements)
            start += column.elements


@dataclass(frozen=True)
class Header:
    """The `data_bytes` after the header begin at `start`.

    `encodings` is `None` in version 1, and `shapes` in versions 1 and 2.
    """

    name: str
    type_text: str
    type: Type | ParameterType
    count: int
    encodings: tuple[Format, ...] | None
    shapes: Shapes | None
    start: int
    data_bytes: int
    # The bytes of each compressed leaf.
    compressed: Mapping[str, int] = field(default_factory=dict)

    @property
    def version(self) -> int:
        return 1 if self.encodings is None else 2 if self.shapes is None else 3

    @cached_property
    def named_layout(self) -> Layout:
        """The layout that a file of version 3 states itself."""
        assert self.shapes is not None
        types = {
            path: TensorType(Element.REAL, Shape(tuple(Axis(Dim(n)) for n in shape)), None)
            for path, shape in self.shapes.items()
        }
        return Layout.of_leaves(types, self.encodings, self.compressed)

    @property
    def sample(self) -> Type:
        """The sample type, of a file whose layout needs no program."""
        if isinstance(self.type, ParameterType):
            raise PreskError(
                Code.E9001,
                f"{self.name} holds the weights `params {self.type.module}`, "
                "and no samples that can be read without the program",
            )
        return self.type

    def layout(self, ty: Type) -> Layout:
        """The layout of a sample of this type, in the file's encodings."""
        expected = len(leaves(ty))
        if self.encodings is not None and len(self.encodings) != expected:
            raise PreskError(
                Code.E9005,
                f"{self.name} has {len(self.encodings)} leaves, and its type has {expected}",
            )
        layout = Layout.of(ty, self.encodings)
        for column in layout.columns:
            if column.bound is not None and column.encoding is not Format.F64:
                raise PreskError(
                    Code.E9005,
                    f"{self.name} gives the real encoding {column.encoding} to {column}",
                )
        return layout


def read_header(path: StrPath) -> Header:
    """The header of a file. One that states its layout is checked to hold all its samples."""
    with reading(path) as file:
        return parse_header(file, str(path))


def is_container(path: StrPath) -> bool:
    """Whether a file is a `.psk.d` file by its first bytes, or else is named as one of ours."""
    opening = b""
    if os.path.isfile(path):
        with reading(path) as file:
            opening = file.read(64)
    is_named = os.fspath(path).endswith((".psk.d", ".psk.s"))
    return opening.startswith(MAGIC) or (is_named and looks_like(opening) is not SAFETENSORS)


def parse_header(file: BinaryIO, name: str) -> Header:
    """As `read_header`, of a file that is open at its start. It leaves it at the first sample."""
    size = size_of(file)
    making = "`presk data pack` makes a dataset from a table, and `lm-windows` from tokens"
    refuse_foreign(file.read(64), MAGIC, name, "a .psk.d file", if_text=making)
    file.seek(0)

    def take(length: int, field: str) -> bytes:
        if length > size - file.tell():
            raise PreskError(Code.E9003, f"{name} ends after {size} bytes, inside its {field}")
        return file.read(length)

    def number(length: int, field: str) -> int:
        return int.from_bytes(take(length, field), "little")

    take(len(MAGIC), "magic number")
    version = number(2, "version")
    if version not in (1, 2, 3):
        raise PreskError(Code.E9002, f"{name} has version {version}; the known ones are 1 to 3")
    length = number(4, "header")
    if length <= size:
        _check_type_length(length, f"the type in {name}")
    try:
        text = take(length, "type").decode()
    except UnicodeDecodeError:
        raise PreskError(Code.E9002, f"the type in {name} is not UTF-8") from None
    count = number(8, "sample count")
    encodings = shapes = None
    compressed: dict[str, int] = {}
    if version >= 2:
        length = number(4, "leaf count")
        if MAX_LEAVES < length <= size:
            raise PreskError(Code.E9005, f"{name} has {length} leaves; the limit is {MAX_LEAVES}")
        codes = take(length, "encodings")
        encodings = _encodings(codes, name, may_compress=version == 3)
    if version == 3:
        if (length := number(4, "header")) <= size:
            check_table_length(length, name)
        shapes = parse_table(take(length, "table of leaves"), name)
        paths = (path for path, code in zip(shapes, codes, strict=False) if code == COMPRESSED)
        compressed = {path: number(8, "header") for path in paths}
        if not all(compressed.values()):
            raise PreskError(Code.E9002, f"{name} has a compressed leaf of no bytes")
        take(-file.tell() % ALIGNMENT if compressed else 0, "header")

    ty = parse_sample_type(text, f"the type in {name}")
    start = file.tell()
    header = Header(name, text, ty, count, encodings, shapes, start, size - start, compressed)
    if shapes is not None:
        _check_named(header)
    elif not isinstance(ty, ParameterType):
        _check_length(header, header.layout(ty).size)
    return header


def check_one_sample(header: Header) -> None:
    if header.count != 1:
        raise PreskError(
            Code.E9005 if header.count else Code.E9003,
            f"{header.name} has {header.count} samples, and a weights file has one",
        )


def _check_named(header: Header) -> None:
    name, named, encoded = header.name, len(header.shapes or ()), len(header.encodings or ())
    if not isinstance(header.type, ParameterType):
        message = f"{name} has version 3, which is for weights, and the type `{header.type_text}`"
        raise PreskError(Code.E9002, message)
    if named != encoded:
        raise PreskError(Code.E9002, f"{name} has {encoded} leaves, and its table names {named}")
    check_one_sample(header)
    size = header.named_layout.size
    if header.data_bytes != size:
        is_cut = header.data_bytes < size
        raise PreskError(
            Code.E9003 if is_cut else Code.E9005,
            f"{name} {'ends early' if is_cut else 'is too long'}: it has {header.data_bytes} bytes "
            f"of weights, and its leaves take {size}",
        )


def _check_type_length(length: int, what: str) -> None:
    if length > MAX_TYPE_BYTES:
        raise PreskError(
            Code.E9001, f"{what} has {length} bytes, and the limit is {MAX_TYPE_BYTES}"
        )


def _encodings(codes: bytes, name: str, *, may_compress: bool) -> tuple[Format, ...]:
    if may_compress:
        codes = codes.replace(bytes([COMPRESSED]), bytes([Format.F32.code]))
    if unknown := set(codes) - BY_CODE.keys():
        raise PreskError(Code.E9002, f"{name} has the unknown encoding code {max(unknown)}")
    return tuple(BY_CODE[code] for code in codes)


def _check_length(header: Header, sample_bytes: int) -> None:
    if header.data_bytes < header.count * sample_bytes:
        raise PreskError(
            Code.E9003,
            f"{header.name} ends early: {header.count} samples of {sample_bytes} bytes need "
            f"{header.count * sample_bytes} bytes after the header, and it has {header.data_bytes}",
        )


def header_bytes(type_text: str, count: int, layout: Layout, shapes: Shapes | None = None) -> bytes:
    """Of version 3 with `shapes`, and else of 1, unless some leaf is narrower than binary64."""
    try:
        text = type_text.encode()
    except UnicodeEncodeError:
        raise PreskError(Code.E9001, "the type is not valid Unicode") from None
    _check_type_length(len(text), "the type")
    codes = bytes(COMPRESSED if x.compressed else x.encoding.code for x in layout.columns)
    version = 3 if shapes is not None else 2 if any(codes) else 1
    fields = [MAGIC, version.to_bytes(2, "little"), len(text).to_bytes(4, "little"), text]
    fields.append(count.to_bytes(8, "little"))
    if version >= 2:
        fields += [len(codes).to_bytes(4, "little"), codes]
    if shapes is not None:
        fields += [len(table := table_bytes(shapes)).to_bytes(4, "little"), table]
    if sizes := [x.compressed.to_bytes(8, "little") for x in layout.columns if x.compressed]:
        fields += sizes
        fields.append(bytes(-sum(map(len, fields)) % ALIGNMENT))
    return b"".join(fields)
