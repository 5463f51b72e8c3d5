"""A trainer's plan as C: `schedule.c`, which defines what `trainer.h` declares."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from presk.backends.cpu.program import launch_count
from presk.data.container import Header
from presk.data.leaf_table import table_line
from presk.data.matching import batch_axis
from presk.data.state import state_header
from presk.data.weights import bare_name
from presk.interop.export.c.stored import dtype_text
from presk.interop.export.c.text import comment, double, listed, string
from presk.interop.export.templates import filled
from presk.interop.export.trainer.schedule import (
    GRADIENT,
    PROBE,
    SQUARES,
    START,
    UPDATE,
    Region,
    Schedule,
    ScheduledCall,
)
from presk.language.front.blocks.optimizers import BETAS
from presk.running.train import loss_scale, rate
from presk.running.train.plan import TrainingPlan
from presk.types import Binding

DRIVER = Path(__file__).with_name("driver")


def schedule_source(
    plan: TrainingPlan,
    schedule: Schedule,
    data: Header,
    hosts: Iterable[str],
    texts: Mapping[str, str],
) -> str:
    """`hosts` are the functions `run_NAME` of the calls, and `texts` further fields of `RUN`."""
    tables = _tables(plan, schedule, data)
    fields = {name: string(text) for name, text in texts.items()} | _fields(plan, schedule)
    fields |= {"sample_type": string(data.type_text)}
    fields |= {name: name if rows else "NULL" for name, (_, rows) in tables.items()}
    for name in ("columns", "weights", "sums", "reads", "writes"):
        fields[f"{name[:-1]}_count"] = str(len(tables[name][1]))
    fields |= {"trained_count": str(len(plan.trained)), "moved_count": str(len(plan.moved))}
    for name in (GRADIENT, PROBE):
        fields[f"{name}_round_count"] = str(len(schedule.rounds[name]))
    issued, is_cpu = (
        {*schedule.issued, *schedule.probing, *schedule.starting},
        plan.options.device.is_cpu,
    )
    fields["device"] = "NULL" if is_cpu else "&ON_DEVICE"

    def call(name: str) -> str:
        step = ", const double *step" * (name in (GRADIENT, UPDATE))
        head = f"void call_{name}(char *arena{step}) {{" + "\n    (void)step;" * (name == GRADIENT)
        if name not in issued:
            return f"{head} (void)arena; }} /* This run has nothing to do here. */"
        own, number = schedule.calls[name], list(schedule.calls).index(name)
        on_device = [f"    run_on_device({number}, arena, scalars);"]
        body = _on_cpu(name, own, schedule.work) if is_cpu else on_device
        return "\n".join([head, _scalars(own), *body, "}"])

    return filled(
        DRIVER / "schedule.c.in",
        title=comment(f"Training `{plan.objective.entry.name}`: the calls, and where all lies."),
        hosts="\n\n".join(hosts),
        defaults="".join(
            f"    presk_convert({_pointer(x)}, {_dtype(x)}, &(double){{{double(value)}}}, "
            "PRESK_F64, 1);\n"
            for x, value in schedule.defaults
        ),
        rate=_rate(plan),
        calls="\n\n".join(map(call, dict.fromkeys((*schedule.calls, SQUARES, START)))),
        tables="\n".join(
            listed(rows, f"static const {ty} {name}[] = {{", "};")
            for name, (ty, rows) in tables.items()
            if rows
        ),
        fields="\n".join(f"    .{name} = {value}," for name, value in fields.items()),
    )


def _rate(plan: TrainingPlan) -> str:
    """Each operation is rounded to the type of the folded form."""
    if plan.form == "direct":
        return "    const double rate = 0; /* The update finds it. */"
    own = "(double)presk_{0}f((float){{}})" if plan.form == "folded32" else "presk_{0}({{}})"
    spellings = {op: f"rounded{text}" for op, text in rate.INFIX.items()}
    spellings |= {op: own.format(op) for op in ("sin", "exp", "log")} | {"floor": "floor({})"}
    spellings |= {"max": "fmax({}, {})", "min": "fmin({}, {})", "relu": "fmax({}, 0)"}
    spellings |= {"real": "rounded({})", "pi": f"rounded({double(math.pi)})"}
    optimizer = plan.optimizer
    numbers = {"lr": optimizer.numbers["lr"], **optimizer.schedule.numbers}
    arguments = {name: double(float(x)) for name, x in numbers.items()}
    arguments |= {"t": "t", "total": "(double)RUN.total"}
    parts = rate.Formula.of(optimizer.schedule).printed(spellings, arguments)
    return "\n".join(f"    const double {name} = {text};" for name, text in parts.items())


def _scalars(call: ScheduledCall) -> str:
    words = [
        f"[{x.word}] = {double(x.first) if x.source is None else f'step[{x.source}]'}"
        for x in call.scalars
    ]
    return listed(words or ["0"], "    const double scalars[] = {", "};")


def _on_cpu(name: str, call: ScheduledCall, work: Region) -> list[str]:
    leaves = [_pointer(x) if x else "NULL" for x in call.leaves]
    return [
        listed(leaves, "    void *const leaves[] = {", "};"),
        *(
            f"    presk_convert({_pointer(to)}, {_dtype(to)}, {_pointer(x)}, {_dtype(x)}, "
            f"{x.elements});"
            for to, x in call.conversions
        ),
        f"    run_{name}({_pointer(work)}, scalars, leaves);",
    ]


def _tables(
    plan: TrainingPlan, schedule: Schedule, data: Header
) -> dict[str, tuple[str, list[str]]]:
    """The type and the rows of each."""
    tensors = map(Binding.numbers(plan.dims).tensor, plan.objective.tensors)
    outer = [math.prod(ty.extents[: batch_axis(ty)]) for ty in tensors]
    columns = zip(schedule.batch, outer, strict=True)
    sample = data.layout(data.sample).columns
    weights = dict(zip(plan.paths, schedule.weights, strict=True))
    names = [string(table_line(path, shape)) for path, shape in plan.identity.shapes.items()]
    places = {path: place for place, path in enumerate(plan.trained)}
    totals: list[tuple[Region, Region]] = []
    rounds: dict[str, list[str]] = {GRADIENT: [], PROBE: []}
    for name, rows in rounds.items():
        for pooling in schedule.rounds[name]:
            rows.append(f"{{call_{pooling.call}, {len(totals)}, {len(pooling.totals)}}}")
            totals += pooling.totals
    return {
        **{f"{name}_rounds": ("pooling_round", rows) for name, rows in rounds.items()},
        "totals": ("summand", [f"{{{region_text(a)}, {region_text(b)}}}" for a, b in totals]),
        "names": ("char *const", names),
        "trained_places": ("ptrdiff_t", [str(places.get(path, -1)) for path in plan.paths]),
        "columns": ("column", [f"{{{region_text(x)}, {n}}}" for x, n in columns]),
        "sample_leaves": (
            "presk_leaf",
            [f"{{{min(x.bound or 0, 2**63)}u, {x.elements}}}" for x in sample],
        ),
        "weight_leaves": ("presk_leaf", [f"{{0, {x.elements}}}" for x in schedule.weights]),
        "weights": ("region", [region_text(x) for x in schedule.weights]),
        "moved": ("region", [region_text(weights[path]) for path in plan.moved]),
        "averages": ("region", [region_text(x) for x in schedule.averages]),
        "sums": ("summand", [f"{{{region_text(a)}, {region_text(b)}}}" for a, b in schedule.sums]),
        "reads": ("region", [region_text(x.region) for x in schedule.reads]),
        "writes": ("region", [region_text(x.region) for x in schedule.writes]),
    }


def _fields(plan: TrainingPlan, schedule: Schedule) -> dict[str, str]:
    optimizer, batching, calls = plan.optimizer, plan.batching, schedule.calls

    def issued(name: str) -> int:
        return launch_count(calls[name].program, plan.dims)

    once = (SQUARES, UPDATE)
    per_update = (issued(x) * (1 if x in once else plan.replicas) for x in schedule.issued)
    counts = {
        "seed": plan.seed,
        "total": plan.total,
        "steps": plan.steps,
        "every": schedule.every,
        "samples": plan.samples.count,
        "batch": batching.size,
        "replicas": plan.replicas,
        "per_epoch": batching.per_epoch(plan.samples.count),
        "shuffle_seed": batching.shuffle or 0,
        "shuffles": int(batching.shuffle is not None),
        # Only the device has the values in between, if there is one.
        "arena": schedule.arena if plan.options.device.is_cpu else schedule.work.offset,
        "update_launches": sum(per_update),
        "probe_launches": sum(map(issued, schedule.probing)) * schedule.probed_shards,
        "probed_shards": schedule.probed_shards,
    }
    reals = {
        **{x: optimizer.numbers[x] for x in (*BETAS, "eps") if plan.form != "direct"},
        "largest_norm": plan.largest_norm,
    }
    regions = {
        "key": schedule.key,
        "order": schedule.order,
        "sample": schedule.sample,
        "loss": calls[GRADIENT].results[0],
        "squares": calls[SQUARES].results[0]
        if SQUARES in calls
        else calls[GRADIENT].results[1 + len(plan.moved)],
        "rate": calls[UPDATE].results[0],
        "probe": calls[PROBE].results[0],
    }
    if plan.loss_scale and schedule.scaler:
        regions["scaler"], counts["scale_every"] = schedule.scaler, plan.loss_scale.every
        reals["first_scale"] = plan.loss_scale.first
        reals |= {"least_scale": loss_scale.LEAST, "most_scale": loss_scale.MOST}
    run = plan.identity
    arrays = {
        "state_header": state_header(run, 0),
        "first_run_digest": run.first_run_digest,
        "first_layout_digest": run.first_layout_digest,
    }
    return {
        "model": string(bare_name(plan.tree)),
        "weights_type": string(f"params {bare_name(plan.tree)}"),
        "form": plan.form.upper(),
        **{name: f"{n}u" for name, n in counts.items()},
        **{name: double(float(x)) for name, x in reals.items()},
        **{name: region_text(x) for name, x in regions.items()},
        **{name: _bytes(name, data) for name, data in arrays.items()},
    }


def _bytes(field: str, data: bytes) -> str:
    return listed(map(str, data), f"    .{field} = {{", "}").partition(" = ")[2]


def _dtype(region: Region) -> str:
    return dtype_text(region.dtype)


def _pointer(region: Region) -> str:
    return f"arena + {region.offset}"


def region_text(region: Region) -> str:
    return f"{{{region.offset}, {region.elements}, {_dtype(region)}}}"
