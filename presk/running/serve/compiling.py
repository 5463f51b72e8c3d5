"""The copy of a generation function that a request runs, and its engine, each made once."""

from __future__ import annotations

from presk.core import ops
from presk.data.listeners import Note
from presk.running.call.compiler import Compiled, Compiler
from presk.running.pipeline import Options, Pipeline
from presk.running.serve.engine import Engine
from presk.running.serve.generator import Generator, find_generator, greedy_copy
from presk.running.serve.guard import guarded_copy
from presk.running.serve.scores import Scoring, scoring_copy

CONTEXT_AXIS = "seq"


def generator_of(compiler: Compiler, name: str | None) -> Generator:
    if (key := ("generator", name)) not in compiler.derived:
        compiler.derived[key] = find_generator(compiler.checked, name)
    generator: Generator = compiler.derived[key]
    return generator


def scoring_of(compiler: Compiler, generator: Generator) -> Scoring | None:
    if (key := ("scoring", generator.entry)) not in compiler.derived:
        core, takes_key = compiler.checked.core, generator.takes_key
        compiler.derived[key] = scoring_copy(core, generator.entry, takes_key=takes_key)
    scoring: Scoring | None = compiler.derived[key]
    return scoring


def compiled_copy(
    compiler: Compiler,
    generator: Generator,
    scoring: Scoring | None,
    options: Options,
    *,
    greedy: bool,
) -> Compiled:
    """One that draws nothing serves every temperature."""
    core = scoring.core if scoring else compiler.checked.core
    entry = scoring.entry if scoring else generator.entry
    lets = (let for fn in core.reachable([entry.function]) for let in fn.body)
    greedy = greedy and any(isinstance(let.op, ops.Sample) for let in lets)

    def make() -> Pipeline:
        own, called = greedy_copy(core, entry) if greedy else (core, entry)
        return Pipeline(guarded_copy(own, called), called, options)

    return compiler.compile(("generate", entry, greedy), options, make)


def engine_of(
    compiler: Compiler, generator: Generator, compiled: Compiled, wants_cache: bool, note: Note
) -> Engine | None:
    """The reference has none."""
    pipeline = compiled.pipeline
    if pipeline.options.device.is_exact:
        return None
    block, refusal = compiler.checked.serving, None
    if generator.windowed:
        refusal = "the model's window slides, which moves every token"
    elif block and block.cache_axis != CONTEXT_AXIS:
        refusal = f"`kv_cache` names `{block.cache_axis}`, not the context's `{CONTEXT_AXIS}`"
    cache, has_source = wants_cache and not refusal, generator.source is not None
    key = ("engine", pipeline.entry, repr(pipeline.options), cache)
    if key not in compiler.derived:
        place = generator.context, generator.length
        compiler.derived[key] = Engine(pipeline, *place, cache=cache, has_source=has_source)
    engine: Engine = compiler.derived[key]
    if wants_cache and not engine.cached:
        note(f"no cache, so each token recomputes the context: {refusal or engine.refusal}")
    return engine
