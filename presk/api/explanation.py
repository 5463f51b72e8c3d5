"""`presk explain` for a compiled function, with no file written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from presk import __version__
from presk.analysis.explain.record import as_record
from presk.analysis.explain.report import Explanation, explain
from presk.analysis.explain.request import DEFAULT_BITS, ExplainRequest, Setting
from presk.analysis.lab.tune.profile import load_profile
from presk.analysis.precision.case import Stages, silent
from presk.api.function import Function
from presk.data.files import StrPath
from presk.data.listeners import Note, ignore
from presk.diag import Code, PreskError
from presk.lowering.realize.realization import Realization
from presk.running.call.dims import complete
from presk.running.call.numbers import MAX_BITS, MIN_BITS, natural, seed_of

__all__ = ["Explanation", "explain_call", "offline_page"]


def explain_call(
    fn: Function,
    /,
    *args: Any,
    budget: float | None = None,
    menu: str | Sequence[str] | None = None,
    profile: StrPath | None = None,
    exact: bool = True,
    bits: int = DEFAULT_BITS,
    measure: bool = False,
    sites: str | Sequence[str] = (),
    seed: int = 0,
    stages: Stages = silent,
    note: Note = ignore,
) -> Explanation:
    """Without `args`, the arguments are `fn.inputs(seed)`, made only if something runs."""
    if not isinstance(fn, Function):
        raise PreskError(None, "only a compiled function can be explained", help="use `compile`")
    seed, bits = seed_of(seed), natural(bits, "`bits`", MIN_BITS, MAX_BITS)
    if fn.options.device.is_exact:
        message = "the exact reference has no types, launches or kernels to explain"
        raise PreskError(None, message, help="use `prog.compile`")
    if budget is not None and (fn.options.realization != Realization() or fn.options.plan):
        raise PreskError(None, "a budget chooses the types, so compile with no `realize` or `plan`")

    checked = cache(lambda: fn.check(*args) if args else fn.check(**fn.inputs(seed)))
    if args or fn.entry.is_open:
        fit = checked()[1]
        pipeline, dims = fit.compiled.pipeline, dict(fit.dims)
    else:
        pipeline, dims = fn.pipeline, complete(fn.core, fn.entry, fn.dims)
    if measure and not pipeline.options.device.builds_kernels:
        pipeline = replace(pipeline, options=replace(pipeline.options, backend="native"))
    if fn.held is not None and (exact or budget is not None or measure):
        message = "`bind` keeps the weights only as they are stored, so no error can be measured"
        raise PreskError(Code.E7001, message, help="explain the unbound function, or `exact=False`")

    options = {"budget": budget, "menu": menu, "profile": profile, "exact": exact, "bits": bits}
    options |= {"measure": measure, "sites": sites, "seed": seed}
    defaults = explain_call.__kwdefaults__ or {}
    settings = [Setting("arguments", "given" if args else "fn.inputs()", "")] + [
        Setting(name, str(value), "default" if value == defaults[name] else "given")
        for name, value in options.items()
    ]
    request = ExplainRequest(
        fn.program.checked,
        pipeline,
        dims,
        lambda: checked()[0],
        version=__version__,
        seed=seed,
        bits=bits,
        exact=bool(exact),
        budget=budget,
        menu=menu,
        profile=None if profile is None else load_profile(profile, note),
        measure=bool(measure),
        sites=[sites] if isinstance(sites, str) else list(sites),
        settings=settings,
        stages=stages,
        note=note,
    )
    return explain(request)


def offline_page(explanation: Explanation) -> str:
    """The text of explain.html."""
    from presk.analysis.explain.page import as_page

    return as_page(as_record(explanation), explanation.compilation.diagram.network)
