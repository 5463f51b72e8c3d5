"""`presk reprice`: a recorded day under another profile."""

from __future__ import annotations

import click

from presk.cli.shared import options
from presk.cli.shared.progress import progress_bar
from presk.diag import counted
from presk.diag.text import printable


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
    from presk.api.tuning import reprice

    with progress_bar("Pricing the points") as progress:
        sweeps = reprice(file, entry, day, profile, out, progress=progress)
    for folder, sweep in sweeps.items():
        seconds = sweep.capture_seconds + sweep.cost_seconds
        counts = f"{counted(sweep.points, 'point')} priced in {seconds:.2f} s"
        click.echo(printable(f"{folder}: {counts}; {counted(sweep.changed, 'line')} changed"))
