"""`presk evaluate`: what a model loses against a reference, on a text or on other samples."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from presk.analysis.compress.samples import context_of
from presk.analysis.lab.bench.calls import label_of
from presk.analysis.quality.inputs import check_inputs, columns_of, file_of, labels_of, text_of
from presk.analysis.quality.measures import Estimate, Model, Quality, Sample, measure
from presk.analysis.quality.rows import compare
from presk.analysis.quality.sizes import stored_bytes
from presk.analysis.quality.windows import WINDOW, windows
from presk.api.function import Function
from presk.api.model_folders import measured_entry
from presk.api.origins import folder_meant, traced
from presk.api.program import Program, load
from presk.api.published import pretrained
from presk.api.serving import weights_of
from presk.core.entry import Entry
from presk.data.compressed import Compressed
from presk.data.files import StrPath
from presk.data.listeners import Stages, silent
from presk.diag import PreskError
from presk.diag.extras import import_extra
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.diag.warning import warn
from presk.interop.published.hub import TOKENIZER
from presk.interop.published.model import WEIGHTS
from presk.running.call.numbers import natural
from presk.running.call.options import Realize
from presk.running.call.settings import path_of
from presk.running.call.values import writer
from presk.running.call.weights import closed_tree, load_weights, weights_dims
from presk.running.serve.text import read_tokenizer
from presk.types import KEY, TreeType

__all__ = ["Assessment", "Estimate", "Quality", "evaluate"]

TOKENS = 8000

Encode = Callable[[str], Sequence[int]]


@dataclass(frozen=True)
class Assessment:
    """Without a reference, only the perplexity says anything."""

    name: str
    against: str | None
    quality: Quality
    # Of the parameters as they are stored, where that is known.
    bytes: int | None
    against_bytes: int | None
    # The text's name, if the samples are windows of one.
    text: str | None

    def __repr__(self) -> str:
        from presk.api.reports.qualities import assessment_text

        return assessment_text(self).rstrip()


@dataclass(frozen=True)
class _Opened:
    name: str
    program: Program | None
    params: Any
    encode: Encode | None = None
    # That of a file in which the weights are compressed.
    file_bytes: int | None = None
    # Of a model that is given as a callable.
    call: Callable[..., Any] | None = None


@dataclass(frozen=True)
class _Side:
    name: str
    call: Callable[..., Any]
    bytes: int | None


def evaluate(
    model: Any,
    against: Any = None,
    *,
    text: StrPath | None = None,
    samples: Any = None,
    labels: Any = None,
    tokens: int | None = None,
    window: int | None = None,
    skip: int | None = None,
    tokenizer: StrPath | None = None,
    entry: str | None = None,
    realize: Realize | None = None,
    against_realize: Realize | None = None,
    threads: int | None = None,
    device: str | None = None,
    stages: Stages = silent,
) -> Assessment:
    """Perplexity, KL divergence and changed predictions, with their standard errors.

    A model is a name or a folder as for `pretrained`, a served program's file, `(program, params)`,
    or a callable such as a bound function. With `against`, it may also be a GGUF or weights file of
    that model. Both run in `f32` unless told otherwise. Without `against`, the reference is the
    model itself in `against_realize`.

    Of `text`, or of its file, `tokens` tokens are scored in windows, after `skip` characters.
    `samples` is a list of calls' arguments, or arrays whose first axis counts them: one, a tuple,
    a dict or a file. `labels` has the true classes for each.
    """
    of_text = {"tokens": tokens, "window": window, "skip": skip, "tokenizer": tokenizer}
    check_inputs(text, samples, labels, of_text)
    for name in ("tokens", "window"):
        if of_text[name] is not None:
            natural(of_text[name], option(name), least=1)
    whole = "" if text is None else text_of(text)[natural(skip or 0, option("skip")) :]
    text = None if text is None else file_of(text) or "the text"
    ours, theirs = _both(model, against)
    entries = [
        (_sampled(x.program.checked.entry(measured_entry(x.program, entry))), x.params)
        for x in (ours, theirs)
        if x.program
    ]
    if text is None:
        arguments = [x.name for x in entries[0][0].parameters[1:]] if entries else None
        examples = list(_samples(samples, labels, arguments))
    else:
        encoders = [x.encode for x in (theirs, ours) if x.encode]
        if tokenizer is not None:
            encoders = [read_tokenizer(path_of(tokenizer, option("tokenizer"))).encode]
        contexts = [context_of(x, _dims(x, params)) for x, params in entries]
        examples = _windows(whole, encoders, tokens, window, contexts)

    options = {name: x for name, x in (("threads", threads), ("device", device)) if x is not None}
    if ours.call and theirs.call and (options or entry is not None):
        raise PreskError(None, f"a callable takes no {option(next(iter(options), 'entry'))}")
    first = _side(ours, entry, realize, "realize", options)
    with stages("Evaluating") as progress:
        if against is None and realize is None and against_realize is None:
            if text is None and labels is None:
                raise PreskError(
                    None, f"without {option('against')} or labels, nothing is measured"
                )
            compared = []
            for sample in examples:
                scores = _scoring(first)(sample.input)
                compared.append(compare(scores, scores, sample.labels))
                progress(len(compared) / len(examples))
            return Assessment(first.name, None, Quality(tuple(compared)), first.bytes, None, text)
        second = _side(theirs, entry, against_realize, "against_realize", options)
        quality = measure(_scoring(first), _scoring(second), examples, progress)
    return Assessment(first.name, second.name, quality, first.bytes, second.bytes, text)


def _holds_only_weights(model: Any) -> bool:
    is_file = isinstance(model, str | os.PathLike) and not os.path.isdir(model)
    return is_file and Path(model).name.endswith((".gguf", ".psk.d", ".safetensors"))


def _both(model: Any, against: Any) -> tuple[_Opened, _Opened]:
    if _holds_only_weights(against):
        message = f"{against} holds only weights, and the reference needs a program"
        raise PreskError(None, message, help="measure each file against the original model")
    if not _holds_only_weights(model):
        ours = _opened(model)
        return ours, ours if against is None else _opened(against)
    if against is None:
        message = f"{model} holds only weights, and {option('against')} gives them their program"
        raise PreskError(None, message)
    if Path(model).suffix != ".gguf":
        theirs = _opened(against)
        return replace(theirs, name=os.fspath(model), params=model, file_bytes=None), theirs
    import_extra("gguf", "gguf", "reading a GGUF file")
    from presk.interop.export.gguf.architectures import network_of
    from presk.interop.export.gguf.reading import read_gguf

    source = traced(path_of(against, f"for a GGUF file, {option('against')}"), network_of)
    theirs = replace(_opened(source.model), name=os.fspath(against))
    params = read_gguf(model, network_of(source.config), source.origins, source.model.params)
    size = os.path.getsize(model)
    return replace(theirs, name=os.fspath(model), params=params, file_bytes=size), theirs


def _opened(model: Any) -> _Opened:
    if isinstance(model, str | os.PathLike):
        return _from_files(path_of(model, "the model"))
    if isinstance(model, tuple) and len(model) in (2, 3) and isinstance(model[0], Program):
        program, params, tokenizer = model[0], model[1], model[2] if model[2:] else None
        encode = None if tokenizer is None else lambda text: tokenizer.encode(text).ids
        return _Opened(program.checked.source.name, program, params, encode)
    if isinstance(model, Function):
        return _Opened(model.entry.name, None, None, call=model)
    if callable(model):
        return _Opened(getattr(model, "__name__", type(model).__name__), None, None, call=model)
    kinds = "a name, a path, `(program, params)` or a callable"
    raise PreskError(None, f"a model is {kinds}, not {brief(model)}")


def _from_files(name: str) -> _Opened:
    path = Path(meant := folder_meant(name))
    if path.suffix == ".psk" and not path.is_dir():
        program, beside = load(path, match_data=False), path.parent / TOKENIZER
        encode = read_tokenizer(beside).encode if beside.exists() else None
        return _Opened(name, program, weights_of(program), encode)
    model = pretrained(meant, check=False)
    is_compressed = any(isinstance(leaf, Compressed) for leaf in model.params.values())
    size = os.path.getsize(path / WEIGHTS) if is_compressed else None
    return replace(_opened(model), name=name, file_bytes=size)


def _dims(entry: Entry, params: Any) -> dict[str, int]:
    """Those that the parameters' shapes fix."""
    tree = next((x.type for x in entry.parameters), None)
    return weights_dims(tree, params, {}, "params") if isinstance(tree, TreeType) else {}


def _sampled(entry: Entry) -> Entry:
    """Less its keys, which dropout does not read outside training, and its defaults."""
    needed = (x for x in entry.parameters if x.type != KEY and x.default is None)
    return replace(entry, parameters=tuple(needed))


def _windows(
    text: str,
    encoders: Sequence[Encode],
    tokens: int | None,
    window: int | None,
    contexts: Sequence[tuple[int | None, int | None]],
) -> list[Sample]:
    """`contexts` has the one length that each model takes, or its longest, if it has such."""
    context = min((n for pair in contexts for n in pair if n), default=None)
    fixed = next((n for n, _ in contexts if n), None)
    if not encoders:
        raise PreskError(None, f"the models have no tokenizer: give {option('tokenizer')}")
    if window and context and window > context:
        raise PreskError(None, f"{option('window')} is at most the context, which is {context}")
    length = window or fixed or min(WINDOW, context or WINDOW)
    first, *others = (windows(text, encode, tokens or TOKENS, length) for encode in encoders)
    listed = [[x.input.tolist() for x in samples] for samples in (first, *others)]
    if any(other != listed[0] for other in listed):
        raise PreskError(None, "the two models cut the text into different tokens")
    if tokens and (count := sum(x.input.size for x in first)) < tokens:
        warn(f"the text has only {count:,} tokens to score")
    whole = [x for x in first if x.input.size == length] if fixed else first
    return [Sample((x.input,), x.labels) for x in whole or first]


def _samples(samples: Any, labels: Any, arguments: Sequence[str] | None) -> Iterator[Sample]:
    if isinstance(samples, list):
        calls = [x if isinstance(x, tuple) else (x,) for x in samples]
    else:
        columns = columns_of(samples, arguments, "samples")
        calls = [tuple(x[k : k + 1] for x in columns) for k in range(len(columns[0]))]
    if labels is None:
        return map(Sample, calls)
    return map(Sample, calls, labels_of(labels, len(calls)))


def _side(
    model: _Opened, entry: str | None, realize: Realize | None, keyword: str, options: Any
) -> _Side:
    if model.program is None:
        assert model.call
        if realize is not None:
            raise PreskError(None, f"a callable takes no {option(keyword)}")
        return _Side(model.name, model.call, None)
    name = measured_entry(model.program, entry)
    fn = model.program.compile(name, realize="f32" if realize is None else realize, **options)
    tree, params = next((x.type for x in fn.entry.parameters), None), model.params
    if not isinstance(tree, TreeType):
        raise PreskError(None, f"`{name}` does not take parameters first")
    dims = _dims(fn.entry, params)
    value = load_weights(tree, params, dims, "params", compressed=True)
    params = writer(closed_tree(tree, dims))(value)
    realization = fn.pipeline.options.realization
    size = stored_bytes(fn.entry, realization, list(params.values()))
    if model.file_bytes and not (realization.quant or realization.params):
        size = model.file_bytes
    title = model.name if realize is None else f"{model.name} in {label_of(fn.options.realization)}"
    bound, keys = fn.bind(params), {x.name: 0 for x in fn.entry.parameters if x.type == KEY}
    names = [x.name for x in _sampled(fn.entry).parameters[1:]]

    def call(*args: Any) -> Any:
        if len(args) != len(names):
            takes = ", ".join(f"`{x}`" for x in names) or "nothing"
            raise PreskError(None, f"`{name}` takes {takes}, and a sample has {len(args)} arrays")
        return bound(**dict(zip(names, args, strict=True)), **keys)

    return _Side(title, call, size)


def _scoring(side: _Side) -> Model:
    def scores(arguments: Sequence[Any]) -> Any:
        result = side.call(*arguments)
        while isinstance(result, tuple) and result:
            result = result[0]
        if (array := np.asarray(result)).dtype.kind != "f":
            raise PreskError(None, f"the result of {side.name} is no tensor of reals")
        return array

    return scores
