"""The flags of `presk explain`: their checks, and where each value comes from."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from presk.cli.shared import options
from presk.diag import PreskError
from presk.running.call.numbers import one_of

if TYPE_CHECKING:
    from collections.abc import Iterator

    from presk.analysis.explain.request import Setting
    from presk.analysis.precision.envelope import Envelope

TARGETS = ("native", "c", "pytorch")
PATHS = ("file", "profile", "weights", "envelope")


@dataclass(frozen=True)
class Flags:
    file: str
    entry: str
    dims: dict[str, int]
    consts: dict[str, int]
    budget: float | None
    menu: str | None
    realize: str | None
    plan: str | None
    profile: str | None
    threads: int | None
    remat: str
    opt: bool
    weights: str | None
    seed: int
    bits: int
    envelope: str | None
    no_exact: bool
    target: str
    measure: bool
    sites: tuple[str, ...]
    format: str

    def check(self) -> None:
        choosers = {"--budget": self.budget, "--realize": self.realize, "--plan": self.plan}
        if len(given := [flag for flag, value in choosers.items() if value is not None]) > 1:
            raise PreskError(None, f"{' and '.join(given)} each decide the types; give one")
        for flag, path in (("--weights", self.weights), ("--envelope", self.envelope)):
            if path is not None:
                options.require_file(path, flag)

    @property
    def targets(self) -> list[str]:
        names = (one_of(name.strip(), "a target", TARGETS) for name in self.target.split(","))
        return list(dict.fromkeys(names))

    @property
    def files(self) -> list[str]:
        """Those that are given, beside the program."""
        named = [x[1:] for x in (self.realize, self.plan) if x and x.startswith("@")]
        return [*named, *filter(None, (self.profile, self.weights, self.envelope))]

    def relative(self) -> Flags:
        """The document names no absolute path, so that it reads the same on another machine."""

        def near(path: str) -> str:
            path = os.path.relpath(path) if os.path.isabs(path) else path
            return f"./{path}" if path.startswith("-") else path

        paths: dict[str, Any] = {x: near(p) for x in PATHS if (p := getattr(self, x))}
        specs = {x: getattr(self, x) or "" for x in ("realize", "plan")}
        paths |= {x: f"@{near(spec[1:])}" for x, spec in specs.items() if spec.startswith("@")}
        return replace(self, **paths)


def as_recorded(context: click.Context, flags: Flags, envelope: Envelope) -> Flags:
    """The envelope's inputs. A flag may repeat one of them, but not contradict it."""
    own: dict[str, Any] = {"entry": envelope.entry, "seed": envelope.seed, "remat": envelope.remat}
    own |= {"weights": envelope.weights, "dims": dict(envelope.dims), "consts": envelope.constants}
    for flag in context.command.params:
        name = flag.name or ""
        if name not in own or context.get_parameter_source(name) is ParameterSource.DEFAULT:
            continue
        value, expected = getattr(flags, name), own[name]
        if isinstance(value, dict):
            agrees = value.items() <= expected.items()
        elif name == "weights":
            agrees = bool(expected) and os.path.realpath(value) == os.path.realpath(expected)
        else:
            agrees = value == expected
        if not agrees:
            message = f"the envelope was measured with `{flag.opts[0]} {_spelled(expected)}`"
            advice = "leave out --envelope, or measure it again with `presk calibrate`"
            raise PreskError(None, f"{message}, not `{_spelled(value)}`", help=advice)
    return replace(flags, **own).relative()


def _spelled(value: object) -> str:
    if isinstance(value, dict):
        value = tuple(f"{name}={number}" for name, number in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (
        " ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    ) or "none"


def settings(context: click.Context, stated: Flags, used: Flags) -> Iterator[Setting]:
    from presk.analysis.explain.request import Setting
    from presk.backends.cpu.native import usable_cores

    for flag in (flag for flag in context.command.params if flag.name != "out"):
        name = flag.name or ""
        value = getattr(used, name)
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            origin = "given"
        elif value != getattr(stated, name):
            origin = "the envelope"
        elif name == "threads":
            value, origin = usable_cores(), "this machine"
        elif name == "realize" and (used.plan or used.budget is not None):
            origin = "the plan decides" if used.plan else "the solve decides"
        else:
            value, origin = "f64" if name == "realize" else value, "default"
        yield Setting("FILE" if name == "file" else flag.opts[0], _spelled(value), origin)
