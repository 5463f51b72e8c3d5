"""Running one call that `Program.invocation` has set up, and writing its values out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from presk.core.work import elements
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.diag.quantities import WAITS, duration
from presk.diag.spelling import option
from presk.diag.warning import warn
from presk.running import printing
from presk.running.call.numbers import MAX_DIGITS, natural
from presk.running.call.settings import switch
from presk.running.invocation import Invocation
from presk.running.pipeline import Pipeline as Pipeline
from presk.types import Binding, Type

PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Evaluation:
    call: Invocation
    # As the backend takes them, or `None` if they are not to be shown.
    arguments: Sequence[Any] | None
    # As the backend gives it: each real is in its storage type.
    result: Any
    # The significant digits with which each real is written.
    digits: int

    def __str__(self) -> str:
        def equation(ty: Type, value: Any) -> str:
            return f"{ty} = {printing.as_text(ty, value, self.digits)}"

        inputs = (f"{name} : {equation(ty, value)}" for name, ty, value in self._inputs)
        return "\n".join([*inputs, equation(self._result_type, self.result)])

    @property
    def record(self) -> dict[str, Any]:
        """The object of `presk run --json`."""
        call, digits = self.call, self.digits
        name, bits = call.pipeline.entry.name, call.options.bits
        record: dict[str, Any] = {"entry": name, "seed": call.seed, "bits": bits, "dims": call.dims}
        if self.arguments is not None:
            record["inputs"] = {
                name: printing.as_json(ty, value, digits) for name, ty, value in self._inputs
            }
        return record | {"result": printing.as_json(self._result_type, self.result, digits)}

    @property
    def _inputs(self) -> list[tuple[str, Type, Any]]:
        numbers, parameters = Binding.numbers(self.call.dims), self.call.pipeline.entry.parameters
        pairs = zip(parameters, self.arguments or (), strict=False)
        return [(parameter.name, numbers.type(parameter.type), value) for parameter, value in pairs]

    @property
    def _result_type(self) -> Type:
        return Binding.numbers(self.call.dims).type(self.call.pipeline.entry.result)


def evaluate(
    call: Invocation, *, digits: int = 12, inputs: bool = False, progress: Progress = ignore
) -> Evaluation:
    """Run the call, if there is room for it and for its text. `inputs` shows the arguments too."""
    if not isinstance(call, Invocation):
        raise PreskError(None, "`evaluate` takes the result of `prog.invocation(…)`")
    digits, inputs = natural(digits, option("digits"), 1, MAX_DIGITS), switch(inputs, "`inputs`")
    arguments = call.arguments(further={"the text to print": _text_bytes(call, digits, inputs)})
    result = call.pipeline.executable(progress=progress)(arguments, call.dims)
    return Evaluation(call, arguments if inputs else None, result, digits)


def _text_bytes(call: Invocation, digits: int, with_inputs: bool) -> int:
    """Each element becomes a Python number and a string, and is joined and encoded."""
    entry, numbers = call.pipeline.entry, Binding.numbers(call.dims)
    types = [entry.result, *(parameter.type for parameter in entry.parameters if with_inputs)]
    figures = min(digits, max(call.options.bits, 64))
    return sum(elements(numbers.type(ty)) for ty in types) * (48 + 5 * figures)


def reference_seconds(pipeline: Pipeline, dims: Mapping[str, int]) -> float:
    """About how long one call takes on the exact reference."""
    from presk.backends.exact import estimate_seconds

    return estimate_seconds(pipeline.differentiated, pipeline.entry, dims, pipeline.options.bits)


def warn_if_slow(seconds: float, advice: str) -> None:
    """`seconds` is the time that the exact reference is about to take."""
    if seconds > PATIENCE_SECONDS:
        warn(f"the exact reference needs about {duration(seconds, WAITS)} for this; {advice}")
