"""The loop that calls the generation function and appends what it returns."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from time import perf_counter
from typing import Any

import numpy as np

from presk.backends.cpu.native import kernels_of
from presk.backends.cpu.program import bytes_of
from presk.core.work import elements
from presk.data.keys import child, seed_key
from presk.data.listeners import Note
from presk.data.room import require_parts
from presk.data.weights import bare_name
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.running.call.arrays import Array, index_array
from presk.running.call.caller import check_range
from presk.running.call.compiler import Compiled, Compiler
from presk.running.call.compressed import with_compressed
from presk.running.call.dims import check_bound, check_known, complete, given_dims
from presk.running.call.numbers import MAX_LENGTH, as_float, natural, seed_of
from presk.running.call.room import advice
from presk.running.call.settings import name_of, switch
from presk.running.call.weights import Weights, closed_tree, weight_leaves, weights_dims
from presk.running.pipeline import Options, Pipeline
from presk.running.serve.engine import Engine
from presk.running.serve.generator import Generator, find_generator, greedy_copy
from presk.running.serve.guard import guarded_copy
from presk.types import ScalarType, leaves, unflatten
from presk.types.formats import Format
from presk.types.polynomial import evaluate

CONTEXT_AXIS = "seq"


@dataclass(frozen=True, kw_only=True)
class Request:
    """`temperature=None` is the function's own, and `entry=None` the program's function.

    Generating ends after a token in `stop` or in the block's `stop`. An empty `stop` lifts both.
    """

    weights: Weights
    prompt: Any
    tokens: int = 16
    temperature: float | None = None
    seed: int = 0
    dims: Mapping[str, int] | None = None
    entry: str | None = None
    stop: Collection[int] | None = None
    cache: bool = True

    def __post_init__(self) -> None:
        if self.entry is not None:
            name_of(self.entry, "`entry`")
        switch(self.cache, "`cache`")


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

    def __init__(
        self,
        compiler: Compiler,
        request: Request,
        options: Options,
        note: Note,
        prompt_length: int | None = None,
    ) -> None:
        """With `prompt_length`, the prompt is that many zeros, which take no memory."""
        self._request, self._note = request, note
        self._generator = generator = find_generator(compiler.checked, request.entry)
        self._key = seed_key(seed_of(request.seed))
        self.tokens = natural(request.tokens, "`tokens`")
        self._temperature = _temperature(generator, request.temperature, note)
        if prompt_length is None:
            self._prompt = _checked_prompt(request.prompt)
        else:
            self._prompt = np.broadcast_to(np.int64(0), prompt_length)
        self.dims = self._longest_dims(compiler)
        self.vocabulary = int(generator.vocabulary.at(self.dims))
        check_range(self._prompt[: prompt_length and 1], self.vocabulary, "the prompt")
        self.stop = _stop(generator, request.stop)
        check_range(index_array(self.stop, "`stop`"), self.vocabulary, "`stop`")
        self.model = bare_name(generator.tree)
        self.window = self.dims[generator.length] if generator.windowed else None
        options = with_compressed(options, request.weights)
        self.compiled = _compile(compiler, generator, options, greedy=self._temperature == 0)
        self.engine = self._engine(compiler)

    @property
    def prompt(self) -> list[int]:
        return list(self._prompt.tolist())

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
        arrays = weight_leaves(tree, weights, self.dims, self._note)
        if self.engine:
            return self.engine.load(arrays)
        return self.compiled.executable.prepare(0, unflatten(tree, list(arrays)))

    def run(self, on_token: Callable[[int], None] | None = None, loaded: Any = None) -> Generation:
        generator, engine, window = self._generator, self.engine, self.window
        if loaded is not None:
            self._require_room(loaded=True)
        theta = self.load() if loaded is None else loaded
        start = perf_counter()
        call = engine.session(self.dims) if engine else self._on_reference
        kernels = kernels_of(engine.runner(self.dims).program) if engine else []
        compile_s = perf_counter() - start

        text, stop = array("q", self._prompt.tobytes()), set(self.stop)
        heat = [] if generator.temperature is None else [self._temperature or 1]
        start = perf_counter()
        for i in range(1, self.tokens + 1):
            key = [child(self._key, i)] * generator.takes_key
            text.append(int(call([theta, *key, self._context(text), *heat])[0]))
            if text[-1] >= self.vocabulary:
                raise _unusable_logits(i, self._temperature)
            if on_token:
                on_token(text[-1])
            if text[-1] in stop:
                break
        generated, cached = text[len(self._prompt) :].tolist(), bool(engine and engine.cached)
        return Generation(
            model=self.model,
            prompt=self.prompt,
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

    def _context(self, text: array[int]) -> Array:
        """A copy, since an `array` cannot grow while it is viewed."""
        return np.frombuffer(text[-self.window :] if self.window else text[:], np.int64)[None]

    def _on_reference(self, args: Sequence[Any]) -> Any:
        length = args[1 + self._generator.takes_key].shape[1]
        return self.compiled.executable(args, self.dims | {self._generator.length: length})

    def _require_room(self, *, loaded: bool) -> None:
        engine, pipeline = self.engine, self.compiled.pipeline
        if engine is None:
            count = elements(closed_tree(self._generator.tree, self.dims))
            parts = {"the weights": 0 if loaded else count * Format.F64.size}
            parts |= pipeline.options.device.working_memory(pipeline, self.dims)
        else:
            length = self.dims[engine.length]
            calls = [engine.call_dims(self.dims, length, 1)]
            calls.append(engine.call_dims(self.dims, *[min(len(self._prompt), length)] * 2))
            weights = engine.program(calls[0]).inputs[: len(leaves(self._generator.tree))]
            between = (engine.device.bytes_between(engine.program(x), x) for x in calls)
            parts = {
                "the weights": 0 if loaded else evaluate(bytes_of(weights), calls[0]),
                "the cache": evaluate(bytes_of(engine.caches), calls[0]),
                "the context": length * Format.I64.size,
                "the values in between": max(between),
            }
        require_parts(parts, "the values of this generation", advice(pipeline.options, self.dims))

    def _engine(self, compiler: Compiler) -> Engine | None:
        generator, pipeline = self._generator, self.compiled.pipeline
        if pipeline.options.device.is_exact:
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
        stated = given_dims(self._request.dims)
        check_known(stated, generator.entry.dims, f"`{generator.entry.name}`")
        if stated.setdefault(generator.batch, 1) != 1:
            message = f"one prompt is served at a time, so `{generator.batch}` is 1"
            raise PreskError(Code.E7001, f"{message}, not {stated[generator.batch]}")
        dims = weights_dims(generator.tree, self._request.weights, stated, "params")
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
            if longest > MAX_LENGTH:
                message = f"the context grows to {longest:,} tokens"
                raise PreskError(Code.E7001, f"{message}, and the limit is {MAX_LENGTH:,}")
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
        advice = f"give {option('dims', {generator.length: 'N'})}"
        raise PreskError(Code.E7001, "nothing says how long the context is", help=advice)
    if not length:
        raise PreskError(
            Code.E7001, f"a context has at least one token, and `{generator.length}` is 0"
        )
    prompt, tokens = (length, 1) if generator.windowed else (1, length)
    return Server(compiler, replace(request, tokens=tokens), options, note, prompt)


def stop_tokens(stop: object) -> list[int] | None:
    """From one token or several."""
    if stop is None:
        return None
    is_array = hasattr(stop, "ndim")
    tokens = index_array(
        list(stop) if isinstance(stop, Iterable) and not is_array else stop, "`stop`"
    )
    return list(map(int, tokens.flat))


def _stop(generator: Generator, requested: Collection[int] | None) -> list[int]:
    if requested is None:
        return list(generator.stop)
    return [*requested, *generator.stop] if requested else []


def _unusable_logits(step: int, temperature: float | Fraction) -> PreskError:
    message = f"generation stops at step {step}: a logit is NaN or has overflowed, or all are -inf"
    advice = "look for NaN in the weights, or try a wider realization"
    return PreskError(
        Code.E7001, message, help=advice + " or a higher temperature" * (temperature > 0)
    )


def _checked_prompt(prompt: object) -> Array:
    tokens = index_array(prompt, "the prompt")
    if tokens.ndim != 1 or not tokens.size:
        shape = f", and this has the shape {list(tokens.shape)}" * (tokens.ndim != 1)
        raise PreskError(Code.E7001, f"a prompt is a list of at least one token{shape}")
    return tokens


def _temperature(generator: Generator, stated: object, note: Note) -> float | Fraction:
    parameter = generator.temperature
    if stated is None:
        stated = 1 if parameter is None or parameter.default is None else parameter.default
    elif parameter is None and as_float(stated):
        note(f"`{generator.entry.name}` takes no temperature, so only 0 would change its tokens")
    number = as_float(stated)
    if number is None or not number >= 0:
        raise PreskError(Code.E7001, f"a temperature is at least 0, not {brief(stated)}")
    if parameter is None or parameter.type is ScalarType.F64:
        return number
    if math.isinf(number):
        raise PreskError(Code.E7001, f"`{parameter.name}` is a `rat`, which cannot be infinite")
    return stated if isinstance(stated, Fraction) else Fraction(number)


def _compile(compiler: Compiler, generator: Generator, options: Options, greedy: bool) -> Compiled:
    def make() -> Pipeline:
        core, entry = compiler.checked.core, generator.entry
        if greedy:
            core, entry = greedy_copy(core, entry)
        return Pipeline(guarded_copy(core, entry), entry, options)

    return compiler.compile(("generate", generator.entry, greedy), options, make)
