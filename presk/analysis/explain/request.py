"""What is to be explained, and what a terminal adds to the explanation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from presk.analysis.precision.case import Truth
from presk.analysis.precision.envelope import Envelope
from presk.data.listeners import Note, Stages, ignore, silent
from presk.language.notation.shell import quoted
from presk.running.invocation import Invocation

if TYPE_CHECKING:
    from presk.analysis.lab.tune.profile import Profile

DOC = "$DOC"
DEFAULT_BITS = 128


class Artifact(str):
    """A word that names a file of the output directory, as `$DOC/…` or `@$DOC/…`."""

    @staticmethod
    def named(name: str) -> Artifact:
        return Artifact(f"{DOC}/artifacts/{name}")

    @property
    def as_flag(self) -> Artifact:
        return Artifact(f"@{self}")

    def under(self, folder: Path) -> str:
        return self.replace(DOC, str(folder), 1)


ENVELOPE, REALIZATION, PLAN = map(
    Artifact.named, ("envelope.json", "realization.json", "plan.json")
)


@dataclass(frozen=True)
class Command:
    """A command that the document quotes."""

    # The arguments of `presk`.
    words: Sequence[str]
    # Does what the command does, and gives what it prints.
    output: Callable[[], str]

    @property
    def line(self) -> str:
        """A shell expands `$DOC` in the line, and nothing else."""
        spelled = (f'"{x}"' if isinstance(x, Artifact) else quoted(x) for x in self.words)
        return " ".join(["presk", *spelled])


class Terminal(Protocol):
    """The commands of the API, which this package cannot import. It owns the output directory."""

    @property
    def folder(self) -> Path:
        """What `$DOC` stands for while the document is being made."""

    def command(self, name: str, *extra: str) -> Command | None:
        """The command with the flags of this compilation, unless it cannot be given them."""

    def printed(self, report: object, **details: Any) -> str:
        """What the command that computes this report prints for it."""


@dataclass(frozen=True)
class Setting:
    """A row of "The parameters". `origin` is `given`, `default`, or what implies the value."""

    name: str
    value: str
    origin: str


@dataclass(frozen=True)
class ExplainRequest:
    # Its arguments are made only if something runs the entry.
    call: Invocation
    # The compiler's, which only the layers above this one can import.
    version: str = ""
    bits: int = DEFAULT_BITS
    # Without it only a budget, an envelope or `measure` runs the entry, against its result in f64.
    exact: bool = True
    budget: float | None = None
    menu: str | Sequence[str] | None = None
    # Gives the magnitudes, which are otherwise recorded from the arguments.
    envelope: Callable[[], Envelope] | None = None
    profile: Profile | None = None
    profile_name: str | None = None
    targets: Sequence[str] = ("native",)
    measure: bool = False
    sites: Sequence[str] = ()
    settings: Sequence[Setting] = ()
    digests: Mapping[str, str] = field(default_factory=dict)
    terminal: Terminal | None = None
    stages: Stages = silent
    note: Note = ignore

    @property
    def truth(self) -> Truth:
        return Truth("exact" if self.exact else "f64", self.bits)
