"""What is to be explained, and what a terminal adds to the explanation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from presk.analysis.precision.case import Stages, Truth, silent
from presk.analysis.precision.envelope import Envelope
from presk.data.listeners import Note, ignore
from presk.language.front import Checked
from presk.language.notation.shell import quoted
from presk.running.pipeline import Pipeline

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

# The arguments of `presk`.
Words = Sequence[str]


def shell_line(words: Words) -> str:
    """A shell expands `$DOC` in the line, and nothing else."""
    spelled = (f'"{word}"' if isinstance(word, Artifact) else quoted(word) for word in words)
    return " ".join(["presk", *spelled])


class Terminal(Protocol):
    """The command line, which this package cannot import. It owns the output directory."""

    @property
    def folder(self) -> Path:
        """What `$DOC` stands for while the document is being made."""

    def command(self, name: str, *extra: str) -> Words | None:
        """The command with the flags of this compilation, unless it cannot be given them."""

    def run(self, words: Words) -> str:
        """Runs the command, and returns what it printed."""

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
    """Every dimension has a value. `arguments` is called only if something runs the entry.

    Without `exact`, only a budget, an envelope or `measure` runs it, against its result in f64.
    `envelope` gives the magnitudes, which are otherwise recorded from the arguments. `version` is
    the compiler's, which only the layers above this one can import.
    """

    checked: Checked
    pipeline: Pipeline
    dims: Mapping[str, int]
    arguments: Callable[[], Sequence[Any]]
    version: str = ""
    consts: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    weights: str | None = None
    bits: int = DEFAULT_BITS
    exact: bool = True
    budget: float | None = None
    menu: str | Sequence[str] | None = None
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
