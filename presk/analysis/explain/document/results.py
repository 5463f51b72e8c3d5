"""Sections 11 to 13: what was measured, the traced sites, and memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from presk.analysis.explain.compilation import Compilation
from presk.analysis.explain.document.blocks import Block, Note, Prose, Section, Table, table
from presk.analysis.explain.document.writer import Writer
from presk.analysis.explain.figures import percent, with_relative
from presk.analysis.explain.measurement import REPEAT, WARMUP, Measurement
from presk.analysis.explain.provenance.table import STAGES, Provenance, Trace
from presk.diag.quantities import amount, duration
from presk.language.notation.delimited import tabbed
from presk.language.notation.markdown import code

SIZES = ("parameters", "inputs", "outputs", "peak", "needs", "arena", "scratch", "allocated")


def measured(w: Writer) -> Section:
    timed = w.compilation.measurement
    blocks = _measured(w, timed) if timed else [Note("Nothing was timed: `--measure` does that.")]
    return w.section(11, "Measured", "One run of the native code on this machine.", *blocks)


def _measured(w: Writer, measurement: Measurement) -> Iterator[Block]:
    host, gap = measurement.host, measurement.gap
    if not isinstance(gap, str):
        gap = with_relative(gap, measurement.magnitude)
    call = f"{duration(host.plain.median)} ± {duration(host.plain.mad)}"
    rows = [
        (f"Gap from {w.request.truth}", gap),
        (f"A call, the median of {REPEAT} after {WARMUP} warm-ups", call),
        ("Threads", str(measurement.profile.threads)),
        ("Load average over the last minute", f"{measurement.load:.2f}"),
    ]
    yield table(("What", "Measured"), rows)
    nests = _nests(w.compilation, w.compilation.provenance.ledger.seconds)
    yield table(("Nest", "Kernels", "Runs", "Measured", "Predicted"), nests, "<<>>>")
    phases = [
        (x.group, x.name, duration(x.seconds), f"{x.seconds / host.profile.seconds:.1%}")
        for x in host.profile.phases
        if x.seconds > 0
    ]
    yield table(("Group", "Phase of the host", "A call", "Share"), phases, "<<>>")
    w.command("bench", "--host-profile", "--warmup", str(WARMUP), "--repeat", str(REPEAT))


def _nests(compilation: Compilation, total: float) -> Iterator[tuple[object, ...]]:
    """A step that computes several nests counts for the one that it stores."""
    planning = compilation.planning
    predicted = {nest.site: nest.seconds for nest in planning.nests} if planning else {}
    for site, seconds in compilation.costliest.items():
        steps = [step for step in compilation.steps if step.site == site]
        runs = sum({step.number: step.runs for step in steps}.values())
        kernels = ", ".join(dict.fromkeys(step.kernel for step in steps))
        prediction = duration(predicted[site]) if site in predicted else ""
        yield (
            code(site),
            kernels,
            runs,
            f"{duration(seconds)}, {percent(seconds, total)}",
            prediction,
        )


def sites(w: Writer, traces: Mapping[str, Trace]) -> Section:
    parts = [
        w.section(f"12.{number}", code(site), "", trace_table(trace))
        for number, (site, trace) in enumerate(traces.items(), 1)
    ]
    if w.request.sites:
        chosen = "Those that `--site` names."
    else:
        chosen = "These add the most to the error or cost the most. `--site` names others."
    return w.section(
        12,
        "Sites through every stage",
        "A binding from its line of source to its kernel.",
        Prose(chosen) if parts else Note("The entry computes nothing."),
        w.attach("site-index.tsv", "Every site", _index(w.compilation.provenance)),
        *parts,
    )


def trace_table(trace: Trace) -> Table:
    rows, names = [], {element.name for element in trace.elements}
    for element in trace.elements:
        is_repeat = element.stage == "ad" and f"core:{element.key}" in names and not element.ends
        if element in trace.selected or not (element.facts.get("minor") or is_repeat):
            where = (
                element.group
                if element.stage in ("core", "ad", "precision", "opt", "fusion")
                else ""
            )
            if element.stage == "source":
                where = f"{element.facts['file']}:{element.facts['lines'][0]}"
            ends = element.ends if element.stage not in ("elab", "launch", "kernel", "c") else None
            said = " ".join(filter(None, (element.summary, element.facts.get("cost"), ends)))
            rows.append((STAGES[element.stage][0], code(where), code(element.label), said))
    if tiles := trace.figures.tiles:
        said = ". ".join(map(str, tiles))
        rows.append(("Figures", "", "", f"{said}. {trace.figures.scope}".rstrip()))
    formulas = tuple((x.label, x.facts["tex"]) for x in trace.elements if "tex" in x.facts)
    return replace(table(("Stage", "In", "Element", "What is known"), rows), formulas=formulas)


def _index(provenance: Provenance) -> str:
    later = ("fusion", "layout", "launch", "kernel", "c")
    rows = []
    for site in (
        element for element in provenance.stage("ad") if not element.key.startswith("fn ")
    ):
        made = [provenance.elements[name] for name in provenance.descendants(site.name)]
        typed = provenance.elements.get(f"precision:{site.key}")
        keys = [" ".join(sorted(x.key for x in made if x.stage == stage)) for stage in later]
        known = [site.facts.get(name, "") for name in ("name", "span")]
        rows.append((site.key, *known, typed.facts.get("type", "") if typed else "", *keys))
    return tabbed(("site", "name", "source", "type", *later), rows)


def memory(w: Writer) -> Section:
    counted, steps = w.compilation.memory, w.compilation.step_memory
    flags = () if w.compilation.pipeline.depends_on_dims else ("--symbolic",)
    call = w.run("memory.txt", "The memory of a call", w.command("memory", *flags))
    if call is None:
        rows = [(name, f"{(n := getattr(counted, name)):,}", amount(n)) for name in SIZES]
        call = table(("", "Bytes", ""), rows, "<>>")
    step: Block | None = None
    if isinstance(steps, str):
        step = Note(f"No training step is counted: {steps}.")
    elif steps:
        step = w.run("step.txt", "The memory of a step", w.command("memory --step", *flags))
        needs = [(step.remat, amount(step.kept), amount(step.needs)) for step in steps]
        step = step or table(("Remat", "Kept for the backward", "A step needs"), needs, "<>>")
    return w.section(13, "Memory", "Counted from the host program, with nothing run.", call, step)
