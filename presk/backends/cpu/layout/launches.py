"""A launch's layout: decisions about fused work, which keep the prebuilt and generated kernels."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from presk.backends.cpu.layout.decisions import Decisions, require
from presk.types.formats import Format
from presk.types.polynomial import Size

Fuse = Literal["none", "operands", "readers"]
Workers = Literal["one", "blocks", "products"]

# Rows, bytes of depth and columns. The first is the default, and each fits a product's workspace.
NEST_BLOCKS = ((96, 1536, 192), (48, 1024, 128), (96, 1024, 512), (192, 2048, 256))
LAUNCH_BLOCKS = (*NEST_BLOCKS, (24, 512, 64), (384, 1024, 384), (48, 4096, 128))


@dataclass(frozen=True)
class LaunchLayout(Decisions):
    """What a plan says of a stage, and of the launch that runs it. `None` leaves a default."""

    # Which of its neighbours the stage may share a launch with.
    fuse: Fuse | None = None
    # What the workers divide among them.
    workers: Workers | None = None
    # The rows of each block but the last.
    rows: int | None = None
    # Whether the launch packs its right operands once, for all the blocks.
    panels: bool | None = None
    # The cache blocks of a product.
    blocks: tuple[int, int, int] | None = None
    # The loop of a kernel whose positions fill the lanes, or none to leave it to the C compiler.
    vector: int | Literal["none"] | None = None


# By site, and then by the `lengths_of` a stage. Those under `ANY` serve the site's other stages.
LaunchLayouts = Mapping[str, Mapping[str, LaunchLayout]]
ANY = ""


def lengths_of(extents: Sequence[Size]) -> str:
    """Such as `[B, 2*T, 64]`."""
    return f"[{', '.join(''.join(str(n).split()) for n in extents)}]"


def stage_name(site: str, lengths: str) -> str:
    return f"{site} at {lengths}" if lengths else site


def parts_of_name(name: str) -> tuple[str, str]:
    """The inverse of `stage_name`, however its lengths are spaced."""
    if match := re.fullmatch(r"(\S+)\s+at\s*(\[.*\])\s*", name):
        return match[1], "".join(match[2].split()).replace(",", ", ")
    return name, ANY


def by_name(layouts: LaunchLayouts) -> dict[str, LaunchLayout]:
    named = ((stage_name(site, at), x) for site, own in layouts.items() for at, x in own.items())
    return dict(sorted(named, key=lambda item: item[0]))


def by_site(named: Mapping[str, LaunchLayout]) -> LaunchLayouts:
    layouts: dict[str, dict[str, LaunchLayout]] = {}
    for name, layout in named.items():
        site, lengths = parts_of_name(name)
        layouts.setdefault(site, {})[lengths] = layout
    return layouts


def layout_at(layouts: LaunchLayouts, site: str, extents: Sequence[Size]) -> LaunchLayout | None:
    own = layouts.get(site)
    return (own.get(lengths_of(extents)) or own.get(ANY)) if own else None


def blocks_in(dtype: Format, table: Sequence[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """With their depths in elements."""
    return [(rows, depth // dtype.arithmetic.size, columns) for rows, depth, columns in table]


def require_blocks(blocks: object, legal: Sequence[tuple[int, int, int]]) -> None:
    listed = ", ".join(str(list(each)) for each in legal)
    require(blocks in (None, *legal), 3, f"`blocks` is one of {listed}")
