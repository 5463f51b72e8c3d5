"""A host program as CUDA C++, with the order of its grids in a comment."""

from __future__ import annotations

from collections.abc import Mapping

from presk.backends.cpu.program import HostProgram
from presk.backends.cuda.launches import Grid, Grids
from presk.backends.cuda.source import module_text, name_of
from presk.backends.cuda.tasks import THREADS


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
