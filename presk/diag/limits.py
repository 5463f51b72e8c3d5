"""How large a program may be, and room on Python's stack for the deepest one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

SOURCE_BYTES = 16 * 2**20
IMPORT_DEPTH = 100
NESTING = 256
CHAIN = 20_000
DIGITS = 4_000
EXPONENT = 100_000
AXES = 32
ELEMENTS = 2**48
TYPE_PARTS = 65_536
INSTANCES = 4_096
DIAGNOSTICS = 200
TANGENT_BINDINGS = 100_000  # Each `jvp` around another multiplies its size.

# One level of brackets can hold a chain for each of the six levels of operators.
_FRAMES_PER_LEVEL = 64


@contextmanager
def deep_stack() -> Iterator[None]:
    """Let recursion follow the nesting of any accepted program. Flat chains are loops."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + NESTING * _FRAMES_PER_LEVEL)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
