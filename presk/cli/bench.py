"""`presk bench`: the time of one entry on each backend."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from presk.api.reports.figures import json_line
from presk.cli.reports.phases import print_phases
from presk.cli.shared import options, tuning
from presk.cli.shared.announce import announce
from presk.cli.shared.progress import progress_bar
from presk.diag import Code, PreskError
from presk.diag.text import printable

if TYPE_CHECKING:
    from collections.abc import Iterable

    from presk.api import Invocation
    from presk.api.benchmarks import Row

ROW = "{:<24}{:>16}{:>14}{:>14}"


@click.command("bench")
@options.file_argument
@click.option("--entry", metavar="ENTRY", required=True, help="The function to time.")
@options.dim_option
@options.const_option
@options.seed_option
@click.option("--weights", metavar="FILE", help="Take the first argument from this file.")
@options.number("--repeat", options.POSITIVE, "Timed calls.", default=5)
@options.number("--warmup", options.COUNT, "Calls before them.", default=1)
@click.option("--native-only", is_flag=True, help="Leave out the two slow interpreters.")
@click.option("--llvm", is_flag=True, help="Build the native rows with clang.")
@click.option("--host-profile", is_flag=True, help="Time the host by phase, under --realize alone.")
@click.option(
    "--bits",
    "reference_bits",
    type=options.BITS,
    metavar="N",
    help=f"The precision of the reference's row.  [default: {options.DEFAULT_BITS}]",
)
@click.option("--plan-only", is_flag=True, help="Time nothing but the row of --plan.")
@click.option(
    "--calibrate",
    metavar="P.json",
    help="Instead, time the kernels and fit this machine's profile.",
)
@options.choice(
    "--space",
    ["calib"],
    "With --calibrate, fit the layout model: time the entry's one product under many layouts.",
)
@options.number("--min-workers", options.POSITIVE, "With --space, leave out layouts on fewer.")
@tuning.load_term_option
@tuning.combine_option
@tuning.rules_option
@options.machine_options
@options.json_option
def command(
    *,
    file: str,
    entry: str,
    dims: dict[str, int],
    consts: dict[str, float],
    seed: int,
    weights: str | None,
    repeat: int,
    warmup: int,
    native_only: bool,
    llvm: bool,
    host_profile: bool,
    reference_bits: int | None,
    plan_only: bool,
    calibrate: str | None,
    space: str | None,
    flags: options.BackendFlags,
    as_json: bool,
    **model: Any,
) -> None:
    """Time one function on the reference, the kernel interpreter, and native f64, f32 and bf16.

    A realization file adds a row, and so does a plan. Compiling and converting the arguments come
    before the clock. Each --calibrate adds to the profile that earlier ones wrote.

    \b
      presk bench gemm.psk --entry gemm --dim N=64
      presk bench gpt.psk --entry logits --dim B=4 --dim T=256 --native-only --repeat 7
      presk bench gemm.psk --entry gemm --dim N=256 --realize f32 --calibrate p.json --space calib
    """
    from presk.api.benchmarks import bench

    form = options.stated(model)
    is_stray = form and not space
    conflicts = {
        "--plan-only needs --plan": plan_only and flags.plan is None,
        "--space belongs to --calibrate": space and calibrate is None,
        "--space calib tries its own layouts, so it takes no --plan": space and flags.plan,
        "--calibrate and --host-profile each need a run": calibrate is not None and host_profile,
        "--min-workers, --load-term, --combine and --rules belong to --space calib": is_stray,
    }
    for message, holds in conflicts.items():
        if holds:
            raise PreskError(None, message)
    native_only |= plan_only or calibrate is not None
    if reference_bits and (native_only or host_profile):
        options.note("--bits has no effect, since the reference is not timed")
    flags = replace(flags, backend="llvm" if llvm else "native")
    program = flags.program(file, consts)
    call = flags.invocation(program, entry, seed=seed, weights=weights)
    announce([call.pipeline], call.dims)
    counts: dict[str, Any] = {"repeat": repeat, "warmup": warmup}
    if calibrate is not None:
        from presk.cli.reports import profiles

        if space:
            profiles.layouts(calibrate, call, as_json=as_json, **counts, **form)
        else:
            profiles.rooflines(calibrate, call, as_json=as_json, uniform=not plan_only, **counts)
        return
    record = {"entry": entry, "dims": call.dims, **counts} if as_json else None
    if host_profile:
        if not as_json:
            click.echo(printable(f"{entry} at {call.description}"))
        _host_profile(call, counts, record)
        return
    bits = reference_bits or options.DEFAULT_BITS
    if not native_only:
        exact = program.invocation(entry, dims, remat=flags.remat, backend="interp", bits=bits)
        announce([exact.pipeline], call.dims, warmup + repeat, advice="--native-only leaves it out")
    rows = bench(
        call, native_only=native_only, plan_only=plan_only, bits=bits, stages=progress_bar, **counts
    )
    if record is None:
        _print_rows(rows)
    else:
        click.echo(json_line(record | {"rows": list(map(asdict, rows))}))


def _print_rows(rows: Iterable[Row]) -> None:
    for number, row in enumerate(rows):
        if number == 0:
            click.echo(ROW.format("", "median, ms", "MAD, ms", "speedup"))
        numbers = f"{1e3 * row.median:,.4f}", f"{1e3 * row.mad:,.4f}", f"{row.speedup:,.2f}×"
        click.echo(ROW.format(row.name, *numbers))


def _host_profile(call: Invocation, counts: dict[str, Any], record: dict[str, Any] | None) -> None:
    from presk.api.benchmarks import host_profile

    with progress_bar("Timing the host") as progress:
        host = host_profile(call, progress=progress, **counts)
    if record is not None:
        click.echo(json_line(record | asdict(host)))
    else:
        verdict = "are the same" if host.same_bits else "differ"
        plain, watched = 1e3 * host.plain.median, 1e3 * host.watched.median
        click.echo(
            f"The median call takes {plain:.4f} ms, and {watched:.4f} ms with the timers, which "
            f"cost {watched - plain:.4f} ms. The bits {verdict}."
        )
        print_phases(host.profile, "call")
    if not host.same_bits:
        raise PreskError(Code.E7001, "a call with the timers gave other bits than one without")
