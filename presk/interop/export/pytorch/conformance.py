"""`test_conformance.py`, and `export.py`, which saves a module's graphs."""

from __future__ import annotations

from collections.abc import Mapping

from presk.core.entry import Entry
from presk.interop.export.pytorch import lines
from presk.interop.export.pytorch.cases import DRAWN, argument_names
from presk.interop.export.pytorch.code import Code, call, dict_of, string, subscript, tuple_of
from presk.interop.export.pytorch.printer import Printer
from presk.interop.export.pytorch.scripts import (
    Script,
    assignments,
    leaves_of,
    loading,
    returning,
    script_at,
)
from presk.interop.export.pytorch.sources import template
from presk.interop.export.pytorch.training import optimizer_parts
from presk.language.front import terms
from presk.language.front.blocks import Optimizer
from presk.running.train.plan import TrainingPlan
from presk.types import Element, KeyType, ScalarType

TEST = "test_conformance.py"
_DTYPES = {Element.REAL: (), Element.INDEX: ("torch.int64",), Element.BOOL: ("torch.bool",)}
_PARSERS = {ScalarType.F64: "float", ScalarType.RAT: "Fraction"}


class _Reader:
    """Expressions that turn the JSON of a value into PyTorch's, and the tables that they use."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._tables: dict[str, str] = {}

    def value(self, term: terms.Term, json: Code) -> Code:
        match term:
            case terms.Tensor():
                return call("data.tensor", json, *_DTYPES[term.element])
            case terms.Tuple(items):
                return tuple_of([self.value(x, subscript(json, k)) for k, x in enumerate(items)])
            case terms.Tree(of):
                leaves = self._script.printer.names.leaves(of)
                table = dict_of((leaf.path, string(leaf.key)) for leaf in leaves).text
                name = f"KEYS_{len(self._tables) + 1}" if self._tables else "KEYS"
                return call("data.state_dict", json, self._tables.setdefault(table, name))
            case KeyType():
                return call("data.key", json) if self._script.printer.reads_keys else Code("None")
        return call(_PARSERS[term], json) if term in _PARSERS else json

    def arguments(self) -> list[Code]:
        script = self._script
        pairs = zip(script.function.parameters, argument_names(script.entry), strict=True)
        return [self.value(term, subscript(Code("inputs"), string(name))) for term, name in pairs]

    @property
    def tables(self) -> list[str]:
        return assignments({name: table for table, name in self._tables.items()})


def function_test(
    printer: Printer, entry: Entry, dims: Mapping[str, int], *, drawn: bool, graph: bool
) -> str:
    script = script_at(printer, entry, dims, "test_function.py", "test_onnx.py")
    reader, function = _Reader(script), script.function
    values, body = reader.arguments(), []
    if function.signature.module is None:
        result = script.call(values)
    else:
        body = loading(script, values[0])
        name = printer.names.definitions[function.signature]
        callee = "model" if name == "forward" else f"model.{name}"
        result = call(callee, *script.arguments(values[1:]), **script.keywords())
    if printer.samples(entry):
        body += lines.comment(1, ["PyTorch's draws are not Presk's, so both take the likeliest."])
        body += [f"{lines.INDENT}with ops.greedy():", *returning(result, 2)]
    else:
        body += returning(result)
    expected = reader.value(function.result, Code("result"))

    tests = {"test_conformance": 'def test_conformance():\n    check("")'}
    if drawn:
        tests["test_drawn_parameters"] = (
            "def test_drawn_parameters():\n"
            '    """Parameters that start at 0 or 1 could hide a wrong model."""\n'
            f'    check("{DRAWN}")'
        )
    if graph:
        tests["test_onnx"] = template("test_onnx.py").rstrip("\n")
    main = "\n".join(['if __name__ == "__main__":', *(f"{lines.INDENT}{x}()" for x in tests)])
    return script.text(
        [f"`{entry.name}` of {script.source} computes in PyTorch what it does in Presk."],
        keys=reader.tables,
        computed=body,
        expected=returning(expected),
        tests="\n\n\n".join([*tests.values(), main]),
    )


def graph_script(printer: Printer, entry: Entry, dims: Mapping[str, int]) -> str:
    script = script_at(printer, entry, dims, "export.py")
    reader = _Reader(script)
    weights, *values = reader.arguments()
    named = [dict_of(script.keywords().items())] if script.keywords() else []
    graph = call("torch.export.export", "make_model(inputs)", "arguments(inputs)", *named)
    is_greedy = printer.samples(entry)
    return script.text(
        [f"Saves `{entry.name}` of {script.source} as model.pt2 and model.onnx, in float32."],
        keys=reader.tables,
        model=loading(script, weights),
        arguments=returning(tuple_of(script.arguments(values))),
        export=[
            *[f"{lines.INDENT * 2}with ops.greedy():"] * is_greedy,
            *lines.statement(2 + is_greedy, f"graph = {graph}"),
        ],
    )


def _keys(script: Script) -> list[str]:
    return assignments({"KEYS": dict_of((x.path, string(x.key)) for x in leaves_of(script))})


def optimizer_test(printer: Printer, objective: Entry, optimizer: Optimizer) -> str:
    script = script_at(printer, objective, {}, "test_adamw.py")
    title = f"`torch.optim.AdamW` takes the step of the optimizer in {script.source}."
    return script.text([title], keys=_keys(script), **optimizer_parts(optimizer))


def training_test(printer: Printer, plan: TrainingPlan) -> str:
    script = script_at(printer, plan.objective.entry, plan.dims, "test_training.py")
    title = "On the same batches and from the same start, train.py ends where Presk does."
    return script.text([title], keys=_keys(script))
