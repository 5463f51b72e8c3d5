"""`presk export --target gguf`: a published model as a file that llama.cpp runs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from presk.analysis.compress.blocks import is_drowned, on_blocks
from presk.analysis.compress.calibration import calibrate
from presk.analysis.compress.model import Model
from presk.analysis.compress.observing import Observer
from presk.analysis.compress.samples import TOKENS, Examples, text_samples
from presk.analysis.quality.inputs import text_of
from presk.analysis.quality.measures import Quality, Sample
from presk.analysis.quality.windows import windows
from presk.api.compressing import checked_examples, in_f32, saved_for
from presk.api.origins import Traced, json_of, traced
from presk.api.reports.figures import titled
from presk.api.reports.qualities import lines
from presk.backends.cpu.native import usable_cores
from presk.data.compressed import Compressed
from presk.data.files import StrPath, atomic_write
from presk.data.listeners import Stages, silent
from presk.diag import Code, PreskError, counted
from presk.diag.extras import import_extra
from presk.diag.quantities import scaled
from presk.diag.reads import task
from presk.diag.spelling import option
from presk.diag.warning import warn
from presk.interop.export.gguf.names import ALIASES, FLOATS, MIXES
from presk.interop.published.hub import TOKENIZER
from presk.running.call.numbers import MAX_THREADS, natural, one_of
from presk.running.call.settings import path_of
from presk.running.call.values import writer
from presk.running.call.weights import Weights, load_weights
from presk.running.serve.chat import SETTINGS_FILE, named_templates

if TYPE_CHECKING:
    from presk.interop.export.gguf.architectures import Network

# BERT's texts are sentences and paragraphs.
_ENCODER_WINDOW = 128


@dataclass(frozen=True)
class GgufReport:
    path: str
    type: str
    bytes: int
    # The block type of each tensor.
    tensors: Mapping[str, str]
    # On the windows that were held out, if there was a text. llama.cpp also rounds activations.
    quality: Quality | None
    # Whether the results are logits, and not embeddings.
    logits: bool

    @property
    def name(self) -> str:
        return self.type

    def __repr__(self) -> str:
        counts = Counter(self.tensors.values()).most_common()
        rows = [("tensors", ", ".join(f"{count} {kind}" for kind, count in counts))]
        if self.quality:
            held_out = counted(len(self.quality.samples), "window")
            rows.append(("held out", f"{held_out}, against f32; llama.cpp also rounds activations"))
            rows += [x for x in lines(self.quality) if self.logits or x[0] == "distance"]
        return titled(f"wrote {self.path}: {self.type}, {scaled(self.bytes, 'B')}", rows).rstrip()


@task()
def export_gguf(
    model: StrPath,
    out: StrPath,
    type: str | None = None,
    *,
    text: str | os.PathLike[str] | None = None,
    params: Weights | None = None,
    tokens: int | None = None,
    window: int | None = None,
    work: StrPath | None = None,
    threads: int | None = None,
    stages: Stages = silent,
) -> GgufReport:
    """Write a model, given as to `pretrained`, in one of llama.cpp's types of file.

    The rounding makes up for its errors on a `text`, or on that of a file. The type is
    `Q4_K_M` with a text, and `Q8_0` without. `params` replace the model's own. The other options
    are those of `compress`.
    """
    path, mix = path_of(out, option("out")), _mix(type, text)
    for name, value in {"tokens": tokens, "window": window, "work": work}.items():
        if value is not None and text is None:
            raise PreskError(None, f"{option(name)} goes with {option('text')}")
    workers = (
        usable_cores() if threads is None else natural(threads, option("threads"), 1, MAX_THREADS)
    )
    if os.path.isdir(path):
        raise PreskError(Code.E9003, f"{path} is a folder, and a GGUF export is one file")
    content = None if text is None else text_of(text)
    import_extra("gguf", "gguf", "the export to GGUF")
    from presk.interop.export.gguf.architectures import network_of
    from presk.interop.export.gguf.file import write_gguf
    from presk.interop.export.gguf.mixes import types_of
    from presk.interop.export.gguf.reading import read_gguf
    from presk.interop.export.gguf.tensors import tensors_of

    source = traced(path_of(model, "`model`"), vet=network_of)
    network, weights = network_of(source.config), _weights(source, params)
    tensors, entries = tensors_of(network, source.origins, weights), _entries(source, network)
    if content is None and mix not in (*FLOATS, "Q8_0"):
        warn(f"without {option('text')} each weight is rounded alone, which loses far more")
    if content is not None:
        subject, examples = _examples(source, network, weights, content, tokens, window, threads)
    with atomic_write(path) as file:
        curvatures: Mapping[Any, Any] = {}
        if content is not None:
            observer = Observer(subject, weights, examples.calibration[0])
            keeping = saved_for(subject, weights, examples, work, None)
            with keeping as saved, threadpool_limits(workers), stages("Calibrating") as progress:
                curvatures = calibrate(observer, examples.calibration, saved, progress).curvatures
            del observer
        types = types_of(tensors, mix, network, partial(is_drowned, curvatures))
        with stages("Rounding") as progress:
            rounding = partial(on_blocks, curvatures)
            write_gguf(file, network, tensors, entries, mix, types, rounding, workers, progress)
        size = os.fstat(file.fileno()).st_size
    if content is None or not os.path.isfile(path):
        return GgufReport(path, mix, size, types, None, network.is_causal)
    del curvatures, rounding
    stored, compared = read_gguf(path, network, source.origins, weights), []
    with stages("Measuring") as progress:
        for example in examples.held_out:
            ours, theirs = (subject.results(own, example) for own in (stored, weights))
            compared.append(subject.compared(ours, theirs, example.labels))
            progress(len(compared) / len(examples.held_out))
    return GgufReport(path, mix, size, types, Quality(tuple(compared)), network.is_causal)


def _mix(type: object, text: object) -> str:
    if type is None:
        return "Q8_0" if text is None else "Q4_K_M"
    name = type.upper() if isinstance(type, str) else type
    mix = one_of(name, option("type"), [*MIXES, *ALIASES])
    if mix in FLOATS and text is not None:
        raise PreskError(
            None, f"{option('type', mix)} has no integers for {option('text')} to guide"
        )
    return ALIASES.get(mix, mix)


def _weights(source: Traced, params: Weights | None) -> dict[str, Any]:
    own: Mapping[str, Any] = source.model.params
    if params is not None:
        own = writer(source.tree)(load_weights(source.tree, params, {}, "params"))
    if any(isinstance(leaf, Compressed) for leaf in own.values()):
        warn("llama.cpp has other blocks than a compressed model's: the original would lose less")
    return in_f32(own)


def _entries(source: Traced, network: Network) -> dict[str, Any]:
    """The file's vocabulary and chat template."""
    from presk.interop.export.gguf.vocabulary import Conventions, vocabulary

    program, _, tokenizer = source.model
    if tokenizer is None:
        raise PreskError(
            Code.E9002, f"llama.cpp needs a tokenizer, and the model has no {TOKENIZER}"
        )
    settings = json_of(source.files, SETTINGS_FILE, Path())

    def tokens(kind: str) -> list[int]:
        """The tokenizer's own, which its template means, comes before the configuration's."""
        text, number = settings.get(f"{kind}_token"), source.config.get(f"{kind}_token_id")
        named = tokenizer.token_to_id(text) if isinstance(text, str) else None
        return [x for x in (named, number) if isinstance(x, int)]

    stop = program.checked.serving.stop if program.checked.serving else ()
    first, padding = (next(iter(tokens(kind)), None) for kind in ("bos", "pad"))
    templates = named_templates(settings, SETTINGS_FILE)
    conventions = Conventions(
        first, padding, [*tokens("eos"), *stop], *map(templates.get, ("default", "tool_use"))
    )
    return vocabulary(tokenizer, network.vocabulary, conventions)


def _examples(
    source: Traced,
    network: Network,
    weights: Mapping[str, Any],
    text: str,
    tokens: int | None,
    window: int | None,
    threads: int | None,
) -> tuple[Model, Examples]:
    program, _, tokenizer = source.model
    count = TOKENS if tokens is None else natural(tokens, option("tokens"), 1)
    length = None if window is None else natural(window, option("window"), 2)

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text).ids)

    fn = program.compile(
        "logits" if network.is_causal else "hidden", realize="f32", threads=threads
    )
    if network.is_causal:
        samples = text_samples(fn.entry, {}, text, encode, count, length)
    else:
        cut = windows(text, encode, count, length or min(_ENCODER_WINDOW, network.context))
        samples = [Sample((x, np.zeros_like(x), np.ones_like(x, bool))) for x, _ in cut]
    return checked_examples(fn, weights, samples, None, network.is_causal)
