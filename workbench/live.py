"""One output that long work redraws from its own cell, with no thread and no widget."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, display

from workbench.view import View

SHORTEST_PAUSE = 0.5
# Drawing takes at most about a tenth of the time of the work that it shows.
WORK_PER_DRAWING = 10


class LiveView(View):
    """A view that its function has already shown, so the cell that made it does not repeat it."""

    shown_in_cell: int | None = None

    def _ipython_display_(self) -> None:
        if self.shown_in_cell != _current_cell():
            display(self._repr_mimebundle_(), raw=True)  # type: ignore[no-untyped-call]


class Live:
    """Shows the views that `snapshot` makes. Outside a notebook it draws nothing."""

    def __init__(self, snapshot: Callable[[], LiveView]) -> None:
        self.snapshot = snapshot
        self.handle: DisplayHandle | None = None
        self.due = monotonic() + SHORTEST_PAUSE
        self.in_notebook = hasattr(get_ipython(), "kernel")

    def tick(self) -> None:
        if self.in_notebook and monotonic() >= self.due:
            start = monotonic()
            self.show(self.snapshot())
            end = monotonic()
            self.due = end + max(SHORTEST_PAUSE, WORK_PER_DRAWING * (end - start))

    def show(self, view: LiveView) -> None:
        if not self.in_notebook:
            return
        bundle = view._repr_mimebundle_()
        if self.handle is None:
            self.handle = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        else:
            self.handle.update(bundle, raw=True)  # type: ignore[no-untyped-call]
        view.shown_in_cell = _current_cell()


@contextmanager
def meter(title: str) -> Iterator[Callable[[float], None]]:
    """A listener for the fraction done. A notebook shows it while the work is long."""
    handle, due = DisplayHandle(), monotonic() + SHORTEST_PAUSE  # type: ignore[no-untyped-call]
    shown = False

    def show(text: str) -> None:
        nonlocal shown
        publish: Callable[..., None] = handle.update if shown else handle.display
        publish({"text/plain": text}, raw=True)
        shown = True

    def listen(done: float) -> None:
        nonlocal due
        if hasattr(get_ipython(), "kernel") and monotonic() >= due:
            due = monotonic() + SHORTEST_PAUSE
            show(f"{title}: {done:.0%}")

    yield listen
    if shown:
        show("")


def _current_cell() -> int | None:
    shell = get_ipython()
    return None if shell is None else int(shell.execution_count)
