"""`presk explain`: one compilation as a document and a page."""

from __future__ import annotations

import os
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from presk.cli.main import REFUSED, report
from presk.cli.shared import figures, options
from presk.cli.shared.explain_flags import Flags, as_recorded, settings
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError, counted
from presk.diag.text import printable
from presk.running.call.numbers import MAX_THREADS
from presk.types.formats import CHOICES

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from presk.analysis.precision.envelope import Envelope
    from presk.language.front import Checked
    from presk.running.invocation import Invocation


@click.command("explain")
@options.file_argument
@click.option("--entry", metavar="ENTRY", required=True, help="The function to explain.")
@options.dim_option
@options.const_option
@click.option("--budget", type=float, metavar="E", help="Solve for types within this relative gap.")
@click.option(
    "--menu", metavar="TYPES", help="The types that --budget chooses among, as in `solve`."
)
@click.option("--realize", metavar=f"{CHOICES}|int8|int4|@FILE", help="The types.  [default: f64]")
@click.option("--plan", metavar="@PLAN.json", help="The types and layouts of this plan.")
@click.option("--profile", metavar="P.json", help="Plan the layouts for this machine.")
@click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    metavar="N",
    help="Threads for the kernels.  [default: all cores]",
)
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
@click.option(
    "--format",
    type=click.Choice(["md", "json", "html"]),
    default="md",
    help="`json` adds explain.json and network.svg, and `html` also the page.  [default: md]",
)
@click.option("--out", "-o", metavar="DIR", required=True, help="The folder to write.")
@click.pass_context
def command(context: click.Context, /, out: str, **given: Any) -> None:
    """Write what each stage of the compiler makes of one entry, and why.

    In explain.html, a click on a line of source shows its equation, derivative, type, fusion
    group, layout, kernel, time and memory. The page is one file, and needs no network.

    \b
      presk explain mlp.psk --entry mse --dim B=4 --dim D=8 --budget 1e-3 --out doc
      presk explain gpt.psk --entry loss_grad --dim B=4 --dim T=64 --realize f32 \\
          --no-exact --measure --format html --out doc
    """
    from presk import __version__
    from presk.analysis.explain.output import digest, write_output
    from presk.analysis.explain.report import explain
    from presk.analysis.explain.request import ExplainRequest
    from presk.analysis.lab.tune.profile import load_profile
    from presk.analysis.precision.envelope import read_envelope
    from presk.cli.reports.quoting import CommandLine
    from presk.language import front
    from presk.running.call.options import make_options
    from presk.running.invocation import invocation

    flags = Flags(**given).relative()
    flags.check()
    targets = flags.targets
    _require_folder(out)
    recorded = None if flags.envelope is None else read_envelope(flags.envelope)
    stated = flags
    flags = as_recorded(context, flags, recorded) if recorded else flags
    profile = None if flags.profile is None else load_profile(flags.profile, options.note)
    types: dict[str, Any] = (
        {"plan": flags.plan} if flags.plan else {"realize": flags.realize or "f64"}
    )
    chosen = make_options(**types, threads=flags.threads, remat=flags.remat, opt=flags.opt)
    checked = front.load(flags.file, flags.consts, match_data=False)
    call = invocation(checked, flags.entry, chosen, flags.dims, flags.seed, flags.weights)
    report(*checked.warnings)
    arguments, envelope = _inputs(flags, call, recorded)

    with tempfile.TemporaryDirectory(prefix="presk-explain-") as folder:
        request = ExplainRequest(
            checked,
            call.pipeline,
            call.dims,
            arguments,
            version=__version__,
            consts=flags.consts,
            seed=flags.seed,
            weights=flags.weights,
            bits=flags.bits,
            exact=not flags.no_exact,
            budget=flags.budget,
            menu=flags.menu,
            envelope=envelope,
            profile=profile,
            profile_name=flags.profile,
            targets=targets,
            measure=flags.measure,
            sites=flags.sites,
            settings=list(settings(context, stated, flags)),
            digests={name: digest(name) for name in (*_sources(checked), *flags.files)},
            terminal=CommandLine(flags, Path(folder), recorded),
            stages=progress_bar,
            note=options.note,
        )
        found = explain(request)
        report(*found.compilation.pipeline.warnings)
        written = write_output(found, flags.format, Path(folder), out)
    main = os.path.join(out, "explain.html" if flags.format == "html" else "explain.md")
    click.echo(printable(f"wrote {main} and {counted(len(written) - 1, 'other file')}"))
    if (accuracy := found.compilation.studied) and accuracy.has_failed:
        options.note(f"the measured gap is above the budget or a bound: see section 6 of {main}")
        raise click.exceptions.Exit(REFUSED)


def _require_folder(out: str) -> None:
    """Before the long work, and not after it."""
    nearest = next((each for each in (Path(out), *Path(out).parents) if os.path.exists(each)), None)
    if not out or (nearest and not nearest.is_dir()):
        raise PreskError(None, f"--out needs a folder, and `{nearest if out else ''}` is none")


def _sources(checked: Checked) -> list[str]:
    return [file.source.name for file in checked.program.files if os.path.isfile(file.source.name)]


def _inputs(
    flags: Flags, call: Invocation, recorded: Envelope | None
) -> tuple[Callable[[], Sequence[Any]], Callable[[], Envelope] | None]:
    """What makes the arguments, and what makes the envelope if one is needed."""
    from presk.api.calibrated import reopen
    from presk.api.precision import calibrate

    if recorded:
        found = reopen(flags.file, recorded, options.note)
        return lambda: found.case.args, lambda: recorded

    def envelope() -> Envelope:
        return calibrate(
            flags.file,
            flags.entry,
            reference="f64" if flags.no_exact else "exact",
            bits=flags.bits,
            stages=progress_bar,
            **{x: getattr(flags, x) for x in ("dims", "consts", "seed", "weights", "remat")},
        )

    arguments = cache(lambda: call.arguments(options.note))
    if flags.weights is not None:
        arguments()  # A file that does not fit is refused, whether or not anything runs.
    return arguments, None if flags.no_exact and flags.budget is None else envelope
