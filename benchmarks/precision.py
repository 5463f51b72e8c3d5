"""The precision tools on GPT-64: their speed, the bounds and the solvers. And SmolLM2's bounds."""

from __future__ import annotations

import resource
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

import click
import numpy as np

import presk
from benchmarks.converted import SMOL
from presk.analysis.precision.case import Case, ReferenceKind, Truth, gap
from presk.analysis.precision.check import RULES
from presk.analysis.precision.ledger import Ledger
from presk.analysis.precision.running import Running
from presk.analysis.precision.solve import Solver
from presk.analysis.precision.solver.report import Solution
from presk.analysis.precision.solver.settings import Settings
from presk.api import precision
from presk.api.calibrated import reopen
from presk.api.examples import FOLDER
from presk.api.precision import case_of
from presk.cli.demo import manual
from presk.cli.main import main as presk_command
from presk.data.listeners import ignore
from presk.diag.text import read_text
from presk.lowering.realize.realization import Realization
from presk.types.formats import Format

GPT = FOLDER / "gpt.psk"
CONTEXT = 256
SIZES = {"D": 64, "H": 2, "L": 2}
GPT2 = {"V": 50257, "D": 768, "H": 12, "L": 12, "CTX": 1024}
WINDOWS = 4
BATCHES = 10
CERTIFIED = 59
KINDS = 6
BUDGETS = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)


@dataclass(frozen=True)
class Trained:
    """`windows` are of text that training did not see, shuffled. `data` has their inputs."""

    program: presk.Program
    consts: dict[str, int]
    theta: Any
    windows: Any
    weights: Path
    data: Path

    def calibrate(self, reference: ReferenceKind) -> Any:
        files: dict[str, Any] = {"weights": self.weights, "data": self.data, "samples": WINDOWS}
        return precision.calibrate(
            GPT, "logits", consts=self.consts, reference=reference, bits=128, **files
        )


def train(text: str, steps: int, folder: Path) -> Trained:
    alphabet, tokens = np.unique(list(text), return_inverse=True)
    windows = np.lib.stride_tricks.sliding_window_view(tokens, CONTEXT + 1)
    unseen = (WINDOWS + CERTIFIED) * (CONTEXT + 1)
    if len(windows) < 2 * unseen:
        raise click.UsageError(f"the text needs at least {2 * unseen + CONTEXT:,} characters")
    seen = windows[: -unseen - CONTEXT : CONTEXT // 4]
    others = np.random.default_rng(0).permutation(windows[-unseen :: CONTEXT + 1])

    consts = SIZES | {"V": len(alphabet)}
    program = presk.load(GPT, consts)
    trainer = program.trainer(
        objective="loss",
        data=(seen[:, :-1], seen[:, 1:]),
        batch=8,
        steps=steps,
        optimizer={"lr": 5e-3, "grad_clip": 1.0},
        realize="f32",
    )
    print(f"GPT-64 has a loss of {list(trainer)[-1]['loss']:.2f} after {steps} steps.")
    weights, lines, data = (folder / name for name in ("gpt.psk.d", "text.txt", "text.psk.d"))
    program.write_params("GPT", trainer.params, weights)
    np.savetxt(lines, others[:, :-1], "%d")
    sample = f"idx[{len(alphabet)}][seq: {CONTEXT}]"
    packing = ["data", "pack", "--type", sample, str(lines), "-o", str(data)]
    presk_command(packing, standalone_mode=False)
    return Trained(program, consts, trainer.params, others, weights, data)


def _table(*heading: str) -> None:
    print(f"\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _timed(title: str, calibrate: Callable[[], Any]) -> None:
    start = perf_counter()
    envelope = calibrate()
    middle = perf_counter()
    assert precision.solve(GPT, envelope).inside
    end, peak = perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    _row(title, *(f"{x:.1f}" for x in (middle - start, end - middle, end - start, peak)))


def _timings_heading() -> None:
    _table("Logits", "Calibrate, s", "Solve, s", "Both, s", "Peak so far, GiB")


def timings(model: Callable[[], Trained]) -> None:
    trained = model()
    _timings_heading()
    for title in ("GPT-64, `--reference f64`", "the same, with a filled cache"):
        _timed(title, lambda: trained.calibrate("f64"))
    _timed("GPT-64, exact at 128 bits", lambda: trained.calibrate("exact"))


def large(model: Callable[[], Trained]) -> None:
    """The time does not depend on the weights, so they are the initial ones."""
    _timings_heading()
    sizes: dict[str, Any] = {"consts": GPT2, "dims": {"B": 1, "T": 64}}
    _timed(
        "GPT-2's size on 64 tokens, `--reference f64`",
        lambda: precision.calibrate(GPT, "logits", reference="f64", **sizes),
    )


def _bounds(case: Case, format: Format) -> tuple[float, dict[str, float], Running]:
    """The gap, and each model's bound, which is infinite where it gives no number."""
    realized = case.realized(Realization(format), "native")
    run = case.running(Realization(format))
    assert run.result == realized[0], "`residual` needs the machine's bits"
    figures = {model: run.bound(rule).value for model, rule in RULES.items()}
    bounds = {model: np.inf if value is None else value for model, value in figures.items()}
    return gap(realized, case.expected(Truth("f64"))), bounds, run


def _ratios_heading(first: str) -> None:
    ratios = ("Median ratio", "Least", "Greatest")
    _table(first, "Median gap", "Model", "Median bound", *ratios, "No number")


def _ratios(title: str, runs: Sequence[tuple[float, dict[str, float], Running]]) -> None:
    gaps = np.array([measured for measured, _, _ in runs])
    first = [title, f"{np.median(gaps):.1e}"]
    for model in RULES:
        bounds = np.array([figures[model] for _, figures, _ in runs])
        ratios = (f"{pick(bounds / gaps):,.0f}" for pick in (np.median, np.min, np.max))
        missing = f"{np.isinf(bounds).sum()} of {len(runs)}"
        _row(*first, f"`{model}`", f"{np.median(bounds):.1e}", *ratios, missing)
        first = ["", ""]


def adjoint(model: Callable[[], Trained]) -> None:
    trained = model()
    loss = trained.program.compile("loss")
    batches = np.split(trained.windows[: BATCHES * WINDOWS], BATCHES)
    cases = [case_of(loss, trained.theta, (batch[:, :-1], batch[:, 1:])) for batch in batches]
    _ratios_heading("Loss in")
    for format in (Format.F32, Format.BF16):
        _ratios(f"`{format}`", [_bounds(case, format) for case in cases])


def smol(text: str, lengths: Sequence[int], count: int) -> None:
    """The `f32` loss on passages at equal steps through the text, and then the sites by kind."""
    program, theta, tokenizer = presk.pretrained(SMOL)
    loss, starts = program.compile("loss"), range(0, len(text), len(text) // count)[:count]
    _ratios_heading("Tokens")
    for length in lengths:
        runs = []
        for start in starts:
            ids = np.array([tokenizer.encode(text[start : start + 20 * length]).ids[: length + 1]])
            case = case_of(loss, theta, (ids[:, :-1], ids[:, 1:]))
            runs.append(_bounds(case, Format.F32))
        _ratios(str(length), runs)

    kinds: dict[str, Ledger] = defaultdict(Ledger)
    for site, ledger in runs[-1][2].ledger.by_site().items():
        known = case.structure.sites.get(site)
        kinds[known.op if known else "argument"].accounts |= ledger.accounts
    _table(f"Operation, on the last passage of {length}", *(f"`{model}`" for model in RULES))
    for op, ledger in sorted(kinds.items(), key=lambda kind: -kind[1].worst())[:KINDS]:
        _row(f"`{op}`", *(f"{rule(ledger):.1e}" for rule in RULES.values()))


def _cells(found: Solution) -> list[str]:
    assert found.gap is not None and found.certificate is not None
    proof = found.certificate
    return [
        f"{found.full_cost / found.cost:.2f}",
        f"{found.gap / found.magnitude:.1e}",
        f"{proof.violations} out, {int(proof.fraction * 100)} %",
    ]


def solvers(model: Callable[[], Trained]) -> None:
    envelope = model().calibrate("f64")
    inputs = reopen(GPT, envelope, ignore)
    solver = Solver(inputs.case, Truth("f64"), envelope, inputs.fresh, WINDOWS)
    columns = (
        f"{x}: {y}" for x in ("Default", "Adjoint") for y in ("saving", "gap", "certificate")
    )
    _table("Budget", *columns, "Cheaper uniform type")
    for budget in BUDGETS:
        default = solver.solve(Settings(budget, certify=CERTIFIED))
        better = solver.solve(Settings(budget, estimate="adjoint", certify=CERTIFIED))
        uniform = (f"`{x.uniform.format}`" if x.uniform else "none" for x in (default, better))
        _row(f"{budget:.0e}", *_cells(default), *_cells(better), ", ".join(uniform))


TABLES = {"timings": timings, "large": large, "adjoint": adjoint, "solvers": solvers}


@click.command()
@click.argument("tables", nargs=-1, type=click.Choice([*TABLES, "smol"]))
@click.option("--text", metavar="FILE", help="What to train on.  [default: Python's manual]")
@click.option("--steps", type=click.IntRange(1), default=600, help="How long to train.")
@click.option(
    "--tokens", type=click.IntRange(1), multiple=True, default=(8, 32), help="SmolLM2's lengths."
)
@click.option("--passages", type=click.IntRange(1), default=5, help="How many of each length.")
def main(
    tables: tuple[str, ...], text: str | None, steps: int, tokens: tuple[int, ...], passages: int
) -> None:
    """Print the named tables of docs/precision.md, or all but `smol`, which downloads SmolLM2."""
    read = cache(lambda: read_text(text) if text else manual())
    with tempfile.TemporaryDirectory(prefix="presk-precision-") as folder:
        model = cache(lambda: train(read(), steps, Path(folder)))
        for name in tables or TABLES:
            if name == "smol":
                smol(read(), tokens, passages)
            else:
                TABLES[name](model)


if __name__ == "__main__":
    main()
