"""Calibrating into a profile's file. Each run adds to what earlier ones measured."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable

from msgspec.structs import replace

from presk.analysis.lab.bench.calls import Workload, label_of
from presk.analysis.lab.tune import samples
from presk.analysis.lab.tune.counting import Counter
from presk.analysis.lab.tune.fit import fit
from presk.analysis.lab.tune.machine import this_machine
from presk.analysis.lab.tune.model import COMBINES, LOAD_TERMS
from presk.analysis.lab.tune.profile import Profile, read_profile, write_profile
from presk.analysis.lab.tune.roofline import Timed, time_launches, with_rooflines
from presk.data.files import StrPath
from presk.data.inputs import release
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import natural, one_of
from presk.running.invocation import Invocation


def calibrate_rooflines(
    path: StrPath,
    call: Invocation,
    others: Iterable[Realization],
    warmup: int,
    repeat: int,
    progress: Progress = ignore,
) -> tuple[Profile, Timed]:
    """A roofline for each realization. The call's is the profile's own, and is returned."""
    old, timed, options = _existing(path), dict[str, Timed](), call.options
    chosen = {label_of(options.realization): options}
    for realization in others:
        other = dataclasses.replace(options, realization=realization, plan=None)
        chosen.setdefault(label_of(realization), other)
    for label, other in chosen.items():
        timed[label] = _timed(call.under(other) if timed else call, warmup, repeat)
        progress(len(timed) / len(chosen))
    label = next(iter(timed))
    profile = with_rooflines(old, timed, label, this_machine(options.threads))
    write_profile(profile, path)
    return profile, timed[label]


def calibrate_layouts(
    path: StrPath,
    call: Invocation,
    *,
    warmup: int = 1,
    repeat: int = 5,
    min_workers: int = 1,
    load_term: str = "group",
    combine: str = "pnorm",
    rules: str | None = None,
    progress: Progress = ignore,
) -> tuple[Profile, samples.Sampled]:
    """Adds the samples of the call's one product, and fits the layout model to all of them."""
    one_of(load_term, option("load_term"), LOAD_TERMS)
    one_of(combine, option("combine"), COMBINES)
    old, options = _existing(path), call.pipeline.options
    earlier = old.layout if old else None
    machine = (old and old.machine_desc) or this_machine(options.threads)
    counter = Counter(machine, samples.rules_for(earlier, rules))
    # Every profile has a roofline, though one product says little about it.
    if old is None:
        label = label_of(options.realization)
        old = with_rooflines(None, {label: _timed(call, warmup, repeat)}, label, machine)
    sampled = samples.measure(
        call,
        counter,
        warmup=natural(warmup, option("warmup")),
        repeat=natural(repeat, option("repeat"), least=1),
        min_workers=natural(min_workers, option("min_workers"), least=1),
        progress=progress,
    )
    model = fit(samples.joined(earlier, sampled.samples), counter.rules, load_term, combine)
    profile = replace(old, machine_desc=machine, layout=model)
    write_profile(profile, path)
    return profile, sampled


def _existing(path: StrPath) -> Profile | None:
    if not os.path.isfile(path) or not os.path.getsize(path):
        return None
    profile = read_profile(path)
    release(path)
    if difference := profile.foreign():
        message = f"{path} is another machine's profile, and their times do not mix: {difference}"
        raise PreskError(None, message, help="calibrate into a new file")
    return profile


def _timed(call: Invocation, warmup: int, repeat: int) -> Timed:
    workload = Workload.of(call.pipeline, call.args, call.dims)
    # Timing the launches makes one call first in any case.
    for _ in range(natural(warmup, option("warmup")) - 1):
        workload()
    return time_launches(workload, natural(repeat, option("repeat"), least=1))
