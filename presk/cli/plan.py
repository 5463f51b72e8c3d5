"""`presk plan`: layouts from the cost model, with nothing compiled or run."""

from __future__ import annotations

from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from presk.cli.shared import options, tuning
from presk.cli.shared.columns import print_columns
from presk.cli.shared.progress import progress_bar
from presk.cli.shared.tuning import microseconds
from presk.diag import counted
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.api.tuning import Planning


@click.command("plan")
@tuning.subject_options
@click.option(
    "--profile", metavar="P.json", required=True, help="From `presk bench --space calib`."
)
@click.option("--cost", is_flag=True, help="Also print every point's prediction, by term.")
@options.out_file(
    "--out", metavar="PLAN.json", help="Write the plan here, for `--plan @PLAN.json`."
)
def command(
    *,
    profile: str,
    nest: tuple[str, ...],
    space: str,
    every_nest: bool,
    cost: bool,
    out: str | None,
    **subject: Any,
) -> None:
    """Choose layouts for a function's nests and launches, from a calibrated profile.

    A nest is left as it runs without a plan if the merge that a layout gives up is worth more than
    the layout gains. Only shapes are read, so --seed changes no choice.

    \b
      presk plan gemm.psk --entry gemm --dim N=8 --realize f32 --profile here.json --out p.json
    """
    from presk.api.tuning import plan

    start, call = perf_counter(), tuning.call_of(**subject)
    with progress_bar("Pricing the layouts") as progress:
        planning = plan(
            call,
            profile,
            out=out,
            nests=nest,
            space=space,
            every_nest=every_nest,
            progress=progress,
        )
    if cost:
        _print_costs(planning)
    if planning.nests:
        _print_picks(planning)
        _print_choices(planning)
    tuning.print_launches(planning.launches)
    click.echo(f"-- {counted(len(planning.launches), 'change')} of launches predicted to gain")
    points = sum(shape.points for planned in planning.nests for shape in planned.shapes)
    cost_seconds, capture_seconds = planning.cost_seconds, planning.capture_seconds
    click.echo(
        f"-- {counted(points, 'point')} costed in {cost_seconds:.2f} s, after a capture of "
        f"{capture_seconds:.2f} s; {perf_counter() - start:.2f} s in all; u = {planning.u:.3f}"
    )
    click.echo(printable(f"-- written {f'to {out}' if out else 'nowhere (--out names a file)'}"))


def _print_costs(planning: Planning) -> None:
    from presk.api.tuning import TERMS

    for nest in planning.nests:
        for shape in nest.shapes:
            rows = [
                (x.key, *map(microseconds, (x.seconds, *x.terms.values())), x.bound)
                for x in shape.priced
            ]
            print_columns(
                [(f"{nest.site} at {shape.shape}", "µs", *TERMS, "bound"), *rows],
                f"<>{'>' * len(TERMS)}<",
            )


def _print_picks(planning: Planning) -> None:
    heading = ("nest", "op", "operands", "launches", "points", "best, µs", "within 1 + u", "pick")
    rows = [
        (
            *(nest.site, nest.op, tuning.brief(shape.shape)),
            *(str(shape.launches), str(shape.points)),
            *(microseconds(shape.choice.seconds), str(shape.candidates), shape.choice.key),
        )
        for nest in planning.nests
        for shape in nest.shapes
    ]
    print_columns([heading, *rows], "<<<>>>><")
    for nest in planning.nests:
        if any(shape.choice.layout != nest.best.layout for shape in nest.shapes):
            own = sum(shape.launches * shape.choice.seconds for shape in nest.shapes)
            times = (
                f"{microseconds(nest.seconds)} µs a call, {microseconds(own)} at each one's best"
            )
            shapes = counted(len(nest.shapes), "shape")
            click.echo(printable(f"= {nest.site} at {shapes}: {nest.best.layout.key}, {times}"))


def _print_choices(planning: Planning) -> None:
    layouts = {nest.site: nest.chosen.layout for nest in planning.nests}
    rows = [
        (nest.site, layout.key if (layout := layouts[nest.site]) else "unstated", nest.reason)
        for nest in planning.nests
    ]
    print_columns([("nest", "in the plan", "why"), *rows], "<<<")
    click.echo()
    if fused := [site for site, layout in layouts.items() if layout and layout.epilogue]:
        click.echo(printable(f"-- with their `add` as an epilogue: {', '.join(fused)}"))
    if planning.unpriced:
        sites = ", ".join(planning.unpriced)
        click.echo(printable(f"-- not priced by this profile, and left unstated: {sites}"))
