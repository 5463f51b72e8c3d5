"""A text, or the arrays of many samples, as a caller gives them or as they lie in a file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.sources import open_source
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.diag.text import read_text
from presk.running.call.settings import path_of

# One line of no more characters than this is a file's name, and too short to measure anything on.
_LONGEST_NAME = 255


def file_of(text: object) -> str | None:
    """The file that `text` names, or `None` if it is the text itself."""
    is_long = isinstance(text, str) and ("\n" in text or len(text) > _LONGEST_NAME)
    return None if is_long and not os.path.isfile(str(text)) else path_of(text, option("text"))


def text_of(text: object) -> str:
    path = file_of(text)
    return str(text) if path is None else read_text(path)


def columns_of(given: Any, arguments: Sequence[str] | None, keyword: str) -> list[NDArray[Any]]:
    """An array for each argument, whose first axis counts the samples.

    They come alone, in a tuple, by name, or in a file. `arguments` are the names, if known.
    """
    where = option(keyword)
    if isinstance(given, str | os.PathLike):
        where = os.fspath(given)
        given = {name: tensor.load() for name, tensor in open_source(given).items()}
    if isinstance(given, Mapping):
        given = _in_order(given, arguments, where)
    columns = [np.asarray(x) for x in (given if isinstance(given, tuple) else [given])]
    if not columns:
        raise PreskError(None, f"{where} holds no array")
    if len({x.shape[:1] for x in columns}) != 1 or not columns[0].ndim:
        raise PreskError(None, f"the arrays of {where} need one first axis")
    return columns


def labels_of(given: Any, count: int) -> Any:
    """The true classes of each of so many samples."""
    if isinstance(given, str | os.PathLike):
        given, *others = columns_of(given, None, "labels")
        if others:
            raise PreskError(None, f"{option('labels')} is one array, not {1 + len(others)}")
    if not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0 or len(given) != count:
        raise PreskError(None, f"{option('labels')} needs one entry for each of {count} samples")
    return given


def _in_order(
    arrays: Mapping[str, Any], arguments: Sequence[str] | None, where: str
) -> tuple[Any, ...]:
    """`np.savez` numbers the arrays that have no names."""
    is_numbered = list(arrays) == [f"arr_{k}" for k in range(len(arrays))]
    if arguments is None or len(arrays) == 1 or is_numbered:
        return tuple(arrays.values())
    if set(arrays) != set(wanted := arguments[: len(arrays)]):
        has, takes = (", ".join(f"`{x}`" for x in names) for names in (arrays, arguments))
        advice = "give each array its argument's name, or leave them all without one"
        raise PreskError(None, f"{where} has {has}, and the model takes {takes}", help=advice)
    return tuple(arrays[name] for name in wanted)


def check_inputs(text: Any, samples: Any, labels: Any, of_text: Mapping[str, Any]) -> None:
    """`of_text` has the options that only a text takes."""
    if (text is None) == (samples is None):
        raise PreskError(None, f"give one of {option('text')} and {option('samples')}")
    if text is not None and labels is not None:
        raise PreskError(None, f"a text is its own {option('labels')}")
    for name, value in of_text.items():
        if value is not None and text is None:
            raise PreskError(None, f"{option(name)} goes with {option('text')}")
