"""`presk versus`: the battery of fourteen workloads."""

from __future__ import annotations

from typing import Any

import click

from presk.api.choices import METRICS, WORKLOADS
from presk.cli.main import REFUSED
from presk.cli.shared import options
from presk.cli.shared.progress import progress_bar
from presk.diag import NoDeviceError


@click.command(
    "versus",
    short_help="Check and time fourteen workloads, as JSON Lines.",
    epilog=f"The workloads are {', '.join(WORKLOADS)}.",
)
@click.argument("names", metavar="[WORKLOAD]...", nargs=-1, type=click.Choice(WORKLOADS))
@click.option(
    "--metric",
    "metrics",
    type=click.Choice(METRICS),
    metavar="NAME",
    multiple=True,
    help=f"Measure only this; may be repeated. One of {', '.join(METRICS)}.",
)
@click.option("--small", is_flag=True, help="Divide extents by 16, and long vectors by 256.")
@click.option("--no-verify", is_flag=True, help="Skip the oracle, and say so in every row.")
@options.number("--threads", options.THREADS, "Threads to compute with.  [default: all cores]")
@options.choice(
    "--math",
    ["exact", "fast"],
    "The ordinary f32 kernels (the default), or the system `presk_fast`, which is "
    "rewritten by --opt, approximates tanh, and on a GPU multiplies in TF32.",
    default="exact",
)
@options.device_option
def command(*, no_verify: bool, **flags: Any) -> None:
    """Check the named workloads, or all fourteen, against an oracle, and then time them.

    The output is JSON Lines. The exit code is 1 if a workload fails, and 3 if the device is absent.

    \b
      presk versus > presk.jsonl
      presk versus softmax stencil --metric latency_ns
      presk versus --math fast --small
    """
    from presk.api.battery import UNAVAILABLE, Meta, as_line, run_battery

    faults = []
    for record in run_battery(verify=not no_verify, stages=progress_bar, **flags):
        click.echo(as_line(record))
        if isinstance(record, Meta):
            if record.device == UNAVAILABLE:
                raise click.exceptions.Exit(NoDeviceError.exit_code)
        elif record.is_fault:
            faults.append(record)
    for row in faults:
        options.note(f"{row.workload} failed: {row.note}")
    if faults:
        raise click.exceptions.Exit(REFUSED)
