"""Samples for the layout model: one product, timed under layouts that span the model's terms."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from presk.analysis.lab.bench.clock import median
from presk.analysis.lab.bench.profile import NANOSECOND
from presk.analysis.lab.tune.costs import costs
from presk.analysis.lab.tune.counting import Counter
from presk.analysis.lab.tune.machine import Machine, this_machine
from presk.analysis.lab.tune.model import DEFAULT_RULES, Model, Rules, Sample
from presk.backends.cpu.layout.decisions import IllFormedError, Layout
from presk.backends.cpu.layout.plan import NestKind
from presk.backends.cpu.layout.plan_file import layout_of_key
from presk.backends.cpu.layout.space import space
from presk.data.listeners import Progress, ignore
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.language.front import Checked
from presk.running.call.nests import Nest, nests_of
from presk.running.call.options import make_options
from presk.running.call.points import Points, capture, timed_in_turns
from presk.running.invocation import Invocation
from presk.running.pipeline import Pipeline
from presk.types import TensorType

# Lengths at which every layout of the calibration is well formed.
_ROOMY = 1024


@dataclass(frozen=True)
class Sampled:
    """`skipped` layouts were ill formed at this shape."""

    samples: tuple[Sample, ...]
    skipped: int


def rules_for(model: Model | None, named: str | None) -> Rules:
    """The samples of one profile are all counted under the same rules."""
    kept = model.rules if model and model.samples else None
    rules = (kept or DEFAULT_RULES) if named is None else Rules.named(named)
    if kept is not None and rules != kept:
        message = f"the profile's samples were counted under the rules `{kept}`, not `{rules}`"
        raise PreskError(None, message, help="`presk refit --recost` counts them again")
    return rules


def measure(
    call: Invocation,
    counter: Counter,
    *,
    repeat: int,
    warmup: int = 1,
    min_workers: int = 1,
    progress: Progress = ignore,
) -> Sampled:
    pipeline, dims = call.pipeline, call.dims
    nest, machine = _product(pipeline, dims), this_machine(pipeline.options.threads)
    if not pipeline.options.device.builds_kernels:
        raise PreskError(None, "only the backends `native` and `llvm` have layouts to time")
    if min_workers > machine.workers:
        message = f"{option('min_workers')} is {min_workers}, and this run has {machine.workers}"
        raise PreskError(None, message)
    layouts = _layouts(nest, machine, min_workers)
    if not layouts:
        raise PreskError(None, f"no layout of the calibration fits a product of {nest.shape}")
    (operands,) = capture(pipeline, [nest], call.args, dims)
    points = Points(nest, operands, machine.workers, pipeline.options.backend)
    points.build(layouts, lambda done: progress(done / 2))
    # A point is launched once before the clock in any case.
    ran = [replace(points.run(layout), output=b"") for layout in layouts]
    passes, further = [], max(warmup - 1, 0)
    for done in range(1, further + repeat + 1):
        passes.append([seconds for (seconds,) in timed_in_turns(ran, 1)])
        progress((1 + done / (further + repeat)) / 2)
    times = (max(median(own), NANOSECOND) for own in zip(*passes[further:], strict=True))
    samples = [_sample(nest, x, counter, y) for x, y in zip(layouts, times, strict=True)]
    return Sampled(tuple(samples), len(_layouts(nest, machine, min_workers, _ROOMY)) - len(layouts))


def joined(model: Model | None, new: Sequence[Sample]) -> list[Sample]:
    """A point that is timed again replaces its earlier sample."""
    samples = (*(model.samples if model else ()), *new)
    return list({(sample.signature, sample.layout): sample for sample in samples}.values())


def recost(
    samples: Sequence[Sample], checked: Checked, entry: str, counter: Counter
) -> list[Sample]:
    """The samples with their times, counted again on the product that the entry computes."""
    nests: dict[str, Nest] = {}
    recounted = []
    for old in samples:
        if old.signature not in nests:
            nests[old.signature] = _product_of(old, checked, entry)
        try:
            new = _sample(nests[old.signature], layout_of_key(old.layout), counter, old.seconds)
        except IllFormedError as error:
            raise PreskError(Code.E7002, f"the sample {old.layout} breaks {error}") from None
        if new.group != old.group:
            message = (
                f"the sample {old.layout} is of the group {old.group}, and lowers to {new.group}"
            )
            raise PreskError(Code.E7002, message)
        recounted.append(msgspec.structs.replace(old, cost=new.cost))
    return recounted


def _product(pipeline: Pipeline, dims: Mapping[str, int]) -> Nest:
    nests = nests_of(pipeline, dims)
    products = [x for x in nests if x.geometry.pattern.kind is NestKind.CONTRACTION]
    if len(products) != 1:
        message = f"the layout model needs one matrix product, and the entry has {len(products)}"
        raise PreskError(None, message, help="use `matmul` of gemm.psk, from `presk examples`")
    if 0 in (*products[0].geometry.kept, *products[0].geometry.summed):
        raise PreskError(None, "a product of no elements has nothing to time")
    return products[0]


def _layouts(nest: Nest, machine: Machine, least: int, length: int | None = None) -> list[Layout]:
    """Those of one kernel each, at the nest's own lengths or with every axis of `length`."""
    geometry = nest.geometry
    if length:
        kept, summed = ((length,) * len(axes) for axes in (geometry.kept, geometry.summed))
        geometry = replace(geometry, kept=kept, summed=summed)
    points = space(geometry, "calib", machine.workers, machine.vector_bytes)
    return [layout for layout in points if layout.workers >= least and not layout.pack]


def _sample(nest: Nest, layout: Layout, counter: Counter, seconds: float) -> Sample:
    group, cost = costs(nest, layout, counter, counter.machine.vector_bytes)[-1]
    return Sample(nest.signature, layout.key, group, cost, seconds)


def _product_of(sample: Sample, checked: Checked, name: str) -> Nest:
    """The entry's product at the lengths and in the type of a sample's signature."""
    entry, dims = checked.entry(name), dict[str, int]()
    shapes = _shapes(sample.signature)
    for parameter, shape in zip(entry.parameters, shapes, strict=False):
        lengths = parameter.type.lengths if isinstance(parameter.type, TensorType) else ()
        for length, n in zip(lengths, shape, strict=False):
            dims |= {var.name: n for var in length.variables}
    if not entry.is_open and dims.keys() >= set(entry.dims):
        options = make_options(realize=sample.group.partition("+")[0])
        nest = _product(Pipeline(checked.core, entry, options), dims)
        if _shapes(nest.signature) == shapes:
            return nest
    raise PreskError(Code.E7002, f"`{name}` cannot compute the product of `{sample.signature}`")


def _shapes(signature: str) -> list[list[int]]:
    operands = re.findall(r"\[([^]]*)\]", signature)
    return [[int(n) for n in re.findall(r"([0-9]{1,15})\s*(?:,|$)", axes)] for axes in operands]
