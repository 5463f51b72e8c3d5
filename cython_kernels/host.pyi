from typing import Any

from numpy.typing import NDArray

WORKSPACE: int
"""The bytes at the start of each worker's memory, which the products use."""
VARIANTS: tuple[str, ...]
"""The instruction sets that this machine runs, the fastest first."""

def routines(variant: str) -> dict[str, int]:
    """The addresses of the prebuilt routines."""

def multiply_add(variant: str, rounds: int) -> float:
    """Runs nothing but f32 fused multiply-adds, without the GIL, and returns how many."""

def run(
    table: NDArray[Any],
    bases: list[Any],
    workers: NDArray[Any],
    each: int,
    interruptible: bool,
    nanoseconds: NDArray[Any] | None,
    step_nanoseconds: NDArray[Any] | None = None,
    watched: bool = False,
) -> None:
    """Runs a table on dense arrays. Each worker has `each` bytes of `workers`.

    Times are added to `nanoseconds[launch]` and `step_nanoseconds[worker, launch, step]`.
    An interrupt ends the run between two blocks. If `watched`, which costs a thread, it does so
    at once.
    """

def unready(leaves: list[Any], dtypes: list[Any]) -> list[int]:
    """The numbers of the leaves that are not plain, dense arrays of their very dtypes."""

def unfit(leaves: list[Any], wanted: list[Any]) -> list[Any]:
    """The same for those of `(number, anything, shape, dtype)`, whose shapes must also agree."""

class FloatMode:
    """Inside it, this thread rounds to nearest and keeps subnormals."""

    def __enter__(self) -> None: ...
    def __exit__(self, *raised: object) -> None: ...
