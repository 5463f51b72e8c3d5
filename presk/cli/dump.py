"""`presk dump`: the program at one stage of the pipeline."""

from __future__ import annotations

from functools import partial
from typing import Any

import click

from presk.api.options import CHOICES
from presk.api.stages import FORMATS, STAGES, dump
from presk.cli.shared import options


def _level(ctx: click.Context, param: click.Parameter, text: str) -> int | str:
    return int(text) if text.isdecimal() and len(text) < 10 else text


@click.command("dump")
@options.file_argument
@options.choice("--stage", list(STAGES), "What to print.", required=True)
@options.const_option
@click.option("--unroll-stack", is_flag=True, help="Lower each stack to calls, not a fold.")
@options.choice(
    "--mode",
    ["inference", "training"],
    "Whether dropout is left out (the default) or draws its mask.",
    default="inference",
)
@options.remat_option
@click.option("--realize", metavar=f"{CHOICES}|@FILE", default="f64", help="The machine types.")
@options.plan_option
@click.option("--entry", metavar="ENTRY", help="The function, for the stages that show one call.")
@options.dim_option
@click.option("--opt", is_flag=True, help="Rewrite the program first.")
@click.option(
    "--profile",
    metavar="P.json",
    help="Choose the rewrites by this profile's times. Without --opt, plan `network`'s layouts.",
)
@options.choice(
    "--device", ["cpu", "cuda"], "Whose kernels to print. It needs no GPU.", default="cpu"
)
@click.option("--no-merge", is_flag=True, help="Show each nest as a launch of its own.")
@click.option(
    "--weights",
    metavar="FILE",
    help="The parameters, for `sensitivity`. `network` checks that they fit.",
)
@options.number("--sites", options.COUNT, "How many sites `sensitivity` lists.", default=20)
@options.choice(
    "--format",
    ["text", *dict.fromkeys(format for _, format in FORMATS)],
    "Equations of `elab` and `core-after-ad`, or the form of `network`.  [default: text]",
    default="text",
)
@click.option("--module", metavar="M", help="Only this module's equations.")
@click.option("--function", metavar="F", help="Only this function's equations.")
@click.option("--standalone", is_flag=True, help="Make LaTeX or TikZ a whole document.")
@click.option(
    "--level",
    metavar="N|all",
    default="1",
    callback=_level,
    help="How far boxes open.  [default: 1]",
)
@click.option("--box", metavar="NAME", help="Draw one box by itself.")
@click.option("--memory", is_flag=True, help="Colour boxes by their share of the peak of memory.")
def command(file: str, stage: str, format: str, **_: Any) -> None:
    """Print a program at one stage of compiling. Nothing is built, and only `sensitivity` runs.

    Listings are for reading, and their form may change. `sched` is another name of `realize`.

    \b
      presk dump gpt.psk --stage core-after-ad
      presk dump gpt.psk --stage kernel --entry loss --dim B=2 --dim T=8 --realize f32
      presk dump gpt.psk --stage elab --format latex --standalone
      presk dump gpt.psk --stage network --entry GPT.apply --dim B=2 --dim T=8 --format svg
    """
    keywords = options.given_keywords(without={"stage", "format"})
    options.refuse_both(keywords.get("realize"), keywords.get("plan"))
    text = dump(file, stage, format, on_rewriting=partial(click.echo, err=True), **keywords)
    click.echo(text, nl=False)
