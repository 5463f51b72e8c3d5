"""The steps of the host program, their kernels, and what became of a nest that has neither."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from presk.analysis.explain.memory.recording import Recording, dotted
from presk.analysis.explain.provenance.rounding_groups import Grouped
from presk.analysis.explain.provenance.table import Element, Table, stated
from presk.analysis.lab.bench.profile import Profile
from presk.backends.cpu.blocking import Blocking, blocking
from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.listing import show_kernel
from presk.backends.cpu.native import kernels_of, text_of, usable_cores
from presk.backends.cpu.program import (
    Collected,
    Dots,
    Emulated,
    Launch,
    Pack,
    Product,
    Step,
    Windowed,
    launches,
    runs_of,
)
from presk.backends.cpu.program import Grouped as GroupedProduct
from presk.backends.cuda.arrangement import Arrangement
from presk.backends.cuda.listing import described
from presk.core.ir import site_name
from presk.diag import counted
from presk.diag.limits import deep_stack
from presk.diag.quantities import amount, duration, scaled
from presk.lowering.graph.graph import Node, needed
from presk.lowering.graph.operations import (
    Concat,
    Constant,
    Host,
    Input,
    Merge,
    Operation,
    Positions,
)
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.ir import Kernel
from presk.running.pipeline import Pipeline
from presk.types.polynomial import evaluate

RUNS = "It runs as native code."
PREBUILT = {
    Product: "The prebuilt product: packed panels, a register tile, one chain of fused "
    "multiply-adds for each output.",
    GroupedProduct: "The prebuilt grouped product: rows are sorted by the matrix that they "
    "choose, and each matrix is read where it lies.",
    Windowed: "The prebuilt product of windows: the image is read where it lies, and the gradients "
    "of windows are added up without being stored.",
    Collected: "The prebuilt scatter of rows: the terms are sorted by their row, and each row is "
    "summed in f64 and written once.",
    Emulated: "The prebuilt emulation of a tensor core: each block of terms is aligned to its "
    "largest exponent, cut, and added exactly.",
    Dots: "The prebuilt product of int8 activations with a compressed matrix, on the integer "
    "dot instructions.",
    Pack: "The prebuilt copy of a product's right operand into panels.",
}
NO_KERNEL: dict[type[Operation], str] = {
    Constant: "Its value is known when compiling, so its readers hold it as a literal.",
    Positions: "It is a loop's counter, which needs no kernel.",
    Host: "The host computes it before the call.",
    Input: "Its value is an argument or a view of one, which its readers take as strides.",
    Concat: "Its parts are computed where they belong, so nothing is copied.",
    Merge: "Its operand is computed with these axes side by side, so nothing is copied.",
}
VIEW = "Its value is another site's or a view of one, which its readers take as strides."
UNREAD = "The result does not depend on it, so it is never computed."


@dataclass(frozen=True)
class Launched:
    """The step at a `position` of the launch `number`. Measured `seconds` cover its `runs`."""

    number: int
    position: int
    step: Step
    kernel: str
    runs: int
    seconds: float | None

    @property
    def key(self) -> str:
        return f"{self.number}.{self.position}"

    @property
    def site(self) -> str:
        """The one that the step stores."""
        return self.step.origins[0].site

    @property
    def path(self) -> str:
        return dotted(self.step.origins[0].path)


def add_launches(
    table: Table,
    pipeline: Pipeline,
    dims: Mapping[str, int],
    nests: Sequence[Grouped],
    measured: Profile | None,
) -> list[Launched]:
    program = pipeline.host(dims)
    names = {kernel: f"k{number}" for number, kernel in enumerate(kernels_of(program))}
    recording, steps, on_cpu = Recording(program), [], pipeline.options.device.is_cpu
    fn = pipeline.final[pipeline.entry.function]
    result = site_name(fn.name, fn.result.id)
    steps_of: dict[str, list[str]] = {}
    for number, (launch, loops) in enumerate(launches(program.body)):
        runs = evaluate(runs_of(loops), dims)
        if on_cpu:
            cut = blocking(launch, dims, pipeline.options.threads or usable_cores())
            layouts = [_layout(launch, cut, dims)] * len(launch.prelude + launch.steps)
        else:
            layouts = described(Arrangement(launch, dims, {}))
        times = iter(measured.launches[number].steps if measured else ())
        for position, step in enumerate(launch.prelude + launch.steps):
            if isinstance(step.routine, Pack) and not cut.packs:
                continue  # At these dimensions no two blocks would share its panels.
            kernel = _add_kernel(table, step, names, on_cpu)
            seconds = next(times).seconds if measured else None
            steps.append(launched := Launched(number, position, step, kernel, runs, seconds))
            name = table.add(_element(launched, layouts[position], recording, dims))
            # A step with no site copies an argument to the result.
            sites = list(dict.fromkeys(origin.site or result for origin in step.origins))
            stages = ("layout", "fusion", "opt" if pipeline.options.opt else "ad")
            table.link(name, filter(None, (table.first(site, *stages) for site in sites)), "launch")
            table.link(f"kernel:{kernel}", [name], "runs")
            for site in sites:
                steps_of.setdefault(site, []).append(name)
    _account_for(table, pipeline, dims, nests, steps_of)
    return steps


def _layout(launch: Launch, cut: Blocking, dims: Mapping[str, int]) -> str:
    outer = "×".join(str(evaluate(extent, dims)) for extent in launch.outer)
    rows = f"{counted(evaluate(launch.rows, dims), 'row')} in {counted(cut.blocks, 'block')}"
    return f"{f'{outer} times ' if outer else ''}{rows}, on {counted(cut.threads, 'thread')}"


def _add_kernel(table: Table, step: Step, names: Mapping[Kernel | Loops, str], on_cpu: bool) -> str:
    routine, written = step.routine, step.slots[0].buffer
    dtype, kind = str(written.dtype) if written else "", type(routine).__name__.lower()
    key = names[routine] if isinstance(routine, Kernel | Loops) else f"{kind}_{dtype}"
    if table.first(key, "kernel"):
        return key
    if isinstance(routine, Kernel | Loops):
        facts = {"text": show_kernel(key, routine), "dtype": dtype}
        facts |= {"native": text_of(routine)} if on_cpu else {}
        label, summary = f"{key}: loops", "The loops of a stated layout."
        if isinstance(routine, Kernel):
            loops = counted(len(routine.summed), "loop")
            values = counted(len(routine.values), "value")
            label, summary = f"{key}: {routine.effect}", f"{loops} over {values} in {dtype}."
        ends = RUNS if on_cpu else "It runs on the GPU, in one of the kernels of kernels.cu."
        element = Element("kernel", key, label, "generated", summary, facts, ends)
    else:
        summary = PREBUILT.get(type(routine), "A prebuilt routine.")
        element = Element("kernel", key, key, "prebuilt", summary, {"dtype": dtype}, RUNS)
    table.add(element)
    return key


def _element(
    launched: Launched, layout: str, recording: Recording, dims: Mapping[str, int]
) -> Element:
    step = launched.step
    # Of several outputs, the last that leaves the worker's cache is described.
    kept = [x for x in step.written if x.buffer and x.buffer.home is not Home.SCRATCH]
    buffer = (kept or step.written)[-1].buffer
    extents = [evaluate(extent, dims) for extent in step.extents]
    work = launched.runs * evaluate(step.work, dims)
    life = recording.lives.get(buffer) if buffer else None
    is_local = buffer is None or buffer.home in (Home.SCRATCH, Home.PANELS)
    size = None if buffer is None or is_local else evaluate(buffer.bytes, dims)
    said = [layout, f"runs {launched.runs} times" if launched.runs != 1 else ""]
    said += [f"{scaled(work)} operation{'s' * (work > 1)} as compiled" if work else ""]
    said += ["" if launched.seconds is None else f"{duration(launched.seconds)} measured"]
    if size is None:
        writes = "its value does not outlast the launch"
    elif life:
        span = (
            f"in launch {life[0]}" if life[0] == life[1] else f"from launch {life[0]} to {life[1]}"
        )
        writes = f"writes into {amount(size)}, live {span}"
    else:
        writes = f"writes into {amount(size)} of the result"
    facts = stated(
        kernel=launched.kernel,
        path=launched.path,
        extents=extents,
        layout=layout,
        runs=launched.runs,
        work=work,
        bytes=size,
        writes=writes,
        live=life and list(life),
        measured_us=None if launched.seconds is None else round(1e6 * launched.seconds, 3),
    )
    where = f" in {launched.path}" if launched.path else ""
    label = f"{launched.key}  {launched.kernel}[{'×'.join(map(str, extents))}]{where}"
    summary = "; ".join(filter(None, [*said, writes])) + "."
    return Element("launch", launched.key, label, f"launch {launched.number}", summary, facts)


def _account_for(
    table: Table,
    pipeline: Pipeline,
    dims: Mapping[str, int],
    nests: Sequence[Grouped],
    steps_of: Mapping[str, Sequence[str]],
) -> None:
    """The graph says what became of a nest, or of a part of one, that no step names."""
    with deep_stack():
        traced = pipeline.traced(dims)
    read = set(needed(node for node in traced.outputs if isinstance(node, Node)))
    for nest in nests:
        name = table.first(nest.site, "layout", "fusion")
        assert name
        # The graph makes equal computations one node, which keeps the place of the first.
        twins = dict.fromkeys(
            node.origin.site
            for member, op in zip(nest.members, nest.steps, strict=True)
            for node in traced.values.get(member, ())
            if node in read and type(node.op) not in NO_KERNEL and node.origin.op == op
            if node.origin.site != nest.site and node.origin.site in steps_of
        )
        for twin in twins:
            for step in steps_of[twin]:
                table.link(step, [name], "shared", site=twin)
        if twins:
            shared = f"What it has in common with `{next(iter(twins))}` is computed once, there."
            summary = f"{table.elements[name].summary} {shared}"
            table.amend(name, summary=summary, facts={"shares_with": list(twins)})
        nodes = traced.values.get(nest.members[-1], ())
        kinds = [type(x.op) for x in nodes if x in read or isinstance(x.op, Constant)]
        table.amend(name, ends=NO_KERNEL.get(kinds[0], VIEW) if kinds else UNREAD)
