"""Compiler options from what a caller wrote, checked once for the API and the command line."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from presk.backends.cpu.layout.plan import Plan
from presk.backends.cpu.layout.plan_file import PlanSpec, read_plan
from presk.backends.device import Backend
from presk.backends.devices import CudaDevice
from presk.diag import Code, NoDeviceError, PreskError
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.lowering.realize.file import read_realization, short_name
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import MAX_BITS, MAX_THREADS, MIN_BITS, natural, one_of
from presk.running.call.settings import switch
from presk.running.pipeline import Options
from presk.types.formats import Format

BACKENDS: tuple[Backend, ...] = get_args(Backend)
MODES: tuple[Literal["inference", "training"], ...] = ("inference", "training")
REMATS: tuple[Literal["store", "recompute"], ...] = ("store", "recompute")

# In a realization, the update of whichever optimizer a run has.
ANY_UPDATE = "optimizer.step"
MIXED = Realization(Format.BF16, functions={ANY_UPDATE: Format.F32})

Realize = str | os.PathLike[str] | Mapping[str, Any] | Realization


def gpu_of(device: str) -> int | None:
    if not isinstance(device, str) or not re.fullmatch(r"cpu|cuda(:[0-9]{1,4})?", device):
        raise PreskError(None, f"the device is `cpu`, `cuda` or `cuda:N`, not {brief(device)}")
    return None if device == "cpu" else int(device.partition(":")[2] or 0)


def with_target(targets: Sequence[str], keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    """The keywords with the first device of a block's `target` that is here, or else its last.

    A caller who says where or how it runs overrules the block.
    """
    says_how = any(keywords.get(name) is not None for name in ("device", "threads", "plan"))
    says_how |= keywords.get("backend", CudaDevice.name) != CudaDevice.name
    if says_how or [*targets[:1]] != ["gpu"]:
        return keywords
    try:
        CudaDevice().require()
    except NoDeviceError as error:
        if "cpu" in targets:
            return keywords
        advice = f"the block's `target` asks for one; {option('device', 'cpu')} overrules it"
        raise NoDeviceError(error.found[0].message, help=advice) from None
    return {**keywords, "device": "cuda"}


def make_options(
    *,
    realize: Realize = "f64",
    backend: str = "native",
    threads: int | None = None,
    remat: str = "store",
    opt: bool = False,
    merge: bool = True,
    bits: int = 256,
    mode: str = "inference",
    device: str = "cpu",
    plan: PlanSpec | None = None,
) -> Options:
    gpu = gpu_of(device)
    if not isinstance(realize, str | os.PathLike | Mapping | Realization):
        raise PreskError(
            None, f"`realize` is a type's name, `@FILE` or a dict, not {brief(realize)}"
        )
    if not isinstance(plan, str | os.PathLike | Mapping | Plan | None):
        raise PreskError(None, f"`plan` is a path or a dict, not {brief(plan)}")
    if plan is not None and realize != "f64":
        raise PreskError(None, "a plan holds its own realization: give `plan` or `realize`")
    if realize == "mixed":
        advice = 'use "bf16" or "f32" here'
        message = "`mixed` keeps an optimizer in f32, so only training takes it"
        raise PreskError(Code.E7001, message, help=advice)
    stated = None if plan is None else read_plan(plan)
    options = Options(
        backend=one_of(backend, "the backend", BACKENDS),
        realization=stated.realization if stated else read_realization(realize),
        mode=one_of(mode, "the mode", MODES),
        remat=one_of(remat, "`remat`", REMATS),
        opt=switch(opt, "`opt`"),
        merge=switch(merge, "`merge`"),
        threads=None if threads is None else natural(threads, "`threads`", 1, MAX_THREADS),
        bits=natural(bits, "`bits`", MIN_BITS, MAX_BITS),
        plan=stated,
        gpu=gpu,
    )
    if gpu is not None and options.realization.activations:
        message = "int8 activations are multiplied by a CPU's integer dot instructions"
        raise PreskError(None, message, help=f"on a GPU, use {option('realize', 'f32')}")
    for_cpu = {"backend": options.device.is_cpu, "threads": threads, "plan": stated}
    if gpu is not None and (name := next(filter(for_cpu.get, for_cpu), None)):
        message = f"{option(name)} says how the CPU computes, and the device is `{device}`"
        raise PreskError(None, message, help="leave it out")
    return options


def training_options(*, realize: Realize = "f64", **options: Any) -> Options:
    """The options of a training run, which also knows the realization `mixed`."""
    is_mixed = isinstance(realize, str) and realize == "mixed"
    return make_options(realize=MIXED if is_mixed else realize, mode="training", **options)


def _is_mixed(realization: Realization) -> bool:
    """Also once the update has its own name there."""
    names = [name for name in realization.functions if name.endswith(".step")]
    return any(realization == replace(MIXED, functions={name: Format.F32}) for name in names)


def describe(options: Options, dims: Mapping[str, int]) -> str:
    """Such as `B=2, T=8; native, f32`, for captions and summaries."""
    realization, where = options.realization, options.where
    if options.device.is_exact:
        arithmetic = f"the reference at {options.bits} bits"
    elif name := short_name(realization):
        arithmetic = f"{where}, {name}"
    elif _is_mixed(realization):
        arithmetic = f"{where}, mixed"
    else:
        plain = realization == Realization(realization.default)
        arithmetic = f"{where}, {realization.default}{'' if plain else ' with exceptions'}"
    if options.plan and options.plan.stated and not options.device.is_exact:
        arithmetic += ", planned"
    sizes = ", ".join(f"{name}={value}" for name, value in dims.items())
    return f"{sizes}; {arithmetic}" if sizes else arithmetic
