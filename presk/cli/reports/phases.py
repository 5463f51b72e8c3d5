"""The table of `--host-profile`, for `presk bench` and `presk train`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from presk.cli.shared.columns import print_columns
from presk.cli.shared.options import note
from presk.diag import counted

if TYPE_CHECKING:
    from presk.analysis.lab.bench.phases import HostProfile, Tally
    from presk.running.train.trainer import Trainer


def print_phases(profile: HostProfile, unit: str, *, err: bool = False) -> None:
    rows = [("group", "phase", f"ms a {unit}", "share", "MB", "regions")]
    rows += [
        (
            phase.group,
            phase.name,
            f"{1e3 * phase.seconds:.4f}",
            f"{phase.seconds / profile.seconds:.1%}",
            f"{phase.bytes / 1e6:.3f}",
            f"{phase.regions:,.0f}",
        )
        for phase in profile.phases
    ]
    print_columns(rows, "<<>>>>", err=err)
    inside, launches = profile.in_launches, counted(round(profile.launches), "launch", "launches")
    click.echo(
        f"\nA {unit} has {profile.faults:,.1f} minor page faults and {launches}, "
        f"{profile.divided:,.0f} of them divided, on {counted(profile.threads, 'thread')}.\n"
        f"Launches take {1e3 * inside:.4f} ms, "
        f"and the host {1e3 * (profile.seconds - inside):.4f} ms.",
        err=err,
    )


def watch_steps(trainer: Trainer) -> Tally:
    """The first step touches its memory for the first time, so it is left out."""
    from presk.analysis.lab.bench.phases import Tally

    tally, dims = Tally(), trainer.plan.dims
    trainer.watch = lambda call: tally.watched(call, dims) if trainer.log else call
    return tally


def print_steps(tally: Tally, trainer: Trainer) -> None:
    if seconds := [record["ms"] / 1e3 for record in trainer.log[1:]]:
        print_phases(tally.profile(seconds), "step", err=True)
    else:
        note("--host-profile leaves the first step out, so it needs two or more")
