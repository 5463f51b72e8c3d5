"""Which call and which tensor of ours stands for which of another program's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, permutations
from operator import mul

import numpy as np

from presk.analysis.precision.distance import norm
from presk.analysis.precision.tape import Array
from presk.core.evaluate import Frame
from presk.core.ir import Core
from presk.lowering.realize.paths import spellings
from presk.lowering.realize.sites import computes

# What follows a module's path in the name of its inputs.
INPUT = ":input"
# Two tensors that have nothing to do with each other are about 1 apart.
UNRELATED = 0.5
MOST_AXES = 6

_Words = tuple[str, ...]


def _words(path: str) -> _Words:
    """What is the same in a module's path and in the call path that an import makes of it."""
    path = re.sub(r"#\d+", "", path)
    path = re.sub(r"_from_(\d+)\[(\d+)\]", lambda at: f".{int(at[1]) + int(at[2])}", path)
    words = re.findall(r"[^\W_]+", path)
    # An import calls a list without a name `layers`.
    pairs = zip(words, [*words[1:], ""], strict=False)
    return tuple(word for word, after in pairs if not (word == "layers" and after.isdecimal()))


class Names:
    """Gives the calls of one run their names, such as `h.3.mlp`, or `act#2` for a second one."""

    def __init__(self, core: Core, theirs: Iterable[str]) -> None:
        self._core, self._calls = core, Counter[_Words]()
        self._names: dict[tuple[_Words, int], set[str]] = {}
        for name in theirs:
            number = re.search(r"#(\d{1,9})$", name := name.removesuffix(INPUT))
            self._names.setdefault((_words(name), int(number[1]) if number else 1), set()).add(name)
        self._modules = {words for words, _ in self._names}
        self._computes = cache(self._any_computes)

    def _any_computes(self, function: str) -> bool:
        return any(computes(let) for fn in self._core.reachable([function]) for let in fn.body)

    def of(self, frame: Frame) -> str | None:
        """Ask once for each call, as it starts. One that only fetches a weight does not count."""
        if frame.caller is None or frame.caller[0].path == frame.path or _is_helper(frame):
            return None
        known = (x for x in map(_words, spellings(self._core, frame.path)) if x in self._modules)
        if not (words := next(known, None)) or not self._computes(frame.function.name):
            return None
        self._calls[words] += 1
        names = self._names.get((words, self._calls[words]), set())
        return next(iter(names)) if len(names) == 1 else None


def _is_helper(frame: Frame) -> bool:
    """A function of the library, such as `silu`, is not the module that may have the same name."""
    fn = frame.function
    is_function = frame.path[-1].partition("#")[0] == fn.name
    return is_function and fn.span is not None and fn.span.source.name.startswith("std/")


def paired(
    ours: Sequence[Array], theirs: Sequence[Array], *, surely: bool, moved: bool = True
) -> dict[int, tuple[int, Array]]:
    """For some of our tensors, the number of theirs, and its elements in our layout.

    The nearest are paired first, and unrelated ones only if one pair `surely` exists. An import
    may have `moved` and split the axes.
    """
    options = [
        (_apart(x, laid), k, j, laid)
        for k, x in enumerate(ours)
        for j, y in enumerate(theirs)
        if x.size == y.size > 0 and (moved or x.shape == y.shape)
        for laid in (_layouts(y, x.shape) if moved else [y])
    ]
    pairs: dict[int, tuple[int, Array]] = {}
    for apart, k, j, laid in sorted(options, key=lambda option: option[0]):
        is_free = k not in pairs and all(j != taken for taken, _ in pairs.values())
        if is_free and (apart < UNRELATED or not moved or (surely and not pairs)):
            pairs[k] = j, laid
    return pairs


def _apart(a: Array, b: Array) -> float:
    """‖a − b‖² over ‖a‖² + ‖b‖², where both are finite."""
    both = np.isfinite(a) & np.isfinite(b)
    a, b = np.where(both, a, 0.0), np.where(both, b, 0.0)
    size = float(np.hypot(norm(a), norm(b)))
    return (norm(a - b) / size) ** 2 if size else float(not both.any())


def _layouts(x: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The array in this shape, by each way of splitting and reordering axes, or of merging them."""
    x, lengths = x.squeeze(), tuple(length for length in shape if length != 1)
    if max(x.ndim, len(lengths)) > MOST_AXES:
        yield x.reshape(shape)
    elif len(lengths) >= x.ndim:
        for order in permutations(range(len(lengths))):
            if _splits(x.shape, own := [lengths[k] for k in order]):
                yield x.reshape(own).transpose(np.argsort(order)).reshape(shape)
    else:
        for order in permutations(range(x.ndim)):
            if _splits(lengths, [x.shape[k] for k in order]):
                yield x.transpose(order).reshape(shape)


def _splits(whole: Sequence[int], parts: Sequence[int]) -> bool:
    return set(accumulate(whole, mul)) <= set(accumulate(parts, mul))
