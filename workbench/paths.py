"""Call paths as the labels of a picture."""

from __future__ import annotations

from collections.abc import Iterable


def shared_start(paths: Iterable[tuple[str, ...]]) -> str:
    """The calls around all the innermost ones, whose names would only lengthen each label."""
    paths = set(paths)
    start, callers = "", {path[:depth] for path in paths for depth in range(len(path))}
    for labels in zip(*paths - callers, strict=False):
        if len(set(labels)) > 1:
            break
        start += f"{labels[0]}."
    return start


def shortened(label: str, characters: int) -> str:
    """The end of a path says most."""
    return label if len(label) <= characters else "…" + label[1 - characters :]


def wrapper(paths: Iterable[str]) -> str:
    """The shared start of dotted paths, such as an imported `Model.forward.`, up to any stack."""
    calls = {path for path in paths if path and not path.startswith("(")}
    start = shared_start(tuple(path.split(".")) for path in calls)
    # The innermost call of a single chain keeps its name.
    while start and ("[" in start or not any(path.startswith(start) for path in calls)):
        start = start[: start.rfind(".", 0, -1) + 1]
    return start


def within(start: str) -> str:
    """For the label of paths that have lost that start."""
    return f" in {start.removesuffix('.')}" * bool(start)
