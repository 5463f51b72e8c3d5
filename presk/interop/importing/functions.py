"""The nodes of one call as the text of one function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from presk.interop.importing import forms
from presk.interop.importing.graph import Call, Graph, Instance, Kind, Label, Node, Own, Part, Use
from presk.interop.importing.names import identifier
from presk.interop.importing.signatures import Text, effects, joined, length_text, signature
from presk.language.front.builtins import BUILTINS
from presk.types.polynomial import Polynomial, variables

# An expression that grows longer than this gets a `let` for its longest operand.
_WIDTH = 84
# The names that the printed program means something else by.
OCCUPIED = frozenset({*BUILTINS, "nn", "θ", "grad", "jvp", "scan", "iterate", "map"})
_IN_LAMBDAS = ("state", "cell", "heard")
_VIEWS = ("rename(", "transpose(", "split(", "merge(", "repeat(", "flip(")
_DOINGS = {"ein[": "product", "·": "product", "concat(": "joined", "pad(": "padded", "[": "part"}
_DOINGS |= {"+": "total", "-": "difference", "*": "scaled", "/": "ratio", "where(": "chosen"}
_INPUTS = {Kind.REAL: "x", Kind.INDEX: "indices", Kind.MASK: "mask", Kind.KEY: "draw"}


@dataclass(eq=False)
class Step:
    """An expression of the body: a node, or a call of a sub-module."""

    parts: Sequence[Part]
    results: Sequence[Node]
    level: int = forms.ATOM
    label: Label | None = None
    hint: str = ""
    pattern: str = ""
    call: Call | None = None

    @property
    def operands(self) -> list[Node]:
        return [part.node for part in self.parts if isinstance(part, Use)]


@dataclass(eq=False)
class Function:
    items: dict[Node | Call, None] = field(default_factory=dict)
    outputs: list[Node] = field(default_factory=list)
    inputs: list[Node] = field(default_factory=list)
    name: str = ""


@dataclass(frozen=True)
class Members:
    """What a module's functions call its leaves and sub-modules, and its stacks' layers."""

    names: Mapping[Node | Instance, str]
    stacks: Mapping[str, Sequence[Instance]]


def functions_of(graph: Graph, outputs: Sequence[Node]) -> dict[Call, Function]:
    """What each call computes that the outputs need, in order, and what it gives its caller."""
    live, waiting = set(), list(outputs)
    while waiting:
        if (node := waiting.pop()).call and node not in live:
            live.add(node)
            waiting += node.operands
    functions = {graph.root: Function()}
    given: dict[Call, set[Node]] = {}

    def hand(node: Node, reader: Call) -> None:
        for call in node.call.lineage if node.call else ():
            if call not in reader.lineage:
                given.setdefault(call, set()).add(node)

    for node in sorted(live - set(graph.inputs), key=lambda node: node.number):
        assert node.call
        for call, item in zip(node.call.lineage, [*node.call.lineage[1:], node], strict=True):
            functions.setdefault(call, Function()).items[item] = None  # type: ignore[index]
        for operand in node.operands:
            hand(operand, node.call)
    for node in outputs:
        hand(node, graph.root)
    for call, nodes in given.items():
        functions[call].outputs = sorted(nodes, key=lambda node: node.number)
    functions[graph.root].outputs = list(outputs)
    return functions


def function_text(
    graph: Graph, call: Call, functions: Mapping[Call, Function], members: Members
) -> Text:
    """All but `fn` and the name. It also finds the function's inputs; its callees' are known."""
    own = functions[call]
    steps = _chained(_in_order(_steps(own, functions, members)), own, functions, members)
    own.inputs = graph.inputs if call is graph.root else _inputs(graph, steps, own.outputs)
    settings = call.instance.settings
    taken = {*members.names.values(), *members.stacks, *graph.dims, *settings, *_IN_LAMBDAS}
    body = _Body(dict(members.names), taken, own, steps)
    for k, node in enumerate(own.inputs):
        is_known = call is graph.root or k > 0
        name = (node.label.name if node.label else node.hint) if is_known else ""
        body.name(node, name or _INPUTS[node.kind])
    nodes = [item for item in own.items if isinstance(item, Node)]
    is_leaf = len(nodes) == len(own.items) and call is not graph.root
    head = signature({x: body.names[x] for x in own.inputs}, nodes if is_leaf else None)
    head += [effects(own.inputs)]
    *lets, result = body.lines()
    if not lets and _width([*head, *result]) <= _WIDTH:
        return [*head, " = ", *result]
    return [*head, " =", *(part for line in (*lets, result) for part in ("\n    ", *line))]


def _steps(own: Function, functions: Mapping[Call, Function], members: Members) -> Iterable[Step]:
    for item in own.items:
        if isinstance(item, Call):
            callee = functions[item]
            target = members.names[item.instance]
            hint = callee.outputs[0].hint if item.name != "forward" else ""
            hint = hint or f"{target.partition('[')[0]}_out"
            step = Step(_invocation(target, callee), callee.outputs, label=item.label, hint=hint)
            count, step.call = len(callee.outputs), item
            step.pattern = f"({', '.join(['{}'] * count)})" if count > 1 else ""
            yield step
        elif not any(operand.components for operand in item.operands):
            results = item.components or [item]
            yield Step(item.parts, results, item.level, item.label, item.hint, item.pattern)


def _invocation(target: str, callee: Function) -> list[Part]:
    arguments = [part for node in callee.inputs for part in (", ", Use(node, forms.ANY))]
    return [f"{target}.{callee.name}(", *arguments[1:], ")"]


def _in_order(steps: Iterable[Step]) -> list[Step]:
    """A call starts before the nodes that lay its arguments out, and must wait for them."""
    own = list(steps)
    makers = {node: step for step in own for node in step.results}
    done: dict[Step, None] = {}

    def place(step: Step) -> None:
        if step not in done:
            for node in step.operands:
                if node in makers:
                    place(makers[node])
            done[step] = None

    for step in own:
        place(step)
    return list(done)


def _chained(
    steps: list[Step], own: Function, functions: Mapping[Call, Function], members: Members
) -> list[Step]:
    """With one call of a stack in place of one for each layer, where each feeds only the next."""
    for name, layers in members.stacks.items():
        calls = [step for step in steps if step.call and step.call.instance in layers]
        reads = Counter([*own.outputs, *(node for step in steps for node in step.operands)])
        for at in range(len(calls) - len(layers) + 1):
            first, *later = run = calls[at : at + len(layers)]
            callees = [functions[step.call] for step in run if step.call]
            is_chain = all(
                step.operands == [*before.results, *first.operands[1:]]
                and reads[before.results[0]] == 1
                for before, step in zip(run, later, strict=False)
            )
            is_whole = [step.call.instance for step in run if step.call] == list(layers)
            is_alike = len({x.name for x in callees}) == 1 and len(first.results) == 1
            if is_chain and is_whole and is_alike and _alike(first.operands[0], first.results[0]):
                parts = _invocation(name, callees[0])
                whole = Step(parts, run[-1].results, label=first.label, hint=first.hint)
                steps = [whole if x is run[-1] else x for x in steps if x not in run[:-1]]
    return steps


def _alike(a: Node, b: Node) -> bool:
    return a.axes == b.axes and a.kind is b.kind is Kind.REAL


def _inputs(graph: Graph, steps: Sequence[Step], outputs: Sequence[Node]) -> list[Node]:
    made = {node for step in steps for node in step.results}
    read = [node for step in steps for node in step.operands]
    inputs = list(dict.fromkeys(node for node in read if node.call and node not in made))
    # A stack passes on its first argument.
    inputs.sort(key=lambda node: (not _alike(node, outputs[0]), -len(node.axes)))
    # A function learns a dimension only from its arguments.
    parts = [x for step in steps for x in step.parts] + [
        x for node in read if not node.call for x in node.parts
    ]
    lengths = [*parts, *(axis.length for node in inputs for axis in node.axes)]
    for name in sorted({x for n in lengths if isinstance(n, Polynomial) for x in variables(n)}):
        if not any(_shows(node, name) for node in inputs):
            inputs += [node for node in graph.inputs if _shows(node, name)][:1]
    return inputs


def _shows(node: Node, dimension: str) -> bool:
    return any(variables(axis.length) == {dimension} for axis in node.axes)


class _Body:
    """A `let` for each statement of the original, and for what is read twice or is long."""

    def __init__(
        self,
        names: dict[Node | Instance, str],
        taken: set[str],
        function: Function,
        steps: Sequence[Step],
    ) -> None:
        self.names, self._taken, self._outputs, self._steps = names, taken, function.outputs, steps
        self._reads = Counter([*function.outputs, *(x for step in steps for x in step.operands)])
        self._waiting: dict[Node, tuple[Step, Text]] = {}
        self._lines: list[Text] = []

    def name(self, node: Node, wish: str) -> str:
        wish = identifier(wish.lower())
        self.names[node] = identifier(wish + "_" * (wish in OCCUPIED), self._taken)
        self._taken.add(self.names[node])
        return self.names[node]

    def lines(self) -> list[Text]:
        ends = {step.label: step for step in self._steps if step.label}
        for step in self._steps:
            first, text = step.results[0], self._text(step.parts, step.results[0])
            is_result = self._outputs == [first] and self._reads[first] == 1
            if step.pattern:
                names = [self._component(step, node) for node in step.results]
                self._lines.append([f"let {step.pattern.format(*names)} = ", *text])
            elif step.label and ends[step.label] is step and not is_result:
                self._lines.append([f"let {self.name(first, step.label.name)} = ", *text])
            else:
                self._waiting[first] = step, text
                if self._reads[first] > 1:
                    self._bind(first)
        uses = joined([Use(node, forms.ANY)] for node in self._outputs)
        result = self._text(uses if len(uses) == 1 else ["(", *uses, ")"], None, len(uses) > 1)
        return [*self._lines, result]

    def _component(self, step: Step, node: Node) -> str:
        wish = node.label.name if node.label else node.hint or step.hint or "y"
        return self.name(node, wish) if self._reads[node] else "_"

    def _bind(self, node: Node) -> None:
        step, text = self._waiting.pop(node)
        self._lines.append([f"let {self.name(node, self._wish(step))} = ", *text])

    def _wish(self, step: Step) -> str:
        """A view is named after what it shows, and anything else after what it does."""
        word = "".join(part for part in step.parts if isinstance(part, str)).split()[0]
        if step.hint or not word.startswith(_VIEWS):
            does = (name for start, name in _DOINGS.items() if word.startswith(start))
            return step.hint or (step.label.name if step.label else next(does, "y"))
        shown = step.operands[0]
        if shown in self._waiting:
            return self._wish(self._waiting[shown][0])
        return self.names.get(shown, "y").rstrip("0123456789_") or "y"

    def _text(self, parts: Sequence[Part], own: Node | None, may_cut: bool = True) -> Text:
        uses = [part for part in parts if isinstance(part, Use)]
        for use in uses:
            if use.level == forms.NAMED and use.node in self._waiting:
                self._bind(use.node)
        while True:
            text = [piece for part in parts for piece in self._piece(part, own)]
            waiting: Collection[Node] = [x.node for x in uses if x.node in self._waiting]
            if _width(text) <= _WIDTH or not waiting or not may_cut:
                return text
            self._bind(max(waiting, key=lambda node: _width(self._waiting[node][1])))

    def _piece(self, part: Part, own: Node | None) -> Text:
        if isinstance(part, Own):
            assert own
            return [own.names[part.position]]
        if not isinstance(part, Use):
            return [part if isinstance(part, str) else length_text(part)]
        if part.node in self.names:
            return [self.names[part.node]]
        if part.node in self._waiting:
            step, text = self._waiting[part.node]
            level = step.level
        else:
            text, level = self._text(part.node.parts, part.node), part.node.level
        return text if level >= min(part.level, forms.ATOM) else ["(", *text, ")"]


def _width(text: Text) -> int:
    """Whatever the sizes are, so that instances of a class differ in those alone."""
    return sum(len(part) if isinstance(part, str) else 3 for part in text)
