"""`presk bench --calibrate`."""

from __future__ import annotations

from typing import Any

import click

from presk.api import Invocation
from presk.api.reports.figures import json_line, sci
from presk.api.tuning import Profile, Timed, measure_layouts, measure_rooflines, profile_record
from presk.cli.shared import options, tuning
from presk.cli.shared.columns import print_columns
from presk.cli.shared.progress import progress_bar
from presk.cli.shared.tuning import microseconds
from presk.diag import counted
from presk.diag.text import printable


def rooflines(path: str, call: Invocation, *, as_json: bool, **flags: Any) -> None:
    with progress_bar("Timing the kernels") as progress:
        profile, timed = measure_rooflines(
            call, path, progress=progress, note=options.note, **flags
        )
    if as_json:
        _print_json(profile)
    else:
        _print_rooflines(profile, timed)
        click.echo(printable(f"written to {path}"))


def layouts(path: str, call: Invocation, *, as_json: bool, **flags: Any) -> None:
    with progress_bar("Timing the layouts") as progress:
        profile, sampled = measure_layouts(call, path, progress=progress, **flags)
    if as_json:
        _print_json(profile)
        return
    model = profile.model()
    rows = [
        (x.layout, x.group, microseconds(x.seconds), microseconds(predicted))
        for x, predicted in zip(sampled.samples, model.predictions(sampled.samples), strict=True)
    ]
    print_columns([("layout", "group", "measured, µs", "predicted, µs"), *rows], "<<>>")
    click.echo(
        f"-- {counted(len(rows), 'layout')} timed, {sampled.skipped} ill formed at this shape"
    )
    tuning.print_model(model)
    click.echo(printable(f"written to {path}"))


def _print_json(profile: Profile) -> None:
    click.echo(json_line(profile_record(profile)))


def _print_rooflines(profile: Profile, timed: Timed) -> None:
    line = profile.roofline(profile.dtype)
    rows = [
        (
            tuning.brief(x.name),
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
