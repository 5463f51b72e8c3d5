"""`presk cache`: the size of the build cache, and clearing it."""

from __future__ import annotations

import click

from presk.diag.text import printable


@click.command("cache")
@click.option("--clear", is_flag=True, help="Remove every built kernel first.")
def command(clear: bool) -> None:
    """Show where built kernels are kept, and how much room they take.

    PRESK_CACHE sets the folder, and PRESK_CACHE_MB the limit, past which the kernels longest
    unused are removed. Clearing is safe while other processes run.

    \b
      presk cache
      presk cache --clear
    """
    from presk.api import cache

    if clear:
        cache.clear()
    click.echo(printable(cache.summary(cache.usage())))
