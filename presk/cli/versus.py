"""`presk versus`: the battery of fourteen workloads. Its flags also serve the peers' scripts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from presk.analysis.lab.versus.names import EXACT, FAST, SAMPLES, WORKLOADS
from presk.cli.main import REFUSED
from presk.cli.shared.options import Command, note
from presk.cli.shared.progress import progress_bar
from presk.running.call.numbers import MAX_THREADS

if TYPE_CHECKING:
    from presk.analysis.lab.versus.battery import System

NO_DEVICE = 3

_FLAGS = (
    click.argument("names", metavar="[WORKLOAD]...", nargs=-1, type=click.Choice(WORKLOADS)),
    click.option(
        "--metric",
        "metrics",
        type=click.Choice(list(SAMPLES)),
        metavar="NAME",
        multiple=True,
        help=f"Measure only this; may be repeated. One of {', '.join(SAMPLES)}.",
    ),
    click.option("--small", is_flag=True, help="Divide extents by 16, and long vectors by 256."),
    click.option("--no-verify", is_flag=True, help="Skip the oracle, and say so in every row."),
    click.option(
        "--threads",
        type=click.IntRange(1, MAX_THREADS),
        metavar="N",
        help="Threads to compute with.  [default: all cores]",
    ),
)


def battery_options(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def print_battery(
    system: System, *, names: Sequence[str], metrics: Sequence[str], small: bool, no_verify: bool
) -> None:
    """Prints each workload's rows as soon as it ends, and exits with 1 if any has failed."""
    from presk.analysis.lab.versus.battery import measure
    from presk.analysis.lab.versus.rows import as_line
    from presk.analysis.lab.versus.workloads import workloads

    click.echo(as_line(system.meta))
    known, chosen = workloads(small=small), list(dict.fromkeys(names or WORKLOADS))
    faults = []
    for done, name in enumerate(chosen):
        # The bar is gone before the rows are printed, since both may go to one terminal.
        with progress_bar(f"Timing {name}, {done + 1} of {len(chosen)}") as progress:
            rows = measure(system, known[name], metrics or SAMPLES, progress, verify=not no_verify)
        click.echo("".join(f"{as_line(row)}\n" for row in rows), nl=False)
        faults += [row for row in rows if row.is_fault]
    for row in faults:
        note(f"{row.workload} failed: {row.note}")
    if faults:
        raise click.exceptions.Exit(REFUSED)


@click.command(
    "versus",
    short_help="Check and time fourteen workloads, as JSON Lines.",
    epilog=f"The workloads are {', '.join(WORKLOADS)}.",
)
@battery_options
@click.option(
    "--math",
    type=click.Choice(["exact", "fast"]),
    default="exact",
    help="The ordinary f32 kernels (the default), or the system `presk_fast`, which is "
    "rewritten by --opt and approximates tanh.",
)
@click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Only `cpu` is built."
)
def command(
    *,
    names: tuple[str, ...],
    metrics: tuple[str, ...],
    small: bool,
    no_verify: bool,
    threads: int | None,
    math: str,
    device: str,
) -> None:
    """Check the named workloads, or all fourteen, against an oracle, and then time them.

    The output is JSON Lines. The exit code is 1 if a workload fails, and 3 if the device is absent.

    \b
      presk versus > presk.jsonl
      presk versus softmax stencil --metric latency_ns
      presk versus --math fast --small
    """
    from presk.analysis.lab.versus.ours import Presk
    from presk.analysis.lab.versus.rows import UNAVAILABLE, Meta, as_line

    fast = math == "fast"
    if device != "cpu":
        reason = "the CUDA backend is not built: Presk runs on the CPU"
        click.echo(as_line(Meta(FAST if fast else EXACT, UNAVAILABLE, reason)))
        raise click.exceptions.Exit(NO_DEVICE)
    system = Presk(fast, threads)
    print_battery(system, names=names, metrics=metrics, small=small, no_verify=no_verify)
