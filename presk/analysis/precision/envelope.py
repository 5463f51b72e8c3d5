"""The envelope: the magnitudes that one reference run saw, and how to rebuild its inputs."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from presk.core.error import ratio
from presk.data.files import StrPath
from presk.data.json_input import read_json, validate
from presk.diag import PreskError
from presk.diag.spelling import CONSTANT, constant_of
from presk.lowering.realize.documents import ENVELOPE, opened, write_document
from presk.running.call.numbers import MAX_BITS, MAX_COUNT, MAX_LENGTH, MIN_BITS

STEP = "step"
# JSON has no infinity, so this stands for whatever is not finite in binary64.
LARGEST = sys.float_info.max

Size = Annotated[float, Meta(ge=0, le=LARGEST)]
Natural = Annotated[int, Meta(ge=0)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]


class Terms(Struct, frozen=True):
    """Maxima over a sum's outputs: Σ|t|, √Σt², and Σ|t| with each operand in turn set to ones."""

    abs: Size
    rss: Size
    norms: tuple[Size, ...]


class Roundings(Struct, frozen=True):
    """max |fl(x) − x| in each type."""

    f64: Size
    f32: Size
    bf16: Size


class DataSlice(Struct, frozen=True):
    path: str
    first: Count = field(name="from")
    samples: Count


class StepRecord(Struct, frozen=True):
    """How to rebuild the state of a training step."""

    warmup: Count
    total: Count
    seed: Natural
    remat: Literal["store", "recompute"]


class Figures(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a run recorded, by site. A leaf of an argument is `SITE.PATH`."""

    sites: dict[str, Size] = {}
    minima: dict[str, Size] = {}
    rounding: dict[str, Roundings] = {}
    elems: dict[str, Natural] = {}
    per_sample: dict[str, Natural] = {}
    ops: dict[str, str] = {}
    terms: dict[str, Terms] = {}

    def condition(self, site: str) -> float | None:
        """How much larger a sum would be if nothing in it cancelled."""
        terms = self.terms.get(site)
        return ratio(terms.abs, self.sites[site]) if terms and site in self.sites else None


class Envelope(Figures, frozen=True, kw_only=True, omit_defaults=True):
    """`code` and `inputs` are digests, by which an edited program or a changed file shows."""

    program: str
    entry: str
    samples: Count
    bits: Annotated[int, Meta(ge=MIN_BITS, le=MAX_BITS)]
    reference: Literal["exact", "f64"]
    measured: str
    dims: tuple[tuple[str, Annotated[int, Meta(ge=0, le=MAX_LENGTH)]], ...]
    consts: tuple[Annotated[str, Meta(pattern=rf"\A[^=]+=(?:{CONSTANT})\Z")], ...]
    seed: Natural
    remat: Literal["store", "recompute"] = "store"
    weights: str | None = None
    data: DataSlice | None = None
    step: StepRecord | None = None
    code: str | None = None
    inputs: str | None = None

    @property
    def constants(self) -> dict[str, float]:
        pairs = (text.split("=") for text in self.consts)
        return {name: constant_of(value) for name, value in pairs}


def read_envelope(path: StrPath) -> Envelope:
    value = opened(read_json(path, None), ENVELOPE, str(path), None)
    return validate(value, Envelope, f"{path} is no envelope", None)


def write_envelope(envelope: Envelope, path: StrPath) -> None:
    write_document(msgspec.to_builtins(envelope, order="sorted"), ENVELOPE, path)


def stale(reason: str) -> PreskError:
    return PreskError(None, reason, help="measure it again with `presk calibrate`")


@dataclass(frozen=True)
class Comparison:
    """`ratio` is the worst of larger over smaller magnitude, and `site` is where it occurs."""

    ratio: float
    site: str | None
    compared: int
    both_zero: int
    only_in_one: int


def compare(first: Figures, second: Figures) -> Comparison:
    pairs = {
        site: (m, second.sites[site]) for site, m in first.sites.items() if site in second.sites
    }
    ratios = {site: ratio(max(pair), min(pair)) for site, pair in pairs.items() if any(pair)}
    worst = max(sorted(ratios), key=ratios.__getitem__, default=None)
    return Comparison(
        ratio=1.0 if worst is None else ratios[worst],
        site=worst,
        compared=len(ratios),
        both_zero=len(pairs) - len(ratios),
        only_in_one=len(first.sites.keys() ^ second.sites.keys()),
    )
