"""All the files of `presk export --target c --mode scop`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from presk.backends.cpu.toolchain import INCLUDE
from presk.data.files import atomic_write
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError, counted
from presk.diag.limits import deep_stack
from presk.interop.export.c import text
from presk.interop.export.c.model import synthesized_numbers
from presk.interop.export.c.project import pasted
from presk.interop.export.c.readme import origin
from presk.interop.export.c.text import Names, comment, listed, string
from presk.interop.export.directory import Content, Export
from presk.interop.export.scop.arrays import Staged, staged
from presk.interop.export.scop.draws import bound_of, build_kernels, drawn, native_output
from presk.interop.export.scop.nests import Printed, print_nest
from presk.interop.export.templates import filled
from presk.language.front import Checked
from presk.language.notation.markdown import code, plain, row
from presk.lowering.graph.elements import ELEMENTARY
from presk.lowering.graph.graph import Node
from presk.lowering.graph.scalars import to_float, value_of
from presk.lowering.schedule.buffers import Home
from presk.running.call.nests import Nest, nests_of
from presk.running.call.options import describe
from presk.running.pipeline import Pipeline
from presk.types import Type, leaves

SOURCES = Path(__file__).with_name("sources")
# A file's name may have 255 bytes.
_LONGEST_NAME = 200
_DECLARED = {
    f"presk_{op}{suffix}": f"{ty} presk_{op}{suffix}({ty}) PRESK_CONST;"
    for op in ELEMENTARY
    for ty, suffix in (("double", ""), ("float", "f"))
}


@dataclass(frozen=True)
class _Written:
    """`types` and `numbers` go with the leaves of the nest's operands."""

    name: str
    nest: Nest
    types: Sequence[Type]
    numbers: Sequence[Any]
    staged: Staged
    printed: Printed


def export_scop(
    checked: Checked,
    pipeline: Pipeline,
    dims: Mapping[str, int],
    seed: int,
    progress: Progress = ignore,
) -> Export:
    if quantized := pipeline.options.realization.quant:
        message = f"the arrays of `scop` hold reals, and `{min(quantized)}` is stored with scales"
        raise PreskError(None, message, help="use a realization without `quant`")
    if pipeline.options.realization.all_products:
        message = "a nest of `scop` has one type, so it cannot follow `products`"
        raise PreskError(None, message, help="use a realization without `products`")
    nests, names = nests_of(pipeline, dims), Names(ignore_case=True)
    by_leaf = synthesized_numbers(pipeline, dims)
    hyperparameters = [by_leaf.get(k) for k in range(max(by_leaf, default=-1) + 1)]
    written = []
    for nest in nests:
        types = [leaf.type for x in nest.entry.parameters for leaf in leaves(x.type)]
        numbers = [
            None if isinstance(x, Node) else value_of(x, hyperparameters, dims)
            for x in nest.sources
        ]
        name = names.take(text.c_name(nest.site)[-_LONGEST_NAME:])
        with deep_stack():
            stages = staged(nest, [to_float(value_of(x, numbers, {})) for x in nest.traced.scalars])
        written.append(_Written(name, nest, types, numbers, stages, print_nest(name, stages)))
    build_kernels(nests, progress)

    def write_outputs(path: Path) -> None:
        with atomic_write(path) as file:
            for place, x in enumerate(written):
                file.write(native_output(x.nest, list(drawn(x.types, x.numbers, seed, place))))

    header = pasted(SOURCES / "presk_rt.h", set())
    static = sum(x.printed.why_not is None for x in written)
    summary = f"{counted(len(written), 'nest')}, {static} with static control"
    files: dict[str, Content] = {f"nests/{x.name}.c": _source(x, header) for x in written}
    files |= {
        "nests.h": filled(
            SOURCES / "nests.h", nests="\n".join(f"{x.printed.signature};" for x in written)
        ),
        "nests.json": json.dumps({"nests": list(map(_record, written))}, indent=2) + "\n",
        "driver.c": filled(SOURCES / "driver.c", nests=_table(written), seed=seed),
        "presk_rt.h": header,
        "presk_routines.h": pasted(INCLUDE / "kernel.h", set()),
        "presk_libm.c": pasted(text.SOURCES / "presk_libm.c", set()),
        "Makefile": filled(
            SOURCES / "nests.mk", nests="".join(f" \\\n\t{x.name}" for x in written)
        ),
        "README.md": filled(
            SOURCES / "README.md",
            entry=code(pipeline.entry.name),
            origin=origin(checked),
            setting=code(describe(pipeline.options, dims)),
            summary=summary,
            nests="\n".join(map(_row, written)),
        ),
        "conformance/native.bin": write_outputs,
    }
    return Export(files, f"`{pipeline.entry.name}` as {summary}")


def _source(x: _Written, header: str) -> str:
    called = dict.fromkeys(re.findall(r"\bpresk_\w+", x.printed.body))
    if all(name in _DECLARED or f" {name}(" in header for name in called):
        needs = ['#include "../presk_rt.h"', *(_DECLARED[f] for f in called if f in _DECLARED)]
    else:
        needs = ['#include "../presk_routines.h"']
    launches = counted(x.nest.launches, "launch", "launches")
    return filled(
        SOURCES / "nest.c",
        title=comment(f"{x.nest.site}, of which a call has {launches}: {x.nest.signature}"),
        needs="\n".join(needs),
        signature=x.printed.signature,
        body=x.printed.body,
    )


def _table(written: Sequence[_Written]) -> str:
    parts, rows = [], []
    for place, x in enumerate(written):
        arrays = list(x.staged.arrays.values())
        described = []
        for array in arrays:
            buffer = array.buffer
            bound = bound_of(x.types[buffer.number]) if buffer.home is Home.INPUT else 0
            role = "BETWEEN" if buffer.home is Home.ARENA else buffer.home.name
            described.append(f"{{{role}, PRESK_{buffer.dtype.name}, {array.elements}, {bound}u}}")
        call = f"static void call{place}(void **a) {{ {x.name}("
        parts += [
            listed((f"a[{k}]" for k in range(len(arrays))), call, "); }"),
            listed(described, f"static const array arrays{place}[] = {{", "};"),
        ]
        rows.append(
            f'    {{"{x.name}", {string(x.nest.site)}, call{place}, arrays{place}, {len(arrays)}}},'
        )
    end = "    {NULL, NULL, NULL, NULL, 0},"
    return "\n".join([*parts, "", "static const nest nests[] = {", *rows, end, "};"])


def _record(x: _Written) -> dict[str, Any]:
    arrays = x.staged.arrays.values()
    return {
        "name": x.name,
        "nest": x.nest.site,
        "kernel": x.nest.op,
        "operands": [array.shape for array in arrays if array.buffer.home is Home.INPUT],
        "dtype": str(x.nest.dtype),
        "launches": x.nest.launches,
        "loops": x.printed.loops,
        "static_control": x.printed.why_not is None,
        "why_not": x.printed.why_not,
    }


def _row(x: _Written) -> str:
    cells = [code(x.name), code(x.nest.site), code(x.nest.op), plain(x.nest.shape), x.nest.dtype]
    control = f"no: {x.printed.why_not}" if x.printed.why_not else "yes"
    return row([*cells, x.nest.launches, x.printed.loops, control])
