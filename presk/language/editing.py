"""Changes to a syntax tree. Each gives a new tree, and names a place that the tree has once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from presk.diag import Source
from presk.language.printer import printed
from presk.language.syntax import parse, tree

N = TypeVar("N", bound=tree.Node)


def declarations(text: str) -> tuple[tree.Declaration, ...]:
    return parse(Source("<addition>", text)).declarations


def expression(text: str) -> tree.Expr:
    (constant,) = declarations(f"const _ = {text}")
    assert isinstance(constant, tree.Const)
    return constant.value


def statements(text: str) -> tuple[tree.Let, ...]:
    (function,) = declarations(f"fn _() =\n{text}\n0")
    assert isinstance(function, tree.Function) and isinstance(function.body, tree.Lets)
    return function.body.bindings


def find(root: tree.Node, kind: type[N], name: str) -> N:
    """The declaration, member, `let` or keyword argument of this name."""

    def names(node: tree.Node) -> Sequence[object]:
        own = vars(node)
        return own.get("names") or [own.get("name") or own.get("pattern")]

    return _only(root, kind, lambda x: name in [getattr(n, "text", "") for n in names(x)], name)


def like(root: tree.Node, text: str) -> tree.Node:
    """The expression that reads as `text`, whatever its spaces and brackets."""
    model = expression(text)
    return _only(root, type(model), lambda x: printed(x) == printed(model), text)


def substituted(root: N, old: tree.Node, *new: tree.Node) -> N:
    """One of a list of nodes may give way to any number."""

    def changed(part: Any) -> Any:
        if part is old:
            (only,) = new
            return only
        if isinstance(part, tuple):
            return tuple(y for x in part for y in (new if x is old else [changed(x)]))
        if not (isinstance(part, tree.Node) and old in tree.parts(part)):
            return part
        return replace(part, **{name: changed(value) for name, value in vars(part).items()})

    return changed(root)  # type: ignore[no-any-return]


def _only(root: tree.Node, kind: type[N], fits: Callable[[N], bool], what: str) -> N:
    found = [part for part in tree.parts(root) if isinstance(part, kind) and fits(part)]
    assert len(found) == 1, f"the program has `{what}` {len(found)} times"
    return found[0]
