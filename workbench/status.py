"""One line under a running cell that says what it waits for, and is gone afterwards."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from threading import current_thread, main_thread
from time import monotonic

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, display

from workbench.documents import FAINT, untypeset

SHORTEST_PAUSE = 0.5
COMPILING = "Compiling"
# What is said between the stages of a piece of work.
WORKING = "Working…"


def current_cell() -> int | None:
    """The number of the cell that runs, or `None` outside a notebook."""
    shell = get_ipython()
    return int(shell.execution_count) if shell and hasattr(shell, "kernel") else None


class _Line:
    """A cell has one such output, however many calls it makes."""

    def __init__(self) -> None:
        self.handle: DisplayHandle | None = None
        self.cell: int | None = None
        self.text = ""
        # Of the pieces of work that are open, the outermost first.
        self.texts: list[str] = []

    def show(self) -> None:
        text = self.texts[-1] if self.texts else ""
        html = untypeset(f'<i style="{FAINT}">{escape(text)}</i>') * bool(text)
        bundle = {"text/html": html, "text/plain": text}
        if self.handle is None or self.cell != current_cell():
            self.cell = current_cell()
            self.handle = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        elif text != self.text:
            self.handle.update(bundle, raw=True)  # type: ignore[no-untyped-call]
        self.text = text


_line = _Line()


@contextmanager
def meter(title: str) -> Iterator[Callable[[float], None]]:
    """Shows the title at once, and yields a listener for the fraction done. Also a decorator."""
    if current_cell() is None or current_thread() is not main_thread():
        yield lambda done: None
        return
    texts, due = _line.texts, monotonic() + SHORTEST_PAUSE
    depth = len(texts)

    def listen(done: float) -> None:
        nonlocal due
        if monotonic() >= due:
            due, texts[depth:] = monotonic() + SHORTEST_PAUSE, [f"{title}: {done:.0%}"]
            _line.show()

    try:
        texts.append(f"{title}…")
        _line.show()
        yield listen
    finally:
        del texts[depth:]
        if texts == [f"{COMPILING}…"]:
            texts[0] = WORKING
        _line.show()
