"""`presk cache`: the size of the build cache, and clearing it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from presk.cli.shared.options import note
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.backends.cpu.eviction import Usage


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
    from presk.backends.cpu import eviction, folders

    home = folders.kernel_folder()
    if clear:
        eviction.clear(home)
    used = eviction.usage(home)
    if used.temporary:
        note(folders.not_kept())
    click.echo(summary(used))


def summary(used: Usage) -> str:
    from presk.data.room import amount
    from presk.diag import counted

    room = f"{amount(used.bytes)} of {amount(used.limit)}"
    return f"{printable(used.folder)}: {counted(used.kernels, 'kernel')}, {room}"
