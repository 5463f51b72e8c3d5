"""A run's update, and the numbers that the host hands to it at each step."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from presk.diag import Code, PreskError
from presk.diag.text import brief
from presk.language.front.blocks.groups import Numbers, sort_into_parts
from presk.language.front.blocks.optimizers import Optimizer
from presk.running.call.numbers import as_float
from presk.running.train.folded import Folding, FormName, folded_parts
from presk.running.train.update import CLIP, FOLDED, FORGETTING, TIME, Update
from presk.types import ScalarType, TreeType


def make_update(
    optimizer: Optimizer,
    model: TreeType,
    trained: Sequence[str],
    undecayed: Collection[str] = (),
    buffers: Sequence[str] = (),
    form: FormName = "direct",
) -> tuple[Update, Numbers]:
    """With its numbers, but for the first few, which depend on the run's horizon."""
    base, parts, numbers = sort_into_parts(optimizer, trained, undecayed)
    if optimizer.grad_clip is not None:
        numbers[CLIP] = optimizer.grad_clip
    if optimizer.ema is not None:
        numbers[FORGETTING] = 1 - optimizer.ema
    first = dict.fromkeys(TIME, ScalarType.NAT)
    if form != "direct":
        parts, first = folded_parts(optimizer, parts, form), dict.fromkeys(FOLDED, ScalarType.F64)
    types = {x: ScalarType.NAT if type(n) is int else ScalarType.F64 for x, n in numbers.items()}
    return Update(model, base, parts, tuple((first | types).items()), tuple(buffers)), numbers


class StepScalars:
    """Gives the arguments of the update that follow the state. The first `varying` follow the step,
    and so does any that a function in Python gives.
    """

    def __init__(self, optimizer: Optimizer, numbers: Numbers, form: FormName, total: int) -> None:
        self._numbers, self._total = list(numbers.values()), total
        self._folding = None if form == "direct" else Folding(optimizer, form, total)
        self.varying = len(FOLDED) if self._folding else 1

    def __call__(self, t: int) -> list[float]:
        first = self._folding(t) if self._folding else (t, self._total)
        return [*first, *(_share(x(t), t) if callable(x) else x for x in self._numbers)]

    def at_start(self) -> list[float]:
        """For the function that sets the state up, which reads none that follow the step."""
        first = [0.0] * len(FOLDED) if self._folding else [0, self._total]
        return [*first, *(0.0 if callable(x) else x for x in self._numbers)]


def _share(value: object, t: int) -> float:
    share = as_float(value.item() if getattr(value, "shape", None) == () else value)  # type: ignore[attr-defined]
    if share is None or not 0 <= share < float("inf"):
        message = f"step {t}: the schedule gives {brief(value)}, which is no finite number from 0"
        raise PreskError(Code.E7001, message)
    return share
