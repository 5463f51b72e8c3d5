"""Batches that the caller's code makes: an iterable of them, or a function of the step."""

from __future__ import annotations

import inspect
import os
import runpy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from presk.diag import Code, PreskError, did_you_mean
from presk.diag.reads import record_read
from presk.running.train.batches import is_batch
from presk.running.train.objective import Objective

Stream = Iterable[Any] | Callable[[int], Any]


def as_stream(data: Any, objective: Objective, name: str) -> Stream | None:
    """`None` if it holds samples, which Presk is to make into batches."""
    if isinstance(data, str | os.PathLike):
        return None
    if isinstance(data, Sequence):
        # `(x,)` is the samples of the one parameter, as `(x, y)` is of two.
        is_columns = isinstance(data, tuple) and len(data) == 1 and is_batch(objective, data)
        if data and not is_columns and is_batch(objective, data[0]):
            return data
    elif isinstance(data, Iterable):
        if not (hasattr(data, "__array__") or isinstance(data, Mapping)):
            return data
    elif callable(data):
        _require_one_argument(data, name)
        function: Stream = data
        return function
    if objective.has_samples:
        return None
    # One graph, say, which every step takes whole.
    return data if isinstance(data, list) and not is_batch(objective, data) else [data]


def has_epochs(data: Any) -> bool:
    """Whether it can be read again from its start."""
    return not isinstance(data, Iterator) if isinstance(data, Iterable) else not callable(data)


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Its exception becomes a refusal, at which a run keeps its steps, and stays as the cause."""
    try:
        yield
    except Exception as error:
        raise PreskError(Code.E7001, f"{name} raised {type(error).__name__}: {error}") from error


def from_script(data: Any) -> Any:
    """What `FILE.py:NAME` stands for, once that file has run. Other data is as it was."""
    path, _, name = data.rpartition(":") if isinstance(data, str) else ("", "", "")
    if not (path.endswith(".py") and name.isidentifier()):
        return data
    sys.path.insert(0, folder := os.path.dirname(os.path.abspath(path)))
    try:
        with users_code(path):
            names = runpy.run_path(path)
    finally:
        sys.path.remove(folder)
    record_read(path)
    if name not in names:
        raise PreskError(None, f"{path} defines no `{name}`", help=did_you_mean(name, names))
    return names[name]


def _require_one_argument(function: Callable[..., Any], name: str) -> None:
    try:
        inspect.signature(function).bind(1)
        is_of_step = not inspect.isgeneratorfunction(function)
    except (TypeError, ValueError) as error:
        is_of_step = isinstance(error, ValueError)  # A built-in function may have no signature.
    if not is_of_step:
        message = f"a function as `{name}` takes the step, and returns that step's batch"
        raise PreskError(None, message, help="call a generator's function, and pass its result")
