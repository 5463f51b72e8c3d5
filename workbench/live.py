"""One output that long work redraws from its own cell, with no thread and no widget."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from IPython.display import DisplayHandle, display

from workbench.status import SHORTEST_PAUSE, current_cell
from workbench.view import View

# In the long run, drawing takes about a tenth of the time of the work that it shows.
WORK_PER_DRAWING = 10
# Until then, a pause is this part of the time so far, so that short work is seen to advance.
EARLY_PAUSE = 0.25


class LiveView(View):
    """A view that its function has already shown, so the cell that made it does not repeat it."""

    shown_in_cell: int | None = None

    def _ipython_display_(self) -> None:
        if self.shown_in_cell is None or self.shown_in_cell != current_cell():
            display(self._repr_mimebundle_(), raw=True)  # type: ignore[no-untyped-call]


class Live:
    """Shows the views that `snapshot` makes, from the first tick. Only a notebook draws them."""

    def __init__(self, snapshot: Callable[[], LiveView]) -> None:
        self.snapshot = snapshot
        self.handle: DisplayHandle | None = None
        self.due = self.worked = 0.0
        self.drawn: float | None = None
        self.in_notebook = current_cell() is not None

    def tick(self) -> None:
        if self.in_notebook and (start := monotonic()) >= self.due:
            self.worked += 0 if self.drawn is None else start - self.drawn
            self.show(self.snapshot())
            self.drawn = monotonic()
            pause = min(EARLY_PAUSE * self.worked, WORK_PER_DRAWING * (self.drawn - start))
            self.due = self.drawn + max(SHORTEST_PAUSE, pause)

    def show(self, view: LiveView) -> None:
        if not self.in_notebook:
            return
        bundle = view._repr_mimebundle_()
        if self.handle is None:
            self.handle = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        else:
            self.handle.update(bundle, raw=True)  # type: ignore[no-untyped-call]
        view.shown_in_cell = current_cell()
