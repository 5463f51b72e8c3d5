"""Source files and ranges in them."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

_BLOCK = 256


@dataclass(frozen=True, eq=False)
class Source:
    """The text of one file, under the name that diagnostics print, and how it was encoded."""

    name: str
    text: str = field(repr=False)
    encoding: str = "utf-8"

    def byte_offset(self, offset: int) -> int:
        """Where in the file a code point starts, counting the byte order mark."""
        block = min(offset, len(self.text)) // _BLOCK
        return self._block_offsets[block] + self._size(self.text[block * _BLOCK : offset])

    @cached_property
    def _block_offsets(self) -> list[int]:
        blocks = (self.text[start : start + _BLOCK] for start in range(0, len(self.text), _BLOCK))
        return list(accumulate(map(self._size, blocks), initial=len("".encode(self.encoding))))

    def _size(self, text: str) -> int:
        return len(text.encode(self.encoding, "replace")) - len("".encode(self.encoding))

    @cached_property
    def line_starts(self) -> list[int]:
        starts = [0]
        while (found := self.text.find("\n", starts[-1])) >= 0:
            starts.append(found + 1)
        return starts

    def locate(self, offset: int) -> tuple[int, int]:
        """The line and the column of an offset, both from 1. Columns count code points."""
        line = bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1] + 1


@dataclass(frozen=True, slots=True)
class Span:
    """The code points `start` up to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)

    def __str__(self) -> str:
        line, column = self.source.locate(self.start)
        return f"{self.source.name}:{line}:{column}"
