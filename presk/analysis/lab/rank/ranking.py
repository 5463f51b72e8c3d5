"""Reads the days, chooses each statement's subjects, and gathers the report."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from presk.analysis.lab.rank import statements
from presk.analysis.lab.rank.nests import CLASSES, MOST_ALIKE, RankedNest, Tally, join, subject_of
from presk.analysis.lab.rank.statements import Statement
from presk.analysis.lab.tune.commits import require_descent
from presk.analysis.lab.tune.sweeps import Recorded, read_sweeps
from presk.data.files import StrPath
from presk.diag import PreskError

USUAL_ENTRY, USUAL_CONFIG, USUAL_TYPE = "SelfAttention.apply", "B=16,T=256", "f32"
GEMM, GEMM_CONFIG = "gemm", "N=1024"


@dataclass(frozen=True)
class Ranking:
    """M and O are about `entry` at `at` in `dtype`. `notes` name what the days lack."""

    folders: tuple[str, str]
    days: tuple[tuple[Recorded, ...], tuple[Recorded, ...]]
    entry: str
    at: str
    dtype: str
    nests: tuple[RankedNest, ...]
    statements: tuple[Statement, ...]
    notes: tuple[str, ...]

    @property
    def tally(self) -> Tally:
        return sum((nest.tally for nest in self.nests), Tally())

    @property
    def classes(self) -> dict[str, Tally]:
        """Over all nests, for each decision that has a close pair."""
        sums = {x: sum((nest.tally_of(x) for nest in self.nests), Tally()) for x in CLASSES}
        return {name: tally for name, tally in sums.items() if tally.close}


def rank(
    day1: StrPath,
    day2: StrPath,
    *,
    check: StrPath | None = None,
    frozen: str | None = None,
    entry: str | None = None,
    at: str | None = None,
    dtype: str | None = None,
    gemm: str = GEMM,
    gemm_at: str = GEMM_CONFIG,
) -> Ranking:
    """A subject that is not given is the usual one, or if the days lack that, their slowest."""
    for day in (day1, day2) if frozen is not None else ():
        require_descent(Path(day), str(frozen))
    first, second = read_sweeps(day1), read_sweeps(day2)
    checks = () if check is None else read_sweeps(check)
    nests = tuple(join(first, second))

    by_time = sorted(nests, key=lambda x: (x.first.entry == gemm, -x.best.seconds))
    entries = [x.first.entry for x in by_time] or [first[0].sweep.entry]
    entry = entry or (USUAL_ENTRY if USUAL_ENTRY in entries else entries[0])
    own = [x for x in by_time if x.first.entry == entry]
    if at is None:
        at = own[0].first.config if own and not _at(own, USUAL_CONFIG) else USUAL_CONFIG
    types = [x.first.dtype for x in _at(own, at)] or [USUAL_TYPE]
    dtype = dtype or (USUAL_TYPE if USUAL_TYPE in types else types[0])

    def subjects(entry: str, config: str, dtype: str) -> list[RankedNest]:
        return _at([x for x in nests if (x.first.entry, x.first.dtype) == (entry, dtype)], config)

    chosen = subjects(entry, at, dtype)
    verdicts = (
        statements.same_bits(first, second, checks),
        statements.ordering(chosen),
        statements.decision_cost((first, second), entry),
        statements.picks(chosen),
        statements.gain(subjects(gemm, gemm_at, "f32")),
        statements.hybrid(nests),
    )
    notes = [*_gaps(first, second)]
    notes += [
        f"{x.name} has over {MOST_ALIKE} values of one decision, so those pairs are a sample."
        for x in nests
        if not x.has_all_pairs
    ]
    if nests and not chosen:
        held = dict.fromkeys(_subject(x.first.entry, x.first.config, x.first.dtype) for x in nests)
        notes.append(f"The days lack {_subject(entry, at, dtype)}. They have {'; '.join(held)}.")
    if os.path.samefile(day1, day2):
        notes.insert(0, "Both days are one folder, so each pair rests on a single measurement.")
    folders = os.fspath(day1), os.fspath(day2)
    return Ranking(folders, (first, second), entry, at, dtype, nests, verdicts, tuple(notes))


def _subject(entry: str, config: str, dtype: str) -> str:
    return f"{entry} at {config or 'its only size'} in {dtype}"


def _at(nests: Sequence[RankedNest], config: str) -> list[RankedNest]:
    """Those of exactly this configuration, or else of each that includes it."""
    if not re.fullmatch(r"(\s*[^\s=,]+\s*=\s*[0-9]+\s*(,|$))*", config):
        raise PreskError(None, f"a configuration reads like `B=16,T=256`, not `{config}`")

    def parts(text: str) -> set[str]:
        return set(filter(None, "".join(text.split()).split(",")))

    exact = [nest for nest in nests if parts(config) == parts(nest.first.config)]
    return exact or [nest for nest in nests if parts(config) <= parts(nest.first.config)]


def _gaps(first: Sequence[Recorded], second: Sequence[Recorded]) -> Iterator[str]:
    for own, other, name in ((first, second, "second"), (second, first, "first")):
        there = {(subject_of(x), x.key) for record in other for x in record.lines if x.timed}
        for record in own:
            lost = sum((subject_of(line), line.key) not in there for line in record.lines)
            if not record.sweep.timed:
                yield f"The sweep in {record.folder} is not timed, so it counts for L alone."
            elif lost:
                counts = f"{lost:,} of the {len(record.lines):,} lines in {record.folder}"
                yield f"The {name} day did not time {counts}, which are left out."
    for record in first:
        if record.sweep.timed and (unpriced := sum(not line.predicted for line in record.lines)):
            yield f"{unpriced:,} lines in {record.folder} have no prediction, and are in no pair."
    machines = {record.sweep.machine for record in (*first, *second)}
    if len(machines) > 1:
        yield "The sweeps were not all measured on one kind of machine with one number of workers."
