"""How long work tells its caller what it does. Nothing in this package prints."""

from collections.abc import Callable

# Hears which fraction of the work is done.
Progress = Callable[[float], None]
# Hears a remark for the user.
Note = Callable[[str], None]


def ignore(news: object) -> None:
    """The listener of a caller that does not listen."""
