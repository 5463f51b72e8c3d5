"""The options that `Program.compile` and its like share, and the limits of their numbers.

Importing this loads no NumPy, so that the command line can declare its flags by it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from presk.diag import PreskError
from presk.diag.spelling import option
from presk.diag.warning import warn
from presk.running.call.numbers import (
    MAX_BITS,
    MAX_COUNT,
    MAX_DIGITS,
    MAX_LENGTH,
    MAX_SEED,
    MAX_THREADS,
    MIN_BITS,
    natural,
)
from presk.types.formats import CHOICES, LISTED, USUAL
from presk.types.scaled import SCALED_CHOICES

if TYPE_CHECKING:
    from presk.running.pipeline import Options as Options

__all__ = [
    "CHOICES",
    "KEYWORDS",
    "LISTED",
    "MAX_BITS",
    "MAX_COUNT",
    "MAX_DIGITS",
    "MAX_LENGTH",
    "MAX_PROCESSES",
    "MAX_SEED",
    "MAX_THREADS",
    "MIN_BITS",
    "SCALED_CHOICES",
    "USUAL",
    "Dims",
    "compiler_options",
    "natural",
    "require_file",
]

Dims = Mapping[str, int] | None

MAX_PROCESSES = 1024
# How long a process waits for the others, as it also does while the first validates and saves.
TIMEOUT_SECONDS = 1800
KEYWORDS = (
    *("realize", "backend", "threads", "plan", "remat", "opt"),
    *("profile", "merge", "bits", "device"),
)


def compiler_options(keywords: Mapping[str, Any], dims: Dims, *, training: bool = False) -> Options:
    """What a caller's keywords mean. A `profile` prices the rewrites at these dimensions."""
    from presk.running.call.options import make_options, training_options

    others = {name: value for name, value in keywords.items() if name != "profile"}
    options = (training_options if training else make_options)(**others)
    if "bits" in keywords and not options.device.is_exact:
        idle = f"{option('bits')} has no effect on the backend `{options.backend}`"
        warn(f"{idle}; {option('realize')} sets its precision")
    if keywords.get("profile") is None:
        return options
    from presk.analysis.lab.tune.profile import with_profile
    from presk.running.call.dims import given_dims

    return with_profile(options, keywords["profile"], given_dims(dims), warn)


def require_file(path: object, what: str) -> None:
    """A file that cannot be opened is a mistake in the options, and not in the file."""
    from presk.data.files import reading

    try:
        with reading(str(path)):
            pass
    except PreskError as error:
        raise PreskError(None, f"{what}: {error.found[0].message}") from None
