"""The flags that choose a run's optimizer, as the keywords of the API."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import click

from presk.cli.shared import options
from presk.diag import PreskError

Command = Callable[..., Any]


def parse_setting(text: str) -> tuple[str, Any]:
    """A `FIELD=VALUE` of `--set`, as an item of `optimizer`."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise PreskError(None, f"`--set {text}` is not FIELD=VALUE, as in `--set lr=3e-4`")
    if name == "grad_clip" and value.lower() == "none":
        return name, None
    try:
        parts = value.replace("\N{MINUS SIGN}", "-").strip("()[]").split(",")
        numbers = tuple(map(float, parts))
    except ValueError:
        return name, value
    return name, numbers[0] if len(numbers) == 1 else numbers


def _fields(_context: click.Context, _flag: click.Parameter, texts: Sequence[str]) -> Any:
    return dict(map(parse_setting, texts)) or None


def _groups(_context: click.Context, _flag: click.Parameter, texts: Sequence[str]) -> Any:
    groups: dict[str, dict[str, Any]] = {}
    for text in texts:
        pattern, _, setting = text.partition(":")
        if "=" not in setting:
            message = (
                f"`--group {text}` is not PATTERN:FIELD=VALUE, as in `--group 'head.*:lr=0.01'`"
            )
            raise PreskError(None, message)
        groups.setdefault(pattern.strip(), {}).update([parse_setting(setting)])
    return groups or None


_OPTIONS = (
    click.option(
        "--set",
        "optimizer",
        metavar="FIELD=VALUE",
        multiple=True,
        callback=_fields,
        help="Replace a field of the optimizer, such as kind, lr, weight_decay or schedule.",
    ),
    click.option(
        "--group",
        "groups",
        metavar="PATTERN:FIELD=VALUE",
        multiple=True,
        callback=_groups,
        help="The same for some parameters, in place of the block's groups.",
    ),
    click.option(
        "--ema", type=float, metavar="D", help="Keep averaged weights, of which a step retains D."
    ),
    options.choice(
        "--adamw",
        ["direct", "folded64", "folded32"],
        "Correct the bias of AdamW's moments in the update (the default), or fold that into two "
        "scalars computed in f64 or f32.",
        default="direct",
    ),
)


def optimizer_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


loss_scale_options = options.group(
    click.option(
        "--loss-scale",
        type=float,
        metavar="S",
        help="Scale the loss by this power of two at first, or with 0 not at all. A step that "
        "overflows is skipped, and halves it.  [default: 65536 under autocast-f16]",
    ),
    options.number(
        "--loss-scale-every",
        options.POSITIVE,
        "Double the scale after so many updates in a row.  [default: 2000]",
    ),
)
