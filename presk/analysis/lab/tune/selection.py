"""What a sweep is asked for, and which points of a nest that makes it run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from presk.analysis.lab.tune.planner import LAUNCHES, SPACES, about_nests
from presk.analysis.lab.tune.pricing import Priced, site_names
from presk.analysis.lab.tune.sweeps import Sampling
from presk.backends.cpu.layout.decisions import Layout
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.running.call.numbers import natural, one_of, seed_of

MAX_REPEAT = 1_000_000
_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


@dataclass(frozen=True)
class Settings:
    """The flags of `presk autotune`. `shard` is `K/N` or a pair, and `nest` one site or several."""

    space: str = "full"
    repeat: int = 7
    nest: str | Sequence[str] | None = None
    interp: bool = False
    top: int | None = None
    random: int | None = None
    seed: int = 0
    shard: str | tuple[int, int] | None = None
    every_nest: bool = False

    def __post_init__(self) -> None:
        one_of(self.space, option("space"), SPACES)
        natural(self.repeat, option("repeat"), most=MAX_REPEAT)
        seed_of(self.seed)
        _ = self.sample, self.part
        if self.every_nest and not self.makes_plan:
            message = f"{option('every_nest')} is about the plan, and this sweep writes none"
            raise PreskError(None, message)
        of_nests = {
            option("repeat", 0): not self.repeat,
            **{option(x): getattr(self, x) is not None for x in ("top", "random", "shard")},
            **{option(x): getattr(self, x) for x in ("interp", "every_nest")},
        }
        for flag, is_given in of_nests.items():
            if is_given and self.space == LAUNCHES:
                raise about_nests(flag)

    @property
    def nests(self) -> tuple[str, ...] | None:
        return site_names(self.nest)

    @property
    def sample(self) -> Sampling | None:
        if self.top is None and self.random is None:
            return None
        top = natural(self.top or 0, option("top"))
        random = natural(self.random or 0, option("random"))
        return Sampling(top, random, self.seed)

    @property
    def part(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        text = (
            "/".join(map(str, self.shard)) if isinstance(self.shard, tuple | list) else self.shard
        )
        match = re.fullmatch(r"\s*([0-9]{1,15})\s*/\s*([0-9]{1,15})\s*", str(text))
        if not match or int(match[1]) >= int(match[2]):
            raise PreskError(None, f"{option('shard')} is K/N with K from 0 to N − 1, not `{text}`")
        return int(match[1]), int(match[2])

    @property
    def makes_plan(self) -> bool:
        return self.repeat > 0 and self.shard is None


def fnv1a(text: str, seed: int) -> int:
    value = _FNV_BASIS ^ seed
    for byte in text.encode():
        value = (value ^ byte) * _FNV_PRIME % 2**64
    return value


def sampled(points: Sequence[Layout], priced: Sequence[Priced], sample: Sampling) -> list[Layout]:
    """Point 0, the model's best points and some others, in the order of the space."""
    best = sorted(priced, key=lambda point: point.seconds)[: sample.top]
    chosen = {points[0], *(point.layout for point in best)}
    others = sorted((x for x in points if x not in chosen), key=lambda x: fnv1a(x.key, sample.seed))
    chosen.update(others[: sample.random])
    return [point for point in points if point in chosen]
