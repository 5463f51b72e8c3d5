"""What the blocks `optimizer`, `training run` and `inference serve` say, with their defaults.

Types and dimensions are those of entries: their variables are unscoped. Paths are already joined
to the folder of the source file.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from presk.diag import Span
from presk.language.front.blocks.optimizers import Optimizer as Optimizer
from presk.language.front.blocks.optimizers import Schedule as Schedule
from presk.types import TreeType, Type


@dataclass(frozen=True)
class Data:
    """`shuffle` is a seed, and `take` counts batches."""

    path: Path
    batch: int
    shuffle: int | None = None
    take: int | None = None


@dataclass(frozen=True)
class Checkpoint:
    """`every=0` writes only the final weights."""

    every: int
    directory: Path


@dataclass(frozen=True)
class Budget:
    kind: Literal["rel_error", "abs_error"]
    error: float


@dataclass(frozen=True)
class Training:
    """A `training run`.

    `model` is a text for `Checked.tree`, and `objective` one for `Checked.entry`. `train` and
    `no_decay` come from this block or from the optimizer's. `dims` holds what the batch size and
    the data file bind. `ignored` holds the source text of each field that has no effect.
    """

    model: str
    tree: TreeType
    objective: str
    takes_key: bool
    batch_type: Type
    optimizer: Optimizer
    data: Data | None = None
    epochs: int = 1
    checkpoint: Checkpoint | None = None
    log: str | None = None
    train: tuple[str, ...] | None = None
    no_decay: tuple[str, ...] = ()
    budget: Budget | None = None
    replicas: int | None = None
    dims: tuple[tuple[str, int], ...] = ()
    ignored: tuple[tuple[str, str], ...] = ()
    span: Span | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Batching:
    """At most `size` requests take their steps together."""

    size: int
    # The seconds that a first request waits for others. With `None` it waits until there are
    # `size`, and no further one joins them.
    timeout: float | None


@dataclass(frozen=True)
class Serving:
    """An `inference serve`.

    `weights` ends in `.psk.d`. `generate` is the entry named, or else the first that fits.
    `stop` has the tokens that end a text.
    """

    model: str
    tree: TreeType
    weights: Path | None = None
    generate: str | None = None
    stop: tuple[int, ...] = ()
    # A decoder's first tokens, each the likeliest of its range.
    start: tuple[range, ...] = ()
    # The tokens that are never generated, and those that are never the first.
    suppress: tuple[int, ...] = ()
    suppress_first: tuple[int, ...] = ()
    batching: Batching | None = None
    # Each is `gpu` or `cpu`, in the order in which they are tried.
    targets: tuple[str, ...] = ()
    cache_axis: str = "seq"
    budget: Budget | None = None
    ignored: tuple[tuple[str, str], ...] = ()
    span: Span | None = field(default=None, compare=False)
