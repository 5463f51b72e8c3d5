"""The protocol's lines and characters, to and from offsets in a text.

pygls splits lines as Python does, also at a form feed and at U+2028. The protocol does not.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property

from lsprotocol.types import Position, Range

_LINE_END = re.compile(r"\r\n|\r|\n")
# The codec of each position encoding, and the bytes of its unit.
_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Lines:
    def __init__(self, text: str, encoding: str) -> None:
        self.text = text
        self._codec, self._unit = _UNITS[encoding]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(end.end() for end in _LINE_END.finditer(self.text))]

    def _content(self, line: int) -> str:
        start, end = [*self._starts[line : line + 2], len(self.text)][:2]
        return self.text[start:end].rstrip("\r\n")

    def _units(self, text: str) -> int:
        return len(text.encode(self._codec, "surrogatepass")) // self._unit

    def offset(self, position: Position) -> int:
        """Past a line's end is its end, and inside a character is before it."""
        if position.line >= len(self._starts):
            return len(self.text)
        line = self._content(position.line)
        columns = range(1, len(line) + 1)
        column = bisect_right(columns, position.character, key=lambda x: self._units(line[:x]))
        return self._starts[position.line] + column

    def position(self, offset: int) -> Position:
        line = bisect_right(self._starts, offset) - 1
        return Position(line, self._units(self._content(line)[: offset - self._starts[line]]))

    def range(self, start: int, end: int) -> Range:
        return Range(self.position(start), self.position(end))
