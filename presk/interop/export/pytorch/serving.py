"""`serve.py`: the program's `inference serve` as a PyTorch loop."""

from __future__ import annotations

import os
from collections.abc import Mapping

from presk.interop.export.pytorch.code import Code, call, dict_of, number, string
from presk.interop.export.pytorch.printer import Printer
from presk.interop.export.pytorch.scripts import Script, assignments, returning
from presk.interop.export.pytorch.sources import pskd_source
from presk.interop.export.pytorch.weights import layout, renamed
from presk.running.call.dims import dimensions_read
from presk.running.serve.generator import Generator
from presk.types import Axis, ScalarType


def serving_files(
    printer: Printer, generator: Generator, dims: Mapping[str, int], seed: int, beside: str | None
) -> dict[str, str]:
    """`beside` is the path of the default weights, if they are in the export's own folder."""
    entry, heat, checked = generator.entry, generator.temperature, printer.checked
    script = Script(printer, entry, lambda name: Code(f"dims[{string(name)}]"), "serve.py")
    read = dimensions_read(checked.core, entry)
    known = {name: dims.get(name, None if name in read else 1) for name in entry.dims}
    known[generator.batch] = 1

    weights = Code("None")
    if beside:
        parts = ["Path(__file__).resolve().parent", *(f'"{x}"' for x in beside.split("/"))]
        weights = Code(" / ".join(parts))
    elif checked.serving and checked.serving.weights:
        weights = call("Path", string(os.path.abspath(checked.serving.weights)))
    settings = {
        "WEIGHTS": weights,
        "RENAMED": renamed(script),
        "TEMPERATURE": number(float(1 if heat is None or heat.default is None else heat.default)),
        "SEED": number(seed),
        "STOP": Code(str(list(generator.stop))),
        "DIMS": dict_of((name, str(value)) for name, value in known.items()),
        "BATCH, LENGTH": Code(f"{string(generator.batch)}, {string(generator.length)}"),
        "WINDOWED": Code(str(generator.windowed)),
    }
    notes = {
        "STOP": "the tokens that end a text",
        "RENAMED": "the parameters that a weights file names otherwise",
        "DIMS": "the defaults of --dim",
        "BATCH, LENGTH": "the dimensions of a context",
        "WINDOWED": "whether the weights are made for one length of context",
    }
    values = [Code("params"), *[Code("None")] * generator.takes_key, Code("context")]
    if heat:
        values.append(
            Code("Fraction(temperature)" if heat.type is ScalarType.RAT else "temperature")
        )
    limits = {bound.name: script.by_name.axis(Axis(bound.limit)) for bound in entry.bounds}
    text = script.text(
        [f"Generates tokens with `{entry.name}` of {script.source}."],
        settings=assignments(settings, notes),
        layout=returning(layout(script)),
        vocabulary=returning(script.by_name.axis(Axis(generator.vocabulary))),
        bounds=returning(dict_of(limits.items())),
        next_token=returning(script.call(values)),
    )
    return {"serve.py": text, "pskd.py": pskd_source()}
