"""The command line of a peer, which has the flags and the output of `presk versus`."""

import click

from presk.cli.versus import battery_options, print_battery
from presk.runtime.native import usable_cores


def script(systems):
    """`systems` maps each name to the function that makes that peer for a number of threads."""

    @click.command()
    @click.option("--system", type=click.Choice(list(systems)), default=next(iter(systems)))
    @battery_options
    def main(system, threads, **chosen):
        """Check and time the named workloads, or all fourteen, and print JSON Lines."""
        print_battery(systems[system](threads or usable_cores()), **chosen)

    main()
