"""A progress bar for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from presk.diag.text import printable

_PATIENCE_SECONDS = 0.5


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """A listener for the fraction done. A terminal shows a bar, once the work has taken a while."""
    started = time.monotonic()
    show: Callable[[float], None] | None = None

    with ExitStack() as stack:

        def listen(done: float) -> None:
            nonlocal show
            if show is None and time.monotonic() - started > _PATIENCE_SECONDS:
                show = stack.enter_context(_bar(title))
            if show is not None:
                show(done)

        yield listen if sys.stderr.isatty() else lambda done: None


@contextmanager
def _bar(title: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(title), total=1)
        yield lambda done: bar.update(task, completed=done)
