"""The typed tree of a function's body as Python statements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import assert_never

from presk.core import ops
from presk.diag import Span
from presk.interop.export.pytorch import calls, lambdas, lines
from presk.interop.export.pytorch.code import Code, call, method, number, tuple_of
from presk.interop.export.pytorch.frame import Frame, Target
from presk.interop.export.pytorch.lengths import length_of, nodes_of
from presk.interop.export.pytorch.operations import operation
from presk.interop.export.pytorch.printer import TRAINING, Printer
from presk.interop.export.pytorch.site import Site
from presk.language.front import terms, typed
from presk.language.front.definitions import scope_of
from presk.language.syntax import tree
from presk.types import Dim, ScalarType

# Python's parser gives up at 200 brackets, and its compiler on long chains.
_DEEPEST = 24


class Body:
    """`values` has the parameters, and `modules` those whose type is a module.

    `defined` has the lambdas that have become a `def`.
    """

    def __init__(self, printer: Printer, function: typed.Function, frame: Frame) -> None:
        self.printer, self.function, self.frame = printer, function, frame
        self.values: dict[typed.Local, Code] = {}
        self.modules: list[tuple[str, terms.Term, Code]] = []
        self.defined: dict[typed.Lambda, Code] = {}
        self.reads_mode = False
        self.layer_index = Code("0")
        self._names: dict[typed.Local, str] = {}
        self._scope = scope_of(function.signature, printer.checked.program.facts)
        self._written = _lengths_written(function.signature.syntax)

    def returning(self, node: typed.Expr) -> None:
        # The source's own names come before those of any temporaries.
        self._names = {x: self.frame.space.fresh(x.name) for x in self.function.lets}
        self.frame.line("return ", self.tensor(node).bare)

    def tensor(self, node: typed.Expr) -> Code:
        return self.frame.tensor(self.code(node))

    def code(self, node: typed.Expr, name: str | None = None) -> Code:
        """`name` is the variable that is about to get the value, which may be used for it."""
        return self.frame.narrowed(self._unrounded(node, name))

    def _unrounded(self, node: typed.Expr, name: str | None = None) -> Code:
        match node:
            case typed.Variable():
                return self.values[node.local]
            case typed.Buffer(is_latest=True):
                return call("ops.latest", self.member(node.name))
            case typed.Buffer():
                return method(self.member(node.name), "detach")
            case typed.LayerIndex():
                return self.layer_index
            case typed.Operation(primitive=ops.ByMode(), operands=[training, inference]):
                self.reads_mode = True
                text = f"{self.tensor(training).at(1)} if {TRAINING} else {self.tensor(inference)}"
                return Code(f"({text})", depth=1)
            case typed.Member():
                return self.member(node.name)
            case typed.Literal():
                return self._literal(node)
            case typed.Operation():
                return self._operation(node)
            case typed.Dropout():
                rate = self.code(node.rate)
                is_plain = rate.is_number or self.function.type_of(node.rate) is ScalarType.F64
                rate = rate if is_plain else call("float", rate)
                return call("F.dropout", self.tensor(node.operand), rate, TRAINING)
            case typed.Tuple():
                return self._shallow(tuple_of([self.tensor(item) for item in node.items]))
            case typed.Call():
                return self._shallow(calls.print_call(self, node, name))
            case typed.Lambda():
                return lambdas.function(self, node, name)
            case typed.Scan():
                return self._shallow(lambdas.scan(self, node))
            case typed.Map():
                return self._shallow(lambdas.mapped(self, node))
            case typed.Reduced():
                return self._shallow(lambdas.reduced(self, node))
            case typed.CustomGrad():
                return self._shallow(lambdas.custom_grad(self, node))
            case typed.Iterate():
                return self._shallow(lambdas.iterate(self, node))
            case typed.Jvp():
                return self._shallow(lambdas.jvp(self, node))
            case typed.Gradient():
                return call("torch.func.grad", self.code(node.function))
            case typed.Apply():
                function = lambdas.applied(self, node.function)
                return self._shallow(call(function, *map(self.tensor, node.operands)))
            case typed.Lets():
                for pattern, value in node.bindings:
                    self._let(pattern, value)
                return self.code(node.body)
            case typed.Unevaluable():
                raise AssertionError("a checked program has no expression without a value")
            case _:
                assert_never(node)

    def check_shape(self, value: Code, term: terms.Term) -> None:
        if not self.printer.shapes or value.is_number or not isinstance(term, terms.Tensor):
            return
        own = "" if term.prefix is None else f"[-{len(term.axes)}:]"
        if own != "[-0:]" and all(self.frame.arguments.knows(x.length) for x in term.axes):
            shape = tuple_of(map(self.frame.lengths.axis, term.axes))
            self.frame.line("assert ", f"{value}.shape{own} == {shape}")

    def _shallow(self, value: Code) -> Code:
        if value.depth < _DEEPEST:
            return value
        self.frame.assign(name := self.frame.space.fresh("partial"), value)
        return _variable(name, value)

    def member(self, name: str) -> Code:
        module = self.function.signature.module
        assert module
        return Code(f"self.{self.printer.names.attributes[module, name]}")

    def _literal(self, node: typed.Literal) -> Code:
        """A constant keeps its name. A default's may be one of another file."""
        file = self.printer.files[node.span.source]
        *alias, name = (part.strip("() \t\n") for part in node.span.text.split("."))
        home = file.imports.get(alias[0]) if alias else file
        if home and home.constants.get(name, home.reals.get(name)) == node.value:
            return self.frame.lengths.view.constant(home, name)
        return number(node.value)

    # Bindings

    def _let(self, pattern: typed.Local | typed.Unpacking, node: typed.Expr) -> None:
        frame, term = self.frame, self.function.type_of(pattern)
        frame.remarks = tuple(lines.remarks_above(pattern.span))
        if isinstance(node, typed.Operation) and isinstance(node.primitive, ops.Update):
            self.reads_mode = True
            with frame.block("if ", TRAINING):
                frame.line("", call("ops.update", *map(self.tensor, node.operands)).text)
            return
        target = self.target(pattern)
        value = self._unrounded(node, target if isinstance(target, str) else None)
        if value.text != target:
            notes = [frame.lengths.type_text(term), lines.remark_behind(node.span)]
            frame.assign(target, value, "; ".join(filter(None, notes)))
        if isinstance(pattern, typed.Local):
            self.values[pattern] = _variable(str(target), value)
        for local in _locals(pattern):
            if local.name != "_":
                self.check_shape(self.values[local], self.function.type_of(local))

    def target(self, pattern: typed.Local | typed.Unpacking) -> Target:
        if isinstance(pattern, typed.Unpacking):
            return tuple(map(self.target, pattern.items))
        name = self._names.get(pattern) or self.frame.space.fresh(pattern.name)
        self.values[pattern] = Code(name)
        return name

    # Operations

    def _operation(self, node: typed.Operation) -> Code:
        steps, flow = typed.spine(node), self.printer.flow
        # A choice by mode evaluates one side only, so it is no step of the chain.
        chosen = [k for k, step in enumerate(steps) if isinstance(step.primitive, ops.ByMode)]
        steps = steps[chosen[-1] + 1 :] if chosen else steps
        before = [self._unrounded(operand) for operand in steps[0].operands[:1]]
        for step in steps:
            operands = before + [self._unrounded(operand) for operand in step.operands[1:]]
            site = Site(
                self.frame,
                step.span,
                [self.function.type_of(operand) for operand in step.operands],
                self.function.type_of(step),
                self.speller(step.span),
                flow.is_guarded(step),
                isinstance(step.primitive, ops.Softmax) and flow.is_causal(step.operands[-1]),
                self.printer.reads_keys,
            )
            before = [self._shallow(operation(site, step.primitive, operands))]
        return before[0]

    def speller(self, span: Span) -> Callable[[Dim], Code]:
        """Spells each length by the expressions in this span that have its value, in turn."""

        def spelled(dim: Dim) -> Code:
            candidates = self._written[span]
            for expr in candidates:
                if length_of(expr, self._scope) == dim:
                    candidates.append(candidates.pop(candidates.index(expr)))
                    return self.frame.lengths.written(expr, self._scope)
            return self.frame.lengths.dim(dim)

        return spelled


def _variable(name: str, value: Code) -> Code:
    return Code(name, is_number=value.is_number, value=value.value, is_wide=value.is_wide)


def _locals(pattern: typed.Local | typed.Unpacking) -> list[typed.Local]:
    if isinstance(pattern, typed.Local):
        return [pattern]
    return [local for item in pattern.items for local in _locals(item)]


def _lengths_written(syntax: tree.Function) -> dict[Span, list[tree.Expr]]:
    """For each call and selection, the expressions in it that may be lengths or positions."""
    written: dict[Span, list[tree.Expr]] = defaultdict(list)
    for node in nodes_of(syntax, tree.Node):
        if isinstance(node, tree.Call):
            written[node.span] = [part.value for part in node.arguments if part.form != "axis"]
        elif isinstance(node, tree.Selection):
            ends = (end for part in node.selectors for end in (part.start, part.stop))
            written[node.span] = [end for end in ends if end]
    return written
