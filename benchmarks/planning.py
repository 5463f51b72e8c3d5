"""The planner against measurement, in parts that keep their files in one folder.

    python -m benchmarks.planning out/planning calibrate day1 models day2 rank plain
    python -m benchmarks.planning out/planning check rank

Without parts it runs the first line. `check` times nothing, so it may run on a busy machine. A
sweep that was interrupted goes on.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from time import perf_counter

import click

from benchmarks.speed import heading, row
from presk.analysis.lab.bench.calls import Workload, bits_of
from presk.analysis.lab.bench.clock import median, seconds_of
from presk.analysis.lab.rank.markdown import as_markdown, table
from presk.analysis.lab.rank.ranking import Ranking, rank
from presk.api import Invocation, load, tuning
from presk.api.refitting import refit
from presk.backends.cpu.native import usable_cores
from presk.running.train.launch import mpiexec

EXAMPLES = Path(str(files("presk") / "examples"))
# The counts without chains, tiles' factors, ragged tiles and warm caches.
PLAIN_RULES = "lines,overhead,latency,live,sets,pages"
REPEAT, RACE_SECONDS, LEAST_TURNS = 7, 2.0, 21


@dataclass(frozen=True)
class Case:
    example: str
    entry: str
    dims: Mapping[str, int]
    consts: Mapping[str, int] = field(default_factory=dict)

    @property
    def file(self) -> Path:
        return EXAMPLES / f"{self.example}.psk"

    @property
    def name(self) -> str:
        return "-".join(map(str, [self.example, *self.consts.values(), *self.dims.values()]))

    @property
    def words(self) -> list[str]:
        flags = (("--const", self.consts), ("--dim", self.dims))
        sizes = [word for flag, own in flags for x in own for word in (flag, f"{x}={own[x]}")]
        return [str(self.file), "--entry", self.entry, *sizes]

    def call(self) -> Invocation:
        program = load(self.file, self.consts, match_data=False)
        return program.invocation(self.entry, self.dims, realize="f32", backend="native")


def product(m: int, k: int, n: int) -> Case:
    return Case("gemm", "matmul", {"M": m, "K": k, "N": n})


def attention(heads: int, channels: int, batch: int, length: int) -> Case:
    return Case("attention", "attend", {"B": batch, "T": length}, {"H": heads, "HD": channels})


FITTED = [
    product(*lengths)
    for lengths in (
        (16, 32, 32),
        (48, 128, 80),
        (128, 128, 128),
        (64, 384, 320),
        (8, 1024, 1024),
        (512, 64, 96),
    )
]
# The model was neither fitted to these nor designed on them.
RANKED = [
    attention(3, 32, 2, 128),
    attention(2, 80, 1, 192),
    product(320, 192, 96),
    product(96, 768, 128),
]
# Of this one only a sample is timed.
LARGE = Case("gemm", "gemm", {"N": 512})
MODELS = {
    "Mamba's gradient": Case("mamba", "loss_grad", {"B": 4, "T": 64}),
    "The GRU's gradient": Case("gru", "loss_grad", {"B": 16, "T": 64}),
    "Message passing": Case("messages", "loss", {"N": 2000, "E": 10000}),
    "A small GPT's gradient": Case(
        "gpt", "loss_grad", {"B": 8, "T": 64}, {"D": 64, "H": 4, "L": 2}
    ),
    "BERT with MiniLM's sizes": Case(
        "bert", "hidden", {"B": 1, "T": 128}, {"V": 512, "D": 384, "L": 6, "FFN": 1536}
    ),
    "The U-Net's loss": Case("unet", "loss", {"B": 4}),
}


@dataclass(frozen=True)
class Protocol:
    folder: Path
    tiny: bool

    @property
    def profile(self) -> Path:
        return self.folder / "profile.json"

    @property
    def ranked(self) -> list[Case]:
        return [attention(2, 4, 1, 4)] if self.tiny else RANKED

    @property
    def large(self) -> Case:
        return replace(LARGE, dims={"N": 8}) if self.tiny else LARGE

    def sweep(self, out: str, *flags: object, processes: int = 1) -> Iterator[tuple[str, float]]:
        """Each in a process of its own, so that no two sweeps have the same pages."""
        launcher = [*mpiexec(), "-n", str(processes)] if processes > 1 else []
        for case in (*self.ranked, self.large):
            sample = ["--top", 12, "--random", 8] * (case == self.large)
            own = [*sample, "--profile", self.profile, "--out", self.folder / out / case.name]
            words = ["autotune", *case.words, "--realize", "f32", *flags, *own]
            with open(self.folder / "commands.log", "a") as log:
                start, command = perf_counter(), [sys.executable, "-m", "presk", *map(str, words)]
                subprocess.run([*launcher, *command], check=True, stdout=log)
            yield case.name, perf_counter() - start

    def calibrate(self) -> None:
        self.profile.unlink(missing_ok=True)
        start = perf_counter()
        for case in [product(4, 32, 16)] if self.tiny else FITTED:
            model = tuning.calibrate_layouts(case.call(), self.profile).model()
        heading("Calibration", "Seconds", "Samples", "u", "Spearman")
        figures = len(model.samples), f"{model.u:.3f}", f"{model.spearman:.3f}"
        row("f32 products", f"{perf_counter() - start:.0f}", *figures)

    def day(self, name: str) -> None:
        heading(f"Sweep of {name}", "Seconds")
        for case, seconds in self.sweep(name, "--repeat", REPEAT, "--every-nest"):
            row(case, f"{seconds:.0f}")

    def check(self) -> None:
        heading("Check on the interpreter", "Seconds")
        flags = ["--repeat", 0, "--interp", "--threads", usable_cores()]
        for case, seconds in self.sweep("check", *flags, processes=usable_cores()):
            row(case, f"{seconds:.0f}")

    def _ranking(self, first: str) -> Ranking:
        check = self.folder / "check"
        return rank(
            self.folder / first,
            self.folder / "day2",
            check=check if check.exists() else None,
            entry="attend",
            at=f"T={self.ranked[0].dims['T']}",
            gemm_at=f"N={self.large.dims['N']}",
        )

    def rank(self) -> None:
        found = self._ranking("day1")
        (self.folder / "ranking.md").write_text(as_markdown(found), "utf-8")
        rows = [(x.letter, x.verdict, x.evidence) for x in found.statements]
        print("\n" + table(("", "Verdict", "Evidence"), rows))
        _print_order(found, "")

    def plain(self) -> None:
        """The same measurements under the plainer rules, which shows what the others add."""
        profile = self.folder / "plain.json"
        refit(self.profile, profile, recost=EXAMPLES / "gemm.psk", rules=PLAIN_RULES)
        for file, entry in dict.fromkeys((x.file, x.entry) for x in (*self.ranked, self.large)):
            tuning.reprice(file, entry, self.folder / "day1", profile, self.folder / "plain")
        _print_order(self._ranking("plain"), ", under the plain rules")

    def models(self) -> None:
        """The plans are raced anew, so that no luck of the search is in the ratio."""
        tiny = {"A tiny perceptron": Case("mlp", "mse", {"B": 2, "D": 4})}
        heading("Model", "No plan, ms", "Planned ÷ that", "Tuned ÷ that", "Stages", "Tuning, s")
        for name, case in (tiny if self.tiny else MODELS).items():
            call, start, out = case.call(), perf_counter(), self.folder / "models" / case.name
            tuned = tuning.autotune(call, out, space="launches", repeat=5, fresh=True)
            assert tuned and tuned.plan
            seconds = perf_counter() - start
            plans = None, tuning.plan(call, self.profile, space="launches").plan, tuned.plan
            calls = (call.under(replace(call.options, plan=plan)) for plan in plans)
            arms = [Workload.of(x.pipeline, call.args, call.dims) for x in calls]
            if any(bits_of(arm, arm()) != bits_of(arm, arms[0]()) for arm in arms):
                raise SystemExit(f"a plan changed the bits of {name}")
            count = max(LEAST_TURNS, int(RACE_SECONDS / sum(map(seconds_of, arms))))
            # Each has its own memory, which the call before the timed one brings into the caches.
            turns = [[(seconds_of(arm), seconds_of(arm))[1] for arm in arms] for _ in range(count)]
            plain, *others = map(median, zip(*turns, strict=True))
            ratios = (f"{own / plain:.2f}" for own in others)
            row(name, f"{1e3 * plain:.2f}", *ratios, len(tuned.plan.stated), f"{seconds:.0f}")


def _print_order(found: Ranking, remark: str) -> None:
    counts = "Close pairs", "Distinguished", "In order"
    heading(f"Contraction{remark}", "Points", *counts, "Pick ÷ best")
    for nest in (each for each in found.nests if each.is_contraction):
        name, tally = f"`{nest.name}` at {nest.first.config}", nest.tally
        pairs = tally.close, tally.distinguished, f"{tally.accuracy or 0:.1%}"
        row(name, len(nest.points), *pairs, f"{nest.regret:.2f}")
    heading(f"Decision{remark}", *counts)
    for name, tally in (*found.classes.items(), ("All", found.tally)):
        row(name, tally.close, tally.distinguished, f"{tally.accuracy or 0:.1%}")


PARTS = ("calibrate", "day1", "models", "day2", "rank", "plain")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "check"]))
@click.option("--tiny", is_flag=True, help="Sizes that only try this script.")
def main(folder: Path, parts: tuple[str, ...], tiny: bool) -> None:
    protocol = Protocol(folder, tiny)
    folder.mkdir(parents=True, exist_ok=True)
    for part in parts or PARTS:
        if part.startswith("day"):
            protocol.day(part)
        else:
            getattr(protocol, part)()


if __name__ == "__main__":
    main()
