"""`presk reprice`: a recorded day under another profile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from presk.cli.shared import options, tuning
from presk.cli.shared.progress import progress_bar
from presk.diag import counted
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.analysis.lab.tune.sweeps import Sweep
    from presk.running.pipeline import Pipeline


@click.command("reprice")
@options.file_argument
@click.option("--entry", metavar="ENTRY", required=True, help="Whose sweeps to price again.")
@click.option("--day", metavar="DAY", required=True, help="A sweep's folder, or a folder of them.")
@click.option("--profile", metavar="P.json", required=True, help="The model to predict with.")
@click.option("--out", metavar="DIR", required=True, help="Where the new day goes.")
@options.seed_option
def command(*, file: str, entry: str, day: str, profile: str, out: str, seed: int) -> None:
    """Copy a day of `presk autotune` with the predictions of another profile, for `presk rank`.

    Nothing is measured. Only shapes are read, so --seed changes no prediction.

    \b
      presk reprice gemm.psk --entry gemm --day monday --profile sum.json --out monday-sum
    """
    from presk.analysis.lab.tune.profile import load_profile
    from presk.analysis.lab.tune.reprice import reprice

    def reopen(sweep: Sweep) -> tuple[Pipeline, Mapping[str, int]]:
        flags = {"mode": sweep.mode, "remat": sweep.remat, "opt": sweep.opt}
        call = tuning.call_of(
            file,
            entry,
            sweep.dims,
            sweep.consts,
            seed,
            quiet=True,
            realize=sweep.realization,
            **flags,
        )
        return call.pipeline, call.dims

    machine = load_profile(profile, options.note)
    with progress_bar("Pricing the points") as progress:
        found = reprice(day, entry, reopen, machine, profile, out, progress)
    for folder, each in found.items():
        seconds = each.capture_seconds + each.cost_seconds
        counts = f"{counted(each.points, 'point')} priced in {seconds:.2f} s"
        click.echo(printable(f"{folder}: {counts}; {counted(each.changed, 'line')} changed"))
