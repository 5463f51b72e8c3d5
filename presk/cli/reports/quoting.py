"""The commands that `presk explain` quotes: how each is spelled, and what it prints."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from presk.cli.main import main

if TYPE_CHECKING:
    from presk.analysis.explain.request import Words
    from presk.analysis.precision.envelope import Envelope
    from presk.cli.shared.explain_flags import Flags


def _captured(show: Callable[[], object], *, quiet: bool = True) -> str:
    """Warnings were reported once already, so only a long command keeps standard error."""
    errors = redirect_stderr(io.StringIO()) if quiet else nullcontext()
    with redirect_stdout(io.StringIO()) as out, errors:
        show()
    return out.getvalue()


@dataclass(frozen=True)
class CommandLine:
    """`recorded` is the envelope that was given."""

    flags: Flags
    folder: Path
    recorded: Envelope | None

    def _given(self, *names: str) -> list[str]:
        """These flags as the user would type them, but for those at the commands' defaults."""
        words = []
        for name in names:
            value = getattr(self.flags, name)
            if isinstance(value, dict):
                words += [x for key, n in value.items() for x in (f"--{name[:-1]}", f"{key}={n}")]
            elif value is True:
                words.append(f"--{name.replace('_', '-')}")
            elif value and (name, value) != ("remat", "store"):
                words += [f"--{name}", str(value)]
        return words

    @property
    def _realization(self) -> str:
        from presk.analysis.explain.request import REALIZATION

        is_derived = self.flags.budget is not None or self.flags.plan
        return REALIZATION.as_flag if is_derived else self.flags.realize or "f64"

    @property
    def _compiled(self) -> list[str]:
        """What decides the kernels."""
        from presk.analysis.explain.request import PLAN

        is_planned = os.path.exists(PLAN.under(self.folder))
        plan = self.flags.plan or (PLAN.as_flag if is_planned else None)
        types = ["--plan", plan] if plan else ["--realize", self._realization]
        return [*types, *self._given("opt")]

    def command(self, name: str, *extra: str) -> Words | None:
        from presk.analysis.explain.request import ENVELOPE

        flags, given = self.flags, self._given
        call, realized = given("entry", "dims", "consts", "remat"), ["--realize", self._realization]
        reference = ["--reference", "f64" if flags.no_exact else "exact"]
        match name, extra:
            case "dump", ("sensitivity",) if flags.seed or (self.recorded and self.recorded.data):
                return None  # `presk dump` cannot be given these inputs.
            case "dump", (stage, *more):
                by_stage = {
                    "elab": given("consts"),
                    "core": given("consts"),
                    "realize": given("consts", "remat") + realized,
                    "sensitivity": call + given("weights"),
                    "kernel": call + self._compiled,
                }
                words = ["--stage", stage, *by_stage.get(stage, given("consts", "remat")), *more]
                return ["dump", flags.file, *words]
            case "check", _:
                words = given("consts")
            case "check --precision", _:
                words = ["--precision", ENVELOPE, *realized, *reference * ("--measure" in extra)]
            case "calibrate", _ if self.recorded:
                return None
            case "calibrate", _:
                words = ["--precision", *call, *given("weights", "seed", "bits"), *reference]
            case "solve", _:
                words = ["--precision", ENVELOPE, *given("budget", "menu", "profile", "bits")]
                words += reference
            case "plan", _:
                words = [*call, *realized, *given("profile", "threads")]
            case "memory", _:
                words = [*call, *self._compiled, *given("threads")]
            case "memory --step", _:
                words = ["--step", *given("dims", "consts"), *self._compiled, *given("threads")]
            case "bench", _:
                words = [*call, *self._compiled, *given("threads", "weights", "seed")]
            case "export c", _:
                words = ["--target", "c", *call, *self._compiled]
                words += given("threads", "weights", "seed", "no_exact")
            case "export pytorch", _:
                words = ["--target", "pytorch", "--mode", "readable", *given("consts")]
            case _:
                raise AssertionError(f"no spelling of `{name}`")
        return [name.split()[0], flags.file, *words, *extra]

    def run(self, words: Words) -> str:
        from presk.analysis.explain.request import DOC, Artifact

        name, *args = (x.under(self.folder) if isinstance(x, Artifact) else x for x in words)
        found = main.get_command(click.get_current_context(), name)
        assert found
        text = _captured(
            lambda: found.main(args, name, standalone_mode=False), quiet=name != "export"
        )
        return text.replace(str(self.folder), DOC)

    def printed(self, report: object, **details: Any) -> str:
        from presk.analysis.explain.request import ENVELOPE
        from presk.analysis.precision.check import Analysis
        from presk.analysis.precision.envelope import Envelope
        from presk.analysis.precision.solver.report import Solution
        from presk.api.reports.bounds import analysis_text
        from presk.api.reports.envelopes import envelope_text
        from presk.api.reports.solutions import solution_text

        match report:
            case Envelope():
                return envelope_text(report, details["out"])
            case Solution():
                return solution_text(report, ["menu"] * bool(self.flags.menu), 0, details["out"])
        assert isinstance(report, Analysis)
        return analysis_text(report, details["envelope"], ENVELOPE, self._realization)
