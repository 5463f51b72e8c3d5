"""When a day was measured, and at which commit of the working directory's repository."""

from __future__ import annotations

import re
import subprocess
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from presk.analysis.lab.tune.sweeps import STAMPS, SWEEP, folders_of
from presk.data.files import atomic_write
from presk.data.inputs import release
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.diag.text import read_text

_COMMIT = re.compile(r"^(?:commit:?\s+)?([0-9a-f]{7,64}(?:-dirty)?|none)\s*$", re.MULTILINE)


def stamp(folder: Path) -> None:
    """Adds a line for the date and one for the commit."""
    commit = _git("rev-parse", "HEAD") or "none"
    if commit != "none" and _git("status", "--porcelain", "--untracked-files=no"):
        commit += "-dirty"
    path, now = folder / STAMPS, datetime.now(UTC).isoformat(timespec="seconds")
    earlier = read_text(path, code=Code.E9004).splitlines() if path.exists() else []
    release(path)
    with atomic_write(path) as file:
        file.write("\n".join([*earlier, f"date {now}", f"commit {commit}", ""]).encode())


def require_descent(day: Path, tag: str) -> None:
    """Refuses a day unless each run into it was made at a clean commit that descends from `tag`."""
    frozen = _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{tag}^{{commit}}")
    if not frozen:
        message = f"{option('frozen')}: no git repository here has a commit named `{tag}`"
        raise PreskError(None, message)
    descends = cache(lambda x: _git("merge-base", "--is-ancestor", frozen, x) is not None)
    for sweep in (Path(folder, SWEEP) for folder, names in folders_of(day) if SWEEP in names):
        paths = [x / STAMPS for x in sweep.parents if x.is_relative_to(day)]
        texts = (read_text(path, code=Code.E9004) for path in paths if path.exists())
        for commit in [x for text in texts for x in _COMMIT.findall(text)] or ["none"]:
            if commit == "none":
                fault = f"has a run whose {STAMPS} names no commit"
            elif commit.endswith("-dirty"):
                fault = f"was measured at {commit}, with changes that were not committed"
            elif not descends(commit):
                fault = f"was measured at {commit}, which does not descend from `{tag}`"
            else:
                continue
            raise PreskError(Code.E9004, f"the sweep in {sweep.parent} {fault}")


def _git(*words: str) -> str | None:
    """The output, or `None` if git is missing or fails."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *words], stdin=subprocess.DEVNULL, capture_output=True
        )
    except (OSError, ValueError):
        return None
    return None if done.returncode else done.stdout.decode(errors="replace").strip()
