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
