"""What is selected in a compiled function, which all of its live panels share."""

from __future__ import annotations

from collections.abc import Callable, Collection
from weakref import WeakKeyDictionary, WeakMethod

from presk.api import Function


class Selection:
    """`chosen` names elements of the provenance table, and `lit` all that they lead to or from."""

    def __init__(self) -> None:
        self.chosen: tuple[str, ...] = ()
        self.lit: frozenset[str] = frozenset()
        self._listeners: list[WeakMethod[Callable[[], None]]] = []

    def listen(self, method: Callable[[], None]) -> None:
        """A panel is heard for as long as its widgets keep it alive."""
        self._listeners.append(WeakMethod(method))

    def choose(self, chosen: Collection[str], lit: Collection[str] = ()) -> None:
        """While the choice stays, `lit` only grows.

        Each explanation adds what its own table knows, and two tables need not agree.
        """
        kept = self.lit if tuple(chosen) == self.chosen else frozenset[str]()
        state = tuple(chosen), kept.union(chosen, lit)
        if state != (self.chosen, self.lit):
            self.chosen, self.lit = state
            for listener in self._listeners:
                if method := listener():
                    method()


_SELECTIONS: WeakKeyDictionary[Function, Selection] = WeakKeyDictionary()


def selection_of(fn: Function) -> Selection:
    return _SELECTIONS.setdefault(fn, Selection())
