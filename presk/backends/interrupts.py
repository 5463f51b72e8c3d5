"""The signals that end a run, and holding them back while an update in place is half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

# Ctrl-C, a scheduler's request, and the loss of the terminal.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STOP_NUMBERS = tuple(map(int, STOP_SIGNALS))

Handler = Callable[[int, FrameType | None], Any]


class Stopped(KeyboardInterrupt):
    """One of the `STOP_SIGNALS` has come."""

    def __init__(self, number: int) -> None:
        super().__init__()
        # As a shell reports a process that the signal ended.
        self.exit_code = 128 + number


def handle_stops(handler: Handler) -> dict[signal.Signals, Any]:
    """Gives the handlers that it replaces. A signal that is ignored, as under `nohup`, stays so."""
    heard = (number for number in STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN)
    return {number: signal.signal(number, handler) for number in heard if _is_main_thread()}


@contextmanager
def handling_stops(handler: Handler) -> Iterator[None]:
    """For this block, unless it puts in a handler of its own."""
    before = handle_stops(handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            if signal.getsignal(number) is handler:
                signal.signal(number, earlier)


def stoppable() -> AbstractContextManager[None]:
    """The first of the signals raises `Stopped`. Later ones let the block save its work."""
    heard: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        heard.append(number)
        if len(heard) == 1:
            raise Stopped(number)

    return handling_stops(stop)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Run the block to its end, and only then deliver the signals that came during it."""
    # Each training step comes here, and `signal` spends far longer on its enums than on its work.
    numbers = _STOP_NUMBERS if _is_main_thread() else ()
    deferred = {number: x for number in numbers if callable(x := _signal.getsignal(number))}
    held: list[tuple[int, FrameType | None]] = []
    try:
        for number in deferred:
            _signal.signal(number, lambda number, frame: held.append((number, frame)))
        yield
    finally:
        for number, handler in deferred.items():
            _signal.signal(number, handler)
    for number, frame in held:
        deferred[number](number, frame)


def _is_main_thread() -> bool:
    """Python runs handlers in the main thread only, so no other is ever interrupted."""
    return threading.current_thread() is threading.main_thread()
