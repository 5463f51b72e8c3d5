"""The loop that calls the generation function and appends what it returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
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
from presk.call.room import require_room
from presk.call.weights import Weights, load_weights, weights_dims
from presk.compile import Options, Pipeline
from presk.data.keys import child, seed_key
from presk.data.listeners import Note
from presk.data.weights import bare_name
from presk.diag import Code, PreskError
from presk.serve.generator import Generator, find_generator, greedy_copy
from presk.types import ScalarType


@dataclass(frozen=True, kw_only=True)
class Request:
    """`temperature=None` is the function's own, and `entry=None` the program's function."""

    weights: Weights
    prompt: Any
    tokens: int = 16
    temperature: float | None = None
    seed: int = 0
    dims: Mapping[str, int] | None = None
    entry: str | None = None


@dataclass(frozen=True)
class Generation:
    """`compilations` counts the lengths of context that were prepared."""

    model: str
    prompt: list[int]
    generated: list[int]
    window: int | None
    greedy: bool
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
        self._vocabulary = int(generator.vocabulary.at(self.dims))
        check_range(self._prompt, self._vocabulary, "the prompt")
        self.compiled = _compile(compiler, generator, options, greedy=self._temperature == 0)

    @property
    def typical_dims(self) -> dict[str, int]:
        """Those of the call in the middle."""
        name = self._generator.length
        middle = (len(self._prompt) + self.dims[name]) // 2
        return self.dims if self._generator.windowed else self.dims | {name: middle}

    def run(self, on_token: Callable[[int], None] | None = None) -> Generation:
        generator, dims = self._generator, dict(self.dims)
        window = dims[generator.length] if generator.windowed else None
        require_room(self.compiled.pipeline, dims, synthesized=False)
        theta = load_weights(generator.tree, self._request.weights, dims, "params", self._note)
        start = perf_counter()
        size, executable = self.compiled.build(dims), self.compiled.executable
        compile_s = perf_counter() - start
        theta = executable.prepare(0, theta)

        text: list[int] = self._prompt.tolist()
        heat = [] if generator.temperature is None else [self._temperature or 1]
        start = perf_counter()
        for i in range(1, self.tokens + 1):
            context = np.array([text[-window:] if window else text], np.int64)
            dims[generator.length] = context.shape[1]
            key = [child(self._key, i)] * generator.takes_key
            text.append(int(executable([theta, *key, context, *heat], dims)[0]))
            if on_token:
                on_token(text[-1])
        return Generation(
            model=bare_name(generator.tree),
            prompt=text[: len(self._prompt)],
            generated=text[len(self._prompt) :],
            window=window,
            greedy=self._temperature == 0,
            vocab=self._vocabulary,
            compilations=min(self.tokens, 1) if window else self.tokens,
            compiled_kernels=size.kernels,
            compile_s=compile_s,
            compute_s=perf_counter() - start,
        )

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
