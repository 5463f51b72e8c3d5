"""The typed tree of a function's body as Python statements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from math import prod

from presk.core import ops
from presk.diag import PreskError, Span
from presk.export.pytorch import lines
from presk.export.pytorch.code import Code, Level, call, number, subscript, tuple_of
from presk.export.pytorch.frame import Frame, Target
from presk.export.pytorch.lengths import nodes_of
from presk.export.pytorch.operations import Site, no_form, operation
from presk.export.pytorch.printer import TRAINING, Printer, with_weights
from presk.front import terms, typed
from presk.front.elaborate import scope_of
from presk.front.scope import Scope
from presk.syntax import limits, tree
from presk.types import Dim, ScalarType

# Python's parser gives up at 200 brackets, and its compiler on long chains.
_DEEPEST = 24


class Body:
    """`values` has the parameters, and `modules` those whose type is a module."""

    def __init__(self, printer: Printer, function: typed.Function, frame: Frame) -> None:
        self.printer, self.function, self.frame = printer, function, frame
        self.values: dict[typed.Local, Code] = {}
        self.modules: list[tuple[str, terms.Term, Code]] = []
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
        match node:
            case typed.Variable():
                return self.values[node.local]
            case typed.Member():
                return self._member(node.name)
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
                return self._shallow(self._call(node, name))
            case typed.Lambda():
                return self.function_value(node, name)
            case typed.Gradient():
                return call("torch.func.grad", self.code(node.function))
            case typed.Apply():
                function = self.function_value(node.function, is_defined=True)
                return self._shallow(call(function, *map(self.tensor, node.operands)))
            case typed.Lets():
                for pattern, value in node.bindings:
                    self._let(pattern, value)
                return self.code(node.body)
        raise no_form("this expression", node.span)

    def check_shape(self, value: Code, term: terms.Term) -> None:
        if not self.printer.shapes or value.is_number or not isinstance(term, terms.Tensor):
            return
        if term.prefix is None and all(self.frame.arguments.knows(x.length) for x in term.axes):
            shape = tuple_of(map(self.frame.lengths.axis, term.axes))
            self.frame.line("assert ", f"{value}.shape == {shape}")

    def _shallow(self, value: Code) -> Code:
        if value.depth < _DEEPEST:
            return value
        self.frame.assign(name := self.frame.space.fresh("partial"), value)
        return Code(name, is_number=value.is_number, value=value.value)

    def _member(self, name: str) -> Code:
        module = self.function.signature.module
        assert module
        return Code(f"self.{self.printer.names.attributes[module, name]}")

    def _literal(self, node: typed.Literal) -> Code:
        """A constant keeps its name. A default's may be one of another file."""
        file = self.printer.files[node.span.source]
        *alias, name = (part.strip("() \t\n") for part in node.span.text.split("."))
        home = file.imports.get(alias[0]) if alias else file
        if home and isinstance(node.value, int) and home.constants.get(name) == node.value:
            return self.frame.lengths.view.constant(home, name)
        return number(node.value)

    # Bindings

    def _let(self, pattern: typed.Local | typed.Unpacking, node: typed.Expr) -> None:
        frame, term = self.frame, self.function.type_of(pattern)
        frame.remarks = tuple(lines.remarks_above(pattern.span))
        target = self._target(pattern)
        value = self.code(node, target if isinstance(target, str) else None)
        if value.text != target:
            notes = [frame.lengths.type_text(term), lines.remark_behind(node.span)]
            frame.assign(target, value, "; ".join(filter(None, notes)))
        if isinstance(pattern, typed.Local):
            self.values[pattern] = Code(str(target), is_number=value.is_number, value=value.value)
        for local in _locals(pattern):
            self.check_shape(self.values[local], self.function.type_of(local))

    def _target(self, pattern: typed.Local | typed.Unpacking) -> Target:
        if isinstance(pattern, typed.Unpacking):
            return tuple(map(self._target, pattern.items))
        name = self._names.get(pattern) or self.frame.space.fresh(pattern.name)
        self.values[pattern] = Code(name)
        return name

    def function_value(
        self, node: typed.Expr, name: str | None = None, *, is_defined: bool = False
    ) -> Code:
        """A `lambda` where that reads well, and else a `def`."""
        if not isinstance(node, typed.Lambda):
            return self.code(node)
        frame, start = self.frame, len(self.frame.statements)
        parameters = ", ".join(str(self._target(local)) for local in node.parameters)
        with frame.block("def "):
            result = self.tensor(node.body)
            is_short = len(frame.statements) == start + 1 and len(result.text) < 60
            frame.line("return ", result.bare)
        header = frame.statements[start]
        if is_short and len(node.parameters) == 1 and not (name or is_defined):
            del frame.statements[start:]
            frame.remarks = header.remarks
            return Code(f"lambda {parameters}: {result}", Level.LAMBDA, result.depth + 1)
        name = name or frame.space.fresh("function")
        frame.statements[start] = replace(header, head=f"def {name}", value=f"({parameters})")
        return Code(name)

    # Operations

    def _operation(self, node: typed.Operation) -> Code:
        steps, flow = typed.spine(node), self.printer.flow
        before = [self.code(each) for each in steps[0].operands[:1]]
        for step in steps:
            operands = before + [self.code(each) for each in step.operands[1:]]
            site = Site(
                self.frame,
                step.span,
                [self.function.type_of(each) for each in step.operands],
                self.function.type_of(step),
                self.speller(step.span),
                flow.is_guarded(step),
                isinstance(step.primitive, ops.Softmax) and flow.is_causal(step.operands[-1]),
            )
            before = [self._shallow(operation(site, step.primitive, operands))]
        return before[0]

    def speller(self, span: Span) -> Callable[[Dim], Code]:
        """Spells each length by the next expression in this span that has its value."""

        def spelled(dim: Dim) -> Code:
            candidates = self._written[span]
            for expr in candidates:
                if _length(expr, self._scope) == dim:
                    candidates.remove(expr)
                    return self.frame.lengths.written(expr, self._scope)
            return self.frame.lengths.dim(dim)

        return spelled

    # Calls

    def _call(self, node: typed.Call, name: str | None) -> Code:
        callee, view = node.callee, self.frame.lengths.view
        own = view.names.definitions[callee]
        if callee.module is None:
            arguments, keywords = self._arguments(node, node.operands)
            return call(view.definition(callee), *arguments, **keywords)
        owner, *operands = node.operands
        if not isinstance(owner, typed.Member):
            module, weights = self._module(self.function.type_of(owner), node), self.code(owner)
            return with_weights(module, own, weights, *self._arguments(node, operands))
        suffix = "" if own == "forward" else f".{own}"
        if node.stacks:
            return self._fold(node, self.code(owner), suffix, name)
        arguments, keywords = self._arguments(node, operands)
        return call(f"{self.code(owner)}{suffix}", *arguments, **keywords)

    def _arguments(
        self, node: typed.Call, operands: Sequence[typed.Expr], *, folds: bool = False
    ) -> tuple[list[Code], dict[str, Code]]:
        """A default is left to the callee, but for the one that a stack `folds` over."""
        printed, solver = self.printer.printed[node.callee], self.function.solver
        given, bound = iter(operands), dict(node.dims)
        arguments: list[Code] = []
        keywords: dict[str, Code] = {}
        for position, parameter in enumerate(node.callee.parameters):
            if isinstance(parameter.type, terms.Instance):
                wanted = terms.substituted(terms.Tree(parameter.type), bound)
                value = self._module(solver.final(wanted), node)
            else:
                operand = next(given)
                is_first = folds and operand is operands[0]
                if position >= printed.optional and not _within(operand, node) and not is_first:
                    continue
                value = self.tensor(operand)
            if len(arguments) == position:
                arguments.append(value)
            else:
                keywords[printed.names[position]] = value
        for var, keyword in printed.keywords.items():
            keywords[keyword] = self.frame.lengths.dim(
                solver.final_dim(bound.get(var, Dim.of(var)))
            )
        return arguments, keywords | ({TRAINING: Code(TRAINING)} if printed.is_random else {})

    def _module(self, weights: terms.Term, node: typed.Call) -> Code:
        """A module to run these weights in. Any of its type will do, and the call's own is best."""
        assert isinstance(weights, terms.Tree) and isinstance(weights.of, terms.Instance)
        wanted, own = weights.of, self.function.signature.module
        uses = [(name, x.module, self._member(name)) for name, x in own.uses.items()] if own else []
        fitting = [
            (name, value)
            for name, term, value in (*self.modules, *uses)
            if isinstance(term, terms.Instance)
            and (term.module, term.arguments) == (wanted.module, wanted.arguments)
        ]
        if fitting:
            return min(fitting, key=lambda each: each[0] not in node.span.text)[1]
        lengths = self.frame.lengths
        return call(
            "ops.skeleton", lengths.view.definition(wanted.module), *lengths.arguments(wanted)
        )

    def _fold(self, node: typed.Call, layers: Code, suffix: str, name: str | None) -> Code:
        frame, printed = self.frame, self.printer.printed[node.callee]
        arguments, keywords = self._arguments(node, node.operands[1:], folds=True)
        first = next(k for k, each in enumerate(node.callee.parameters) if each.is_runtime)
        carried = Code(name or frame.space.fresh(printed.names[first]))
        start, arguments[first] = arguments[first], carried
        arguments = [frame.named(x, n) for x, n in zip(arguments, printed.names, strict=False)]
        keywords = {key: frame.named(value, key) for key, value in keywords.items()}
        frame.assign(carried.text, start, frame.lengths.type_text(self.function.type_of(node)))

        def step(layer: Code) -> None:
            frame.assign(carried.text, call(f"{layer}{suffix}", *arguments, **keywords))

        counts = [int(stack.count) for stack in node.stacks]
        if not self.printer.unroll:
            with ExitStack() as loops:
                for _ in counts:
                    layer = Code(frame.space.fresh("layer"))
                    loops.enter_context(frame.block(f"for {layer} in ", layers))
                    layers = layer
                step(layers)
        elif prod(counts) > limits.CHAIN:
            raise no_form(f"a stack of {prod(counts):,} calls", node.span, "use `--stack loop`")
        else:
            for indices in product(*map(range, counts)):
                layer = layers
                for index in indices:
                    layer = subscript(layer, index)
                step(layer)
        return carried


def _within(operand: typed.Node, whole: typed.Node) -> bool:
    at, span = operand.span, whole.span
    return at.source is span.source and span.start <= at.start < span.end


def _locals(pattern: typed.Local | typed.Unpacking) -> list[typed.Local]:
    if isinstance(pattern, typed.Local):
        return [pattern]
    return [local for item in pattern.items for local in _locals(item)]


def _lengths_written(syntax: tree.Function) -> dict[Span, list[tree.Expr]]:
    """For each call and selection, the expressions in it that may be lengths or positions."""
    found: dict[Span, list[tree.Expr]] = defaultdict(list)
    for node in nodes_of(syntax):
        if isinstance(node, tree.Call):
            found[node.span] = [each.value for each in node.arguments if each.form != "axis"]
        elif isinstance(node, tree.Selection):
            found[node.span] = [x for each in node.selectors for x in (each.start, each.stop) if x]
    return found


def _length(expr: tree.Expr, scope: Scope) -> Dim | None:
    try:
        return scope.dim(expr)
    except PreskError:
        return None
