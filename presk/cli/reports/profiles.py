"""What `presk bench --calibrate` does and prints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from presk.analysis.lab.tune.calibrate import calibrate_layouts, calibrate_rooflines
from presk.analysis.lab.tune.profile import Profile
from presk.analysis.lab.tune.roofline import Timed
from presk.analysis.lab.tune.sweeper import Job
from presk.api.reports.figures import sci
from presk.cli.shared import options, tuning
from presk.cli.shared.columns import print_columns
from presk.cli.shared.progress import progress_bar
from presk.cli.shared.tuning import microseconds
from presk.diag import counted
from presk.diag.text import printable
from presk.language.notation.records import json_line
from presk.lowering.realize.documents import PROFILE, versioned

if TYPE_CHECKING:
    from presk.running.invocation import Invocation

# The roofline has three constants.
FEWEST_KERNELS = 3


def rooflines(
    path: str, calls: Mapping[str, Invocation], warmup: int, repeat: int, *, as_json: bool
) -> None:
    """`calls` go by their realizations' labels, the profile's own first."""
    tuning.require_writable(path)
    jobs = (Job(call.pipeline, call.dims, {}, call.arguments()) for call in calls.values())
    with progress_bar("Timing the kernels") as progress:
        found = calibrate_rooflines(path, jobs, warmup, repeat, lambda n: progress(n / len(calls)))
    profile, timed = found
    if len(profile.kernels) < FEWEST_KERNELS:
        options.note("so few kernels do not determine a roofline; add other entries or sizes")
    if as_json:
        _print_json(profile)
    else:
        _print_rooflines(profile, timed)
        click.echo(printable(f"written to {path}"))


def layouts(path: str, call: Invocation, *, as_json: bool, **flags: Any) -> None:
    tuning.require_writable(path)
    job = Job(call.pipeline, call.dims, {}, call.arguments(options.note))
    given = {name: value for name, value in flags.items() if value is not None}
    with progress_bar("Timing the layouts") as progress:
        profile, found = calibrate_layouts(path, job, progress=progress, **given)
    if as_json:
        _print_json(profile)
        return
    model = profile.model()
    rows = [
        (x.layout, x.group, microseconds(x.seconds), microseconds(predicted))
        for x, predicted in zip(found.samples, model.predictions(found.samples), strict=True)
    ]
    print_columns([("layout", "group", "measured, µs", "predicted, µs"), *rows], "<<>>")
    click.echo(f"-- {counted(len(rows), 'layout')} timed, {found.skipped} ill formed at this shape")
    tuning.print_model(model)
    click.echo(printable(f"written to {path}"))


def _print_json(profile: Profile) -> None:
    click.echo(json_line(versioned(profile, PROFILE)))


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
