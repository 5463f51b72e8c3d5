"""The loop that calls the generation function and appends what it returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from reprlib import repr as brief
from time import perf_counter
from typing import Any

import numpy as np

from presk.call.arrays import index_array
from presk.call.caller import check_range
from presk.call.compiler import Compiled, Compiler
from presk.call.dims import check_bound, check_known, complete, given_dims
from presk.call.numbers import as_float, counted, natural, seed_of
from presk.call.room import advice
from presk.call.weights import Weights, weight_leaves, weights_dims
from presk.compile import Options, Pipeline
from presk.data.keys import child, seed_key
from presk.data.listeners import Note
from presk.data.room import require_parts
from presk.data.weights import bare_name
from presk.diag import Code, PreskError
from presk.runtime.footprint import bytes_of, footprint
from presk.runtime.native import kernels_of
from presk.serve.engine import Engine
from presk.serve.generator import Generator, find_generator, greedy_copy
from presk.types import ScalarType, unflatten
from presk.types.polynomial import evaluate

CONTEXT_AXIS = "seq"


@dataclass(frozen=True, kw_only=True)
class Request:
    """`temperature=None` is the function's own, and `entry=None` the program's function.

    Generating ends after a token in `stop`.
    """

    weights: Weights
    prompt: Any
    tokens: int = 16
    temperature: float | None = None
    seed: int = 0
    dims: Mapping[str, int] | None = None
    entry: str | None = None
    stop: Collection[int] = ()
    cache: bool = True


@dataclass(frozen=True)
class Generation:
    """`compilations` counts the lengths of context that were prepared."""

    model: str
    prompt: list[int]
    generated: list[int]
    window: int | None
    greedy: bool
    cached: bool
    vocab: int
    compilations: int
    compiled_kernels: int
    compile_s: float
    compute_s: float


class Server:
    """A request that has been checked in full. Nothing is compiled or loaded before `run`."""

    def __init__(self, compiler: Compiler, request: Request, options: Options, note: Note) -> None:
        self._request, self._note = request, note
        self._generator = generator = find_generator(compiler.checked, request.entry)
        self._key = seed_key(seed_of(request.seed))
        self.tokens = natural(request.tokens, "`tokens`")
        self._temperature = _temperature(generator, request.temperature, note)
        self._prompt = index_array(request.prompt, "the prompt")
        if self._prompt.ndim != 1 or not self._prompt.size:
            shape = f", and this has the shape {list(self._prompt.shape)}" * (
                self._prompt.ndim != 1
            )
            raise PreskError(Code.E7001, f"a prompt is a list of at least one token{shape}")
        self.dims = self._longest_dims(compiler)
        self.vocabulary = int(generator.vocabulary.at(self.dims))
        check_range(self._prompt, self.vocabulary, "the prompt")
        check_range(index_array(list(request.stop), "`stop`"), self.vocabulary, "`stop`")
        self.model = bare_name(generator.tree)
        self.window = self.dims[generator.length] if generator.windowed else None
        self.compiled = _compile(compiler, generator, options, greedy=self._temperature == 0)
        self.engine = self._engine(compiler)

    @property
    def typical_dims(self) -> dict[str, int]:
        """Those of the call in the middle."""
        name = self._generator.length
        middle = (len(self._prompt) + self.dims[name]) // 2
        return self.dims if self._generator.windowed else self.dims | {name: middle}

    def load(self) -> Any:
        """The weights as they rest, which `run` takes for any request under the same options."""
        tree, weights = self._generator.tree, self._request.weights
        self._require_room(loaded=False)
        given = weight_leaves(tree, weights, self.dims, self._note)
        if self.engine:
            return self.engine.load(given)
        return self.compiled.executable.prepare(0, unflatten(tree, list(given)))

    def run(self, on_token: Callable[[int], None] | None = None, loaded: Any = None) -> Generation:
        generator, engine, window = self._generator, self.engine, self.window
        if loaded is not None:
            self._require_room(loaded=True)
        theta = self.load() if loaded is None else loaded
        start = perf_counter()
        call = engine.session(self.dims) if engine else self._on_reference
        kernels = kernels_of(engine.runner(self.dims).program) if engine else []
        compile_s = perf_counter() - start

        text = self._prompt.tolist()
        heat = [] if generator.temperature is None else [self._temperature or 1]
        start = perf_counter()
        for i in range(1, self.tokens + 1):
            context = np.array([text[-window:] if window else text], np.int64)
            key = [child(self._key, i)] * generator.takes_key
            text.append(int(call([theta, *key, context, *heat])[0]))
            if on_token:
                on_token(text[-1])
            if text[-1] in self._request.stop:
                break
        generated, cached = text[len(self._prompt) :], bool(engine and engine.cached)
        return Generation(
            model=self.model,
            prompt=text[: len(self._prompt)],
            generated=generated,
            window=window,
            greedy=self._temperature == 0,
            cached=cached,
            vocab=self.vocabulary,
            compilations=min(len(generated), 1) if window or cached else len(generated),
            compiled_kernels=len(kernels),
            compile_s=compile_s,
            compute_s=perf_counter() - start,
        )

    def _on_reference(self, args: Sequence[Any]) -> Any:
        length = args[1 + self._generator.takes_key].shape[1]
        return self.compiled.executable(args, self.dims | {self._generator.length: length})

    def _require_room(self, *, loaded: bool) -> None:
        if (engine := self.engine) is None:
            return
        dims = engine.call_dims(self.dims, self.dims[engine.length], len(self._prompt))
        options = self.compiled.pipeline.options
        taken = footprint(engine.program(dims), dims, options.threads)
        cache = evaluate(bytes_of(engine.caches), dims)
        parts = {
            "the weights": 0 if loaded else taken.inputs - cache,
            "the cache": cache,
            "the values in between": taken.arena + taken.scratch,
        }
        require_parts(parts, "the values of this generation", advice(options, self.dims))

    def _engine(self, compiler: Compiler) -> Engine | None:
        generator, pipeline = self._generator, self.compiled.pipeline
        if pipeline.options.backend == "interp":
            return None
        block, refusal = compiler.checked.serving, None
        if generator.windowed:
            refusal = "the model's window slides, which moves every token"
        elif block and block.cache_axis != CONTEXT_AXIS:
            refusal = f"`kv_cache` names `{block.cache_axis}`, not the context's `{CONTEXT_AXIS}`"
        cache = self._request.cache and not refusal
        key = ("engine", pipeline.entry, repr(pipeline.options), cache)
        if key not in compiler.derived:
            context = 1 + generator.takes_key
            compiler.derived[key] = Engine(pipeline, context, generator.length, cache=cache)
        engine: Engine = compiler.derived[key]
        if self._request.cache and not engine.cached:
            reason = refusal or engine.refusal
            self._note(f"no cache, so each token recomputes the context: {reason}")
        return engine

    def _longest_dims(self, compiler: Compiler) -> dict[str, int]:
        """The dimensions of the last call, which breaks a bound if any call does."""
        generator, length = self._generator, len(self._prompt)
        given = given_dims(self._request.dims)
        check_known(given, generator.entry.dims, f"`{generator.entry.name}`")
        if given.setdefault(generator.batch, 1) != 1:
            message = f"one prompt is served at a time, so `{generator.batch}` is 1"
            raise PreskError(Code.E7001, f"{message}, not {given[generator.batch]}")
        dims = weights_dims(generator.tree, self._request.weights, given, "params")
        name = generator.length
        if generator.windowed:
            if not 1 <= dims.setdefault(name, length) <= length:
                message = f"the prompt has {counted(length, 'token')}, and must fill the window"
                raise PreskError(Code.E7001, f"{message} of `{name}` = {dims[name]}")
        else:
            longest = length + max(self.tokens - 1, 0)
            if dims.get(name, longest) < longest:
                message = f"the context grows to {longest} tokens, past `{name}` = {dims[name]}"
                reason = f"no parameter's shape has `{name}`, so the model has no window"
                raise PreskError(Code.E7001, message, notes=[reason])
            dims[name] = longest
        unknown = [var.name for var in generator.vocabulary.variables if var.name not in dims]
        check_bound(unknown, f"`{generator.entry.name}`")
        try:
            return complete(compiler.checked.core, generator.entry, dims)
        except PreskError as error:
            if generator.windowed or not error.found[0].labels:
                raise
            grows = f"the prompt has {counted(length, 'token')}, and each new token adds one"
            raise PreskError.of([replace(error.found[0], notes=(grows,))]) from None


def longest_server(
    compiler: Compiler, request: Request, options: Options, note: Note, length: int | None = None
) -> Server:
    """A server for a request that has no prompt yet.

    A context that grows has `length` if that is given. Otherwise the dimensions say how long it is.
    """
    generator = find_generator(compiler.checked, request.entry)
    if generator.windowed or length is None:
        length = given_dims(request.dims).get(generator.length)
    if length is None:
        advice = f"give `--dim {generator.length}=N`"
        raise PreskError(Code.E7001, "nothing says how long the context is", help=advice)
    prompt = np.broadcast_to(np.int64(0), length if generator.windowed else min(length, 1))
    tokens = 1 if generator.windowed else length
    return Server(compiler, replace(request, prompt=prompt, tokens=tokens), options, note)


def _temperature(generator: Generator, given: object, note: Note) -> float | Fraction:
    parameter = generator.temperature
    if given is None:
        given = 1 if parameter is None or parameter.default is None else parameter.default
    elif parameter is None and given != 0:
        note(f"`{generator.entry.name}` takes no temperature, so only 0 would change its tokens")
    number = as_float(given)
    if number is None or not number >= 0:
        raise PreskError(Code.E7001, f"a temperature is at least 0, not {brief(given)}")
    if parameter is None or parameter.type is ScalarType.F64:
        return number
    if math.isinf(number):
        raise PreskError(Code.E7001, f"`{parameter.name}` is a `rat`, which cannot be infinite")
    return given if isinstance(given, Fraction) else Fraction(number)


def _compile(compiler: Compiler, generator: Generator, options: Options, greedy: bool) -> Compiled:
    def make() -> Pipeline:
        core, entry = compiler.checked.core, generator.entry
        return Pipeline(*(greedy_copy(core, entry) if greedy else (core, entry)), options)

    return compiler.compile(("generate", generator.entry, greedy), options, make)
