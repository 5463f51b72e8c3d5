"""How IPython shows a refusal or an interrupt: as a few words, where a bug keeps its traceback."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import TracebackType
from typing import Any

INTERRUPTED = "Interrupted."
_OURS = ("presk", "workbench")


def without_traceback(error: BaseException, text: str) -> list[str]:
    """For `_render_traceback_`: the text, and which line of a longer cell led to it."""
    places = [*_cell_lines(error), *_cell_lines(error.__cause__)]
    return text.split("\n") + [f"  {place}" for place in places[-1:]]


def _cell_lines(error: BaseException | None) -> Iterator[str]:
    import linecache
    from traceback import walk_tb

    for frame, number in walk_tb(error.__traceback__ if error else None):
        lines = linecache.getlines(frame.f_code.co_filename)
        if frame.f_globals.get("__name__") == "__main__" and 1 < len(lines) >= number:
            yield f"At line {number}: {lines[number - 1].strip()}"


def shorten_interrupts() -> None:
    """IPython has one handler of exceptions, so one that is there already stays."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None and not shell.custom_exceptions:
        shell.set_custom_exc((KeyboardInterrupt,), _show_interrupt)


def _show_interrupt(
    shell: Any, kind: type, error: Any, trace: TracebackType, tb_offset: int | None = None
) -> None:
    from traceback import walk_tb

    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(trace))
    if any(str(name).partition(".")[0] in _OURS for name in modules):
        error._render_traceback_ = lambda: [INTERRUPTED]
    shell.showtraceback((kind, error, trace), tb_offset=tb_offset, running_compiled_code=True)
