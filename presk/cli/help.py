"""`presk help COMMAND`, another way to write `presk COMMAND --help`."""

from __future__ import annotations

import click


@click.command("help")
@click.argument("names", metavar="[COMMAND]...", nargs=-1)
def command(names: tuple[str, ...]) -> None:
    """Explain a command and its flags, or list the commands.

    \b
      presk help run
      presk help data pack
    """
    context = click.get_current_context().find_root()
    for name in names:
        if not isinstance(context.command, click.Group):
            raise click.UsageError(f"`{context.command_path}` has no command named {name!r}")
        _, named, _ = context.command.resolve_command(context, [name])
        assert named is not None
        context = click.Context(named, context, name, **named.context_settings)
    click.echo(context.get_help())
