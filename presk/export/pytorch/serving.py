"""`serve.py`: the program's `inference serve` as a PyTorch loop."""

from __future__ import annotations

import os
from collections.abc import Mapping

from presk.call.dims import dimensions_read
from presk.export.pytorch.code import Code, call, dict_of, number, string, tuple_of
from presk.export.pytorch.names import Leaf
from presk.export.pytorch.printer import Printer
from presk.export.pytorch.scripts import Script, assignments, leaves_of, returning
from presk.export.pytorch.sources import template
from presk.serve.generator import Generator
from presk.types import Axis, ScalarType


def serving_files(
    printer: Printer, generator: Generator, dims: Mapping[str, int], seed: int, *, trains: bool
) -> dict[str, str]:
    """With `trains`, the weights are by default those that `train.py` saves."""
    entry, heat, checked = generator.entry, generator.temperature, printer.checked
    script = Script(printer, entry, lambda name: Code(f"dims[{string(name)}]"), "serve.py")
    read = dimensions_read(checked.core, entry)
    known = {name: dims.get(name, None if name in read else 1) for name in entry.dims}
    known[generator.batch] = 1

    weights = Code("None")
    if trains:
        weights = Code('Path(__file__).resolve().parent / "ckpt" / "final.pt"')
    elif checked.serving and checked.serving.weights:
        weights = call("Path", string(os.path.abspath(checked.serving.weights)))
    settings = {
        "WEIGHTS": weights,
        "TEMPERATURE": number(float(1 if heat is None or heat.default is None else heat.default)),
        "SEED": number(seed),
        "DIMS": dict_of((name, str(value)) for name, value in known.items()),
        "BATCH, LENGTH": Code(f"{string(generator.batch)}, {string(generator.length)}"),
        "WINDOWED": Code(str(generator.windowed)),
    }
    notes = {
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
        layout=returning(dict_of((x.key, _shape(script, x)) for x in leaves_of(script))),
        vocabulary=returning(script.by_name.axis(Axis(generator.vocabulary))),
        bounds=returning(dict_of(limits.items())),
        next_token=returning(script.call(values)),
    )
    return {"serve.py": text, "pskd.py": template("pskd.py")}


def _shape(script: Script, leaf: Leaf) -> Code:
    lengths = script.lengths
    return tuple_of(
        [*(lengths.dim(x.count) for x in leaf.stacks), *map(lengths.axis, leaf.type.axes)]
    )
