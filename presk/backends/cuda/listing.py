"""A host program as CUDA C++, with the order of its grids in a comment."""

from __future__ import annotations

from collections.abc import Mapping

from presk.backends.cpu.program import HostProgram
from presk.backends.cuda.arrangement import Arrangement
from presk.backends.cuda.launches import Grid, Grids
from presk.backends.cuda.passes import Form
from presk.backends.cuda.source import module_text, name_of
from presk.backends.cuda.steps import Pace
from presk.backends.cuda.tasks import THREADS
from presk.diag.quantities import amount

_THREADS_OF = {
    Form.ALONE: "{} for each output",
    Form.POINTS: "{} for each element",
    Form.ROWS: "{} for each row",
}


def show_program(program: HostProgram, dims: Mapping[str, int]) -> str:
    grids = list(Grids(program, dims).at(dims, loops_once=True))
    order = "".join(f"// {show_grid(grid)}\n" for grid in grids)
    head = (
        "// The grids in order, with the first step of each loop, after the launches they are for:"
    )
    return f"{module_text(grid.text for grid in grids)}\n{head}\n{order}"


def show_grid(grid: Grid) -> str:
    sizes = f"<<<{grid.blocks}, {THREADS}, {grid.shared}>>>"
    return f"{', '.join(map(str, grid.numbers))}: {name_of(grid.text)}{sizes}"


def described(arranged: Arrangement) -> list[str]:
    """How each step of the launch runs."""
    texts = {}
    for job in (*arranged.inside, *arranged.jobs):
        parts = [f"tiles of {job.tile}" if job.tile else _threads_of(job.own.form, job.pace)]
        parts = ["tiles of the lines that choose one matrix"] if job.groups else parts
        parts += [f"{len(job.own.steps)} steps in one pass"] * bool(job.own.steps[1:])
        parts += [f"{job.pieces:,} pieces"] * (job.pieces > 1)
        if job in arranged.inside:
            shared = amount(arranged.in_shared.size)
            parts += [f"blocks of {arranged.block_rows} rows in {shared} of shared memory"]
        parts += [f"to stairs of {job.stair} rows"] * any(map(job.stairs, job.own.steps))
        parts += [f"{arranged.chunk:,} rows at a time"] * arranged.is_chunked
        texts[job.own] = ", ".join(parts)
    own = iter([texts[x] for x in arranged.passes for _ in x.steps])
    return [
        next(own) if x.once is None else _threads_of(Form.POINTS, Pace())
        for x in arranged.launch.steps
    ]


def _threads_of(form: Form, pace: Pace) -> str:
    if form is Form.POINTS and pace.ahead > 1:
        return f"a thread for {pace.ahead} elements"
    return _THREADS_OF[form].format(f"{pace.width} lanes" if pace.width > 1 else "a thread")
