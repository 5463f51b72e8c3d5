"""Sections 7 to 9: from rounding groups to the launches of kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import structs

from presk.analysis.explain.document.blocks import Block, Code, Note, Prose, Section, table
from presk.analysis.explain.document.writer import Writer
from presk.analysis.explain.figures import brief
from presk.analysis.explain.request import PLAN
from presk.diag import counted
from presk.diag.quantities import duration
from presk.language.notation.markdown import code
from presk.lowering.realize.listing import show_groups

if TYPE_CHECKING:
    from presk.analysis.lab.tune.planner import NestPlan, Planning

NESTS_SHOWN = 12
SITES_NAMED = 12


def rounding_groups(w: Writer) -> Section:
    pipeline, groups = w.compilation.pipeline, w.compilation.groups
    head = ("Root", "Type", "Steps", "Saved", "It ends because")
    rows = [
        (code(x.site), x.dtype, " ".join(x.steps), len(x.members) - 1, x.stop or "") for x in groups
    ]
    saved = sum(len(group.members) - 1 for group in groups)
    text = show_groups(pipeline.final, pipeline.options.realization)
    command = None if pipeline.options.opt else w.command("dump", "realize")
    return w.section(
        7,
        "Rounding groups",
        "Element-wise operations that run as one loop and round only at its end. The groups decide "
        "bits, so they depend on neither sizes nor the machine.",
        Prose(f"Groups: {len(groups)}. Roundings that they save: {saved}."),
        table(head, rows, "<<<>") if rows else None,
        w.listing("groups.txt", "The groups of every function", command, text),
    )


def layouts(w: Writer) -> Section:
    return w.section(
        8,
        "The machine and the layout plan",
        "How each nest's loops are tiled, ordered and shared among threads, which changes no bit.",
        *_layouts(w),
    )


def _layouts(w: Writer) -> Iterator[Block | None]:
    profile, planning = w.request.profile, w.compilation.layouts
    plan = w.compilation.pipeline.options.plan
    if profile:
        yield Prose(f"The profile was measured on {code(profile.machine)}.")
        described = structs.asdict(profile.machine_desc) if profile.machine_desc else {}
        rates = {"operations a second": profile.pi, "bytes a second": profile.beta}
        rows = [*described.items(), *((name, brief(rate)) for name, rate in rates.items())]
        yield table(("The machine", "Value"), [*rows, ("a launch", duration(profile.launch))])
    if plan and plan.stated:
        stated = [(code(site), code(layout.key)) for site, layout in plan.stated.items()]
        yield table(("Nest", "Stated layout"), stated)
    elif plan:
        yield Prose("The plan states no layout: each nest is best left to the default.")
    if isinstance(planning, str):
        default = "By default products are packed and launches merged, as section 9 shows."
        yield Note(f"The planner chose nothing, since {planning}. {default}")
        return
    if w.request.call.pipeline.options.plan:
        yield Note("The given plan runs. The choices below are what the planner would take.")
    else:
        # Its report has the time that it took, so the command is named and not quoted.
        w.command("plan", "--out", PLAN)
    ranked = sorted(planning.nests, key=lambda nest: -nest.seconds)
    for nest in ranked[:NESTS_SHOWN]:
        fate = "stated" if nest.stated else "not stated"
        yield Prose(f"{code(nest.site)}, {nest.op} in {nest.dtype}, is {fate}: {nest.reason}.")
        points = [(role, code(key), *rest) for role, key, *rest in _points(nest)]
        yield table(("Point", "Layout", "One launch", "By term"), points, "<<>")
    yield w.attach("plan-reasons.txt", f"All {counted(len(ranked), 'nest')}", _reasons(planning))


def _points(nest: NestPlan) -> Iterator[tuple[str, str, str, str]]:
    for shape in nest.shapes:
        roles = [(f"best of {shape.points:,} at {shape.shape}", shape.choice)]
        roles += [("runner-up", point) for point in shape.runners_up]
        roles += [("best split", shape.best_split)] if shape.best_split else []
        for role, point in roles:
            terms = ", ".join(f"{name} {duration(x)}" for name, x in point.terms.items() if x)
            yield role, point.key, duration(point.seconds), terms


def _reasons(planning: Planning) -> str:
    lines = []
    for nest in sorted(planning.nests, key=lambda nest: -nest.seconds):
        lines.append(f"{nest.site}  {nest.op} {nest.dtype}  {duration(nest.seconds)}")
        lines.append(f"  {nest.reason}")
        lines += [f"  {role}: {key}  {time}  ({terms})" for role, key, time, terms in _points(nest)]
    lines += [f"{site}  has no prediction" for site in planning.unpriced]
    return "".join(f"{line}\n" for line in lines)


def kernels(w: Writer) -> Section:
    provenance, steps = w.compilation.provenance, w.compilation.steps
    blocks: list[Block] = []
    for kernel in provenance.stage("kernel"):
        origins = (origin for x in steps if x.kernel == kernel.key for origin in x.step.origins)
        sites = list(dict.fromkeys(origin.site for origin in origins if origin.site))
        more = f" and {len(sites) - SITES_NAMED} more" * (len(sites) > SITES_NAMED)
        named = ", ".join(map(code, sites[:SITES_NAMED])) + more or "the result"
        lead, text = f"{code(kernel.key)}, for {named}.", kernel.facts.get("text")
        blocks += [Prose(lead), Code(text)] if text else [Prose(f"{lead} {kernel.summary}")]
    rows = [(code(step.label), step.summary) for step in provenance.stage("launch")]
    native = "\n\n".join(
        x.facts["native"] for x in provenance.stage("kernel") if "native" in x.facts
    )
    pipeline, dims = w.compilation.pipeline, w.request.call.dims
    how = "runs its steps on one block of rows at a time"
    source = "native.c", "The kernels as the native backend builds them", native
    if not pipeline.options.device.is_cpu:
        how = "is one grid or a few, in which neighbouring steps hand their values on in registers"
        cuda = pipeline.options.machine.listing(pipeline.host(dims), dims, ())
        source = "kernels.cu", "The kernels as NVRTC builds them", cuda
    return w.section(
        9,
        "The kernels and the host",
        f"A launch {how}. A step runs a kernel, which takes its lengths and strides as arguments, "
        "so many sites share one.",
        table(("Launch and step", "What it does"), rows) if rows else Note("Nothing is launched."),
        *blocks,
        w.attach(*source),
        w.listing("kernel.txt", "The kernels and the host program", w.command("dump", "kernel")),
        _host(w),
    )


def _host(w: Writer) -> Block:
    if isinstance(model := w.compilation.c, str):
        return Note(f"The host has no form in C: {model}.")
    return w.show("host.c", "The host as C", model.host.text + "\n", language="c")
