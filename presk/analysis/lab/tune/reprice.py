"""Copies a day's sweeps with another profile's predictions beside the measured times."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import msgspec

from presk.analysis.lab.tune import sweeps
from presk.analysis.lab.tune.machine import this_machine
from presk.analysis.lab.tune.model import seconds_of
from presk.analysis.lab.tune.pricing import Pricer
from presk.analysis.lab.tune.profile import Profile
from presk.analysis.lab.tune.sweeps import Line, Recorded, Sweep
from presk.backends.cpu.layout.decisions import IllFormedError
from presk.backends.cpu.layout.plan_file import read_layout
from presk.backends.cpu.layout.rules import check_lengths, completed
from presk.data.files import StrPath, atomic_write, together
from presk.data.inputs import release
from presk.data.json_input import read_json, read_json_text
from presk.data.listeners import Progress, ignore
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.diag.text import read_bytes
from presk.running.call.nests import nests_of
from presk.running.pipeline import Pipeline

# Makes the call that a sweep recorded, from the program.
Reopen = Callable[[Sweep], tuple[Pipeline, Mapping[str, int]]]


@dataclass(frozen=True)
class Repriced:
    """One sweep's record. `changed` lines have another prediction than they had."""

    profile: str
    u: float
    points: int
    changed: int
    capture_seconds: float
    cost_seconds: float


def reprice(
    day: StrPath,
    entry: str,
    reopen: Reopen,
    profile: Profile,
    name: str,
    out: StrPath,
    progress: Progress = ignore,
) -> dict[Path, Repriced]:
    """By the folders written. Nothing is written unless every point can be priced."""
    profile.model()
    source, target = Path(day), Path(out)
    if target.resolve().is_relative_to(source.resolve()):
        raise PreskError(
            None,
            f"{option('out')} must lie outside {option('day')}, whose measurements it would spoil",
        )
    recorded = sweeps.read_sweeps(day)
    wanted = [measured for measured in recorded if measured.sweep.entry == entry]
    if not wanted:
        entries = ", ".join(dict.fromkeys(measured.sweep.entry for measured in recorded))
        raise PreskError(None, f"{source} has no sweep of `{entry}`, only of {entries}")

    files: dict[Path, bytes] = {}
    repriced = {}
    for done, measured in enumerate(wanted, 1):
        folder = target / measured.folder.relative_to(source)
        _require_free(folder, measured.sweep)
        own, repriced[folder] = _sweep(measured, reopen, profile, name)
        for above in (measured.folder, *measured.folder.parents):
            if above.is_relative_to(source) and (path := above / sweeps.STAMPS).exists():
                files[target / path.relative_to(source)] = read_bytes(path)
        files |= {folder / file: content for file, content in own.items()}
        progress(done / len(wanted))
    with together(target):
        for path, content in files.items():
            with atomic_write(path) as file:
                file.write(content)
    return repriced


def _require_free(folder: Path, sweep: Sweep) -> None:
    """An earlier repricing of the same sweep may be written over, but no measurement."""
    if os.path.exists(path := folder / sweeps.SWEEP):
        there = read_json(path, Code.E9004)
        names = ("entry", "config", "identity")
        release(path)
        is_repriced = isinstance(there, dict) and "repriced" in there
        if is_repriced and all(there.get(name, "") == getattr(sweep, name) for name in names):
            return
    elif not os.path.exists(folder / sweeps.JOURNAL):
        return
    raise PreskError(None, f"{folder} holds another sweep, which {option('out')} would write over")


def _sweep(
    recorded: Recorded, reopen: Reopen, profile: Profile, name: str
) -> tuple[dict[str, bytes], Repriced]:
    start, machine = perf_counter(), recorded.sweep.machine or this_machine()
    nests = {(x.site, x.shape, str(x.dtype)): x for x in nests_of(*reopen(recorded.sweep))}
    pricer, captured, changed = Pricer(profile, machine), perf_counter(), 0

    def priced(line: Line, text: str) -> bytes:
        nonlocal changed
        if (nest := nests.get(line.subject)) is None:
            message = f"the entry does not launch `{line.nest}` at {line.shape} in {line.dtype}"
            raise PreskError(Code.E7002, message, notes=[f"{recorded.folder} has its points"])
        stated = read_layout(line.layout)
        try:
            layout = completed(stated, nest.geometry, machine.vector_bytes)
            check_lengths(layout, nest.geometry, machine.workers)
            kernels = pricer.kernels(nest, layout)
        except IllFormedError as error:
            raise error.at(line.nest, stated) from None
        changed += seconds_of(kernels) != line.predicted
        return with_members(text, {"predicted": seconds_of(kernels), "kernels": kernels}) + b"\n"

    files = {}
    for file, lines in recorded.files.items():
        texts = sweeps.texts_of(recorded.folder / file).values()
        files[file] = b"".join(map(priced, lines, texts))
    seconds = captured - start, perf_counter() - captured
    repriced = Repriced(name, pricer.model.u, recorded.sweep.points, changed, *seconds)
    summary = read_json_text(recorded.folder / sweeps.SWEEP, Code.E9004)
    changes = {"u": repriced.u, "repriced": repriced}
    files[sweeps.SWEEP] = msgspec.json.format(with_members(summary, changes)) + b"\n"
    return files, repriced


def with_members(text: str, members: Mapping[str, object]) -> bytes:
    """A JSON object with these members replaced or added. The others keep their digits."""
    try:
        kept = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError as error:
        raise PreskError(Code.E9004, f"a sweep's record is not plain JSON: {error}") from None
    return msgspec.json.encode({**kept, **members})
