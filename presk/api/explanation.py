"""`presk explain`: of a file into a folder, or of a compiled function with no file written."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from presk import __version__
from presk.analysis.explain import report
from presk.analysis.explain.output import digest, offline_page, write_output
from presk.analysis.explain.report import Explanation
from presk.analysis.explain.request import DEFAULT_BITS, ExplainRequest, Setting
from presk.analysis.lab.tune.profile import load_profile
from presk.analysis.precision.envelope import Envelope, read_envelope
from presk.api.calibrated import reopen
from presk.api.explain_flags import Flags, as_recorded, settings
from presk.api.function import Function
from presk.api.precision import calibrate
from presk.api.program import load
from presk.api.quoting import CommandLine
from presk.api.subjects import shapes_of
from presk.data.files import StrPath
from presk.data.listeners import Note, Stages, ignore, silent
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.diag.warning import warn
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import MAX_BITS, MIN_BITS, natural, seed_of

__all__ = ["Explanation", "Written", "explain", "explain_call", "offline_page"]


@dataclass(frozen=True)
class Written:
    explanation: Explanation
    # Their paths within the folder.
    files: tuple[str, ...]

    @property
    def has_failed(self) -> bool:
        """Whether the measured gap is above the budget or a bound."""
        accuracy = self.explanation.compilation.studied
        return accuracy is not None and accuracy.has_failed


def explain(
    file: StrPath,
    entry: str,
    out: StrPath,
    *,
    stages: Stages = silent,
    note: Note = ignore,
    **keywords: Any,
) -> Written:
    """Writes the folder of `presk explain`. The keywords are that command's flags."""
    named = {"file": file, "entry": entry} | {x: y for x, y in keywords.items() if y is not None}
    flags = stated = Flags.of(named)
    _require_folder(out)
    recorded = None if flags.envelope is None else read_envelope(flags.envelope)
    flags = as_recorded(flags, named, recorded) if recorded else flags
    profile = None if flags.profile is None else load_profile(flags.profile, note)
    program = load(flags.file, flags.consts, match_data=False)
    options = {
        x: getattr(flags, x) for x in ("seed", "weights", "threads", "remat", "opt", "device")
    }
    options |= {"plan": flags.plan} if flags.plan else {"realize": flags.realize or "f64"}
    call = program.invocation(flags.entry, flags.dims, **options)
    for warning in program.checked.warnings:
        warn(warning)
    if recorded:
        call = replace(call, given=dict(enumerate(reopen(flags.file, recorded, note).case.args)))
    elif flags.weights is not None:
        _ = call.args  # A file that does not fit is refused, whether or not anything runs.

    def envelope() -> Envelope:
        sources = {x: getattr(flags, x) for x in ("dims", "consts", "seed", "weights", "remat")}
        sources |= {"reference": "f64" if flags.no_exact else "exact", "bits": flags.bits}
        return recorded or calibrate(flags.file, flags.entry, stages=stages, **sources)

    runs = recorded or flags.budget is not None or not flags.no_exact
    texts = (file.source.name for file in program.checked.program.files)
    with tempfile.TemporaryDirectory(prefix="presk-explain-") as folder:
        request = ExplainRequest(
            call,
            version=__version__,
            bits=flags.bits,
            exact=not flags.no_exact,
            budget=flags.budget,
            menu=flags.menu,
            envelope=envelope if runs else None,
            profile=profile,
            profile_name=flags.profile,
            targets=flags.targets,
            measure=flags.measure,
            sites=flags.sites,
            settings=list(settings(named, stated, flags)),
            digests={name: digest(name) for name in (*filter(os.path.isfile, texts), *flags.files)},
            terminal=CommandLine(flags, program, Path(folder), recorded, stages),
            stages=stages,
            note=note,
        )
        explanation = report.explain(request)
        for warning in explanation.compilation.pipeline.warnings:
            warn(warning)
        files = write_output(explanation, flags.format, Path(folder), out)
    return Written(explanation, tuple(files))


def _require_folder(out: StrPath) -> None:
    """Before the long work, and not after it."""
    nearest: object = ""
    if isinstance(out, str | os.PathLike) and os.fspath(out):
        existing = next(filter(os.path.exists, (Path(out), *Path(out).parents)), None)
        if existing is None or existing.is_dir():
            return
        nearest = existing
    raise PreskError(None, f"{option('out')} needs a folder, and `{nearest}` is none")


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

    call = replace(fn.invocation(*args), seed=seed) if args else shapes_of(fn, seed)
    if measure and not call.options.device.builds_kernels:
        call = call.under(replace(call.options, backend="native"))
    if fn.held is not None and (exact or budget is not None or measure):
        message = "`bind` keeps the weights only as they are stored, so no error can be measured"
        raise PreskError(Code.E7001, message, help="explain the unbound function, or `exact=False`")

    options = {"budget": budget, "menu": menu, "profile": profile, "exact": exact, "bits": bits}
    options |= {"measure": measure, "sites": sites, "seed": seed}
    defaults = explain_call.__kwdefaults__ or {}
    rows = [Setting("arguments", "given" if args else "fn.inputs()", "")] + [
        Setting(name, str(value), "default" if value == defaults[name] else "given")
        for name, value in options.items()
    ]
    request = ExplainRequest(
        call,
        version=__version__,
        bits=bits,
        exact=bool(exact),
        budget=budget,
        menu=menu,
        profile=None if profile is None else load_profile(profile, note),
        measure=bool(measure),
        sites=[sites] if isinstance(sites, str) else list(sites),
        settings=rows,
        stages=stages,
        note=note,
    )
    return report.explain(request)
