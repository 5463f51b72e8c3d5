"""What an optimizer is: a pair of functions of the language, and the numbers that it is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from presk.core.entry import Entry
from presk.core.ir import Core
from presk.diag import PreskError
from presk.language.front.program import Signature

DEFAULT_KIND = "adamw"
BETAS = ("beta1", "beta2")
# The fields that mean the same to every kind, and so outlast a change of kind.
SHARED = ("lr", "weight_decay")
# Each schedule's arguments.
SCHEDULES = {
    "constant": ("warmup",),
    "linear": ("warmup", "floor"),
    "cosine": ("warmup", "floor"),
    "step": ("every", "factor", "warmup", "floor"),
}
SCHEDULE_FORMS = (
    "`constant(warmup = N)`, `linear(warmup = N, floor = f)`, `cosine(warmup = N, floor = f)`, "
    "`step(every = N, factor = f)`, or a function of the step"
)


@dataclass(frozen=True)
class Written:
    """A function of some program, with the Core of all that it calls."""

    # Its signature, or in the library its name, which a copy in another process has too.
    identity: Signature | str
    signature: Signature = field(compare=False)
    entry: Entry = field(compare=False)
    core: Core = field(compare=False, repr=False)


@dataclass(frozen=True)
class Pair:
    """`init(θ, …) -> s` and `step(θ, s, g, …) -> (θ, s)`."""

    init: Written
    step: Written


@dataclass(frozen=True)
class Algorithm:
    """`matrices` takes the place of `pair` for a parameter with two axes or more."""

    name: str
    pair: Pair
    matrices: Pair | None
    # Each field's default, or `None` where it must be given.
    defaults: Mapping[str, float | None] = field(compare=False)
    # The fields that are naturals.
    counts: frozenset[str] = field(compare=False)

    @property
    def is_shipped(self) -> bool:
        return isinstance(self.pair.step.identity, str)

    @property
    def functions(self) -> list[Written]:
        pairs = filter(None, (self.pair, self.matrices))
        return [function for pair in pairs for function in (pair.init, pair.step)]


@dataclass(frozen=True)
class Schedule:
    """The share of `lr` that each step takes. The kind `function` asks its `function`."""

    kind: str = "constant"
    warmup: int = 0
    floor: float = 0.0
    every: int = 1
    factor: float = 0.1
    function: Written | Callable[[int], float] | None = None

    @property
    def numbers(self) -> dict[str, float]:
        """The arguments that its formula reads."""
        optional = ("floor", "warmup") if self.kind == "constant" else ("floor",)
        values = {name: getattr(self, name) for name in SCHEDULES.get(self.kind, ())}
        return {name: x for name, x in values.items() if x or name not in optional}

    def __str__(self) -> str:
        if isinstance(self.function, Written):
            return self.function.entry.name
        if self.function:
            return "a function in Python"
        return f"{self.kind}({', '.join(f'{name} = {x}' for name, x in self.numbers.items())})"


def schedule_of(kind: str, arguments: Mapping[str, Any]) -> Schedule | None:
    """Unless there is no such schedule. Only `every` must be given."""
    if kind not in SCHEDULES or not arguments.keys() <= set(SCHEDULES[kind]):
        return None
    counts = {name: x for name, x in arguments.items() if name in ("warmup", "every")}
    shares = {name: float(x) for name, x in arguments.items() if name not in counts}
    if not all(type(x) is int and x < 2**64 for x in counts.values()):
        return None
    if kind == "step" and not counts.get("every"):
        return None
    for name, x in shares.items():
        if x > 1 or (name == "factor" and x == 0):
            least = "at least 0" if name == "floor" else "above 0"
            message = f"`{name}` is a share of the rate, {least} and at most 1, not {x}"
            raise PreskError(None, message)
    return Schedule(kind, **counts, **shares)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Group:
    """What differs for the parameters that a pattern matches."""

    pattern: str
    algorithm: Algorithm | None = None
    stated: Mapping[str, float] = field(default_factory=dict)
    schedule: Schedule | None = None

    def __str__(self) -> str:
        fields = {"kind": self.algorithm and self.algorithm.name, **as_written(self.stated)}
        fields["schedule"] = self.schedule
        stated = "".join(f", {name} = {x}" for name, x in fields.items() if x is not None)
        return f'group("{self.pattern}"{stated})'


@dataclass(frozen=True)
class Optimizer:
    """`train` and `no_decay` are patterns over parameter paths; `train=None` trains every leaf."""

    algorithm: Algorithm
    stated: Mapping[str, float] = field(default_factory=dict)
    grad_clip: float | None = None
    schedule: Schedule = field(default_factory=Schedule)
    groups: tuple[Group, ...] = ()
    # The share of the averaged weights that a step keeps.
    ema: float | None = None
    train: tuple[str, ...] | None = None
    no_decay: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.algorithm.name

    @property
    def numbers(self) -> dict[str, Any]:
        """With the defaults of those that are not stated."""
        return {**self.algorithm.defaults, **self.stated}

    @property
    def fields(self) -> dict[str, object]:
        """As a block spells them."""
        return as_written(self.numbers) | {"grad_clip": self.grad_clip, "schedule": self.schedule}


def as_written(numbers: Mapping[str, object]) -> dict[str, object]:
    """With `betas` for `beta1` and `beta2`, if both are there."""
    if not numbers.keys() >= set(BETAS):
        return dict(numbers)
    pair = tuple(numbers[name] for name in BETAS)
    return dict(("betas", pair) if name in BETAS else (name, x) for name, x in numbers.items())


def spelled_out(fields: Mapping[str, Any]) -> dict[str, float]:
    """The inverse of `as_written`."""
    pair = fields.get("betas")
    betas = dict(zip(BETAS, pair, strict=True)) if isinstance(pair, tuple) else {}
    return betas | {name: x for name, x in fields.items() if not (betas and name == "betas")}
