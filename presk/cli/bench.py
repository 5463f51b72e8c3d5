"""`presk bench`: the time of one entry on each backend."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from presk.cli.main import report
from presk.cli.reports.phases import print_phases
from presk.cli.shared import options, tuning
from presk.cli.shared.announce import announce
from presk.cli.shared.progress import progress_bar
from presk.diag import Code, PreskError
from presk.diag.text import printable
from presk.language.notation.records import json_line
from presk.running.call.numbers import MAX_BITS, MIN_BITS

if TYPE_CHECKING:
    from collections.abc import Mapping

    from presk.analysis.lab.bench.calls import Workload
    from presk.running.invocation import Invocation

ROW = "{:<24}{:>16}{:>14}{:>14}"


@click.command("bench")
@options.file_argument
@click.option("--entry", metavar="ENTRY", required=True, help="The function to time.")
@options.dim_option
@options.const_option
@options.seed_option
@click.option("--weights", metavar="FILE", help="Take the first argument from this file.")
@click.option(
    "--repeat", type=options.POSITIVE, metavar="N", default=5, help="Timed calls.  [default: 5]"
)
@click.option(
    "--warmup", type=options.COUNT, metavar="N", default=1, help="Calls before them.  [default: 1]"
)
@click.option("--native-only", is_flag=True, help="Leave out the two slow interpreters.")
@click.option("--llvm", is_flag=True, help="Build the native rows with clang.")
@click.option("--host-profile", is_flag=True, help="Time the host by phase, under --realize alone.")
@click.option(
    "--bits",
    "reference_bits",
    type=click.IntRange(MIN_BITS, MAX_BITS),
    metavar="N",
    help=f"The precision of the reference's row.  [default: {options.DEFAULT_BITS}]",
)
@click.option("--plan-only", is_flag=True, help="Time nothing but the row of --plan.")
@click.option(
    "--calibrate",
    metavar="P.json",
    help="Instead, time the kernels and fit this machine's profile.",
)
@click.option(
    "--space",
    type=click.Choice(["calib"]),
    help="With --calibrate, fit the layout model: time the entry's one product under many layouts.",
)
@click.option(
    "--min-workers",
    type=options.POSITIVE,
    metavar="N",
    help="With --space, leave out layouts on fewer.",
)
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
    consts: dict[str, int],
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
    from presk.analysis.lab.bench.calls import UNIFORM, label_of, rows
    from presk.lowering.realize.realization import Realization
    from presk.running.call.options import describe
    from presk.running.invocation import invocation

    conflicts = {
        "--plan-only needs --plan": plan_only and flags.plan is None,
        "--space belongs to --calibrate": space and calibrate is None,
        "--space calib tries its own layouts, so it takes no --plan": space and flags.plan,
        "--calibrate and --host-profile each need a run": calibrate is not None and host_profile,
        "--min-workers, --load-term, --combine and --rules belong to --space calib": not space
        and any(value is not None for value in model.values()),
    }
    for message, holds in conflicts.items():
        if holds:
            raise PreskError(None, message)
    native_only |= plan_only or calibrate is not None
    chosen = replace(flags, backend="llvm" if llvm else "native").options()
    if reference_bits and (native_only or host_profile):
        options.note("--bits has no effect, since the reference is not timed")
    chosen = replace(chosen, bits=reference_bits or chosen.bits)
    checked = flags.load(file, consts)
    report(*checked.warnings)
    call = invocation(checked, entry, chosen, dims, seed, weights)
    announce([call.pipeline], call.dims)
    if calibrate is not None:
        from presk.cli.reports import profiles

        timed = {label_of(chosen.realization): call}
        if space:
            profiles.layouts(
                calibrate, call, warmup=warmup, repeat=repeat, as_json=as_json, **model
            )
            return
        for format in () if plan_only else UNIFORM:
            uniform = replace(chosen, realization=Realization(format), plan=None)
            timed.setdefault(format.value, invocation(checked, entry, uniform, dims, seed, weights))
        profiles.rooflines(calibrate, timed, warmup, repeat, as_json=as_json)
        return
    record = {"entry": entry, "dims": call.dims, "repeat": repeat, "warmup": warmup}
    if host_profile:
        if not as_json:
            click.echo(printable(f"{entry} at {describe(chosen, call.dims)}"))
        _host_profile(call, max(warmup, 1), repeat, record if as_json else None)
        return
    calls = {
        name: invocation(checked, entry, each, dims, seed, weights)
        for name, each in rows(chosen, native_only=native_only).items()
        if each.plan or not plan_only
    }
    if not native_only:
        reference = next(iter(calls.values())).pipeline
        unrewritten = replace(reference, options=replace(reference.options, opt=False))
        announce([unrewritten], call.dims, warmup + repeat, advice="--native-only leaves it out")
    _table(calls, warmup, repeat, record if as_json else None)


def _workload(call: Invocation) -> Workload:
    from presk.analysis.lab.bench.calls import Workload, copy_bytes

    copies = {"the copies of the arguments that are timed": copy_bytes(call.pipeline, call.dims)}
    return Workload.of(call.pipeline, call.arguments(options.note, further=copies), call.dims)


def _table(
    calls: Mapping[str, Invocation], warmup: int, repeat: int, record: dict[str, Any] | None
) -> None:
    """Each row is printed as soon as it is measured, so an interrupt loses no other."""
    from presk.analysis.lab.bench.calls import time_calls

    rows: list[dict[str, Any]] = []
    for name, call in calls.items():
        with progress_bar(f"Timing {name}") as progress:
            times = time_calls(_workload(call), warmup, repeat, progress)
        speedup = (rows[0]["median"] if rows else times.median) / times.median
        if record is None:
            if not rows:
                click.echo(ROW.format("", "median, ms", "MAD, ms", "speedup"))
            numbers = f"{1e3 * times.median:,.4f}", f"{1e3 * times.mad:,.4f}", f"{speedup:,.2f}×"
            click.echo(ROW.format(name, *numbers))
        summary = {"median": times.median, "mad": times.mad, "speedup": speedup}
        rows.append({"name": name, "seconds": times.seconds} | summary)
    if record is not None:
        click.echo(json_line(record | {"rows": rows}))


def _host_profile(
    call: Invocation, warmup: int, repeat: int, record: dict[str, Any] | None
) -> None:
    from presk.analysis.lab.bench.calls import host_report

    with progress_bar("Timing the host") as progress:
        found = host_report(_workload(call), warmup, repeat, progress)
    if record is not None:
        click.echo(json_line(record | asdict(found)))
    else:
        verdict = "are the same" if found.same_bits else "differ"
        plain, watched = 1e3 * found.plain.median, 1e3 * found.watched.median
        click.echo(
            f"The median call takes {plain:.4f} ms, and {watched:.4f} ms with the timers, which "
            f"cost {watched - plain:.4f} ms. The bits {verdict}."
        )
        print_phases(found.profile, "call")
    if not found.same_bits:
        raise PreskError(Code.E7001, "a call with the timers gave other bits than one without")
