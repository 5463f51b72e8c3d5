"""The command line of a peer, which has the flags and the output of `presk versus`."""

import ctypes
import platform

import click

import presk
from presk.api.battery import UNAVAILABLE, Meta, Row, as_line, run_battery, usable_cores
from presk.api.choices import METRICS, WORKLOADS

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory():
    """A result in fresh pages can cost more than computing it. Presk reuses its results' memory, so
    the peers get the same from the allocator."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)


def script(systems, on_gpu=None):
    """`systems` maps each name to the function that makes that peer for a number of threads.

    `on_gpu` has those that run on a GPU. Such a function gives the reason if there is none.
    """
    known = {"cpu": systems, "cuda": on_gpu}
    devices = [device for device in known if known[device]]
    systems = known[devices[0]]

    @click.command()
    @click.option("--system", type=click.Choice(list(systems)), default=next(iter(systems)))
    @click.argument("names", metavar="[WORKLOAD]...", nargs=-1, type=click.Choice(WORKLOADS))
    @click.option("--metric", "metrics", type=click.Choice(METRICS), multiple=True)
    @click.option("--small", is_flag=True, help="Shrink the workloads.")
    @click.option("--no-verify", is_flag=True, help="Skip the oracle.")
    @click.option("--threads", type=click.IntRange(1, 1024), help="[default: all cores]")
    @click.option("--device", type=click.Choice(devices), default=devices[0])
    def main(system, device, threads, no_verify, **chosen):
        """Check and time the named workloads, or all fourteen, and print JSON Lines."""
        keep_freed_memory()
        if device != "cpu" and threads:
            raise click.UsageError("--threads is for the CPU")
        make, faults = known[device][system], []
        if isinstance(peer := make(threads or usable_cores()) if device == "cpu" else make(), str):
            click.echo(as_line(Meta(system, UNAVAILABLE, peer)))
            raise click.exceptions.Exit(presk.NoDeviceError.exit_code)
        for record in run_battery(peer=peer, verify=not no_verify, **chosen):
            click.echo(as_line(record))
            if isinstance(record, Row) and record.is_fault:
                faults.append(f"{record.workload} failed: {record.note}")
        if faults:
            raise click.ClickException("\n".join(faults))

    main()
