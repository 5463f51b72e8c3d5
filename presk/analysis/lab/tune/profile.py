"""The profile file: what calibration has found out about one machine."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from msgspec import Struct, field

from presk.analysis.lab.tune.machine import Machine, machine_name, this_machine
from presk.analysis.lab.tune.model import Amount, Correlation, Duration, Measured, Model, Rate
from presk.core.passes.rewrite.prices import Times
from presk.core.roofline import Roofline
from presk.data.files import StrPath
from presk.data.json_input import read_json, validate
from presk.data.listeners import Note, ignore
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.lowering.realize.documents import PROFILE, opened, write_document
from presk.running.pipeline import Options

_HARDWARE = ("l1", "l2", "l3", "vector_registers", "vector_bytes")


class KernelTime(Struct, frozen=True):
    signature: str
    name: str
    work: Amount
    bytes: Amount
    seconds: Measured

    def __post_init__(self) -> None:
        if max(self.work, self.bytes) > 1e30:
            raise ValueError("a count is above 1e30")


class Other(Struct, frozen=True):
    """The roofline of another realization, with the kernels that it was fitted to."""

    pi: Rate
    beta: Rate
    launch: Duration = field(name="lambda")
    kernels: tuple[KernelTime, ...] = ()


class Correlations(Struct, frozen=True):
    """Spearman's coefficient of three predictors with the kernels' times."""

    counts: Correlation
    work: Correlation
    roofline: Correlation


class Profile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    dtype: str
    machine: str
    pi: Rate
    beta: Rate
    launch: Duration = field(name="lambda")
    spearman: Correlations
    kernels: tuple[KernelTime, ...]
    others: dict[str, Other] = {}
    machine_desc: Machine | None = None
    layout: Model | None = None

    def roofline(self, label: str) -> Roofline:
        """A realization that was not calibrated takes the constants of `dtype`."""
        fit = self if label == self.dtype else self.others.get(label, self)
        return Roofline(fit.pi, fit.beta, fit.launch)

    def model(self) -> Model:
        if self.layout is None:
            advice = "add one with `presk bench FILE --calibrate PROFILE --space calib`"
            raise PreskError(None, "the profile has no layout model", help=advice)
        return self.layout

    def foreign(self) -> str | None:
        """How the profile's machine differs from this one, if it does."""
        if self.machine != (name := machine_name()):
            return f"it was calibrated on `{self.machine}`, and this is `{name}`"
        here = this_machine()
        for part in _HARDWARE if self.machine_desc else ():
            if (there := getattr(self.machine_desc, part)) != getattr(here, part):
                return f"its `{part}` is {there}, and this machine's {getattr(here, part)}"
        return None


def read_profile(path: StrPath) -> Profile:
    name = os.fspath(path)
    value = opened(read_json(path, Code.E9004), PROFILE, name, Code.E9004)
    return validate(value, Profile, f"{name} is not a machine profile", Code.E9004)


def write_profile(profile: Profile, path: StrPath) -> None:
    write_document(profile, PROFILE, path)


def load_profile(source: Profile | StrPath, note: Note = ignore) -> Profile:
    """A profile to predict with. `note` hears if it is another machine's."""
    if not isinstance(source, Profile | str | os.PathLike):
        raise PreskError(None, f"`profile` is a file's path, not a `{type(source).__name__}`")
    profile = source if isinstance(source, Profile) else read_profile(source)
    if difference := profile.foreign():
        note(f"warning: the profile is of another machine, so its times may mislead: {difference}")
    return profile


def with_profile(
    options: Options, source: Profile | StrPath | None, dims: Mapping[str, int] | None, note: Note
) -> Options:
    """The options, with `opt` choosing among equal programs by their times at these dimensions."""
    if source is None:
        return options
    if not options.opt:
        raise PreskError(
            None,
            f"{option('profile')} prices the rewrites of {option('opt')}, so it needs that flag",
        )
    format = options.realization.default
    roofline = load_profile(source, note).roofline(format)
    return replace(options, prices=Times(roofline, format.size, dict(dims or {})))
