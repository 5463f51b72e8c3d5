"""The files of an exported trainer. Its kernels and launches are those of the C export."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from presk.backends.cuda.launches import Grids
from presk.data.container import Header, read_header
from presk.data.listeners import Note
from presk.data.state import VERSION
from presk.data.weights import bare_name, write_weights
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option
from presk.interop.export.c.hosts import HostPrinter
from presk.interop.export.c.project import makefile, runtime_files
from presk.interop.export.c.unit import Unit
from presk.interop.export.directory import Content, Export
from presk.interop.export.templates import filled
from presk.interop.export.trainer.device_source import device_files
from presk.interop.export.trainer.grids import device_calls
from presk.interop.export.trainer.schedule import Schedule, ScheduledCall, make_schedule
from presk.interop.export.trainer.source import DRIVER, schedule_source
from presk.interop.export.trainer.verify import verify
from presk.interop.export.trainer.verify_grids import verify_grids
from presk.language.front import Checked
from presk.language.notation.markdown import code, plain
from presk.running.call.compiler import Compiler
from presk.running.call.options import describe
from presk.running.pipeline import Options
from presk.running.train.plan import Settings, TrainingPlan, initial_weights, make_plan
from presk.running.train.step import note_mixing

DEFAULT_FOLDER = "ckpt"
DEVICE_FILES = (
    "| `device.c`, `kernels.cu`, `*.cubin`, `*.ptx` | The calls of NVIDIA's driver, and the "
    "kernels as source and as built. The program holds them, and needs only that driver. |\n"
)


def export_trainer(checked: Checked, settings: Settings, options: Options, note: Note) -> Export:
    """The trainer of the run that `presk train` would do with these settings and options."""
    if settings.valid is not None or settings.resume is not None:
        message = "an exported trainer does not validate, and takes `--resume` when it runs"
        raise PreskError(None, message)
    if checked.training is None and settings.objective is None:
        raise PreskError(Code.E7001, "the program has no `training run` to export")
    compiler, plan = Compiler(checked), make_plan(checked, settings, options)
    if any(map(callable, plan.numbers.values())):
        advice = "write it as a function of the program, and give its name as the schedule"
        raise PreskError(None, "an exported trainer cannot call a schedule in Python", help=advice)
    data, unit, hosts = _data(plan, settings), Unit(options.threads, checked.core), []
    stated = (checked.training and checked.training.replicas) or 1
    if settings.replicas is None and stated > 1:
        note(f"the export has one replica; the run's {stated} need {option('replicas', stated)}")
    if plan.steps < plan.total and settings.steps:
        note(f"the epochs end after step {plan.steps}; {option('epochs')} gives more")

    if plan.replicas > 1:
        note_mixing(compiler, plan, note)

    def needs(name: str, call: ScheduledCall) -> int:
        if options.gpu is not None:
            return Grids(call.program, plan.dims).size
        names = [region.name if region else "unused" for region in call.leaves]
        host = HostPrinter(unit, call.program, plan.dims, names).host(f"run_{name}")
        hosts.append(host.text)
        return host.bytes

    every = settings.checkpoint.every if settings.checkpoint else 0
    schedule = make_schedule(compiler, plan, every, needs)
    verify(schedule, plan)
    theta = initial_weights(plan, settings, note)

    configuration = _configuration(checked, plan, schedule, settings)
    kernels: dict[str, Content] = {"kernels.c": unit.text()}
    if options.gpu is not None:
        verify_grids(schedule, emitted := device_calls(schedule, plan.dims), plan.dims)
        kernels, configuration["demands"] = device_files(emitted, options.gpu, schedule.arena)
        configuration["policy"] |= {"device": f"cuda:{options.gpu}", "threads": 1}
    record = json.dumps(configuration, separators=(",", ":"))
    texts = {
        "configuration": record[1:-1],
        "data": os.path.abspath(data.name),
        "folder": _folder(checked, settings),
    }
    driver = {path.name: path for path in sorted(DRIVER.glob("*.[ch]"))}
    own = (name for name in (*driver, *kernels) if name.endswith(".c") and name != "kernels.c")
    sources = [*own, "schedule.c"]
    includes = {name: ["trainer.h", *(kernels if name == "schedule.c" else ())] for name in sources}
    model, described = bare_name(plan.tree), describe(options, plan.dims)
    files: dict[str, Content] = {
        **runtime_files(),
        **kernels,
        **driver,
        "schedule.c": schedule_source(plan, schedule, data, hosts, texts),
        "Makefile": makefile({"train": sources}, openmp=unit.threaded, includes=includes),
        "init.psk.d": lambda path: write_weights(path, plan.tree, theta),
        "README.md": filled(
            DRIVER / "README.md.in",
            model=plain(model),
            optimizer=code(plan.optimizer.name),
            objective=code(plan.objective.entry.name),
            described=plain(described),
            steps=f"{plan.steps:,}",
            samples=f"{plan.samples.count:,}",
            probed=plan.shard_size * schedule.probed_shards,
            arena=f"{schedule.arena:,}",
            device=DEVICE_FILES * (options.gpu is not None),
        ),
    }
    summary = f"a trainer for {counted(plan.steps, 'step')} of {model}"
    return Export(files, f"{summary}, with an arena of {schedule.arena:,} bytes")


def _configuration(
    checked: Checked, plan: TrainingPlan, schedule: Schedule, settings: Settings
) -> dict[str, Any]:
    """The record of what the trainer can do. It never says that anything happened."""
    run, files = plan.identity, checked.program.files
    constants = {name: n for file in files for name, n in file.constants.items() if n is not None}
    return {
        "model": {
            "name": bare_name(plan.tree),
            "dimensions": constants | plan.dims,
            "parameters": sum(region.elements for region in schedule.weights),
        },
        "learning": plan.learning,
        "policy": {
            "initialisation": "init(key(seed))" if settings.params is None else "given weights",
            "seed": plan.seed,
            "horizon": plan.total,
            "steps": plan.steps,
            "samples": plan.samples.count,
            "device": "cpu",
            "threads": schedule.threads,
            "batch_bytes": plan.replicas * sum(region.size for region in schedule.batch),
            "arena_bytes": schedule.arena,
            "fallbacks_allowed": 0,
        },
        "state": {
            "version": VERSION,
            "layout_digest": run.layout_digest.hex(),
            "tensors": len(run.shapes),
            "scalar_bytes": run.encoding.size,
            "payload_bytes": run.payload_bytes,
        },
    }


def _data(plan: TrainingPlan, settings: Settings) -> Header:
    if not isinstance(settings.data, str | os.PathLike | None):
        advice = "`presk data pack` makes one"
        raise PreskError(None, "an exported trainer reads a `.psk.d` file, not arrays", help=advice)
    return read_header(plan.samples.name)


def _folder(checked: Checked, settings: Settings) -> str:
    """As the run spells it, since the program may move away from its source."""
    if settings.checkpoint is None:
        return DEFAULT_FOLDER
    folder, base = settings.checkpoint.directory, Path(checked.base)
    return str(folder.relative_to(base) if folder.is_relative_to(base) else folder)
