"""`presk calibrate`: the magnitudes that bounds and solves start from."""

from __future__ import annotations

from typing import Any

import click

from presk.api.options import CHOICES
from presk.cli.shared import figures, options
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError


@click.command("calibrate")
@options.file_argument
@click.option("--precision", is_flag=True, help="Measure the envelope of one entry.")
@click.option("--step", is_flag=True, help="Measure one optimizer step of the training run.")
@options.number(
    "--warmup", options.COUNT, "With --step, the steps taken in f64 before it.  [default: 10]"
)
@options.number(
    "--steps", options.POSITIVE, "With --step, the schedule's horizon.  [default: the run's]"
)
@click.option(
    "--realize",
    metavar=f"{CHOICES}|recipe|@FILE",
    multiple=True,
    help="With --step, a realization to measure. It may be repeated.  [default: the four named]",
)
@click.option("--profile", metavar="P.json", help="With --step, give costs as predicted seconds.")
@click.option("--entry", metavar="ENTRY", help="As in `loss` or 'LayerNorm{8}.apply'.")
@figures.inputs_options
@figures.reference_option
@figures.bits_option(options.DEFAULT_BITS)
@figures.remat_option
@options.out_file("--out", metavar="ENV.json", help="Write the envelope here.")
@click.option("--compare", metavar="ENV.json", help="Say how far this envelope is from another.")
def command(
    *,
    file: str,
    precision: bool,
    step: bool,
    entry: str | None,
    out: str | None,
    compare: str | None,
    **flags: Any,
) -> None:
    """Record the size of every value of an entry, for `check --precision` and `solve`.

    \b
      presk calibrate --precision attention.psk --entry attend --dim B=1 --dim T=8 --out a.env.json
      presk calibrate --precision gpt.psk --entry logits --weights ckpt/final.psk.d \\
          --data text.psk.d --samples 4 --reference f64 --out logits.env.json
      presk calibrate --step train_gpt.psk --weights ckpt/final.psk.d --reference f64 \\
          --out step.json
    """
    from presk.api.precision import calibrate, compare_envelopes, read_envelope, write_envelope
    from presk.api.reports.envelopes import envelope_text

    keywords = options.stated(flags | {"realize": flags["realize"] or None})
    if precision == step:
        raise PreskError(None, "`presk calibrate` needs either --precision or --step")
    if step:
        if entry is not None or compare is not None:
            raise PreskError(None, "--entry and --compare belong to --precision, not to --step")
        _step(file, out, keywords)
        return
    for name in ("warmup", "steps", "realize", "profile"):
        if name in keywords:
            raise PreskError(None, f"--{name} belongs to --step")
    if entry is None:
        raise PreskError(None, "--entry must name the function to measure")
    other = None if compare is None else read_envelope(compare)
    envelope = calibrate(file, entry, stages=progress_bar, note=options.note, **keywords)
    if out is not None:
        write_envelope(envelope, out)
    comparison = None if other is None else compare_envelopes(envelope, other)
    click.echo(envelope_text(envelope, out, comparison), nl=False)


def _step(file: str, out: str | None, keywords: dict[str, Any]) -> None:
    from presk.api.precision import write_envelope
    from presk.api.reports.steps import step_report_text
    from presk.api.step_precision import calibrate_step

    if "weights" not in keywords:
        raise PreskError(None, "--step needs --weights, the checkpoint that the run goes on from")
    report = calibrate_step(file, stages=progress_bar, note=options.note, **keywords)
    if out is not None:
        write_envelope(report.envelope, out)
    click.echo(step_report_text(report, out, timed="profile" in keywords), nl=False)
