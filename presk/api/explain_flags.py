"""The flags of `presk explain`: their checks, and where each value comes from."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from presk.analysis.explain.request import DEFAULT_BITS, Setting
from presk.analysis.precision.envelope import Envelope
from presk.api.options import require_file
from presk.backends.cpu.native import usable_cores
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.running.call.dims import given_dims
from presk.running.call.numbers import (
    MAX_BITS,
    MIN_BITS,
    constants_by_name,
    natural,
    one_of,
)
from presk.running.call.settings import check_keywords, name_of, path_of, switch

TARGETS = ("native", "c", "pytorch")
PATHS = ("file", "profile", "weights", "envelope")
_SINGULAR = {"dims": "--dim", "consts": "--const", "sites": "--site"}


@dataclass(frozen=True)
class Flags:
    """In the order in which the document lists them."""

    file: str
    entry: str
    dims: Mapping[str, int] = field(default_factory=dict)
    consts: Mapping[str, float] = field(default_factory=dict)
    budget: float | None = None
    menu: str | None = None
    realize: str | None = None
    plan: str | None = None
    profile: str | None = None
    threads: int | None = None
    device: str = "cpu"
    remat: str = "store"
    opt: bool = False
    weights: str | None = None
    seed: int = 0
    bits: int = DEFAULT_BITS
    envelope: str | None = None
    no_exact: bool = False
    target: str = "native"
    measure: bool = False
    sites: Sequence[str] = ()
    format: str = "md"

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> Flags:
        """The document spells commands with them, so each must have a form as a flag."""
        check_keywords("explain", keywords, [flag.name for flag in fields(Flags)])
        values = dict(keywords)
        for name in values.keys() & PATHS:
            values[name] = path_of(values[name], option(name))
        for name in values.keys() & {"entry", "menu", "realize", "plan", "target", "device"}:
            name_of(values[name], option(name))
        for name in values.keys() & {"opt", "no_exact", "measure"}:
            values[name] = switch(values[name], option(name))
        sites = values.get("sites", ())
        listed = sites if isinstance(sites, list | tuple) else [sites]
        values["sites"] = tuple(name_of(site, "a site") for site in listed)
        values["dims"] = given_dims(values.get("dims"))
        values["consts"] = constants_by_name(values.get("consts"))
        flags = Flags(**values).relative()
        flags._check()
        return flags

    def _check(self) -> None:
        natural(self.bits, option("bits"), MIN_BITS, MAX_BITS)
        one_of(self.format, "the format", ("md", "json", "html"))
        choosers = [x for x in ("budget", "realize", "plan") if getattr(self, x) is not None]
        if len(choosers) > 1:
            named = " and ".join(map(option, choosers))
            raise PreskError(None, f"{named} each decide the types; give one")
        for name in ("weights", "envelope"):
            if (path := getattr(self, name)) is not None:
                require_file(path, option(name))
        _ = self.targets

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


def flag_of(name: str) -> str:
    return _SINGULAR.get(name, f"--{name.replace('_', '-')}")


def as_recorded(flags: Flags, named: Collection[str], envelope: Envelope) -> Flags:
    """The envelope's inputs. A flag that is `named` may repeat one, but not contradict it."""
    own: dict[str, Any] = {"entry": envelope.entry, "dims": dict(envelope.dims)}
    own |= {"consts": envelope.constants, "remat": envelope.remat}
    own |= {"weights": envelope.weights, "seed": envelope.seed}
    for name in (name for name in own if name in named):
        value, expected = getattr(flags, name), own[name]
        if isinstance(value, dict):
            agrees = value.items() <= expected.items()
        elif name == "weights":
            agrees = bool(expected) and os.path.realpath(value) == os.path.realpath(expected)
        else:
            agrees = value == expected
        if not agrees:
            message = f"the envelope was measured with `{flag_of(name)} {_spelled(expected)}`"
            advice = f"leave out {option('envelope')}, or measure it again with `presk calibrate`"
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


def settings(named: Collection[str], stated: Flags, used: Flags) -> Iterator[Setting]:
    for name in (flag.name for flag in fields(Flags)):
        value = getattr(used, name)
        if name in named:
            origin = "given"
        elif value != getattr(stated, name):
            origin = "the envelope"
        elif name == "threads":
            value, origin = usable_cores(), "this machine"
        elif name == "realize" and (used.plan or used.budget is not None):
            origin = "the plan decides" if used.plan else "the solve decides"
        else:
            value, origin = "f64" if name == "realize" else value, "default"
        yield Setting("FILE" if name == "file" else flag_of(name), _spelled(value), origin)
