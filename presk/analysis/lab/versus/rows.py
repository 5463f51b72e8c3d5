"""The lines of a battery's output, written and read back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from presk.data.files import StrPath
from presk.data.json_input import parse_json, validate
from presk.diag import Code, PreskError
from presk.diag.text import read_text

UNAVAILABLE = "unavailable"

Verdict = Literal["passed", "failed", "skipped"]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Meta(msgspec.Struct, frozen=True, tag_field="kind", tag="meta"):
    system: str
    device: str
    note: str


class Row(msgspec.Struct, frozen=True, tag_field="kind", tag="result", omit_defaults=True):
    system: str
    workload: str
    metric: str
    status: Literal["ok", "failed"]
    oracle: Verdict
    samples: Count
    median_ns: Count
    p10_ns: Count
    p90_ns: Count
    flops: Count
    moved_bytes: Count
    kernel: str | None = None
    note: str | None = None

    @property
    def is_fault(self) -> bool:
        """An edit that leaves nothing to reuse is a fact about the program, and no fault."""
        return self.status == "failed" and self.metric != "compile_incremental_ns"


def quantile(times: Sequence[int], percent: int) -> int:
    return sorted(times)[percent * len(times) // 100] if times else 0


def as_line(record: Meta | Row) -> str:
    return msgspec.json.encode(record).decode()


def read_rows(path: StrPath) -> list[Meta | Row]:
    records: list[Meta | Row] = []
    for number, line in enumerate(read_text(path, code=Code.E9004).split("\n"), 1):
        if not line.strip():
            continue
        where = f"line {number} of {path}"
        value = parse_json(line, where, Code.E9004)
        is_meta = not records or (isinstance(value, dict) and value.get("kind") == "meta")
        kind: type[Meta | Row] = Meta if is_meta else Row
        records.append(validate(value, kind, where, Code.E9004))
    if not records:
        raise PreskError(Code.E9004, f"{path} is empty, and should have the rows of a battery")
    return records
