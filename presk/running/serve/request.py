"""What a caller asks of a generation function, and the checks that need no program."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from presk.core.entry import Parameter
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.running.call.arrays import Array, index_array
from presk.running.call.caller import check_range, index_bound
from presk.running.call.dims import Observed, check_bound, solve
from presk.running.call.numbers import finite, natural, seed_of
from presk.running.call.settings import name_of, switch
from presk.running.call.values import reader
from presk.running.call.weights import Weights
from presk.types import Shape, TensorType

MOST_BEAMS = 1024
# The settings that may differ between the requests of one service.
SETTINGS = (
    *("tokens", "temperature", "seed", "stop", "start"),
    *("top_k", "top_p", "repetition_penalty", "beams", "length_penalty"),
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """`temperature=None` is the function's own, and `entry=None` the program's function.

    Generating ends after a token in `stop` or in the block's `stop`. An empty `stop` lifts both.
    If the function takes a source, that is the prompt, and the text begins with `start`.
    """

    weights: Weights
    prompt: Any
    tokens: int = 16
    temperature: float | None = None
    seed: int = 0
    dims: Mapping[str, int] | None = None
    entry: str | None = None
    stop: Collection[int] | None = None
    cache: bool = True
    start: Any = None
    top_k: int | None = None
    top_p: float = 1
    repetition_penalty: float = 1
    beams: int = 1
    length_penalty: float = 1
    # Whether it is a turn of a conversation, which ends early where the context is full.
    is_reply: bool = False
    # Whether the caller reads the logits.
    shows_logits: bool = False

    def __post_init__(self) -> None:
        if self.entry is not None:
            name_of(self.entry, "`entry`")
        switch(self.cache, "`cache`")
        seed_of(self.seed)
        natural(self.tokens, "`tokens`")
        natural(self.beams, option("beams"), 1, MOST_BEAMS)
        if self.top_k is not None:
            natural(self.top_k, option("top_k"), 1)
        if not 0 < finite(self.top_p, option("top_p")) <= 1:
            message = f"{option('top_p')} is above 0 and at most 1, not {brief(self.top_p)}"
            raise PreskError(None, message)
        if not finite(penalty := self.repetition_penalty, option("repetition_penalty")) > 0:
            message = f"{option('repetition_penalty')} is above 0, not {brief(penalty)}"
            raise PreskError(None, message, help="1 changes nothing, and more avoids repeats")
        if finite(self.length_penalty, option("length_penalty")) != 1 and self.beams == 1:
            message = f"{option('length_penalty')} weighs beams, and there is no {option('beams')}"
            raise PreskError(None, message)
        if self.beams > 1 and (self.temperature or self.narrows):
            settings = f"{option('temperature')}, {option('top_k')} and {option('top_p')}"
            raise PreskError(None, f"beams draw nothing: leave out {settings}")

    @property
    def narrows(self) -> bool:
        """Whether a draw is from the likelier tokens only."""
        return self.top_k is not None or self.top_p < 1


def stop_tokens(stop: object) -> list[int] | None:
    """From one token or several."""
    if stop is None:
        return None
    is_array = hasattr(stop, "ndim")
    tokens = index_array(
        list(stop) if isinstance(stop, Iterable) and not is_array else stop, "`stop`"
    )
    return list(map(int, tokens.flat))


def checked_tokens(tokens: object, what: str) -> Array:
    """In an array of their own."""
    array = index_array(tokens, f"the {what}")
    if array.ndim != 1 or not array.size:
        shape = f", and this has the shape {list(array.shape)}" * (array.ndim != 1)
        raise PreskError(Code.E7001, f"a {what} is a list of at least one token{shape}")
    return array.copy()


def checked_source(
    parameter: Parameter, prompt: object, dims: Mapping[str, int]
) -> tuple[Array, dict[str, int]]:
    """The prompt as a batch of one, and the dimensions with those that its shape fixes."""
    ty = parameter.type
    assert isinstance(ty, TensorType)
    array = np.array(reader(ty, "prompt")(prompt, []))
    own = replace(ty, shape=Shape(ty.axes[1:]))
    solved = solve([Observed("the prompt", own, array.shape)], dims)
    if not array.size:
        raise PreskError(Code.E7001, "the prompt is empty")
    if ty.bound is not None:
        check_bound([var.name for var in ty.bound.variables if var.name not in solved], f"`{ty}`")
        check_range(array, index_bound(ty, solved), "the prompt")
    return array[None], solved
