"""What is selected in a compiled function, which all of its live panels share."""

from __future__ import annotations

from collections.abc import Callable, Collection
from weakref import WeakKeyDictionary

from presk.api import Function


class Selection:
    """`chosen` names elements of the provenance table, and `lit` all that they lead to or from."""

    def __init__(self) -> None:
        self.chosen: tuple[str, ...] = ()
        self.lit: frozenset[str] = frozenset()
        self._listeners: list[Callable[[], None]] = []

    def listen(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def choose(self, chosen: Collection[str], lit: Collection[str] = ()) -> None:
        """A panel that has no provenance table gives no `lit`, and one that has it adds that."""
        state = tuple(chosen), frozenset({*chosen, *lit})
        if state != (self.chosen, self.lit):
            self.chosen, self.lit = state
            for listener in self._listeners:
                listener()


_SELECTIONS: WeakKeyDictionary[Function, Selection] = WeakKeyDictionary()


def selection_of(fn: Function) -> Selection:
    return _SELECTIONS.setdefault(fn, Selection())
