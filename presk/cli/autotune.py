"""`presk autotune`: every layout of an entry's nests, timed and compared bit for bit."""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from presk.cli.shared import options, tuning
from presk.cli.shared.columns import print_columns
from presk.cli.shared.job import Collective
from presk.cli.shared.progress import progress_bar
from presk.cli.shared.tuning import microseconds
from presk.diag import Code, PreskError, counted
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.api.tuning import Processes, Tuning

Progress = Callable[[float], None]

DIFFERENCES_SHOWN = 20
LOG_SECONDS = 5


@click.command("autotune", cls=Collective)
@tuning.subject_options
@options.number(
    "--repeat",
    options.COUNT,
    "Timed launches of each point. With 0 only the bits are checked.",
    default=7,
)
@click.option("--profile", metavar="P.json", help="Record what this profile predicts.")
@click.option("--interp", is_flag=True, help="Check each point on the kernel interpreter too.")
@options.number("--top", options.COUNT, "Sample the model's N best points.")
@options.number("--random", options.COUNT, "Sample N points drawn by --seed.")
@click.option("--shard", metavar="K/N", help="Only the points whose place is K modulo N.")
@click.option("--llvm", is_flag=True, help="Build the points with clang.")
@click.option("--fresh", is_flag=True, help="Discard the sweep that the folder holds.")
@click.option("--out", metavar="DIR", required=True, help="The sweep's folder.")
def command(**flags: Any) -> None:
    """Time the layouts of nests and launches, check their bits, and write DIR/plan.json.

    An interrupted sweep keeps its points, and the same command goes on from there. Under `mpiexec`,
    the processes divide the points of `--repeat 0`.

    \b
      presk autotune gemm.psk --entry gemm --dim N=8 --realize f32 --random 2 --out monday/gemm
      presk autotune gru.psk --entry loss_grad --dim B=2 --dim T=3 --const N=8 --realize f32 \\
          --space launches --out gru
      presk autotune attention.psk --entry attend --dim B=1 --dim T=256 --realize f32 \\
          --space small --profile here.json --out monday/attention
      mpiexec -n 8 presk autotune gemm.psk --entry gemm --dim N=256 --repeat 0 --interp --out bits
    """
    from presk.api.tuning import processes

    team = processes()
    with team.job():
        tuned = _sweep(team, **flags)
    if tuned is None:
        return
    _print(tuned, team.size)
    if differing := [line for line in tuned.recorded.lines if not line.identical]:
        notes = [f"{x.nest} at {x.shape}: {x.key}" for x in differing[:DIFFERENCES_SHOWN]]
        message = f"{counted(len(differing), 'point')} gave other bits than point 0"
        raise PreskError(Code.E7001, message, notes=notes, help="that is a defect of Presk")


def _sweep(
    team: Processes, *, profile: str | None, llvm: bool, fresh: bool, out: str, **flags: Any
) -> Tuning | None:
    from presk.api.tuning import SWEEP_FLAGS, autotune

    def note(text: str) -> None:
        if team.is_first:
            options.note(text)

    sweep = {name: flags.pop(name) for name in SWEEP_FLAGS}
    backend = "llvm" if llvm else "native"
    call = tuning.call_of(seed=sweep["seed"], quiet=not team.is_first, backend=backend, **flags)
    try:
        with progress_bar(f"Sweeping {flags['entry']}") as progress:
            if team.is_first:
                sweep["progress"] = _in_tenths(progress)
            return autotune(call, out, profile=profile, fresh=fresh, team=team, note=note, **sweep)
    except KeyboardInterrupt:
        note(f"{out} keeps the points so far, and the same command goes on from there")
        raise


def _in_tenths(bar: Progress) -> Progress:
    """A log has no bar, so it gets a line for each tenth of a long sweep."""
    due, told = monotonic() + LOG_SECONDS, 0

    def listen(done: float) -> None:
        nonlocal due, told
        bar(done)
        if not sys.stderr.isatty() and int(10 * done) > told and monotonic() > due:
            due, told = monotonic() + LOG_SECONDS, int(10 * done)
            options.note(f"{done:.0%} done")

    return listen


def _print_nests(tuned: Tuning, processes: int) -> None:
    sweep = tuned.recorded.sweep
    rows = []
    for (site, shape, _), lines in tuned.by_nest.items():
        points = [line for line in lines if not line.baseline]
        rows.append([site, lines[0].op, tuning.brief(shape), str(len(points))])
        if sweep.timed and points:
            best = min(points, key=lambda line: line.median or 0)
            pick = min(
                (x for x in points if x.predicted), key=lambda x: x.predicted or 0, default=None
            )
            usual = next((line.median for line in lines if line.baseline), None)
            rows[-1] += [
                *map(microseconds, (usual, pick.median if pick else None, best.median)),
                best.key,
            ]
    times = ["baseline, µs", "model's pick, µs", "best, µs", "best point"] * sweep.timed
    print_columns(
        [["nest", "op", "operands", "points", *times], *rows], "<<<>" + ">>><" * sweep.timed
    )
    if tuned.plan:
        layouts = {site: layout.key for site, layout in tuned.plan.layout.items()}
        why = [(x.nest, layouts.get(x.nest) or "unstated", x.reason) for x in sweep.outcomes]
        print_columns([("nest", "in the plan", "why"), *why], "<<<")

    where = "natively and on the kernel interpreter" if sweep.interp_checked else "natively"
    team = f" by {processes} processes" if processes > 1 else ""
    lines_of = f"{counted(sweep.points, 'point')} and {counted(sweep.baselines, 'baseline')}"
    click.echo(f"\n-- {lines_of} checked {where}{team}: {sweep.not_identical} not identical")


def _print(tuned: Tuning, processes: int) -> None:
    from presk.api.tuning import LAUNCHES, PLAN

    sweep, folder = tuned.recorded.sweep, tuned.recorded.folder
    if sweep.space != LAUNCHES:
        _print_nests(tuned, processes)
    tuning.print_launches(kept := [x for x in sweep.launches if x.kept])
    if sweep.launches or sweep.space == LAUNCHES:
        changes = counted(len(sweep.launches), "change")
        click.echo(f"-- {changes} of launches tried, all with the same bits: {len(kept)} kept")
    compiling = f", of which {sweep.compile_seconds:.1f} s compiling"
    click.echo(f"-- {sweep.wall_seconds:.1f} s{compiling * (sweep.space != LAUNCHES)}")
    if trial := sweep.trial:
        planned, plain = microseconds(trial.planned), microseconds(trial.unplanned)
        click.echo(f"-- a call takes {planned} µs with the plan, and {plain} µs without")
    plan = f", with the plan {folder / PLAN}" if tuned.plan else ""
    click.echo(printable(f"-- written to {folder}{plan}"))
