"""The loop that calls the generation function and appends what it returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from presk.backends.cpu.native import kernels_of
from presk.backends.cpu.program import bytes_of
from presk.core.work import elements
from presk.data.keys import child, seed_key, uniform
from presk.data.listeners import Note, ignore
from presk.data.room import require_parts
from presk.data.weights import bare_name
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option
from presk.diag.text import brief
from presk.running.call.arrays import Array, index_array
from presk.running.call.caller import check_range
from presk.running.call.compiler import Compiler
from presk.running.call.dims import check_bound, check_known, complete, dimensions_of, given_dims
from presk.running.call.numbers import MAX_LENGTH, as_float
from presk.running.call.room import advice
from presk.running.call.weights import closed_tree, weight_leaves, weights_dims
from presk.running.pipeline import Options
from presk.running.serve.beams import Search
from presk.running.serve.choosing import Choosing
from presk.running.serve.compiling import compiled_copy, engine_of, generator_of, scoring_of
from presk.running.serve.decoder import Ask, Decoder, Model
from presk.running.serve.generator import Generator
from presk.running.serve.request import Request as Request
from presk.running.serve.request import checked_source, checked_tokens
from presk.types import ScalarType, leaves, unflatten
from presk.types.formats import Format
from presk.types.polynomial import evaluate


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
        self.request, self._note = request, note
        self.generator = generator = generator_of(compiler, request.entry)
        self.key, self.tokens = seed_key(request.seed), int(request.tokens)
        stated = 0 if request.beams > 1 else request.temperature
        self._temperature = _temperature(generator, stated, note)
        dims = given_dims(request.dims)
        check_known(dims, generator.entry.dims, f"`{generator.entry.name}`")
        if dims.setdefault(generator.batch, 1) != 1:
            message = f"each prompt is computed by itself, so `{generator.batch}` is 1"
            raise PreskError(Code.E7001, f"{message}, not {dims[generator.batch]}")
        dims = weights_dims(generator.tree, request.weights, dims, "params")
        self._source: Array | None = None
        if prompt_length is not None:
            self._prompt = np.broadcast_to(np.int64(0), prompt_length)
        else:
            self._prompt = _first_tokens(generator, request)
            if generator.source:
                self._source, dims = checked_source(generator.source, request.prompt, dims)
        self.longest = _limit(generator, dims)
        if request.is_reply:
            self.tokens = min(self.tokens, max(self.longest - len(self._prompt) + 1, 1))
        self.dims = self._longest_dims(compiler, dims)
        self.vocabulary = int(generator.vocabulary.at(self.dims))
        what = "`start`" if generator.source else "the prompt"
        check_range(self._prompt[: prompt_length and 1], self.vocabulary, what)
        self.stop = _stop(generator, request.stop)
        check_range(index_array(self.stop, "`stop`"), self.vocabulary, "`stop`")
        masked = index_array([*generator.suppress, *generator.suppress_first], "`suppress`")
        check_range(masked, self.vocabulary, "`suppress`")
        self.model = bare_name(generator.tree)
        self.window = self.dims[generator.length] if generator.windowed else None
        self.choosing = Choosing(
            generator.suppress,
            generator.suppress_first,
            float(request.repetition_penalty),
            request.top_k,
            float(request.top_p),
        )
        self._compile(compiler, options)

    def _compile(self, compiler: Compiler, options: Options) -> None:
        """The loop chooses the tokens, unless the reference can, which does so exactly."""
        request, generator, greedy = self.request, self.generator, self._temperature == 0
        wants_logits = self.choosing != Choosing() or request.beams > 1 or request.shows_logits
        wants_logits |= request.start is None and any(len(x) > 1 for x in generator.start)
        is_exact = options.device.is_exact
        scoring = scoring_of(compiler, generator) if wants_logits or not is_exact else None
        if wants_logits and not scoring:
            message = f"this needs the logits, which `{generator.entry.name}` does not show"
            rule = "its result must be `argmax(z)`, or `sample(k, z)` with its own key"
            raise PreskError(Code.E7001, message, help=rule)
        self._has_logits = scoring is not None
        self._draws = bool(scoring and scoring.draws and not greedy)
        if request.narrows and not self._draws:
            self._note(f"nothing is drawn, so {option('top_k')} and {option('top_p')} do nothing")
        self.compiled = compiled_copy(compiler, generator, scoring, options, greedy=greedy)
        self.engine = engine_of(compiler, generator, self.compiled, request.cache, self._note)

    @property
    def prompt(self) -> list[int]:
        """Empty, if it is a source that is no text."""
        tokens = self._prompt if self._source is None else self._source[0]
        return list(tokens.tolist()) if tokens.ndim == 1 and tokens.dtype.kind == "i" else []

    @property
    def length(self) -> int:
        """That of the last call."""
        return self.dims[self.generator.length]

    @property
    def typical_dims(self) -> dict[str, int]:
        """Those of the call in the middle."""
        middle = (len(self._prompt) + self.length) // 2
        return self.dims if self.window else self.dims | {self.generator.length: middle}

    def load(self) -> Any:
        """The weights as they rest, which `run` takes for any request under the same options."""
        self._require_room(self.dims, 1, loaded=False)
        arrays = self._leaves(self._note)
        if self.engine:
            return self.engine.load(arrays)
        return self.compiled.executable.prepare(0, unflatten(self.generator.tree, list(arrays)))

    def _leaves(self, note: Note) -> Iterable[Array]:
        return weight_leaves(self.generator.tree, self.request.weights, self.dims, note)

    def decoder(self, loaded: Any, places: int = 1, capacity: int | None = None) -> Decoder:
        """With room for so many texts of `capacity` tokens, by default this request's."""
        dims = self.dims | {self.generator.length: self.window or capacity or self.length}
        is_cached = self.engine is not None and self.engine.cached
        self._require_room(dims if is_cached else self.dims, places, loaded=True)
        again = partial(self._leaves, ignore)
        parts = self.compiled, self.engine, loaded, again, self.window, self._source
        return Decoder(Model(self.generator, *parts), dims, places)

    def suits(self, decoder: Decoder) -> bool:
        """Whether a decoder of the same weights and dimensions can compute this request's text."""
        is_own = self._source is not None or self.window
        is_alike = decoder.model.compiled is self.compiled and decoder.model.engine is self.engine
        return is_alike and not is_own and self.length <= decoder.capacity

    def begin(self, decoder: Decoder) -> Text:
        """Builds the kernels. A source's text takes the decoder's first place."""
        start = perf_counter()
        if self.engine:
            self.engine.check(self.dims)
        kernels = kernels_of(self.engine.runner(self.dims).program) if self.engine else []
        text = Text(self, self.key, self._prompt, len(kernels), perf_counter() - start)
        for place, among in enumerate(self.generator.start if self.request.start is None else ()):
            if len(among) > 1:
                logits = decoder.read(0, self.ask(self.key, text.tokens[:place], 0))
                best = Choosing().choose(logits[among.start : among.stop], None)
                if best is None:
                    raise self.unusable(0)
                text.tokens = text.tokens.copy()
                text.tokens[place] = among[best]
        return text

    def ask(self, key: bytes, tokens: Array, step: int) -> Ask:
        return Ask(tokens, child(key, step), self._temperature or 1)

    def chosen(self, result: Any, ask: Ask, step: int) -> int:
        """The token of a call's result."""
        if not self._has_logits:
            token = int(result) if result < self.vocabulary else None
        else:
            logits = self.choosing.lowered(result, ask.text, is_first=step == 1)
            token = self.choosing.choose(logits, uniform(ask.key, 1)[0] if self._draws else None)
        if token is None:
            raise self.unusable(step)
        return token

    def unusable(self, step: int) -> PreskError:
        message = (
            f"generation stops at step {step}: a logit is NaN or has overflowed, or all are -inf"
        )
        advice = "look for NaN in the weights, or try a wider realization"
        hotter = " or a higher temperature" * (self._temperature > 0)
        return PreskError(Code.E7001, message, help=advice + hotter)

    def stream(self, decoder: Decoder, text: Text) -> Iterator[int]:
        """Each token as it is added to the text. Beams have theirs only at the end."""
        request = self.request
        if request.beams > 1:
            ask = partial(self.ask, self.key)
            parts = float(request.length_penalty), self.choosing, self.stop, ask, self.unusable
            best = Search(request.beams, *parts).best(decoder, text.tokens, self.tokens)
            yield from map(text.append, best)
            return
        while not text.has_ended:
            ask_next = text.ask()
            yield text.accept(decoder.read(0, ask_next), ask_next)

    def run(self, on_token: Callable[[int], None] | None = None, loaded: Any = None) -> Generation:
        decoder = self.decoder(self.load() if loaded is None else loaded, self.request.beams)
        for token in self.stream(decoder, text := self.begin(decoder)):
            if on_token:
                on_token(token)
        return self.generation(text)

    def generation(self, text: Text) -> Generation:
        cached = bool(self.engine and self.engine.cached)
        return Generation(
            model=self.model,
            prompt=self.prompt,
            generated=text.generated,
            window=self.window,
            greedy=self._temperature == 0,
            cached=cached,
            vocab=self.vocabulary,
            compilations=min(text.steps, 1) if self.window or cached else text.steps,
            compiled_kernels=text.kernels,
            compile_s=text.compile_s,
            compute_s=perf_counter() - text.began,
        )

    def _require_room(self, dims: Mapping[str, int], texts: int, *, loaded: bool) -> None:
        engine, pipeline = self.engine, self.compiled.pipeline
        if engine is None:
            count = elements(closed_tree(self.generator.tree, dims))
            parts = {"the weights": 0 if loaded else count * Format.F64.size}
            parts |= pipeline.options.device.working_memory(pipeline, dims)
        else:
            length = dims[engine.length]
            calls = [engine.call_dims(dims, length, 1)]
            calls.append(engine.call_dims(dims, *[min(len(self._prompt), length)] * 2))
            weights = engine.program(calls[0]).inputs[: len(leaves(self.generator.tree))]
            between = (engine.device.bytes_between(engine.program(x), x) for x in calls)
            parts = {
                "the weights": 0 if loaded else evaluate(bytes_of(weights), calls[0]),
                "the cache": engine.cache_bytes(calls[0], texts),
                "the context": texts * length * Format.I64.size,
                "the values in between": max(between),
            }
        require_parts(parts, "the values of this generation", advice(pipeline.options, dims))

    def _longest_dims(self, compiler: Compiler, dims: dict[str, int]) -> dict[str, int]:
        """The dimensions of the last call, which breaks a bound if any call does."""
        generator, length = self.generator, len(self._prompt)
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


@dataclass(eq=False)
class Text:
    """A request's tokens so far, of which the last `steps` are new."""

    server: Server
    key: bytes
    tokens: Array
    kernels: int
    compile_s: float
    steps: int = 0
    # Whether its caller wants no more of it.
    is_dropped: bool = False
    began: float = field(default_factory=perf_counter)

    @property
    def generated(self) -> list[int]:
        return list(self.tokens[len(self.tokens) - self.steps :].tolist())

    @property
    def has_stopped(self) -> bool:
        return self.steps > 0 and int(self.tokens[-1]) in self.server.stop

    @property
    def has_ended(self) -> bool:
        return self.steps >= self.server.tokens or self.has_stopped or self.is_dropped

    def ask(self) -> Ask:
        return self.server.ask(self.key, self.tokens, self.steps + 1)

    def accept(self, result: Any, ask: Ask) -> int:
        """Adds the token of a call's result."""
        return self.append(self.server.chosen(result, ask, self.steps + 1))

    def append(self, token: int) -> int:
        self.tokens, self.steps = np.concatenate((self.tokens, (token,))), self.steps + 1
        return token


def longest_server(
    compiler: Compiler, request: Request, options: Options, note: Note, length: int | None = None
) -> Server:
    """A server for a request that has no prompt yet.

    A context that grows has `length` if that is given. Otherwise the dimensions say how long it is.
    """
    generator = generator_of(compiler, request.entry)
    is_sample = length is not None
    if generator.windowed or length is None:
        length = given_dims(request.dims).get(generator.length)
    if length is None:
        advice = f"give {option('dims', {generator.length: 'N'})}"
        raise PreskError(Code.E7001, "nothing says how long the context is", help=advice)
    if not length:
        raise PreskError(
            Code.E7001, f"a context has at least one token, and `{generator.length}` is 0"
        )
    if generator.source and is_sample:
        floors = {x.name: int(x.limit) for x in generator.entry.floors if x.limit.is_constant}
        least = {name: max(floors.get(name, 1), 1) for name in dimensions_of(generator.source.type)}
        request = replace(request, dims=least | given_dims(request.dims))
    prompt, tokens = (length, 1) if generator.windowed else (1, length)
    return Server(compiler, replace(request, tokens=tokens), options, note, prompt)


def _first_tokens(generator: Generator, request: Request) -> Array:
    """Where the block has the likeliest of a range, its last token stands in."""
    if generator.source is None:
        if request.start is not None:
            message = f"`{generator.entry.name}` takes no source, so the prompt starts its text"
            raise PreskError(Code.E7001, message, help=f"leave out {option('start')}")
        return checked_tokens(request.prompt, "prompt")
    if request.start is None and not generator.start:
        message = f"`{generator.entry.name}` takes a source, and nothing says how its text starts"
        raise PreskError(Code.E7001, message, help=f"give {option('start')}")
    own = [among[-1] for among in generator.start]
    return checked_tokens(own if request.start is None else request.start, "start")


def _limit(generator: Generator, dims: Mapping[str, int]) -> int:
    """The most tokens that the function may be given. A window never grows."""
    bounds = (x.limit for x in generator.entry.bounds if x.name == generator.length)
    known = (int(x.at(dims)) for x in bounds if all(var.name in dims for var in x.variables))
    least = min([dims.get(generator.length, MAX_LENGTH), *known])
    return MAX_LENGTH if generator.windowed else least


def _stop(generator: Generator, requested: Collection[int] | None) -> list[int]:
    if requested is None:
        return list(generator.stop)
    return [*requested, *generator.stop] if requested else []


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
