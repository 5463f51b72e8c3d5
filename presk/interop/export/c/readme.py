"""The README of a C export."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable
from pathlib import Path

from presk.backends.cpu.program import launch_count, launches
from presk.diag import counted
from presk.interop.export.c.conformance import argument_paths
from presk.interop.export.c.decoder import Decoder
from presk.interop.export.c.hosts import Form
from presk.interop.export.c.model import Model
from presk.interop.export.c.text import SOURCES
from presk.interop.export.templates import filled
from presk.language.front import Checked
from presk.language.notation.markdown import code, row
from presk.running.call.options import describe
from presk.types.polynomial import evaluate


def assignments(pairs: Iterable[tuple[str, object]]) -> str:
    return ", ".join(code(f"{name}={value}") for name, value in pairs)


def origin(checked: Checked) -> str:
    """The source file, and the commit of its repository if it is in one."""
    try:
        git = ["git", "rev-parse", "--short=12", "HEAD"]
        commit = subprocess.run(
            git, cwd=checked.base, capture_output=True, text=True
        ).stdout.strip()
    except OSError:
        commit = ""
    at = f" in a repository at the commit {code(commit)}" * bool(commit)
    return f"{code(Path(checked.source.name).name)}{at}"


def readme(
    checked: Checked,
    model: Model,
    decoder: Decoder | None,
    seed: int,
    checkpoint: Path | None,
) -> str:
    options, host = model.pipeline.options, model.host
    numbers = [(model.arguments[k], value) for k, value in model.numbers.items()]
    loops = dict.fromkeys(x for _, around in launches(model.program.body) for x in around)
    how = "a loop" if model.form is Form.STRUCTURED else "written out"
    functions = counted(len(model.unit.launches), "function")
    facts = {
        "Source": origin(checked),
        "Dimensions": assignments(model.dims.items()),
        "Constants given": assignments(checked.consts.items()),
        "Realization": describe(options, {}).removeprefix(f"{options.backend}, "),
        "Seed": str(seed),
        "Arguments that are compiled in": assignments(
            (x.label, n) for x, n in numbers if x.is_fixed
        ),
        "Arguments that `main` sets": assignments(
            (x.label, n) for x, n in numbers if not x.is_fixed
        ),
        "Weights file": code(model.weights.type) if model.weights.type else "",
        "Inputs file": code(model.inputs.type) if model.inputs.type else "",
        "Output file": code(model.result.type),
        "Launches in a call": f"{launch_count(model.program, model.dims)}, in {functions}",
        "Kernels": str(len(model.unit.kernels)),
        "Folds": "; ".join(
            counted(evaluate(x.count, model.dims), "iteration") + " down" * x.reverse + f", {how}"
            for x in loops
        ),
        "Threads": f"at most {host.threads}",
        "Arena": f"{model.arena} bytes, against {model.unreleased} if nothing were released",
    }
    # A path of the user's would need escaping twice in a block of commands, so the script has it.
    paths = argument_paths(model, Path("WEIGHTS.psk.d") if checkpoint else None)
    generation = decoder and filled(SOURCES / "generate.md", arena=decoder.arena, name=model.name)
    return filled(
        SOURCES / "README.md",
        entry=code(model.pipeline.entry.name),
        facts="\n".join(row((name, text or "none")) for name, text in facts.items()),
        command=" ".join(["./model", *paths, "out.psk.d"]),
        name=model.name,
        macro=model.macro,
        generation=generation or "",
    )
