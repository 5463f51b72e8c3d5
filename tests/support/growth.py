"""How work grows with its input, in counts that do not depend on the machine's speed."""

import cProfile
import tracemalloc


def cost(work):
    """The calls that `work()` makes, and the most bytes that it holds at once."""
    tracemalloc.start()
    try:
        with cProfile.Profile() as profile:
            work()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return sum(entry.callcount for entry in profile.getstats()), peak


def assert_proportional(prepare, size):
    """`prepare(n)` gives the work of size n, which at ten times the size costs no more than that.

    Tables double as they fill, and sorting adds a logarithm, so the bound is 15. A square is 100.
    """
    prepare(size)()  # What is imported or built once does not count.
    usual, large = cost(prepare(size)), cost(prepare(10 * size))
    for what, few, many in zip(("calls", "bytes"), usual, large, strict=True):
        assert many <= 15 * few, f"{few:,} {what} grew to {many:,}"
