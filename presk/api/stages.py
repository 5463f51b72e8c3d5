"""A program at one stage of compiling, as text. Nothing is built, and only `sensitivity` runs.

Each stage imports what it needs, so that the early ones load no NumPy.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from presk.api.options import Dims, compiler_options, require_file
from presk.diag import PreskError, Source, counted
from presk.diag.limits import deep_stack
from presk.diag.spelling import option
from presk.diag.warning import warn
from presk.running.call.numbers import (
    constants_by_name,
    natural,
    one_of,
)
from presk.running.call.settings import check_keywords, name_of, path_of, switch
from presk.types import TreeType

if TYPE_CHECKING:
    from presk.analysis.explain.network.diagram import Diagram
    from presk.api.program import Program
    from presk.core.ir import Core
    from presk.data.files import StrPath
    from presk.language.front import Checked
    from presk.language.notation.listing import Section
    from presk.running.invocation import Invocation
    from presk.running.pipeline import Options


def dump(
    program: Program | StrPath,
    stage: str,
    format: str = "text",
    *,
    on_rewriting: Callable[[str], None] = lambda report: None,
    **keywords: Any,
) -> str:
    """What `presk dump` prints. The keywords are its flags, and one without effect is refused.

    A file need pass only the stages before this one. `on_rewriting` hears the report of `core-opt`.
    """
    check_keywords("dump", keywords, [field.name for field in fields(_Dump)[3:]])
    stage = one_of(stage, "the stage", list(STAGES))
    forms = {"text": STAGES[stage]} | {to: x for (of, to), x in FORMATS.items() if of == stage}
    if name_of(format, "`format`") not in forms:
        message = f"{option('stage', stage)} has no format `{format}`"
        raise PreskError(None, message, notes=[f"its formats are {', '.join(forms)}"])
    show, read = forms[format]
    for name, value in keywords.items():
        if name not in read:
            idle = option(name, False if value is False else None)
            form = f" with {option('format', format)}" * (len(forms) > 1)
            raise PreskError(None, f"{idle} has no effect on {option('stage', stage)}{form}")
    with deep_stack():
        return show(_Dump(program, format, on_rewriting, **keywords))


@dataclass(frozen=True)
class _Dump:
    """What is asked for, and what the stages make of it. The rest are `dump`'s keywords."""

    program: Program | StrPath
    format: str
    on_rewriting: Callable[[str], None]
    consts: Mapping[str, float] | None = None
    unroll_stack: bool = False
    mode: str = "inference"
    remat: str = "store"
    realize: Any = "f64"
    plan: Any = None
    entry: str | None = None
    dims: Dims = None
    opt: bool = False
    profile: StrPath | None = None
    merge: bool = True
    device: str = "cpu"
    weights: StrPath | None = None
    sites: int = 20
    module: str | None = None
    function: str | None = None
    standalone: bool = False
    level: int | str = 1
    box: str | None = None
    memory: bool = False

    def __post_init__(self) -> None:
        for name in ("unroll_stack", "standalone", "memory"):
            switch(getattr(self, name), option(name))
        for name in ("entry", "module", "function", "box"):
            if getattr(self, name) is not None:
                name_of(getattr(self, name), option(name))
        natural(self.sites, option("sites"))

    @cached_property
    def source(self) -> Source:
        from presk.language.front.loading import read_source

        if isinstance(self.program, str | os.PathLike):
            return read_source(path_of(self.program, "`program`"))
        return self.checked.source

    @cached_property
    def checked(self) -> Checked:
        from presk.language import front

        if not isinstance(self.program, str | os.PathLike):
            from presk.api.program import checked_of

            if self.consts or self.unroll_stack:
                raise PreskError(None, "a loaded program has its `consts` and its `unroll_stack`")
            return checked_of(self.program)
        consts = constants_by_name(self.consts)
        path = path_of(self.program, "`program`")
        checked = front.load(path, consts, unroll_stack=self.unroll_stack)
        warn(*checked.warnings)
        return checked

    @cached_property
    def options(self) -> Options:
        names = ("realize", "mode", "remat", "opt", "merge", "plan", "profile", "device")
        keywords = {name: getattr(self, name) for name in names}
        backend = {"backend": "kernel"} if self.device == "cpu" else {}
        return compiler_options(keywords | backend, self.dims)

    @property
    def core(self) -> Core:
        """The program as written, with the optimizer's functions if it has a training run."""
        if self.checked.training is None:
            return self.checked.core
        from presk.running.train.entries import find_entry, optimizer_entries

        return find_entry(self.checked, optimizer_entries(self.checked)[-1], self.options)[0]

    @property
    def call(self) -> Invocation:
        from presk.core.defined import check_defined
        from presk.running.call.dims import given_dims
        from presk.running.invocation import invocation

        if self.entry is None:
            notes = [f"the entries are {', '.join(self.checked.entries) or 'none'}"]
            raise PreskError(None, f"this stage needs {option('entry')}", notes=notes)
        if self.weights is not None:
            require_file(path_of(self.weights, option("weights")), option("weights"))
        dims = given_dims(self.dims)
        call = invocation(self.checked, self.entry, self.options, dims, weights=self.weights)
        warn(*call.pipeline.warnings)
        check_defined(call.pipeline.final, call.pipeline.entry, call.dims)
        return call


def _tokens(wanted: _Dump) -> str:
    from presk.language.syntax.dump import dump_tokens

    return dump_tokens(wanted.source)


def _ast(wanted: _Dump) -> str:
    from presk.language.syntax.dump import dump_ast

    return dump_ast(wanted.source)


def _elab(wanted: _Dump) -> str:
    from presk.language.front.listing import dump_elab

    return dump_elab(wanted.checked)


def _listed(core: Core) -> str:
    from presk.core.printer import show_functions
    from presk.core.verify import verify

    verify(core)
    return show_functions(core.functions.values())


def _core(wanted: _Dump) -> str:
    from presk.running.pipeline import in_mode

    return _listed(in_mode(wanted.core, wanted.options))


def _core_after_ad(wanted: _Dump) -> str:
    from presk.running.pipeline import derived

    return _listed(derived(wanted.core, wanted.options))


def _core_opt(wanted: _Dump) -> str:
    from presk.core.passes.rewrite import rewrite
    from presk.running.pipeline import derived

    if wanted.profile is None and (wanted.dims or wanted.realize != "f64"):
        idle = f"{option('dims')} and {option('realize')}"
        warn(f"{idle} have no effect on this stage without {option('profile')}")
    chosen = replace(wanted, opt=True).options
    core = derived(wanted.core, chosen)
    core, rewriting = rewrite(core, list(core.functions), prices=chosen.prices)
    wanted.on_rewriting(rewriting.text())
    return _listed(core)


def _realize(wanted: _Dump) -> str:
    from presk.backends.cpu.layout.plan import show_plan
    from presk.lowering.realize.listing import show_groups
    from presk.lowering.realize.sites import check_sites
    from presk.running.pipeline import derived

    core, realization = derived(wanted.core, wanted.options), wanted.options.realization
    warn(*check_sites(core, realization, machine=True))
    plan = wanted.options.plan
    return show_groups(core, realization) + (show_plan(core, plan) if plan else "")


def _kernel(wanted: _Dump) -> str:
    from presk.types import leaves

    call = wanted.call
    names = [
        ".".join(filter(None, (parameter.name, leaf.path)))
        for parameter in call.pipeline.entry.parameters
        for leaf in leaves(parameter.type)
    ]
    return call.options.machine.listing(call.pipeline.host(call.dims), call.dims, names)


def _sensitivity(wanted: _Dump) -> str:
    from presk.analysis.precision.sensitivity import listing, sensitivities

    call = wanted.call
    slopes = sensitivities(call.pipeline, call.args, call.dims)
    return listing(slopes, call.pipeline, wanted.sites)


def _source_equations(wanted: _Dump) -> str:
    from presk.language.notation.listing import source_listing

    return _printed(wanted, source_listing(wanted.checked, wanted.module, wanted.function))


def _core_equations(wanted: _Dump) -> str:
    from presk.language.notation.listing import core_listing
    from presk.running.pipeline import derived

    core = derived(wanted.core, wanted.options)
    return _printed(wanted, core_listing(wanted.checked, core, wanted.module, wanted.function))


def _printed(wanted: _Dump, sections: list[Section]) -> str:
    from presk.language.notation.documents import as_latex, as_unicode

    if wanted.format == "latex":
        return as_latex(sections, standalone=wanted.standalone)
    return as_unicode(sections)


def _drawn(wanted: _Dump) -> Diagram:
    """The entry as `presk explain` compiles it from the same options."""
    from presk.analysis.explain.network.diagram import Diagram
    from presk.analysis.lab.tune.planner import plan
    from presk.analysis.lab.tune.profile import load_profile
    from presk.running.call.weights import weight_leaves

    # With `opt` the profile prices the rewrites. Otherwise it plans the layouts.
    planned_by = None if wanted.opt else wanted.profile
    wanted = wanted if planned_by is None else replace(wanted, profile=None)
    call = wanted.call
    pipeline, dims = call.pipeline, call.dims
    if wanted.weights is not None:
        tree = pipeline.entry.parameters[0].type
        assert isinstance(tree, TreeType)
        count = sum(1 for _ in weight_leaves(tree, wanted.weights, dims, warn))
        tensors = counted(count, "tensor")
        warn(f"{option('weights')} fits, with {tensors}; the diagram shows no values")
    if planned_by is not None:
        profile = load_profile(planned_by, warn)
        if wanted.plan is not None:
            stated = f"the layouts are those of {option('plan')}"
            warn(f"{stated}, so {option('profile')} has none to choose")
        elif not wanted.memory:
            warn(f"the layouts that {option('profile')} chooses show only in {option('memory')}")
        else:
            layouts = plan(pipeline, dims, profile, name=str(planned_by)).plan
            pipeline = replace(pipeline, options=replace(pipeline.options, plan=layouts))
    return Diagram(wanted.checked, pipeline, dims)


def _network(wanted: _Dump) -> str:
    from presk.analysis.explain.network import outline
    from presk.analysis.explain.network.diagram import MEMORY
    from presk.analysis.explain.network.opening import opening
    from presk.analysis.explain.network.svg import as_svg
    from presk.analysis.explain.network.tikz import as_tikz

    diagram = _drawn(wanted)
    graph = diagram.network
    layout = diagram.layout(opening(graph, wanted.level, wanted.box))
    memory = diagram.shading(MEMORY) if wanted.memory else None
    if wanted.format == "text":
        return outline.as_text(graph, layout, memory)
    if wanted.format == "json":
        return json.dumps(outline.as_json(graph, layout, memory)).replace("<", r"\u003c") + "\n"
    color, is_typeset = MEMORY if wanted.memory else "dtype", wanted.format == "tikz"
    scene = diagram.scene(wanted.level, color, box=wanted.box, formulas=is_typeset)
    if wanted.format == "svg":
        return as_svg(scene)
    return as_tikz(scene, standalone=wanted.standalone)


_CHECKED = frozenset({"consts"})
_LOWERED = _CHECKED | {"unroll_stack", "mode"}
_DERIVED = _LOWERED | {"remat"}
_CALLED = _DERIVED | {"realize", "entry", "dims", "opt", "profile"}
_SELECTED = frozenset({"module", "function"})
_DRAWN = _CALLED | {"plan", "weights", "level", "box", "memory"}

# What prints each stage, and the keywords that it reads.
STAGES: dict[str, tuple[Callable[[_Dump], str], frozenset[str]]] = {
    "tokens": (_tokens, frozenset()),
    "ast": (_ast, frozenset()),
    "elab": (_elab, _CHECKED),
    "core": (_core, _LOWERED),
    "core-after-ad": (_core_after_ad, _DERIVED),
    "core-opt": (_core_opt, _DERIVED | {"profile", "dims", "realize"}),
    "realize": (_realize, _DERIVED | {"realize", "plan"}),
    "sched": (_realize, _DERIVED | {"realize", "plan"}),
    "sensitivity": (_sensitivity, _CALLED | {"weights", "sites"}),
    "kernel": (_kernel, _CALLED | {"merge", "plan", "device"}),
    "network": (_network, _DRAWN),
}

# The same for the formats other than `text`.
FORMATS: dict[tuple[str, str], tuple[Callable[[_Dump], str], frozenset[str]]] = {
    ("elab", "unicode"): (_source_equations, _CHECKED | _SELECTED),
    ("elab", "latex"): (_source_equations, _CHECKED | _SELECTED | {"standalone"}),
    ("core-after-ad", "unicode"): (_core_equations, _DERIVED | _SELECTED),
    ("core-after-ad", "latex"): (_core_equations, _DERIVED | _SELECTED | {"standalone"}),
    ("network", "json"): (_network, _DRAWN),
    ("network", "svg"): (_network, _DRAWN),
    ("network", "tikz"): (_network, _DRAWN | {"standalone"}),
}
