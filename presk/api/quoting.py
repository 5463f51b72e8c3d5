"""The commands that `presk explain` quotes: how each is spelled, and what it prints."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from presk.analysis.explain.request import ENVELOPE, PLAN, REALIZATION, Artifact, Command
from presk.analysis.precision.check import Analysis
from presk.analysis.precision.envelope import Envelope
from presk.analysis.precision.solver.report import Solution
from presk.api import memory
from presk.api.explain_flags import Flags, flag_of
from presk.api.exporting import export
from presk.api.program import Program
from presk.api.reports.bounds import analysis_text
from presk.api.reports.envelopes import envelope_text
from presk.api.reports.solutions import solution_text
from presk.api.stages import dump
from presk.data.listeners import Stages

_CALL = ("entry", "dims", "consts", "remat")
# `types` is the plan if there is one, and otherwise the realization.
_COMPILED = ("types", "opt", "device")
_SOURCES = ("threads", "weights", "seed")
_DEFAULTS = (("remat", "store"), ("device", "cpu"))

# The words that follow each command's file, and then the flags that it is given.
_COMMANDS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "check": ((), ("consts",)),
    "check --precision": (("--precision", ENVELOPE), ("realize", "reference")),
    "calibrate": (("--precision",), (*_CALL, "weights", "seed", "bits", "reference")),
    "solve": (("--precision", ENVELOPE), ("budget", "menu", "profile", "bits", "reference")),
    "plan": ((), (*_CALL, "realize", "profile", "threads")),
    "memory": ((), (*_CALL, *_COMPILED, "threads")),
    "memory --step": (("--step",), ("dims", "consts", *_COMPILED, "threads")),
    "bench": ((), (*_CALL, *_COMPILED, *_SOURCES)),
    "export c": (("--target", "c"), (*_CALL, *_COMPILED, *_SOURCES, "no_exact")),
    "export pytorch": (("--target", "pytorch", "--mode", "readable"), ("consts",)),
}
# The flags of each stage of `presk dump`.
_STAGES = {
    "elab": ("consts",),
    "core": ("consts",),
    "core-after-ad": ("consts", "remat"),
    "core-opt": ("consts", "remat"),
    "realize": ("consts", "remat", "realize"),
    "sensitivity": (*_CALL, "weights"),
    "kernel": (*_CALL, *_COMPILED),
}


@dataclass(frozen=True)
class CommandLine:
    flags: Flags
    program: Program
    folder: Path
    # The envelope that was given.
    recorded: Envelope | None
    stages: Stages

    def command(self, name: str, *extra: str) -> Command | None:
        is_dump = name == "dump"
        lead, names = (("--stage", extra[0]), _STAGES[extra[0]]) if is_dump else _COMMANDS[name]
        if extra == ("sensitivity",) and (
            self.flags.seed or (self.recorded and self.recorded.data)
        ):
            return None  # `presk dump` cannot be given these inputs.
        if name == "calibrate" and self.recorded:
            return None
        values = self._values(names)
        if name == "check --precision" and "--measure" not in extra:
            del values["reference"]
        words = [name.split()[0], self.flags.file, *lead, *_spelled(values), *extra[is_dump:]]
        return Command(words, partial(self._output, name, extra, values))

    def printed(self, report: object, **details: Any) -> str:
        match report:
            case Envelope():
                return envelope_text(report, details["out"])
            case Solution():
                return solution_text(report, ["menu"] * bool(self.flags.menu), 0, details["out"])
        assert isinstance(report, Analysis)
        return analysis_text(report, details["envelope"], ENVELOPE, self._realization)

    @property
    def _realization(self) -> str:
        is_derived = self.flags.budget is not None or self.flags.plan
        return REALIZATION.as_flag if is_derived else self.flags.realize or "f64"

    def _values(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Of these flags, but for those at the commands' defaults."""
        is_planned = os.path.exists(PLAN.under(self.folder))
        plan = self.flags.plan or (PLAN.as_flag if is_planned else None)
        values: dict[str, Any] = {}
        for name in names:
            if name == "types" and plan:
                values["plan"] = plan
            elif name in ("types", "realize"):
                values["realize"] = self._realization
            elif name == "reference":
                values[name] = "f64" if self.flags.no_exact else "exact"
            elif (value := getattr(self.flags, name)) and (name, value) not in _DEFAULTS:
                values[name] = value
        return values

    def _output(self, name: str, extra: tuple[str, ...], values: Mapping[str, Any]) -> str:
        """By the function that the command calls. The program has its constants already."""
        keywords: dict[str, Any] = {
            key: value.under(self.folder) if isinstance(value, Artifact) else value
            for key, value in values.items()
            if key != "consts"
        }
        symbolic = "--symbolic" in extra
        match name.split(), extra:
            case ["dump"], (stage,):
                return dump(self.program, stage, **keywords)
            case ["memory"], _:
                return memory.of_call(self.program.invocation(**keywords), symbolic=symbolic).text
            case ["memory", "--step"], _:
                return memory.of_step(self.program, symbolic=symbolic, **keywords).text
            case ["export", target], ("-o", Artifact() as out):
                if target == "c":
                    keywords["params"] = keywords.pop("weights", None)
                    keywords["exact"] = not keywords.pop("no_exact", False)
                with self.stages(f"Exporting to {target}") as progress:
                    summary = export(
                        self.program, out.under(self.folder), target, progress=progress, **keywords
                    )
                return f"wrote {out}: {summary}\n"
        raise AssertionError(f"the document does not quote what `{name}` prints")


def _spelled(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from (word for key, n in value.items() for word in (flag_of(name), f"{key}={n}"))
        else:
            yield flag_of(name)
            # An `Artifact` must stay one, since a shell is to expand it.
            yield from () if value is True else [value if isinstance(value, str) else str(value)]
