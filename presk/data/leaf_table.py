"""The table in weights files and states: a line for each leaf, such as `layers.w 3,4,4`.

`presk check` reads headers, so this module imports no NumPy.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from presk.diag import Code, PreskError, limits
from presk.types import TensorType, Type, leaves

# The shape of each leaf by its path, in the order of a file or of a module.
Shapes = Mapping[str, tuple[int, ...]]

MAX_TABLE_BYTES = 1 << 28

_LENGTH = "(?:0|[1-9][0-9]{0,14})"
_LINE = re.compile(rf"(\S+) ((?:{_LENGTH}(?:,{_LENGTH}){{0,{limits.AXES - 1}}})?)")
_MISFITS_SHOWN = 12


def shapes_of(tree: Type) -> Shapes:
    """Of a type with constant lengths."""
    return {x.path: x.type.extents for x in leaves(tree) if isinstance(x.type, TensorType)}


def table_line(path: str, shape: tuple[int, ...]) -> str:
    return f"{path} {','.join(map(str, shape))}"


def table_bytes(shapes: Shapes) -> bytes:
    return "".join(f"{table_line(path, shape)}\n" for path, shape in shapes.items()).encode()


def check_table_length(length: int, name: str) -> None:
    if length > MAX_TABLE_BYTES:
        message = f"the table of leaves in {name} has {length} bytes"
        raise PreskError(Code.E9002, f"{message}, and the limit is {MAX_TABLE_BYTES}")


def parse_table(table: bytes, name: str) -> Shapes:
    """The table of the file called `name`."""
    damaged = f"the table of leaves in {name} is damaged"
    try:
        *lines, rest = table.decode().split("\n")
    except UnicodeDecodeError:
        raise PreskError(Code.E9002, f"{damaged}: it is not UTF-8") from None
    if rest:
        raise PreskError(Code.E9002, f"{damaged}: its last line does not end")
    shapes: dict[str, tuple[int, ...]] = {}
    for number, line in enumerate(lines, 1):
        if not (row := _LINE.fullmatch(line)):
            raise PreskError(Code.E9002, f"{damaged}: line {number} is not a path and a shape")
        path, shape = row[1], tuple(map(int, filter(None, row[2].split(","))))
        if path in shapes:
            raise PreskError(Code.E9002, f"{damaged}: it has `{path}` twice")
        if math.prod(filter(None, shape)) > limits.ELEMENTS:
            raise PreskError(Code.E9002, f"{damaged}: `{path}` has over 2^48 elements")
        shapes[path] = shape
    return shapes


def misfits(saved: Shapes, wanted: Shapes) -> str:
    """How a file's leaves differ from those wanted, in whichever order. It is empty if they fit."""
    faults = [
        f"its `{path}` has the shape {list(saved[path])}, not {list(shape)}"
        if path in saved
        else f"it lacks `{path}`"
        for path, shape in wanted.items()
        if saved.get(path) != shape
    ]
    faults += [f"it also has `{path}`" for path in saved if path not in wanted]
    more = len(faults) - _MISFITS_SHOWN
    return "; ".join(faults[:_MISFITS_SHOWN] + [f"and {more} more"] * (more > 0))
