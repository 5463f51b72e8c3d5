"""`presk calibrate`: the magnitudes that bounds and solves start from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from presk.cli.shared import figures, options
from presk.cli.shared.columns import print_columns
from presk.cli.shared.figures import sci
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError, counted

if TYPE_CHECKING:
    from presk.analysis.precision.envelope import Comparison, Envelope

WORST_CONDITIONS = 5


@click.command("calibrate")
@options.file_argument
@click.option("--precision", is_flag=True, help="Measure the envelope of one entry.")
@click.option("--step", is_flag=True, help="Measure one optimizer step of the training run.")
@click.option(
    "--warmup",
    type=options.COUNT,
    metavar="N",
    help="With --step, the steps taken in f64 before it.  [default: 10]",
)
@click.option(
    "--steps",
    type=options.POSITIVE,
    metavar="N",
    help="With --step, the schedule's horizon.  [default: the run's]",
)
@click.option(
    "--realize",
    metavar="f64|f32|bf16|recipe|@FILE",
    multiple=True,
    help="With --step, a realization to measure. It may be repeated.  [default: the four named]",
)
@click.option("--profile", metavar="P.json", help="With --step, give costs as predicted seconds.")
@click.option("--entry", metavar="ENTRY", help="As in `loss` or 'LayerNorm{8}.apply'.")
@figures.inputs_options
@figures.reference_option
@figures.bits_option(options.DEFAULT_BITS)
@figures.remat_option
@click.option("--out", metavar="ENV.json", help="Write the envelope here.")
@click.option("--compare", metavar="ENV.json", help="Say how far this envelope is from another.")
def command(
    *,
    file: str,
    precision: bool,
    step: bool,
    entry: str | None,
    reference: Any,
    remat: str | None,
    out: str | None,
    compare: str | None,
    **given: Any,
) -> None:
    """Record the size of every value of an entry, for `check --precision` and `solve`.

    \b
      presk calibrate --precision attention.psk --entry attend --dim B=1 --dim T=8 --out a.env.json
      presk calibrate --precision gpt.psk --entry logits --weights ckpt/final.psk.d \\
          --data text.psk.d --samples 4 --reference f64 --out logits.env.json
      presk calibrate --step train_gpt.psk --weights ckpt/final.psk.d --reference f64 \\
          --out step.json
    """
    from presk.analysis.precision import envelope
    from presk.api.precision import calibrate

    if precision == step:
        raise PreskError(None, "`presk calibrate` needs either --precision or --step")
    if step:
        from presk.cli.reports import step_reports

        if entry is not None or compare is not None:
            raise PreskError(None, "--entry and --compare belong to --precision, not to --step")
        step_reports.calibrate(file, out, given | {"reference": reference, "remat": remat})
        return
    for name in ("warmup", "steps", "realize", "profile"):
        if given.pop(name) not in (None, ()):
            raise PreskError(None, f"--{name} belongs to --step")
    if entry is None:
        raise PreskError(None, "--entry must name the function to measure")
    other = None if compare is None else envelope.read_envelope(compare)
    found = calibrate(
        file,
        entry,
        reference=reference or "exact",
        remat=remat or "store",
        stages=progress_bar,
        note=options.note,
        **given,
    )
    if out is not None:
        envelope.write_envelope(found, out)
    comparison = None if other is None else envelope.compare(found, other)
    print_envelope(found, comparison, out)


def print_envelope(found: Envelope, comparison: Comparison | None, out: str | None) -> None:
    title = f"presk calibrate: `{found.entry}` {figures.envelope_summary(found)}"
    figures.print_report(title, _rows(found, comparison, out))
    _print_conditions(found)


def _rows(
    found: Envelope, comparison: Comparison | None, out: str | None
) -> Iterator[tuple[str, str]]:
    if found.sites:
        largest = max(found.sites, key=found.sites.__getitem__)
        yield "largest", f"{sci(found.sites[largest])} at {largest}"
    if comparison:
        where = f" at {comparison.site}" if comparison.site else ""
        counts = (
            f"{counted(comparison.compared, 'site')} compared, "
            f"{comparison.both_zero} zero in both, {comparison.only_in_one} in only one"
        )
        yield "compared", f"worst ratio {comparison.ratio:.4g}{where}; {counts}"
    yield "written", out or "nowhere (--out names a file)"


def _print_conditions(found: Envelope) -> None:
    conditions = {site: found.condition(site) or 0.0 for site in found.terms}
    worst = sorted(conditions, key=conditions.__getitem__, reverse=True)[:WORST_CONDITIONS]
    if worst:
        rows = [(x, found.ops[x], sci(found.sites[x]), sci(conditions[x], 2)) for x in worst]
        print_columns([("site", "primitive", "magnitude", "condition"), *rows], "<<>>")
