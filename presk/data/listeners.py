"""How long work tells its caller what it does. Nothing in this package prints."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

# Hears which fraction of the work is done.
Progress = Callable[[float], None]
# Hears a remark for the user.
Note = Callable[[str], None]
# Opens a listener for one stage of the work, under a title.
Stages = Callable[[str], AbstractContextManager[Progress]]


def ignore(news: object) -> None:
    """The listener of a caller that does not listen."""


def halves(progress: Progress) -> tuple[Progress, Progress]:
    """The listeners of the first and the second half of some work."""
    return lambda done: progress(done / 2), lambda done: progress((1 + done) / 2)


def silent(title: str) -> AbstractContextManager[Progress]:
    return nullcontext(ignore)
