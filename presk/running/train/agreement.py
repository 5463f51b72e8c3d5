"""Whether the processes of a job are about to do the same run."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping

from presk.data.elements import BLOCK_BYTES, as_bytes
from presk.data.files import reading
from presk.data.reals import convert
from presk.diag import Code, PreskError
from presk.language.front import Checked
from presk.running.train.feeds import Feed, SampleFeed
from presk.running.train.processes import Processes
from presk.running.train.samples import Samples
from presk.running.train.trainer import Trainer

NAMED = 4


def agree_on_request(
    team: Processes, version: str, checked: Checked, flags: Mapping[str, object]
) -> None:
    """Before anything is compiled. `flags` are those that every process must have alike."""
    facts = {"the version of Presk": version, "the program": _texts(checked)}
    _agree(team, facts | {name: _shown(value) for name, value in flags.items()})


def agree_on_run(team: Processes, trainer: Trainer) -> None:
    """Before the first step: the contents of the files that the flags name."""
    if team.size == 1:
        return
    plan = trainer.plan
    weights = (convert(x, plan.format) for x in trainer.learner.weights.values())
    facts = {
        "the data": _data(team, plan.feed),
        "the realization": str(plan.learning["realization"]),
        "the profile": _digest([repr(plan.options.prices).encode()]),
        "the updates done": str(trainer.step),
        "the starting weights": _digest(as_bytes(x).data for x in weights),
        "the starting state": _digest([trainer.resumed_checksum]) if trainer.step else "none",
    }
    _agree(team, facts)


def _texts(checked: Checked) -> str:
    return _digest(file.source.text.encode() + b"\0" for file in checked.program.files)


def _shown(value: object) -> str:
    if isinstance(value, Mapping):
        value = tuple(f"{name}={_shown(x)}" for name, x in sorted(value.items()))
    elif isinstance(program := getattr(value, "checked", None), Checked):
        value = f"the program {_texts(program)}"
    elif callable(value):
        value = "a function"
    if isinstance(value, tuple | list):
        value = " ".join(map(str, value)) or None
    return "none" if value is None else str(value)


def _data(team: Processes, feed: Feed) -> str:
    """The caller's own batches are compared as they come."""
    if isinstance(feed, SampleFeed):
        return f"{feed.samples.count} samples{_contents(team, feed.samples)}"
    return feed.description + f" of {feed.per_epoch}" * bool(feed.per_epoch)


def _contents(team: Processes, samples: Samples) -> str:
    """A file that all processes share is not read. Copies are, since only their bytes tell."""
    if samples.arrays is not None:
        return f" with {_digest(array.tobytes() for array in samples.arrays)}"
    with reading(samples.name) as file:
        status = os.fstat(file.fileno())
        identity = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if len(set(team.gather(identity))) == 1:
            return ""
        return f" with {_digest(iter(lambda: file.read(BLOCK_BYTES), b''))}"


def _digest(parts: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return f"SHA-256 {digest.hexdigest()[:16]}…"


def _agree(team: Processes, facts: Mapping[str, str]) -> None:
    everyone = team.gather(dict(facts))
    notes = {}
    for name in dict.fromkeys(name for theirs in everyone for name in theirs):
        holders: dict[str, int] = {}
        for rank, theirs in enumerate(everyone):
            holders.setdefault(theirs.get(name, "nothing"), rank)
        if len(holders) > 1:
            sides = [f"process {rank} has {value}" for value, rank in holders.items()]
            notes[name] = f"{name}: {', '.join(sides[:NAMED])}"
    if notes:
        raise PreskError(
            Code.E9005,
            f"the processes disagree on {', '.join(notes)}",
            notes=list(notes.values()),
            help="start every process with the same Presk, files and flags",
        )
