"""What `presk bench --calibrate` does and prints."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from presk.bench.calls import Workload, label_of
from presk.call.numbers import counted
from presk.cli import options, tuning, values
from presk.cli.columns import print_columns
from presk.cli.figures import sci
from presk.cli.progress import progress_bar
from presk.cli.tuning import microseconds
from presk.diag import PreskError
from presk.diag.text import printable
from presk.tune import calibration
from presk.tune.counting import Counter
from presk.tune.fit import fit
from presk.tune.machine import this_machine
from presk.tune.profile import Profile, read_profile, write_json
from presk.tune.roofline import Timed, time_launches, with_rooflines

if TYPE_CHECKING:
    from presk.api.invocation import Invocation

# The roofline has three constants.
FEWEST_KERNELS = 3
NAME_WIDTH = 48


def calibrate_rooflines(
    path: str, calls: Mapping[str, Invocation], warmup: int, repeat: int, *, as_json: bool
) -> None:
    """`calls` go by their realizations' labels, the profile's own first."""
    old, timed = _existing(path), {}
    with progress_bar("Timing the kernels") as progress:
        for done, (label, call) in enumerate(calls.items(), 1):
            timed[label] = _timed(call, warmup, repeat)
            progress(done / len(calls))
    label, call = next(iter(calls.items()))
    profile = with_rooflines(old, timed, label, this_machine(call.pipeline.options.threads))
    write_json(profile, path)
    if len(profile.kernels) < FEWEST_KERNELS:
        options.note("so few kernels do not determine a roofline; add other entries or sizes")
    if as_json:
        _print_json(profile)
    else:
        _print_rooflines(profile, timed[label])
        click.echo(printable(f"written to {path}"))


def calibrate_layouts(
    path: str,
    call: Invocation,
    warmup: int,
    repeat: int,
    *,
    as_json: bool,
    min_workers: int | None,
    load_term: str | None,
    combine: str | None,
    rules: str | None,
) -> None:
    old, running = _existing(path), this_machine(call.pipeline.options.threads)
    earlier, machine = old and old.layout, (old and old.machine_desc) or running
    counter = Counter(machine, calibration.rules_for(earlier, rules))
    with progress_bar("Timing the layouts") as progress:
        found = calibration.measure(
            call.pipeline,
            call.arguments(options.note),
            call.dims,
            counter,
            warmup=warmup,
            repeat=repeat,
            min_workers=min_workers or 1,
            progress=progress,
        )
    samples = calibration.joined(earlier, found.samples)
    model = fit(samples, counter.rules, load_term or "group", combine or "pnorm")
    # Every profile has a roofline, though one product says little about it.
    label = label_of(call.pipeline.options.realization)
    base = old or with_rooflines(None, {label: _timed(call, warmup, repeat)}, label, machine)
    profile = replace(base, machine_desc=machine, layout=model)
    write_json(profile, path)
    if as_json:
        _print_json(profile)
        return
    rows = [
        (x.layout, x.group, microseconds(x.seconds), microseconds(predicted))
        for x, predicted in zip(found.samples, model.predictions(found.samples), strict=True)
    ]
    print_columns([("layout", "group", "measured, µs", "predicted, µs"), *rows], "<<>>")
    click.echo(f"-- {counted(len(rows), 'layout')} timed, {found.skipped} ill formed at this shape")
    tuning.print_model(model)
    click.echo(printable(f"written to {path}"))


def _existing(path: str) -> Profile | None:
    tuning.require_writable(path)
    if not os.path.isfile(path) or not os.path.getsize(path):
        return None
    profile = read_profile(path)
    if difference := profile.foreign():
        message = f"{path} is another machine's profile, and their times do not mix: {difference}"
        raise PreskError(None, message, help="calibrate into a new file")
    return profile


def _timed(call: Invocation, warmup: int, repeat: int) -> Timed:
    workload = Workload.of(call.pipeline, call.arguments(), call.dims)
    # Timing the launches makes one call first in any case.
    for _ in range(warmup - 1):
        workload()
    return time_launches(workload, repeat)


def _print_json(profile: Profile) -> None:
    from msgspec import to_builtins

    click.echo(values.json_line(to_builtins(profile)))


def _print_rooflines(profile: Profile, timed: Timed) -> None:
    line = profile.roofline(profile.dtype)
    rows = [
        (
            x.name if len(x.name) <= NAME_WIDTH else x.name[: NAME_WIDTH - 1] + "…",
            *(f"{x.work:,}", f"{x.bytes:,}"),
            *map(microseconds, (x.seconds, line.seconds(x.work, x.bytes))),
        )
        for x in profile.kernels
    ]
    print_columns([("kernel", "work", "bytes", "measured, µs", "predicted, µs"), *rows], "<>>>>")
    lines = {label: profile.roofline(label) for label in (profile.dtype, *profile.others)}
    fits = [(k, sci(x.pi, 3), sci(x.beta, 3), microseconds(x.launch)) for k, x in lines.items()]
    print_columns([("realization", "π, operations/s", "β, bytes/s", "λ, µs"), *fits], "<>>>")
    ranks = profile.spearman
    click.echo(
        f"\nSpearman with the times: counts {ranks.counts:.3f}, work {ranks.work:.3f}, "
        f"roofline {ranks.roofline:.3f}\n"
        f"-- a call: {counted(sum(timed.launches), 'launch', 'launches')}, whose kernels take "
        f"{microseconds(timed.kernel_seconds)} of its {microseconds(timed.call_seconds)} µs"
    )
