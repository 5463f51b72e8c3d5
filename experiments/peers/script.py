"""The command line of a peer, which has the flags and the output of `presk versus`."""

import ctypes
import platform

import click

from presk.backends.cpu.native import usable_cores
from presk.cli.versus import battery_options, print_battery

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory():
    """A result in fresh pages can cost more than computing it. Presk reuses its results' memory, so
    the peers get the same from the allocator."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)


def script(systems):
    """`systems` maps each name to the function that makes that peer for a number of threads."""

    @click.command()
    @click.option("--system", type=click.Choice(list(systems)), default=next(iter(systems)))
    @battery_options
    def main(system, threads, **chosen):
        """Check and time the named workloads, or all fourteen, and print JSON Lines."""
        keep_freed_memory()
        print_battery(systems[system](threads or usable_cores()), **chosen)

    main()
