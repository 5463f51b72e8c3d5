"""`presk completion`, and what a shell is offered for the value of a flag or an argument."""

from __future__ import annotations

import glob
import os
import re

import click
from click.shell_completion import BashComplete, CompletionItem, get_completion_class
from click.types import StringParamType

# The words of a metavar that stand for a file, such as `FILE` and `P.json`, and for a folder.
_FILE = re.compile(r"FILE|INPUT|SOURCE|PATH|[A-Z]+\.[a-z.]+")
_FOLDER = re.compile(r"DIR|DAY\d?")
_LITERAL = re.compile(r"[a-z][a-z0-9-]*")


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script that completes commands, flags, choices and files in a shell.

    Put `eval "$(presk completion bash)"` in ~/.bashrc, or the same for zsh in ~/.zshrc after
    `compinit`. fish reads the script from ~/.config/fish/completions/presk.fish.

    \b
      presk completion bash
      presk completion fish > presk.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    root = click.get_current_context().find_root().command
    click.echo(completer(root, {}, "presk", "_PRESK_COMPLETE").source())


class Bash(BashComplete):
    """Bash makes a word of each `=` and `@`, so `--dim D=4` arrives as four."""

    def get_completion_args(self) -> tuple[list[str], str]:
        words, incomplete = super().get_completion_args()
        joined: list[str] = []
        for word in words:
            if joined and (word == "=" or joined[-1].endswith(("=", "@"))):
                joined[-1] += word
            else:
                joined.append(word)
        if joined and joined[-1] == "@":
            return joined[:-1], f"@{incomplete}"
        if joined and joined[-1].endswith("="):
            joined[-1] = joined[-1].removesuffix("=")
        return joined, incomplete


class _Described(StringParamType):
    """Text that is completed as its metavar says: `f32|@FILE` is a word, or a path after `@`."""

    def __init__(self, metavar: str) -> None:
        self.forms = metavar.strip("[].").split("|")

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        if any(map(_FILE.fullmatch, self.forms)):
            return [CompletionItem(incomplete, type="file")]
        if any(map(_FOLDER.fullmatch, self.forms)):
            return [CompletionItem(incomplete, type="dir")]
        words = list(filter(_LITERAL.fullmatch, self.forms))
        if any(form.startswith("@") for form in self.forms) and (incomplete or not words):
            words += _marked_paths(incomplete.removeprefix("@"))
        return [CompletionItem(word) for word in words if word.startswith(incomplete)]


def _marked_paths(start: str) -> list[str]:
    """A shell's own completion of files knows no `@`."""
    paths = sorted(glob.glob(f"{glob.escape(start)}*"))
    return [f"@{path}/" if os.path.isdir(path) else f"@{path}" for path in paths]


def complete_values(command: click.Command) -> None:
    """Paths are plain text to click, because each command has its own words for a bad one."""
    for param in command.params:
        if param.type is click.STRING:
            param.type = _Described(param.metavar or str(param.name).upper())
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            complete_values(subcommand)
