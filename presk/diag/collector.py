"""Python's collector of cycles, while a stage makes many objects that are to live on."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# New objects between two collections, which also bounds the garbage that waits.
RARELY = 200_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """At Python's own pace, a stage pays for walking all that the process holds, several times."""
    usual, *older = gc.get_threshold()
    if not 0 < usual < RARELY:
        yield
        return
    gc.set_threshold(RARELY, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)
