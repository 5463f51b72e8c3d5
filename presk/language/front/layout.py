"""The checker's types as those of PSK-Core, in which a tree spells out its fields."""

from __future__ import annotations

from typing import assert_never

from presk.diag import Code, Span
from presk.language.front import terms
from presk.language.front.report import fault
from presk.language.front.terms import Instance, ModuleTerm, Term
from presk.types import (
    Binding,
    FunctionType,
    KeyType,
    ScalarType,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
)


class Layouts:
    """Lays each instance out once. Terms must be solved."""

    def __init__(self) -> None:
        self._trees: dict[Instance, TreeType] = {}

    def type(self, term: Term, span: Span) -> Type:
        match term:
            case terms.Tensor():
                return TensorType(term.element, term.shape, term.bound)
            case ScalarType() | KeyType():
                return term
            case terms.Tuple(items):
                return TupleType(tuple([self.type(item, span) for item in items]))
            case terms.Arrow(parameters, result):
                inputs = tuple([self.type(parameter, span) for parameter in parameters])
                return FunctionType(inputs, self.type(result, span))
            case terms.Tree(of):
                return self._fields_of(of)
            case Instance() | terms.Stack() | terms.Composition():
                message = "a module exists only during checking, so no value holds one"
                raise fault(Code.E5001, message, span, f"its type holds `{term}`")
            case terms.Unknown() | terms.Broken():
                raise AssertionError("typing has left a type open")
            case _:
                assert_never(term)

    def tree(self, instance: Instance) -> TreeType:
        if instance not in self._trees:
            module = instance.module
            variables = (*module.parameters.values(), *module.hidden)
            dims = dict(zip(variables, instance.arguments + instance.hidden, strict=True))
            members: dict[str, Term] = {name: param.type for name, param in module.params.items()}
            members |= {name: terms.Tree(use.module) for name, use in module.uses.items()}
            fields = [
                (name, self.type(terms.substituted(term, dims), module.syntax.span))
                for name, term in members.items()
            ]
            inits = tuple((name, param.init) for name, param in module.params.items())
            self._trees[instance] = TreeType(
                module.title, instance.arguments, tuple(fields), inits, module.buffers
            )
        return self._trees[instance]

    def _fields_of(self, module: ModuleTerm) -> Type:
        match module:
            case Instance():
                return self.tree(module)
            case terms.Stack(count, layer):
                return StackType(Binding().count(count), self._fields_of(layer))
            case terms.Composition(parts):
                fields = [(f"_{k}", self._fields_of(part)) for k, part in enumerate(parts)]
                return TreeType(str(module), (), tuple(fields))
            case _:
                assert_never(module)
