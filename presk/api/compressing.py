"""`presk.compress`: a model's matrices as small integers, within a budget of size or of loss."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import presk
from presk.analysis.compress.budgets import Budget
from presk.analysis.compress.compression import Job, compressed
from presk.analysis.compress.encoding import WIDTHS
from presk.analysis.compress.model import Example, Model
from presk.analysis.compress.report import Report
from presk.analysis.compress.samples import TOKENS, Examples, samples_of, text_samples
from presk.analysis.compress.saved import Saved, digest, saved_in
from presk.analysis.quality.inputs import check_inputs, text_of
from presk.analysis.quality.measures import Sample as Sample
from presk.api.examples import refuse_to_replace
from presk.api.function import Function
from presk.api.model_folders import (
    UNFINISHED,
    folder_files,
    is_model_folder,
    measured_entry,
    module_named,
    program_files,
    write_folder,
    written_bytes,
)
from presk.api.origins import folder_meant
from presk.api.program import Program
from presk.api.published import Pretrained, pretrained, pull
from presk.api.reports.compressions import compression_record, compression_text
from presk.api.serving import has_tokenizer
from presk.backends.cpu.native import usable_cores
from presk.core.printer import show_function
from presk.data.files import StrPath
from presk.data.listeners import Stages, silent
from presk.diag import Code, PreskError
from presk.diag.reads import input_refusal, task
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.diag.warning import warn
from presk.interop.published.hub import CONFIG, TOKENIZER
from presk.interop.published.model import WEIGHTS
from presk.lowering.realize.file import INT8_ACTIVATIONS
from presk.running.call.compressed import compressions
from presk.running.call.numbers import natural, one_of
from presk.running.call.settings import path_of, switch
from presk.running.call.values import writer
from presk.running.call.weights import Weights, closed_tree, load_weights, weights_dims
from presk.running.serve.chat import SETTINGS_FILE, read_template
from presk.running.serve.text import read_tokenizer_json
from presk.types import TreeType, TupleType, flatten

TUNING_STEPS = 12
_REALIZATIONS = "f32", INT8_ACTIVATIONS


@dataclass(frozen=True, repr=False)
class Compression(Report):
    """The report, and the model. `params` goes wherever the original parameters do."""

    program: Program
    params: dict[str, Any]
    _write: Callable[..., list[Path]]

    def __repr__(self) -> str:
        return compression_text(self).rstrip("\n")

    @property
    def record(self) -> dict[str, Any]:
        """The object of `--json`."""
        return compression_record(self)

    @task()
    def save(self, folder: StrPath, *, force: bool = False) -> list[Path]:
        """Write the folder that `presk.pretrained`, `presk serve` and the exports take."""
        _refuse_foreign(path := Path(path_of(folder, "`folder`")))
        return self._write(path, force=switch(force, "`force`"))


class _Source(NamedTuple):
    program: Program
    params: Weights
    tokenizer: Any
    # Those of its folder, but for the weights.
    files: Mapping[str, bytes] | None


@task()
def compress(
    model: Program | Pretrained | StrPath,
    params: Weights | None = None,
    samples: Any = None,
    *,
    labels: Any = None,
    text: str | os.PathLike[str] | None = None,
    tokenizer: Any = None,
    size: float | str | None = None,
    kl: float | str | None = None,
    perplexity: float | str | None = None,
    bits: float | str | None = None,
    out: StrPath | None = None,
    entry: str | None = None,
    logits: bool | None = None,
    realize: str | None = None,
    held_out: Any = None,
    widths: Iterable[int] = WIDTHS,
    tune: int = TUNING_STEPS,
    tokens: int | None = None,
    window: int | None = None,
    work: StrPath | None = None,
    force: bool = False,
    threads: int | None = None,
    stages: Stages = silent,
) -> Compression:
    """Compress a program with its `params`, or a model as `pretrained` takes or gives it.

    The inputs are `samples` or a `text`, and either may be a file. The budget is one of
    `size`, `kl`, `perplexity` and `bits`. With `out` or `work`, an interrupted call goes on where
    it stopped. docs/compressing.md has the other options.
    """
    budget = Budget.among({"size": size, "kl": kl, "perplexity": perplexity, "bits": bits})
    allowed, steps, force = _widths(widths), natural(tune, option("tune")), switch(force, "`force`")
    check_inputs(text, samples, labels, {"tokens": tokens, "window": window})
    is_scored = text is not None or labels is not None or budget.is_on_loss
    logits = is_scored if logits is None else switch(logits, "`logits`")
    if budget.is_on_loss and not logits:
        raise PreskError(None, f"{option(budget.kind)} measures logits, so not `logits=False`")
    if labels is not None and not logits:
        raise PreskError(None, f"{option('labels')} are classes, so not `logits=False`")
    # A language model is served with int8 activations, so its budget must hold with them.
    usual = "f32" if text is None else INT8_ACTIVATIONS
    realize = one_of(usual if realize is None else realize, option("realize"), _REALIZATIONS)
    if force and out is None:
        raise PreskError(None, "`force` is for `out`")
    folder = None if out is None else Path(path_of(out, option("out")))
    if folder:
        _refuse_foreign(folder)
    content = None if text is None else text_of(text)

    source = _source(model, params, tokenizer, folder, stages, is_text=text is not None)
    fn = source.program.compile(
        measured_entry(source.program, entry), realize="f32", threads=threads
    )
    tree = _tree(fn)
    dims = weights_dims(tree, source.params, {}, "params")
    sized = closed_tree(tree, dims)
    weights = in_f32(writer(sized)(load_weights(tree, source.params, dims, "params")))
    if compressions(source.params):
        warn("the model is compressed already, and the report leaves out what that has lost")
    files = _files(source, tree)
    if folder and not force:
        earlier = [folder / WEIGHTS] * (folder / WEIGHTS).exists()
        refuse_to_replace({folder / name: data for name, data in files.items()}, earlier)

    if content is None:
        given = samples_of(fn.entry, samples, "samples", labels)
    else:
        count = TOKENS if tokens is None else natural(tokens, option("tokens"), 1)
        length = None if window is None else natural(window, option("window"), 2)
        given = text_samples(fn.entry, dims, content, _encoder(source.tokenizer), count, length)
    others = None if held_out is None else samples_of(fn.entry, held_out, "held_out")
    if budget.kind == "perplexity" and any(x.labels is None for x in (*given, *(others or ()))):
        advice = f"give {option('text')} or {option('labels')}"
        advice += ", and `held_out` as a list of `Sample(input, labels)`" * bool(others)
        raise PreskError(None, "a perplexity needs the true classes", help=advice)
    subject, examples = checked_examples(fn, weights, given, others, logits)

    workers = threads or usable_cores()
    file_bytes = partial(written_bytes, tree, weights)
    job = Job(
        subject, weights, examples, budget, realize, allowed, steps, workers, file_bytes, stages
    )
    with saved_for(subject, weights, examples, work, folder) as saved, threadpool_limits(workers):
        packed, report = compressed(job, saved)
        write = partial(write_folder, files=files, module=tree, params=packed)
        if folder:
            write(folder, force=force)
    if not report.is_within_budget:
        loss = f"{budget.estimate(report.quality).value:.3g}"
        warn(f"the budget held on the checking samples, but the held-out ones lose {loss}")
    return Compression(**vars(report), program=source.program, params=packed, _write=write)


def _widths(widths: object) -> list[int]:
    what = f"each of {option('widths')}"
    listed = list(widths) if isinstance(widths, Iterable) else [widths]
    if not listed:
        raise PreskError(None, f"{option('widths')} has no width")
    return sorted({natural(bits, what, WIDTHS[0], WIDTHS[-1]) for bits in listed})


def _refuse_foreign(folder: Path) -> None:
    """Whatever opens a folder takes one with a configuration for that of transformers."""
    if (folder / CONFIG).exists():
        message = f"{folder} has a {CONFIG}, so that model would be opened in place of this one"
        raise PreskError(Code.E9003, message, help="choose another folder")


def _tokenizer(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        return read_tokenizer_json(given)
    if given is not None and not hasattr(given, "to_str"):
        wanted = f"a `tokenizers.Tokenizer` or its {TOKENIZER}"
        raise PreskError(None, f"`tokenizer` is {wanted}, not {brief(given)}")
    return given


def _source(
    model: object,
    params: Weights | None,
    tokenizer: Any,
    out: Path | None,
    stages: Stages,
    *,
    is_text: bool,
) -> _Source:
    if isinstance(model, Pretrained):
        params = model.params if params is None else params
        tokenizer = model.tokenizer if tokenizer is None else tokenizer
        model = model.program
    if isinstance(model, Program):
        if params is None:
            raise PreskError(None, "a program needs its `params`")
        if tokenizer is None and (is_text or model.checked.serving) and has_tokenizer(model):
            tokenizer = model.folder / TOKENIZER
        return _Source(model, params, _tokenizer(tokenizer), None)
    if not isinstance(model, str | os.PathLike):
        raise PreskError(None, f"`model` is a program, a folder or a name, not {brief(model)}")
    if tokenizer is not None:
        raise PreskError(None, "a model's folder has its own tokenizer, so give no `tokenizer`")
    meant = folder_meant(model)
    if out and out.exists() and os.path.exists(meant) and out.samefile(meant):
        raise input_refusal(str(out))

    def opened(folder: Path) -> _Source:
        program, own, its_tokenizer = pretrained(folder)
        weights = own if params is None else params
        return _Source(program, weights, its_tokenizer, folder_files(folder))

    if is_model_folder(path_of(meant, "`model`")):
        return opened(Path(meant))
    with TemporaryDirectory() as pulled, stages("Converting") as progress:
        pull(model, pulled, progress=progress)
        return opened(Path(pulled))


def _tree(fn: Function) -> TreeType:
    types = [parameter.type for parameter in fn.entry.parameters]
    if len(types) < 2 or not isinstance(types[0], TreeType):
        message = f"`{fn.entry.name}` must take a module's parameters and then an input"
        raise PreskError(Code.E7001, message)
    return types[0]


def in_f32(params: Mapping[str, Any]) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        return {path: np.asarray(leaf, np.float32, order="C") for path, leaf in params.items()}


def _files(source: _Source, tree: TreeType) -> Mapping[str, bytes]:
    if source.files is not None:
        return source.files
    files = program_files(
        source.program, module_named(source.program.checked, str(tree).removeprefix("params "))
    )
    if source.tokenizer:
        files[TOKENIZER] = source.tokenizer.to_str().encode()
        if template := read_template(source.program.folder):
            files[SETTINGS_FILE] = template.as_settings()
    return files


def _encoder(tokenizer: Any) -> Callable[[str], Sequence[int]]:
    if tokenizer is None:
        raise PreskError(None, f"a text needs a tokenizer, and the model has no {TOKENIZER}")
    return lambda text: tokenizer.encode(text).ids


def checked_examples(
    fn: Function,
    params: Mapping[str, Any],
    samples: Sequence[Sample],
    held_out: Sequence[Sample] | None,
    logits: bool,
) -> tuple[Model, Examples]:
    pipelines = []

    def example(sample: Sample) -> Example:
        try:
            values, fit = fn.check(params, *sample.input)
        except TypeError as error:
            advice = "a sample is the tuple of the arguments after the parameters"
            raise PreskError(Code.E7001, str(error), help=advice) from None
        pipelines.append(fit.compiled.pipeline)
        if pipelines[-1].entry != pipelines[0].entry:
            raise PreskError(Code.E7001, "the samples differ in their numbers of axes")
        return Example(values[1:], fit.dims, sample.labels)

    own = list(map(example, samples))
    examples = Examples.split(own, None if held_out is None else list(map(example, held_out)))
    return Model(pipelines[0], logits), examples


def saved_for(
    model: Model,
    params: Mapping[str, Any],
    examples: Examples,
    work: StrPath | None,
    out: Path | None,
) -> AbstractContextManager[Saved]:
    """The budget is no part of the digest, so that several budgets share their work."""

    def parts() -> Iterator[Any]:
        pipeline = model.forward
        yield presk.__version__, model.logits, pipeline.entry.binding, len(examples.checking)
        yield from map(show_function, pipeline.core.functions.values())
        yield from params.values()
        inputs = TupleType(tuple(parameter.type for parameter in pipeline.entry.parameters[1:]))
        for example in (*examples.calibration, *examples.checking):
            yield from flatten(inputs, example.args)

    if work is not None:
        return saved_in(Path(path_of(work, option("work"))), digest(parts()), keep=True)
    return saved_in(out / UNFINISHED, digest(parts()), keep=False) if out else nullcontext(Saved())
