"""The calls that `generate.c` makes: `presk serve`'s own programs, caches and packed weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from presk.backends.cpu.growing import SHORTEST
from presk.data.weights import bare_name
from presk.diag import Code, PreskError
from presk.interop.export.c.hosts import HostPrinter
from presk.interop.export.c.model import Model
from presk.interop.export.c.scalars import scalar_code
from presk.interop.export.c.stored import Contents
from presk.interop.export.c.text import SOURCES, double, listed, string
from presk.interop.export.c.unit import Unit
from presk.interop.export.templates import filled
from presk.lowering.graph.scalars import Computed, to_float
from presk.lowering.schedule.incremental import NEW
from presk.lowering.schedule.liveness import rounded
from presk.running.pipeline import Pipeline
from presk.running.serve.engine import Engine
from presk.running.serve.generator import Generator
from presk.running.serve.guard import guarded_copy
from presk.types import ScalarType
from presk.types.polynomial import evaluate

# Blocks, offsets and threads are chosen at export, for calls with up to so many new tokens.
# A longer prompt goes in parts. These counts fill whole blocks of a product's rows.
FRESH = (16, 48, 96, 192, 384, 768)


@dataclass(frozen=True)
class Decoder:
    """`arena` is what `generate` allocates, in bytes."""

    files: dict[str, str]
    threaded: bool
    arena: int


def engine_of(pipeline: Pipeline, generator: Generator) -> Engine:
    """Refuses a growing model that has no cache."""
    context = 1 + generator.takes_key
    guarded = replace(pipeline, core=guarded_copy(pipeline.core, pipeline.entry))
    engine = Engine(guarded, context, generator.length, cache=not generator.windowed)
    if engine.refusal:
        raise PreskError(
            Code.E8009,
            f"the context of `{pipeline.entry.name}` grows, so `generate` needs a key-value cache",
            notes=[f"there is none because of {engine.refusal}"],
            help="the model must be causal, and the function must select `[seq: -1]` from it",
        )
    return engine


def decoder_of(model: Model, generator: Generator, engines: Sequence[Engine], seed: int) -> Decoder:
    """`engines` has that of the function and that of its greedy copy."""
    unit = Unit(model.unit.threads, engines[0].pipeline.final)
    declared: dict[Contents, str] = {}
    parts, arena = [], 0
    for name, engine in zip(("sampled", "greedy"), engines, strict=True):
        leaves = [
            replace(x, packing=engine.packings.get(k), dequantized=True)
            for k, x in enumerate(model.weights.leaves)
        ]
        weights = Contents(model.weights.type, tuple(leaves))
        if weights not in declared:
            declared[weights] = f"{name}_weights"
            parts.append(weights.declared(declared[weights]))
        text, memory = _step(name, unit, model, generator, engine)
        room = engine.call_dims(model.dims, model.dims[engine.length], 1)
        caches = [rounded(evaluate(x.bytes, room)) for x in engine.caches]
        total = weights.bytes + sum(caches) + memory
        fields = {
            "weights": f"&{declared[weights]}",
            "context": len(leaves) + generator.takes_key,
            "first_cache": len(model.arguments),
            "caches": len(caches),
            "cache_bytes": f"{name}_caches",
            "memory": memory,
            "arena": total,
            "most_fresh": FRESH[-1] if engine.cached else room[engine.length],
            "step": f"{name}_step",
        }
        sizes = listed(map(str, caches or [0]), f"static const size_t {name}_caches[] = {{", "};")
        items = (f".{field} = {value}" for field, value in fields.items())
        parts += [text, sizes, listed(items, f"static const decoder {name} = {{", "};")]
        arena = max(arena, total)
    heat = generator.temperature
    source = filled(
        SOURCES / "decoder.c",
        model=string(bare_name(generator.tree)),
        vocabulary=int(generator.vocabulary.at(model.dims)),
        length=model.dims[generator.length],
        is_windowed=int(generator.windowed),
        takes_temperature=int(heat is not None),
        temperature=double(to_float(1 if heat is None or heat.default is None else heat.default)),
        seed=seed,
        stops=", ".join(map(str, (*generator.stop, -1))),
        kernels=unit.text(),
        steps="\n\n".join(parts),
    )
    files = {"decoder.c": source, "generate.c": (SOURCES / "generate.c").read_text("utf-8")}
    return Decoder(files, unit.threaded, arena)


def _rooms(engine: Engine, dims: Mapping[str, int]) -> Iterator[tuple[int, int]]:
    """The most new tokens and the longest context of each host. The first that fits is called."""
    longest, length = dims[engine.length], SHORTEST
    while engine.cached and length < longest:
        yield 1, length
        length *= 4
    counts = (1, *FRESH) if engine.cached else (longest,)
    yield from ((fresh, longest) for fresh in dict.fromkeys(min(x, longest) for x in counts))


def _step(
    name: str, unit: Unit, model: Model, generator: Generator, engine: Engine
) -> tuple[str, int]:
    """The function, and the bytes of memory that it needs."""
    program, count = engine.program(model.dims), len(model.arguments)
    heat = generator.temperature
    is_rational = heat is not None and heat.type is not ScalarType.F64
    if heat and is_rational and any(isinstance(x, Computed) for x in program.scalars):
        message = f"`{heat.name}` is a `rat`, and C cannot repeat the exact arithmetic done with it"
        raise PreskError(Code.E8008, message, help="declare it as `f64`")
    caches = ["cache"] * (len(program.inputs) - count)
    names = [*(x.name for x in model.arguments), *caches, "token"]
    hosts, calls, memory = [], [], 0
    for fresh, length in _rooms(engine, model.dims):
        free = {engine.length: "length"} if engine.cached else {}
        free |= {NEW: "fresh"} if engine.cached and fresh > 1 else {}
        own, dims = f"{name}_{fresh}_of_{length}", engine.call_dims(model.dims, length, fresh)
        host = HostPrinter(unit, program, dims, names, free=free).host(own)
        hosts.append(host.text)
        arguments = ", ".join(["memory", "scalars", "leaves", *free.values()])
        calls.append(f"if (fresh <= {fresh} && length <= {length}) {own}({arguments});")
        memory = max(memory, host.bytes)
    varying = {engine.length: "length", NEW: "fresh"}
    longest = engine.call_dims(model.dims, model.dims[engine.length], 1)
    fixed = {x: n for x, n in longest.items() if x not in varying}
    parameters = ["char *memory", "void *const *leaves", "double temperature", "int64_t fresh"]
    lines = [
        listed([*parameters, "int64_t length"], f"static void {name}_step(", ") {"),
        "    (void)temperature;",
        *scalar_code(program.scalars, {count - 1: "temperature"}, fixed, varying),
        "    " + "\n    else ".join(calls),
        "}",
    ]
    return "\n\n".join([*hosts, "\n".join(lines)]), memory
