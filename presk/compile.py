"""The pipeline from PSK-Core to something that runs, as lazily computed stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from presk.core.entry import Entry
from presk.core.ir import Core
from presk.realize.realization import Realization

Backend = Literal["interp", "kernel", "native", "llvm"]


@dataclass(frozen=True)
class Options:
    """How an entry is compiled and run. `threads=None` means the cores that the process may use."""

    backend: Backend = "interp"
    realization: Realization = field(default_factory=Realization)
    mode: Literal["inference", "training"] = "inference"
    remat: Literal["store", "recompute"] = "store"
    opt: bool = False
    merge: bool = True
    unroll_stack: bool = False
    threads: int | None = None
    bits: int = 256


class Executable(Protocol):
    """An entry on one backend, at any values of its dimensions.

    Values have the structure of their types (see `presk.types.leaves`). A real tensor is an array
    of float64, float32, `formats.BF16` or, on the reference, `mpfr` objects; indices and masks are
    int64; a key is 32 bytes; a hyperparameter is a Python number. The caller has checked shapes,
    index ranges and the entry's bounds.
    """

    def prepare(self, position: int, value: Any) -> Any:
        """A copy of an argument as the realization stores it, which calls do not convert again."""

    def __call__(self, args: Sequence[Any], dims: Mapping[str, int], out: Any = None) -> Any:
        """The result, each real in its storage type. `out` is an earlier result to write over."""


@dataclass(frozen=True)
class Pipeline:
    """One entry of a checked program under one set of options."""

    core: Core
    entry: Entry
    options: Options = field(default_factory=Options)

    def value_vjp(self, wrt: Sequence[int], only: Sequence[str] | None = None) -> Pipeline:
        """The entry `(*args, cotangent) -> (value, (the cotangent of each argument in wrt))`.

        With `only`, the first of those cotangents is a flat tree of the leaves with these dotted
        paths, and machine backends spend nothing on the others.
        """
        raise NotImplementedError

    def executable(
        self,
        updates: Mapping[int, int] | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Executable:
        """Compile for the backend of the options.

        `updates` maps components of the result, a tuple, to the prepared arguments whose arrays a
        machine backend overwrites with them. Such a call is never interrupted half-way.
        `progress` is told which fraction of a call of the reference is done.
        """
        raise NotImplementedError
