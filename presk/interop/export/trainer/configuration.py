"""The record that says what an exported trainer can do. It never says that anything happened."""

from __future__ import annotations

from typing import Any

from presk.data.state import PLANES, VERSION
from presk.data.weights import bare_name
from presk.interop.export.trainer.schedule import Schedule
from presk.language.front import Checked
from presk.running.train.plan import TrainingPlan


def configuration(
    checked: Checked, plan: TrainingPlan, schedule: Schedule, start: str
) -> dict[str, Any]:
    """`start` says where the initial weights come from."""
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
            "initialisation": start,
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
            "planes": PLANES,
            "scalar_bytes": run.encoding.size,
            "payload_bytes": run.payload_bytes,
        },
    }
