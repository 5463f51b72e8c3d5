"""A graph as a program: a module for each class, and a stack for each run of equal layers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from presk.interop.importing.functions import OCCUPIED, Members, function_text, functions_of
from presk.interop.importing.graph import Call, Graph, Instance, Leaf, Node
from presk.interop.importing.names import identifier, unused
from presk.interop.importing.signatures import Text, effects, joined, type_text

ENTRY = "forward"
_LINE = 110
_AXIS_BEFORE = re.compile(r"(\w+): $")


@dataclass(frozen=True)
class Source:
    """`leaves` has, for each path of the root `module`'s tree, one tensor for each layer."""

    text: str
    module: str
    leaves: dict[str, list[Leaf]]


@dataclass(eq=False)
class _Class:
    """The modules whose texts differ in sizes alone."""

    modules: list[_Module] = field(default_factory=list)
    name: str = ""
    parameters: Sequence[str] = ()


@dataclass(eq=False)
class _Module:
    instance: Instance
    text: list[str | int | _Module]
    leaves: dict[str, list[Leaf]]
    cls: _Class
    # All its sizes, its parts' too.
    sizes: tuple[Hashable, ...]
    arguments: Sequence[int] = ()


def source_of(graph: Graph, outputs: Sequence[Node]) -> Source:
    printer = _Printer(graph, [graph.reached(node) for node in outputs])
    root = printer.module(graph.root.instance)
    assert root
    taken = {*OCCUPIED, *graph.dims, ENTRY, "bool", "key", "nat", "int", "rat", "f64", "stack"}
    declarations = [_declaration(cls, taken) for cls in printer.classes.values()]
    dims = [
        f"dim {name} >= {dim.least}" + f", <= {dim.most}" * (dim.most is not None)
        for name, dim in graph.dims.items()
    ]
    names = {"θ"}
    inputs = {node: _claimed(node.hint, names) for node in graph.inputs}
    typed = [f"{name} : {_spelled(type_text(node))}" for node, name in inputs.items()]
    results = ", ".join(_spelled(type_text(node)) for node in outputs)
    arguments = ", ".join(["θ", *inputs.values()])
    entry = (
        f"fn {ENTRY}({', '.join([f'θ : params {root.cls.name}', *typed])})"
        f" -> {results if len(outputs) == 1 else f'({results})'}{effects(inputs)} =\n"
        f"  {root.cls.name}.{printer.functions[graph.root].name}({arguments})"
    )
    library = 'import "std/nn.psk" as nn' * any(re.search(r"\bnn\.", x) for x in declarations)
    blocks = filter(None, [library, "\n".join(dims), *declarations, entry])
    lines = map(_wrapped, "\n\n".join(blocks).splitlines())
    return Source("\n".join(lines) + "\n", root.cls.name, root.leaves)


class _Printer:
    def __init__(self, graph: Graph, outputs: Sequence[Node]) -> None:
        self.graph, self.functions = graph, functions_of(graph, outputs)
        # Each comes after those that it uses.
        self.classes: dict[Hashable, _Class] = {}
        self._calls: dict[Instance, list[Call]] = {}
        for call in self.functions:
            self._calls.setdefault(call.instance, []).append(call)

    def module(self, instance: Instance) -> _Module | None:
        """`None` if it neither stores nor computes anything."""
        parts = [own for child in instance.children if (own := self.module(child))]
        if not (parts or instance.leaves or instance in self._calls):
            return None
        taken: set[str] = set()
        names: dict[Node | Instance, str] = {}
        text: list[str | int | _Module] = []
        leaves, stacks = {}, {}
        for node in instance.leaves:
            assert node.leaf
            names[node] = name = _claimed(node.leaf.name, taken)
            leaves[name] = [node.leaf]
            text += [
                f"\n  {'buffer' if node.leaf.is_buffer else 'param'} {name} : ",
                *type_text(node),
            ]
        for wish, run in _runs(parts):
            name = identifier(wish, taken)
            taken.add(name)
            if len(run) > 1:
                stacks[name] = [layer.instance for layer in run]
                names |= {layer.instance: f"{name}[{k}]" for k, layer in enumerate(run)}
                text += [f"\n  use {name} : stack{{", len(run), "}(", run[0], ")"]
            else:
                names[run[0].instance] = name
                text += [f"\n  use {name} : ", run[0]]
            for path in run[0].leaves:
                leaves[f"{name}.{path}"] = [leaf for layer in run for leaf in layer.leaves[path]]

        known: dict[Hashable, str] = {}
        for call in self._calls.get(instance, ()):
            body = function_text(self.graph, call, self.functions, Members(names, stacks))
            if (key := tuple(body)) not in known:
                known[key] = _claimed(call.name, taken)
                text += ["\n" * bool(text), f"\n  fn {known[key]}", *body]
            self.functions[call].name = known[key]
        shape = (x.cls if isinstance(x, _Module) else x if isinstance(x, str) else 0 for x in text)
        cls = self.classes.setdefault((instance.cls, *shape), _Class())
        sizes = (x.sizes if isinstance(x, _Module) else x for x in text if not isinstance(x, str))
        cls.modules.append(_Module(instance, text, leaves, cls, tuple(sizes)))
        return cls.modules[-1]


def _claimed(wish: str, taken: set[str]) -> str:
    name = identifier(wish)
    name = unused(name + "_" * (name in OCCUPIED), taken)
    taken.add(name)
    return name


def _runs(parts: Sequence[_Module]) -> Iterator[tuple[str, list[_Module]]]:
    """The sub-modules with their names, and equal neighbours in a list together."""

    def likeness(item: tuple[int, _Module]) -> Hashable:
        k, part = item
        series = part.instance.series
        return (series[0], series[1] - k, part.cls, part.sizes) if series and part.leaves else k

    for _, items in itertools.groupby(enumerate(parts), likeness):
        run = [part for _, part in items]
        name, series = run[0].instance.name, run[0].instance.series
        if series and len(run) > 1:
            name = f"{series[0]}_from_{series[1]}" if series[1] else series[0]
        yield name, run


def _declaration(cls: _Class, taken: set[str]) -> str:
    """The sizes in which its modules differ become type parameters."""
    name = identifier(cls.modules[0].instance.cls)
    cls.name = name if name not in taken else unused(f"{name}_1", {*taken, f"{name}_1"})
    taken.add(cls.name)
    texts = [[piece for part in own.text for piece in _used(part)] for own in cls.modules]
    instances, first = [own.instance for own in cls.modules], cls.modules[0].text
    wishes = [name for part in first for name in _wishes(part)]
    # The class's own settings come first, in its order.
    columns = list(zip(*texts, strict=True))
    parameters: dict[tuple[object, ...], str] = {}
    for setting in instances[0].settings:
        column = tuple(own.settings.get(setting) for own in instances)
        if len(set(column)) > 1 and column in columns and column not in parameters:
            parameters[column] = identifier(setting, {*taken, *parameters.values()})
    pieces = [""]
    for column, wish in zip(columns, wishes, strict=True):
        if len(set(column)) > 1 and column not in parameters:
            axis = _AXIS_BEFORE.search(pieces[-1])
            words = (axis[1] if axis else wish or "N").split("_")
            own = "".join(word[:1].upper() + word[1:] for word in words)
            parameters[column] = identifier(own, {*taken, *parameters.values()})
        pieces.append(parameters.get(column) or str(column[0]))
    cls.parameters = list(parameters.values())
    for k, module in enumerate(cls.modules):
        module.arguments = [int(str(column[k])) for column in parameters]
    listed = f"{{{' '.join(cls.parameters)} : nat}}" if parameters else ""
    return f"module {cls.name}{listed} {{{''.join(pieces)}\n}}"


def _wishes(part: str | int | _Module) -> list[str]:
    """Beside each piece of `_used`, the name of the type parameter that it is passed for."""
    names = iter(part.cls.parameters if isinstance(part, _Module) else ())
    return [next(names, "") if isinstance(piece, int) else "" for piece in _used(part)]


def _used(part: str | int | _Module) -> Text:
    if not isinstance(part, _Module):
        return [part]
    arguments = joined([size] for size in part.arguments)
    return [part.cls.name, *(["{", *arguments, "}"] if arguments else ())]


def _spelled(text: Text) -> str:
    return "".join(map(str, text))


def _wrapped(line: str) -> str:
    """A long header, with a line for each parameter."""
    head = re.fullmatch(r"( *)(fn [^(]*\()([^()]* : [^()]*)(\).*)", line)
    if len(line) <= _LINE or not head:
        return line
    indent, opening, parameters, closing = head.groups()
    each = re.split(r", (?=\w+ : )", parameters)
    return "\n".join([indent + opening, *(f"{indent}  {x}," for x in each), indent + closing])
