"""The layout model against measurement, in parts that keep their files in one folder.

    python -m benchmarks.planning out/planning calibrate budgets day1 step day2
    python -m benchmarks.planning out/planning check rank

`check` times nothing, so it may run on a busy machine. A part that was interrupted goes on.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from time import perf_counter

import click

from benchmarks import with_presk
from benchmarks.speed import heading, row
from benchmarks.workloads import GPT, Model
from presk.analysis.lab.bench.clock import Times, seconds_of
from presk.analysis.lab.rank.markdown import as_markdown, table
from presk.analysis.lab.rank.ranking import rank
from presk.analysis.lab.tune.profile import read_profile
from presk.backends.cpu.layout.plan_file import read_plan
from presk.backends.cpu.native import usable_cores
from presk.running.train.launch import mpiexec

EXAMPLES = Path(str(files("presk") / "examples"))
# M, K and N. None is a shape that is ranked.
PRODUCTS = ((128, 128, 128), (192, 384, 320), (32, 1024, 1024), (1024, 128, 96), (512, 256, 128))
STEP_TURNS = 9


def _assigned(flag: str, **values: int) -> list[str]:
    return [word for name, n in values.items() for word in (flag, f"{name}={n}")]


@dataclass(frozen=True)
class Protocol:
    folder: Path
    whole: bool
    tiny: bool

    @property
    def profile(self) -> Path:
        return self.folder / "profile.json"

    @property
    def model(self) -> Model:
        return Model("gpt", D=32, H=2, L=1, B=2, T=16) if self.tiny else replace(GPT, B=8)

    @property
    def sizes(self) -> dict[str, int]:
        return (
            {"H": 2, "HD": 8, "T": 8, "N": 32}
            if self.tiny
            else {"H": 6, "HD": 64, "T": 256, "N": 1024}
        )

    def presk(self, *words: object, cache: str | None = None, processes: int = 1) -> float:
        """The seconds of one command, in a process of its own."""
        launcher = [*mpiexec(), "-n", str(processes)] if processes > 1 else []
        command = [*launcher, sys.executable, "-m", "presk", *map(str, words), "--realize", "f32"]
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.folder / "commands.log", "a") as log:
            env, start = os.environ | ({"PRESK_CACHE": cache} if cache else {}), perf_counter()
            subprocess.run(command, check=True, stdout=log, env=env)
            return perf_counter() - start

    def attention(self, batch: int) -> list[object]:
        consts = _assigned("--const", H=self.sizes["H"], HD=self.sizes["HD"])
        dims = _assigned("--dim", B=batch, T=self.sizes["T"])
        return [EXAMPLES / "attention.psk", "--entry", "attend", *consts, *dims]

    def gradient(self) -> list[object]:
        sizes = [
            *_assigned("--const", **self.model.consts),
            *_assigned("--dim", B=self.model.B, T=self.model.T),
        ]
        entry = [EXAMPLES / "gpt.psk", "--entry", "loss_grad", "--mode", "training"]
        return [*entry, *sizes, "--profile", self.profile]

    def sweeps(self) -> Iterator[tuple[str, list[object]]]:
        """The whole protocol takes hours, nearly all of them in the scalar layouts."""
        small = ["--space", "full" if self.whole else "small", "--profile", self.profile]
        full = ["--space", "full", "--profile", self.profile]
        yield "attention-1", [*self.attention(1), *(small if self.tiny else full)]
        yield "attention-16", [*self.attention(16), *small]
        gemm = [EXAMPLES / "gemm.psk", "--entry", "gemm", *_assigned("--dim", N=self.sizes["N"])]
        yield "gemm", [*gemm, *small, *([] if self.whole else ["--top", 16, "--random", 8])]

    def calibrate(self) -> None:
        self.profile.unlink(missing_ok=True)
        seconds, flags = 0.0, ["--repeat", 3, "--calibrate", self.profile, "--space", "calib"]
        with tempfile.TemporaryDirectory() as empty:
            for m, k, n in [(8, 32, 16)] if self.tiny else PRODUCTS:
                entry = [
                    EXAMPLES / "gemm.psk",
                    "--entry",
                    "matmul",
                    *_assigned("--dim", M=m, K=k, N=n),
                ]
                seconds += self.presk("bench", *entry, *flags, cache=empty)
        model = read_profile(self.profile).model()
        heading("Calibration, from an empty cache", "Seconds", "Samples", "u", "Spearman")
        figures = len(model.samples), f"{model.u:.3f}", f"{model.spearman:.3f}"
        row("f32 products", f"{seconds:.0f}", *figures)

    def budgets(self) -> None:
        heading("Command, from an empty cache", "Seconds", "Target")
        flags = ["--space", "small", "--profile", self.profile, "--fresh"]
        with tempfile.TemporaryDirectory() as empty:
            out = self.folder / "small"
            seconds = self.presk("autotune", *self.attention(1), *flags, "--out", out, cache=empty)
        row("`autotune --space small` of attention at B = 1", f"{seconds:.0f}", 180)
        seconds = self.presk("plan", *self.gradient(), "--out", self.folder / "planned.json")
        row("`plan` of the GPT's gradient", f"{seconds:.0f}", 30)

    def day(self, name: str) -> None:
        heading(f"Sweep of {name}", "Seconds")
        for sweep, words in self.sweeps():
            repeat = 7 if self.whole else 5 if sweep == "attention-1" else 3
            seconds = self.presk(
                "autotune", *words, "--repeat", repeat, "--out", self.folder / name / sweep
            )
            row(sweep, f"{seconds:.0f}")

    def check(self) -> None:
        heading("Check on the interpreter", "Seconds")
        for sweep, words in self.sweeps():
            flags = ["--repeat", 0, "--interp", "--threads", usable_cores()]
            out = self.folder / "check" / sweep
            seconds = self.presk("autotune", *words, *flags, "--out", out, processes=usable_cores())
            row(sweep, f"{seconds:.0f}")

    def rank(self) -> None:
        check = self.folder / "check"
        flags = {"check": check if check.exists() else None, "gemm_at": f"N={self.sizes['N']}"}
        days = self.folder / "day1", self.folder / "day2"
        single, found = (rank(*days, entry="attend", at=f"B={n}", **flags) for n in (1, 16))
        (self.folder / "ranking.md").write_text(as_markdown(found), "utf-8")
        rows = [(x.letter, x.verdict, x.evidence) for x in found.statements]
        again = (x for x in single.statements if x.letter in "MO")
        rows += [(f"{x.letter} at B = 1", x.verdict, x.evidence) for x in again]
        print("\n" + table(("", "Verdict", "Evidence"), rows))
        heading(
            "Contraction",
            "Points",
            "Distinguished pairs",
            "In order",
            "Pick / best",
            "Baseline / best",
        )
        for nest in (each for each in found.nests if each.is_contraction):
            counts = len(nest.points), nest.tally.distinguished, f"{nest.tally.accuracy or 0:.1%}"
            row(
                f"`{nest.name}` at {nest.first.config}",
                *counts,
                f"{nest.regret:.2f}",
                f"{nest.speedup:.1f}",
            )
        row("All nests", "", found.tally.distinguished, f"{found.tally.accuracy or 0:.1%}", "", "")

    def step(self) -> None:
        planned, tuned = self.folder / "planned.json", self.folder / "gradient"
        if not planned.exists() or planned.stat().st_mtime < self.profile.stat().st_mtime:
            self.presk("plan", *self.gradient(), "--out", planned)
        self.presk(
            "autotune",
            *self.gradient(),
            "--space",
            "small",
            "--top",
            12,
            "--repeat",
            3,
            "--out",
            tuned,
        )
        plans = {
            "No plan": None,
            "Planned": read_plan(planned),
            "Tuned": read_plan(tuned / "plan.json"),
        }
        # A plan has its own types, and goes with the default of `realize`.
        arms = [
            with_presk.arm(self.model, "f64" if plan else "f32", plan=plan)
            for plan in plans.values()
        ]
        if len({arm() for arm in arms}) > 1:
            raise SystemExit("a plan changed the loss")
        turns = [[seconds_of(arm) for arm in arms] for _ in range(STEP_TURNS)]
        times = [Times(each) for each in zip(*turns, strict=True)]
        heading(f"GPT step at B = {self.model.B}", "Nests stated", "Milliseconds", "MAD", "Ratio")
        for (name, plan), own in zip(plans.items(), times, strict=True):
            ratio = f"{own.median / times[0].median:.3f}"
            row(
                name,
                len(plan.layout) if plan else 0,
                f"{1e3 * own.median:.1f}",
                f"{1e3 * own.mad:.1f}",
                ratio,
            )


PARTS = ("calibrate", "budgets", "day1", "step", "day2", "check", "rank")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--whole", is_flag=True, help="Sweep every full space, as M at B = 16 needs. It takes hours."
)
@click.option("--tiny", is_flag=True, help="Sizes that only try this script.")
def main(folder: Path, parts: tuple[str, ...], whole: bool, tiny: bool) -> None:
    protocol = Protocol(folder, whole, tiny)
    for part in parts or PARTS:
        if part.startswith("day"):
            protocol.day(part)
        else:
            getattr(protocol, part)()


if __name__ == "__main__":
    main()
