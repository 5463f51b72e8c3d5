"""The text of `presk balance`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import click

from presk.api.balance import ENOUGH_PAIRS, LedgerRow, Paired, Report, SweepRow
from presk.cli.shared.columns import print_columns
from presk.diag import counted

MISSING = "n/a"


def print_report(report: Report) -> None:
    click.echo(f"\n== {report.kind.capitalize()} ==")
    for section in (_controls, _balance, _rendezvous, _ledger, _sweep, _result):
        section(report)


def _table(title: str, rows: Sequence[Sequence[str]]) -> None:
    click.echo(f"\n{title}")
    print_columns(rows, "<" + ">" * (len(rows[0]) - 1))


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.3f}"


def _rate(rate: float) -> str:
    return f"{rate / 1e9:.3f}"


def _gate(passed: bool | None) -> str:
    return "passes" if passed else "fails"


def _controls(report: Report) -> None:
    rows = [(x.name, _gate(x.passed), _gate(x.should_pass)) for x in report.controls]
    _table("Controls", [("arm", "gate", "required"), *rows])


def _balance(report: Report) -> None:
    rates, balance = report.rates, report.balance
    rows = [
        ("B's share", *(f"{share:.2f}" for share in rates.b)),
        ("B, GB/s", *map(_rate, rates.b.values())),
    ]
    _table(f"Rates alone: A reads {_rate(rates.a)} GB/s of weights", rows)
    click.echo(
        f"\nThe fixed point is {balance.from_lowest:.4f} from the lowest share and "
        f"{balance.from_highest:.4f} from the highest, for a speed-up of {balance.speedup:.4f}."
    )


def _rendezvous(report: Report) -> None:
    rows = [
        (x.way, f"{1e6 * x.cost:.3f}", _ms(x.net), f"{report.baseline / x.net:.4f}")
        for x in report.rendezvous
    ]
    title = f"Rendezvous, against a baseline of {_ms(report.baseline)} ms"
    _table(title, [("way", "cost, µs", "net prediction, ms", "speed-up"), *rows])
    parts = report.diagnosis
    click.echo(
        f"\nAlone, A takes {_ms(parts.a_alone)} ms and B {_ms(parts.b_alone)} ms. With no meeting "
        f"(a diagnostic only) both take {_ms(parts.unmet)} ms, and the split {_ms(parts.split)} ms:"
        f"\ncontention costs {_ms(parts.contention)} ms, and ordering {_ms(parts.ordering)} ms."
    )


def _ledger(report: Report) -> None:
    def cells(x: LedgerRow) -> tuple[str, ...]:
        if x.rate is None:
            return (MISSING,) * 5
        numbers = _rate(x.rate), f"{x.ratio:.2f}", f"{x.of_copying:.1%}", str(x.kernels)
        return *numbers, _gate(x.passed)

    title = f"Rate ledger: B alone on the thinnest share. It copies {_rate(report.copy_rate)} GB/s"
    heading = ("change", "GB/s", "ratio", "of copying", "kernels a layer", "gate")
    _table(title, [heading, *((x.change, *cells(x)) for x in report.ledger)])


def _sweep(report: Report) -> None:
    def cells(x: SweepRow) -> tuple[str, ...]:
        if x.seconds is None:
            return (MISSING,) * 3
        return _ms(x.seconds), f"{x.ratio:.3f}", _gate(x.passed)

    names = [x.way for x in report.rendezvous]
    rows = [["share", "meetings", *(x for way in names for x in (f"{way}, ms", "ratio", "gate"))]]
    for (share, meetings, is_bound), ways in groupby(
        report.sweep, lambda x: (x.share, x.meetings, x.is_bound)
    ):
        label = f"(bound) {meetings}" if is_bound else str(meetings)
        rows.append([f"{share:.2f}", label, *(cell for way in ways for cell in cells(way))])
    _table("Sweep: a ratio is the baseline's time over the split's", rows)


def _interval(paired: Paired) -> str:
    return f"{paired.ratio:.4f} ± {paired.margin:.4f} over {paired.pairs} pairs"


def _result(report: Report) -> None:
    split, null = report.split, report.null
    if null.is_loss:
        gap = f"the split path has an overhead of {1 / null.ratio - 1:.2%}"
    elif null.ratio - null.margin > 1:
        gap = "faster than the baseline with the same work, so the machine is not steady"
    else:
        gap = "the baseline's time, within noise"
    net = next(x.net for x in report.rendezvous if x.way == split.way)
    click.echo(
        f"\nNull arm: {_interval(null)}; {gap}.\n"
        f"Result at a share of {split.share:.4f} by {split.shape}, with "
        f"{counted(split.meetings, f'{split.way} meeting')} a layer, {split.input} input and "
        f"{split.kernel}:\n{_interval(report.result)}, beside a prediction of "
        f"{report.predicted:.4f}, or {report.baseline / net:.4f} net.\n{_verdict(report)}"
    )


def _verdict(report: Report) -> str:
    if report.claims_gain:
        return f"The split gains {report.result.ratio - 1:.1%}."
    if report.faults:
        reason = "the gate did not give the outcomes that it must"
    elif report.split.is_bound:
        reason = "this arm is only a bound, since a real layer could not run so"
    elif report.result.pairs < ENOUGH_PAIRS:
        reason = f"that needs {ENOUGH_PAIRS} pairs"
    else:
        reason = "the interval does not lie above 1"
    return f"No gain is claimed: {reason}."
