"""The table of `--host-profile`, for `presk bench` and `presk train`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from presk.cli.shared.columns import print_columns
from presk.diag import counted

if TYPE_CHECKING:
    from presk.api.benchmarks import HostProfile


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
