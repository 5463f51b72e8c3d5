"""The samples of a compression: a text's windows or a caller's arrays, and their three uses."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from presk.analysis.compress.model import Example
from presk.analysis.quality.inputs import columns_of, labels_of
from presk.analysis.quality.measures import Sample
from presk.analysis.quality.windows import Encode, first_tokens, windows
from presk.core.entry import Entry
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.types import Binding, Element, TensorType, TupleType, Type, leaves

WINDOW, TOKENS = 512, 20_480
# A short text is cut into shorter windows, so that there are this many.
ENOUGH_WINDOWS = 12
# One array of many samples is cut into at most so many batches.
BATCHES = 48


@dataclass(frozen=True)
class Examples:
    # They decide the integers and tune the scales.
    calibration: Sequence[Example]
    # They decide the widths, and whether the tuning is kept.
    checking: Sequence[Example]
    # They decide nothing, and give the report.
    held_out: Sequence[Example]

    @staticmethod
    def split(examples: Sequence[Example], held_out: Sequence[Example] | None) -> Examples:
        """The last sixth is held out, unless others are. The tenth before that is for checking."""
        least = 3 if held_out is None else 2
        if len(examples) < least:
            needs = f"compression needs {least} samples or more, and has {len(examples)}"
            raise PreskError(
                None, needs, help="it calibrates, checks and reports on different ones"
            )
        if held_out is not None and not held_out:
            raise PreskError(None, f"{option('held_out')} has no sample")
        end = len(examples) - (0 if held_out else max(1, len(examples) // 6))
        start = end - max(1, len(examples) // 10)
        return Examples(examples[:start], examples[start:end], held_out or examples[end:])


def samples_of(entry: Entry, given: Any, name: str, labels: Any = None) -> list[Sample]:
    """Each one's input is the tuple of the arguments after the parameters."""
    first, *others = parameters = entry.parameters[1:]
    if isinstance(given, bytes) or not isinstance(given, Iterable | os.PathLike):
        raise PreskError(None, f"{option(name)} is a list of inputs, not {brief(given)}")
    if isinstance(given, str) and not os.path.exists(given):
        message = f"{option(name)} is a list of inputs or a file of arrays, not {brief(given)}"
        raise PreskError(None, message, help=f"a text goes in {option('text')}")
    takes_tuple = not others and isinstance(first.type, TupleType)
    is_columns = isinstance(given, tuple) and all(hasattr(x, "shape") for x in given)
    if is_columns or hasattr(given, "shape") or isinstance(given, str | os.PathLike | Mapping):
        columns = columns_of(given, None if takes_tuple else [x.name for x in parameters], name)
        parts = _batches(leaves(first.type)[0].type if takes_tuple else first.type, columns[0])
        true = None if labels is None else np.asarray(labels_of(labels, len(columns[0])))
        given = [
            Sample(tuple(x[part] for x in columns), None if true is None else true[part])
            for part in parts
        ]
    elif labels is not None:
        given = list(given)
        if any(isinstance(x, Sample) for x in given):
            raise PreskError(None, f"a `Sample` has its own {option('labels')}")
        given = map(Sample, given, labels_of(labels, len(given)))

    def sample(x: Any) -> Sample:
        value, own = x if isinstance(x, Sample) else (x, None)
        is_call = isinstance(value, tuple) and not (takes_tuple and len(value) > 1)
        return Sample(value if is_call else (value,), own)

    return list(map(sample, given))


def _batches(ty: Type, array: Any) -> Sequence[Any]:
    """Indices. An array with one more axis than the argument lists samples. Another is a batch."""
    count = len(array)
    if isinstance(ty, TensorType) and array.ndim > 1:
        is_batch = array.ndim == len(ty.axes) or (ty.shape.open and array.ndim > len(ty.axes))
        if is_batch and (ty.shape.open or ty.lengths[0].terms):
            runs = np.array_split(range(count), min(BATCHES, count)) if count else []
            return [slice(run[0], run[-1] + 1) for run in runs]
        if is_batch and (size := int(ty.lengths[0])):
            return [slice(start, start + size) for start in range(0, count, size)]
    return range(count)


def text_samples(
    entry: Entry,
    dims: Mapping[str, int],
    text: str,
    encode: Encode,
    tokens: int,
    window: int | None,
) -> list[Sample]:
    """Whole windows, of at most so many tokens in all. Those of a longer text are spread over it.

    `dims` are those that the parameters fix.
    """
    fixed, longest = context_of(entry, dims)
    if window and (window > (longest or window) or window != (fixed or window)):
        takes = f"`{entry.name}` takes {'at most ' * (not fixed)}{fixed or longest} tokens"
        raise PreskError(None, f"{takes}, so not {option('window', window)}")
    count = len(first_tokens(text, encode, 2 * tokens))
    short = max(8, min(count - 1, tokens) // ENOUGH_WINDOWS)
    length = window or fixed or min(WINDOW, longest or WINDOW, short)
    if min(count - 1, tokens) < 3 * length:
        has = f"the text has {counted(count, 'token')}"
        cause = has if count <= tokens else f"{option('tokens', tokens)} is too few"
        message = f"{cause}: compression needs 3 windows of {length}, and one token"
        raise PreskError(None, message)
    if count < 2 * tokens:
        cut = windows(text, encode, tokens, length)[: tokens // length]
        cut = [x for x in cut if np.size(x.input) == length]
    else:
        ends = np.linspace(0, len(text), tokens // length + 1).astype(int)
        cut = [windows(text[a:b], encode, length, length)[0] for a, b in pairwise(ends)]
        cut = [x for x in cut if np.size(x.input) == length or not fixed]
    return [Sample((x.input,), x.labels) for x in cut]


def context_of(entry: Entry, dims: Mapping[str, int]) -> tuple[int | None, int | None]:
    """The one length of text that the entry takes, and the longest, if there are such."""
    types = [parameter.type for parameter in entry.parameters[1:]]
    ty = types[0] if len(types) == 1 else None
    if not isinstance(ty, TensorType) or ty.element is not Element.INDEX or len(ty.axes) != 2:
        takes = ", ".join(f"`{x}`" for x in types)
        message = (
            f"a text needs an entry that takes tokens `idx[V][B, T]`, and `{entry.name}` takes"
        )
        advice = f"give {option('samples')} of its input instead"
        raise PreskError(Code.E7001, f"{message} {takes}", help=advice)
    known = Binding.numbers(dims)
    length = known.dim(ty.lengths[1])
    if not length.terms:
        return int(length), None
    limits = (known.dim(x.limit) for x in entry.bounds if x.name == str(length))
    return None, min((int(x) for x in limits if not x.terms), default=None)
