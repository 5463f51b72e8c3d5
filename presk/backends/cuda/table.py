"""Grids as one array of words, in which a call only has to add its addresses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from presk.backends.cuda.launches import Grid
from presk.backends.cuda.nests import Address, Own
from presk.backends.cuda.source import tabled
from presk.lowering.graph.elements import Array
from presk.lowering.schedule.buffers import Buffer

Bases = Mapping[Buffer | Own, int]


class Entry(NamedTuple):
    """A grid, whose words are the table's from `start` to `end`."""

    text: str
    blocks: int
    shared: int
    start: int
    end: int
    numbers: tuple[int, ...]
    after: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Table:
    entries: tuple[Entry, ...]
    words: Array
    # Of each word, 0, or the place after which `keys` has what it is an offset into.
    based: Array
    keys: tuple[Buffer | Own, ...]

    @staticmethod
    def of(grids: Iterable[Grid]) -> Table:
        entries, words, based = [], list[int](), []
        keys: dict[Buffer | Own, int] = {}
        for grid in grids:
            start = len(words)
            for word in grid.words:
                if isinstance(word, Address):
                    words.append(word.offset)
                    based.append(keys.setdefault(word.base, len(keys) + 1))
                else:
                    words.append(word)
                    based.append(0)
            sizes = grid.blocks, grid.shared, start, len(words)
            entries.append(Entry(grid.text, *sizes, grid.numbers, grid.after))
        return Table(tuple(entries), np.array(words, np.int64), np.array(based, np.intp), (*keys,))

    def addresses(self, bases: Bases) -> Array:
        """What a call adds to each word."""
        return np.asarray(np.array([0, *(bases[key] for key in self.keys)], np.int64)[self.based])

    def launches(self, bases: Bases) -> Iterator[tuple[Entry, Array]]:
        words = self.words + self.addresses(bases)
        return ((entry, words[entry.start : entry.end]) for entry in self.entries)


@dataclass(frozen=True, eq=False)
class Line:
    """A table whose words are linear in one length, and which serves a range of those.

    The kernels whose words change read them from the device's memory, so one graph serves too.
    """

    # What is launched. It stays the same.
    table: Table
    # The words that those kernels read, at the longest length, and their change with each step.
    moving: Table
    slope: Array

    @staticmethod
    def of(longest: Table, next_one: Table, shortest: Table, span: int, at: int) -> Line | None:
        """The shortest length is `span` below the longest. The words lie `at` that offset."""
        tables = longest, next_one, shortest
        if len({(tuple(x.text for x in own.entries), own.based.tobytes()) for own in tables}) > 1:
            return None
        slope = longest.words - next_one.words
        if not np.array_equal(longest.words - span * slope, shortest.words):
            return None
        fixed, moving, slopes = [], [], [slope[:0]]
        for entry in longest.entries:
            grid = _grid(longest, entry)
            if (own := slope[entry.start + 1 : entry.end]).any():
                moving.append(replace(grid, words=grid.words[1:]))
                grid = replace(grid, text=tabled(grid.text), words=(grid.words[0], Address(at)))
                at += own.nbytes
                slopes.append(own)
            fixed.append(grid)
        return Line(Table.of(fixed), Table.of(moving), np.concatenate(slopes))

    def words(self, bases: Bases, shorter: int) -> Array:
        """For a length that is so much `shorter` than the longest."""
        return np.asarray(self.moving.words + self.moving.addresses(bases) - shorter * self.slope)


def _grid(table: Table, entry: Entry) -> Grid:
    own = (x[entry.start : entry.end].tolist() for x in (table.words, table.based))
    words = (Address(x, table.keys[k - 1]) if k else x for x, k in zip(*own, strict=True))
    return Grid(entry.text, entry.blocks, entry.shared, tuple(words), entry.numbers, entry.after)
