"""`presk explain`: one compilation as a document and a page."""

from __future__ import annotations

import os
from typing import Any

import click

from presk.api.options import CHOICES
from presk.cli.main import REFUSED
from presk.cli.shared import figures, options
from presk.cli.shared.progress import progress_bar
from presk.diag import counted
from presk.diag.text import printable


@click.command("explain")
@options.file_argument
@click.option("--entry", metavar="ENTRY", required=True, help="The function to explain.")
@options.dim_option
@options.const_option
@options.number("--budget", float, "Solve for types within this relative gap.", metavar="E")
@click.option(
    "--menu", metavar="TYPES", help="The types that --budget chooses among, as in `solve`."
)
@click.option("--realize", metavar=f"{CHOICES}|int8|int4|@FILE", help="The types.  [default: f64]")
@click.option("--plan", metavar="@PLAN.json", help="The types and layouts of this plan.")
@click.option("--profile", metavar="P.json", help="Plan the layouts for this machine.")
@options.number("--threads", options.THREADS, "Threads for the kernels.  [default: all cores]")
@options.device_option
@options.remat_option
@click.option("--opt", is_flag=True, help="Rewrite the program first.")
@click.option("--weights", metavar="FILE", help="Take the parameters from this file.")
@options.seed_option
@figures.bits_option(128)
@click.option("--envelope", metavar="ENV.json", help="Take magnitudes and inputs from this file.")
@click.option(
    "--no-exact",
    is_flag=True,
    help="Skip the exact reference, as a large model needs. Then only --budget, --envelope and "
    "--measure run the entry, and they compare with f64.",
)
@click.option(
    "--target",
    metavar="native,c,pytorch",
    default="native",
    help="Also export these into artifacts/.  [default: native]",
)
@click.option("--measure", is_flag=True, help="Build the kernels, and time them on this machine.")
@click.option(
    "--site",
    "sites",
    metavar="SITE",
    multiple=True,
    help="Trace `f/%3` or `f/name` through every stage. It may be repeated.",
)
@options.choice(
    "--format",
    ["md", "json", "html"],
    "`json` adds explain.json and network.svg, and `html` also the page.  [default: md]",
    default="md",
)
@click.option("--out", "-o", metavar="DIR", required=True, help="The folder to write.")
def command(file: str, out: str, **flags: Any) -> None:
    """Write what each stage of the compiler makes of one entry, and why.

    In explain.html, a click on a line of source shows its equation, derivative, type, rounding
    group, layout, kernel, time and memory. The page is one file, and needs no network.

    \b
      presk explain mlp.psk --entry mse --dim B=4 --dim D=8 --budget 1e-3 --out doc
      presk explain gpt.psk --entry loss_grad --dim B=4 --dim T=64 --realize f32 \\
          --no-exact --measure --format html --out doc
    """
    from presk.api.explanation import explain

    named = {name: flags[name] for name in options.given_names() if name in flags}
    written = explain(file, out=out, stages=progress_bar, note=options.note, **named)
    main = os.path.join(out, "explain.html" if flags["format"] == "html" else "explain.md")
    click.echo(printable(f"wrote {main} and {counted(len(written.files) - 1, 'other file')}"))
    if written.has_failed:
        options.note(f"the measured gap is above the budget or a bound: see section 6 of {main}")
        raise click.exceptions.Exit(REFUSED)
