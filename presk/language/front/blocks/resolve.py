"""Matches the blocks against the functions, modules and data files that they name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import Any

from presk.core.entry import Entry
from presk.data.container import read_header
from presk.data.matching import BATCH, batch_axis, match_batch
from presk.diag import Code, Label, PreskError, Span, did_you_mean
from presk.language.front.blocks import (
    Checkpoint,
    Data,
    Optimizer,
    Schedule,
    Serving,
    Training,
    fits,
    forms,
)
from presk.language.front.blocks.algorithms import Functions, find, schedule_function
from presk.language.front.blocks.groups import sort_into_parts
from presk.language.front.blocks.optimizers import SCHEDULE_FORMS, Group, spelled_out
from presk.language.front.blocks.schema import Fields
from presk.language.front.entries import Entries
from presk.language.front.program import Signature
from presk.language.front.report import Report, fault
from presk.language.syntax.tree import Name
from presk.types import TensorType, TreeType, Type, buffer_paths, leaves

_INSTEAD = {
    "precision": "`--realize` sets the types, and `presk solve` reads only the first budget",
    "parallel": "only `data_parallel` divides the work, and each process holds the whole model",
    "target": "only a first `gpu(…)` and a `cpu(…)` after it choose; the default is the CPU",
}


def resolve_blocks(
    blocks: Sequence[Fields], functions: Functions, report: Report, *, match_data: bool
) -> tuple[Optimizer | None, Training | None, Serving | None]:
    """The first block of each kind. The others are checked too."""
    entries, optimizers = functions.entries, {}
    for fields in (x for x in blocks if x.block.kind == "optimizer"):
        with report.recovering():
            optimizers[fields.block] = fields, _optimizer(fields, functions)
    report.end_phase()
    runs, servings = [], []
    for fields in blocks:
        with report.recovering():
            if fields.block.kind == "training":
                optimizer = optimizers[fields.values["optimizer"]]
                runs.append(_training(fields, *optimizer, entries, report, match_data))
            elif fields.block.kind == "inference":
                servings.append(_serving(fields, entries, report))
    _warn_of_what_is_idle(blocks, report)
    first = next((optimizer for _, optimizer in optimizers.values()), None)
    return first, next(iter(runs), None), next(iter(servings), None)


def _warn_of_what_is_idle(blocks: Sequence[Fields], report: Report) -> None:
    first_of_kind: dict[str, Fields] = {}
    for fields in blocks:
        first = first_of_kind.setdefault(fields.block.kind, fields)
        if first is not fields:
            message = f"this `{fields.block.kind}` block has no effect"
            used = [Label(first.block.name.span, "only the first one is used")]
            report.add(fault(Code.W0007, message, fields.block.name.span, "not used", also=used))
            continue
        for name, span in fields.idle_parts():
            message = f"`{name} = {' '.join(span.text.split())}` has no effect"
            report.add(fault(Code.W0007, message, span, "only checked", help=_INSTEAD[name]))


def _optimizer(fields: Fields, functions: Functions) -> Optimizer:
    def schedule(value: Schedule | Name | None) -> Schedule | None:
        if not isinstance(value, Name):
            return value
        if (written := schedule_function(functions, value.text)) is None:
            raise forms.ill_formed(value, SCHEDULE_FORMS)
        return Schedule("function", function=written)

    def group(pattern: str, values: dict[str, Any]) -> Group:
        algorithm = None
        if kind := values.get("kind"):
            with forms.located(kind.span):
                algorithm = find(functions, kind.text)
        numbers = {name: x for name, x in values.items() if name not in ("kind", "schedule")}
        return Group(pattern, algorithm, spelled_out(numbers), schedule(values.get("schedule")))

    values = dict(fields.values)
    whole: dict[str, Any] = {
        x: values.pop(x) for x in ("grad_clip", "ema", "train", "no_decay") if x in values
    }
    groups = tuple(group(*each) for each in values.pop("groups", ()))
    own = group("*", values | {"kind": fields.block.name})
    assert own.algorithm
    whole |= {"schedule": own.schedule or Schedule(), "groups": groups}
    return Optimizer(own.algorithm, own.stated, **whole)


@contextmanager
def _fitting(function: Signature, role: str, form: str, span: Span) -> Iterator[None]:
    try:
        yield
    except fits.Misfit as misfit:
        raise fault(
            Code.E2010,
            f"`{function.title}` cannot be the {role}: {misfit}",
            span,
            "named here",
            also=[Label(function.syntax.name.span, "declared here")],
            help=f"the {role} has the type `{form}`",
        ) from None


def _require_model(taken: TreeType, model: TreeType) -> None:
    if taken != model:
        raise fits.Misfit(f"it takes `{taken}`, and the block's model has `{model}`")


def _training(
    fields: Fields,
    stated: Fields,
    optimizer: Optimizer,
    entries: Entries,
    report: Report,
    match_data: bool,
) -> Training:
    values, folder = fields.values, entries.program.main.folder
    tree, entry = entries.tree(values["model"]), entries.of_function(values["objective"])
    with _fitting(values["objective"], "objective", fits.OBJECTIVE, fields.span_of("objective")):
        parts = fits.objective_parts(entry)
        _require_model(parts.tree, tree)
        if len(parts.batch) > 1:
            raise fits.Misfit(f"`{parts.batch[1].name}` comes after the batch, and has no default")
    batch = parts.batch[0].type

    data, dims = None, {}
    if stages := values.get("data"):
        span = fields.span_of("data")
        for ty in (leaf.type for leaf in leaves(batch)):
            if isinstance(ty, TensorType) and batch_axis(ty) is None:
                message = f"`{ty}` has no axis named `{BATCH}`, which samples need"
                help = "leave `data` out, and give whole batches from Python"
                raise fault(Code.E2010, message, span, "this makes batches of samples", help=help)
        path = folder / stages["stream"]
        data = Data(path, stages["batch"], stages.get("shuffle"), stages.get("take"))
        dims = _batch_size(batch, data.batch, span)
        if match_data and os.path.exists(path):
            dims = _match_file(data, entry, batch, dims, span)
        elif match_data:
            message = f"the data file `{path}` does not exist, so its type is not checked"
            report.add(fault(Code.W0002, message, span, "read by this run"))

    if optimizer.groups:
        trainable = [x.path for x in leaves(tree) if x.path not in buffer_paths(tree)]
        with forms.located(stated.span_of("groups")):
            sort_into_parts(optimizer, trainable, is_complete=False)

    every, directory = values.get("checkpoint", (0, None))
    return Training(
        model=values["model"],
        tree=tree,
        objective=entry.name,
        takes_key=parts.takes_key,
        batch_type=batch,
        optimizer=optimizer,
        data=data,
        epochs=values.get("epochs", 1),
        checkpoint=None if directory is None else Checkpoint(every, folder / directory),
        # A `Path` would drop the slash that marks a folder.
        log=os.path.join(folder, values["log"]) if "log" in values else None,
        train=_patterns("train", fields, stated, tree),
        no_decay=_patterns("no_decay", fields, stated, tree) or (),
        budget=values.get("precision"),
        replicas=values.get("parallel"),
        dims=tuple(dims.items()),
        ignored=fields.ignored,
        span=fields.block.span,
    )


def _patterns(name: str, run: Fields, optimizer: Fields, tree: TreeType) -> tuple[str, ...] | None:
    match [fields for fields in (run, optimizer) if name in fields.values]:
        case []:
            return None
        case [fields]:
            patterns: tuple[str, ...] = fields.values[name]
        case _:
            other = Label(optimizer.span_of(name), "and here")
            message = f"`{name}` is given by both the run and its optimizer"
            raise fault(Code.E2010, message, run.span_of(name), "given here", also=[other])
    paths = [leaf.path for leaf in leaves(tree)]
    for pattern in patterns:
        if not any(fnmatchcase(path, pattern) for path in paths):
            message = f"the pattern `{pattern}` matches no parameter of `{tree.module}`"
            help = did_you_mean(pattern, paths)
            raise fault(Code.E2010, message, fields.span_of(name), "given here", help=help)
    return patterns


def _batch_size(batch: Type, size: int, span: Span) -> dict[str, int]:
    """The dimension that the batch size fixes, if the `batch` axes have one."""
    dims: dict[str, int] = {}
    tensors = [leaf.type for leaf in leaves(batch) if isinstance(leaf.type, TensorType)]
    for length in (axis.length for ty in tensors for axis in ty.axes if axis.name == BATCH):
        if len(length.terms) > 1:
            continue
        for var, k in length.terms:
            dims.setdefault(var.name, max(0, int(Fraction(size - length.constant) / k)))
        if length.at(dims) != size:
            message = (
                f"the objective's `{BATCH}` axis has the length `{length}`, which is not {size}"
            )
            raise fault(Code.E2010, message, span, f"this makes batches of {size}")
    return dims


def _match_file(
    data: Data, entry: Entry, batch: Type, known: dict[str, int], span: Span
) -> dict[str, int]:
    label = Label(span, "read by this run")
    try:
        dims = match_batch(read_header(data.path), batch, known)
    except PreskError as error:
        raise PreskError.of([replace(error.found[0], code=Code.E2010, labels=(label,))]) from None
    for bound in entry.bounds:
        with suppress(KeyError):  # A dimension that only the command line binds.
            if dims[bound.name] > bound.limit.at(dims):
                message = f"the data gives {bound.name} = {dims[bound.name]}, above its bound"
                limit = [Label(bound.span, f"at most {bound.limit}")] if bound.span else []
                raise PreskError(Code.E2010, message, labels=[label, *limit])
    return dims


def _serving(fields: Fields, entries: Entries, report: Report) -> Serving:
    values, main = fields.values, entries.program.main
    tree = entries.tree(values["model"])

    def require_fit(function: Signature) -> None:
        parts = fits.generator_parts(entries.of_function(function))
        _require_model(parts.tree, tree)
        if parts.temperature and function.parameters[-1].default is None:
            raise fits.Misfit(f"its temperature `{parts.temperature.name}` has no default")
        if "start" in values and not parts.source:
            raise fits.Misfit("the block has a `start`, and it takes no source")
        if parts.source and "start" not in values:
            raise fits.Misfit(f"it takes `{parts.source.name}` first, and the block has no `start`")

    chosen = values.get("generate")
    if chosen:
        with _fitting(chosen, "generation function", fits.GENERATOR, fields.span_of("generate")):
            require_fit(chosen)
    else:
        for function in main.functions.values():
            with suppress(fits.Misfit):
                require_fit(function)
                chosen = function
                break
        else:
            message = f"no function of this file generates tokens with `{values['model']}`"
            help = f"a generation function has the type `{fits.GENERATOR}`"
            report.add(
                fault(Code.W0003, message, fields.block.name.span, "no `generate`", help=help)
            )
    if chosen:
        vocabulary = fits.generator_parts(entries.of_function(chosen)).vocabulary
        tokens = {name: values.get(name, ()) for name in ("stop", "suppress", "suppress_first")}
        tokens["start"] = [among[-1] for among in values.get("start", ())]
        for name, named in tokens.items():
            if vocabulary.is_constant and max(named, default=-1) >= int(vocabulary):
                message = f"the tokens of `{chosen.title}` are below {vocabulary}"
                label = "this can never be generated"
                raise fault(Code.E2010, message, fields.span_of(name), label)
    return Serving(
        model=values["model"],
        tree=tree,
        weights=main.folder / f"{values['weights']}.psk.d" if "weights" in values else None,
        generate=chosen.title if chosen else None,
        stop=values.get("stop", ()),
        start=values.get("start", ()),
        suppress=values.get("suppress", ()),
        suppress_first=values.get("suppress_first", ()),
        batching=values.get("batching"),
        targets=values.get("target", ()),
        cache_axis=values.get("cache", "seq"),
        budget=values.get("precision"),
        ignored=fields.ignored,
        span=fields.block.span,
    )
