"""Call paths, such as `layers[3].attn`, and the patterns that name them.

A pattern may leave out the plain function calls at a path's start, so that one realization serves
a model, its loss and its gradient. A stack with no index, or with `[*]`, stands for every layer.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import TypeVar

from presk.core.ir import Call, Closure, Core, Fold, Function, functions_of
from presk.diag import Code, Diagnostic
from presk.types import Dim

Path = tuple[str, ...]
T = TypeVar("T")

_ANY_INDEX = r"\[(?:\d+|\*)\]"
NEAREST = 5


def spelled(path: Sequence[str]) -> str:
    return ".".join(path).replace(".[", "[")


def spellings(core: Core, path: Path) -> Iterator[str]:
    """The whole path, and then what is left after each leading call of a plain function."""
    for start in range(len(path) + 1):
        yield spelled(path[start:])
        if start == len(path) or path[start].partition("#")[0] not in core.functions:
            return


def calls(core: Core, function: str) -> Iterator[tuple[Path, Function]]:
    """Every call under a function and that function itself, callers first, in program order."""
    pending: list[tuple[Path, str]] = [((), function)]
    while pending:
        path, name = pending.pop()
        yield path, core[name]
        for let in reversed(core[name].body):
            match let.op:
                case Call(callee, _, label):
                    pending.append(((*path, label) if label else path, callee))
                case Closure(callee):
                    pending.append((path, callee))
                case Fold(count=Dim()):
                    pending += [(path, callee) for callee in functions_of(let.op)[::-1]]
                case Fold(callee, int(count), _, label):
                    pending += [((*path, f"{label}[{k}]"), callee) for k in range(count)[::-1]]


@lru_cache(maxsize=4096)
def _pattern(key: str) -> re.Pattern[str]:
    steps = (re.escape(step).replace(r"\[\*\]", _ANY_INDEX) for step in key.split("."))
    return re.compile(r"\.".join(f"{step}(?:{_ANY_INDEX})*" for step in steps))


def names(core: Core, key: str, path: Path) -> bool:
    """Whether the pattern names exactly this call."""
    return any(text and _pattern(key).fullmatch(text) for text in spellings(core, path))


def format_under(core: Core, paths: Mapping[str, T], path: Path) -> T | None:
    """What the pattern for the innermost call gives. Of two, the one with more indices."""
    for end in range(len(path) if paths else 0, 0, -1):
        if found := [key for key in paths if names(core, key, path[:end])]:
            return paths[max(found, key=lambda key: (len(re.findall(r"\[\d", key)), len(key), key))]
    return None


def parts_layers(keys: Iterable[str], label: str) -> bool:
    """Whether a pattern may single out a layer of the stack with this label."""
    indexed = re.compile(rf"{re.escape(label)}(?:{_ANY_INDEX})*\[\d")
    return any(indexed.search(key) for key in keys)


def nearest(text: str, known: Iterable[str]) -> list[str]:
    """A note that lists the known paths or addresses most like this one."""
    found = get_close_matches(text, [each for each in dict.fromkeys(known) if each], NEAREST, 0)
    return [f"the nearest are {', '.join(f'`{each}`' for each in found)}"] if found else []


def unknown_paths(core: Core, function: str, keys: Iterable[str]) -> Iterator[Diagnostic]:
    """A refusal for each pattern that names no call under the function."""
    for key in keys:
        if not any(names(core, key, path) for path, _ in calls(core, function)):
            known = (text for path, _ in calls(core, function) for text in spellings(core, path))
            message = f"`paths` names `{key}`, which is no call of this entry"
            yield Diagnostic(Code.E7002, message, notes=tuple(nearest(key, known)))
