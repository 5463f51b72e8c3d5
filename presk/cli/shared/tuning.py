"""What the commands that calibrate, plan and sweep have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from presk.api.options import CHOICES
from presk.api.reports.figures import sci
from presk.cli.main import report
from presk.cli.shared import options
from presk.cli.shared.columns import print_columns

if TYPE_CHECKING:
    from presk.api import Invocation
    from presk.api.tuning import Model, Tried

CELL_WIDTH = 48

load_term_option = options.choice(
    "--load-term",
    ["group", "machine", "none"],
    "A rate of loads for each group, one for all, or no such term.  [default: group]",
)
combine_option = options.choice(
    "--combine", ["pnorm", "max", "sum"], "How the model's terms overlap.  [default: pnorm]"
)
rules_option = click.option(
    "--rules",
    metavar="RULES",
    help="How to count: `none`, or among lines, shared, overhead, latency, live, sets, pages, "
    "tiles, routines and warm.  [default: the profile's, or all but latency]",
)

# The flags that name an entry's nests and their space.
subject_options = options.group(
    options.file_argument,
    click.option("--entry", metavar="ENTRY", required=True, help="The function to lay out."),
    options.dim_option,
    options.const_option,
    options.seed_option,
    click.option(
        "--realize", metavar=f"{CHOICES}|@FILE", default="f64", help="The types.  [default: f64]"
    ),
    options.choice(
        "--mode",
        ["inference", "training"],
        "A plan for `presk train` needs `training`.  [default: inference]",
        default="inference",
    ),
    options.remat_option,
    options.number(
        "--threads",
        options.THREADS,
        "The workers that a split may have.  [default: PRESK_THREADS, or all cores]",
        envvar="PRESK_THREADS",
    ),
    options.choice(
        "--space",
        ["full", "small", "launches"],
        "All the layouts, an eighth of the nests', or only those of the launches, which suits a "
        "whole model.  [default: full]",
        default="full",
    ),
    click.option(
        "--nest", metavar="SITE", multiple=True, help="Only these nests. Repeat it, or use commas."
    ),
    click.option(
        "--every-nest",
        is_flag=True,
        help="State each nest's best point in the plan, even where its merge is worth more.",
    ),
)


def call_of(
    file: str,
    entry: str,
    dims: dict[str, int],
    consts: dict[str, float],
    seed: int = 0,
    *,
    quiet: bool = False,
    **flags: Any,
) -> Invocation:
    """The flags are the options of `Program.invocation`."""
    from presk.api import load

    call = load(file, consts, match_data=False).invocation(entry, dims, seed=seed, **flags)
    warnings = (*call.checked.warnings, *call.pipeline.warnings)
    report(*(() if quiet else warnings))
    return call


def brief(text: str) -> str:
    return text if len(text) <= CELL_WIDTH else text[: CELL_WIDTH - 1] + "…"


def microseconds(seconds: float | None) -> str:
    return "–" if seconds is None else f"{1e6 * seconds:,.2f}"


def print_model(model: Model) -> None:
    rows = [
        (group, sci(pi, 3), sci(model.rho[group], 3) if model.rho else "–")
        for group, pi in model.pi.items()
    ]
    print_columns([("group", "π, operations/s", "ρ, loads/s"), *rows], "<>>")
    form = model.combine if model.pnorm is None else f"a {model.pnorm:.2f}-norm"
    betas = ", ".join(sci(x, 3) for x in (model.beta_l2, model.beta_l3, model.beta_mem))
    click.echo(
        f"\nλ {microseconds(model.launch)} µs, spawn {microseconds(model.spawn)} µs, "
        f"β of L2, L3 and memory {betas} bytes/s\n"
        f"combined as {form}, under the rules {model.rules}\n"
        f"u {model.u:.3f}, Spearman {model.spearman:.3f}, on {len(model.samples):,} samples"
    )


def print_launches(changes: Iterable[Tried]) -> None:
    rows = [(x.stage, x.change, microseconds(x.before), microseconds(x.after)) for x in changes]
    if rows:
        print_columns([("launches of", "in the plan", "before, µs", "after, µs"), *rows], "<<>>")
        click.echo()
