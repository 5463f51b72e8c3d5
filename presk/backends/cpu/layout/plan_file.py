"""Plans as users write them: `@FILE` or a JSON object."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from presk.backends.cpu.layout.decisions import Form, Layout, Split
from presk.backends.cpu.layout.launches import Fuse, LaunchLayout, Workers, by_name, by_site
from presk.backends.cpu.layout.plan import Plan
from presk.data.files import StrPath
from presk.data.json_input import read_json, validate
from presk.lowering.realize import file
from presk.lowering.realize.documents import PLAN, opened, write_json
from presk.lowering.realize.realization import Realization

_Natural = Annotated[int, Meta(ge=0, le=2**48)]

PlanSpec = str | os.PathLike[str] | Mapping[str, Any] | Plan


class _Split(Struct, forbid_unknown_fields=True):
    depth: _Natural
    workers: _Natural


class _Layout(Struct, forbid_unknown_fields=True):
    form: Form | None = None
    tile: tuple[_Natural, _Natural] | None = None
    kblock: _Natural | Literal["none"] | None = None
    order: str | None = None
    lanes: _Natural | None = None
    split: _Split | Literal["none"] | None = None
    pack: bool | None = None
    passes: _Natural | None = None
    epilogue: bool | None = None
    blocks: tuple[_Natural, _Natural, _Natural] | None = None


class _LaunchLayout(Struct, forbid_unknown_fields=True):
    fuse: Fuse | None = None
    workers: Workers | None = None
    rows: Annotated[int, Meta(ge=1, le=2**48)] | None = None
    panels: bool | None = None
    blocks: tuple[_Natural, _Natural, _Natural] | None = None
    vector: _Natural | Literal["none"] | None = None


class _PlanDocument(Struct, forbid_unknown_fields=True):
    """Layouts are read afterwards, so that a message can name their site."""

    realization: str | dict[str, Any]
    profile: str | None = None
    layout: dict[str, Any] = {}
    launches: dict[str, Any] = {}


def read_plan(spec: PlanSpec) -> Plan:
    """The plan that `--plan` names, with or without `@`."""
    if isinstance(spec, Plan):
        return spec
    path, folder, what, value = "the value given", Path(), "the plan", spec
    if isinstance(spec, str | os.PathLike):
        path = spec.removeprefix("@") if isinstance(spec, str) else os.fspath(spec)
        folder, what, value = Path(path).parent, f"the plan in {path}", read_json(path, None)
    record = validate(opened(value, PLAN, path, None), _PlanDocument, what, None)
    realization = record.realization
    if isinstance(realization, str) and realization.startswith("@"):
        beside = folder / realization[1:]
        realization = f"@{beside}" if os.path.exists(beside) else realization
    layouts = {
        site: read_layout(each, f"{what}, in the layout of `{site}`")
        for site, each in record.layout.items()
    }
    launches = {
        name: _read_launch_layout(each, f"{what}, in the launch of `{name}`")
        for name, each in record.launches.items()
    }
    return Plan(file.read_realization(realization), layouts, record.profile, by_site(launches))


def _read_launch_layout(value: Any, what: str) -> LaunchLayout:
    return LaunchLayout(**structs.asdict(validate(value, _LaunchLayout, what, None)))


def read_layout(value: Any, what: str = "the layout") -> Layout:
    """The inverse of `Layout.as_json`."""
    decisions = structs.asdict(validate(value, _Layout, what, None))
    if isinstance(split := decisions["split"], _Split):
        decisions["split"] = Split(split.depth, split.workers)
    return Layout(**decisions)


def layout_of_key(key: str) -> Layout:
    """The inverse of `Layout.key`."""
    decisions: dict[str, Any] = {}
    for part in filter(None, re.split(",(?! )", key)):
        name, _, text = part.partition("=")
        numbers = [int(digits) for digits in re.findall("[0-9]{1,15}", text)]
        if text.startswith("("):
            decisions[name] = dict(zip(("depth", "workers"), numbers, strict=False))
        elif numbers:
            decisions[name] = numbers if numbers[1:] else numbers[0]
        else:
            decisions[name] = {"yes": True, "no": False}.get(text, text)
    return read_layout(decisions, f"the layout `{key}`")


def as_json(plan: Plan) -> dict[str, Any]:
    """The object that a file holds. It needs no other file."""
    realization = plan.realization
    launches = {name: layout.as_json() for name, layout in by_name(plan.launches).items()}
    is_uniform = realization == Realization(realization.default)
    return {
        "realization": realization.default.value if is_uniform else file.as_json(realization),
        **({} if plan.profile is None else {"profile": plan.profile}),
        "layout": {site: plan.layout[site].as_json() for site in sorted(plan.layout)},
        **({"launches": launches} if launches else {}),
    }


def write_plan(plan: Plan, path: StrPath) -> None:
    write_json(as_json(plan), path)
