"""Whether a function can be trained, or can generate tokens."""

from __future__ import annotations

from dataclasses import dataclass

from presk.core.entry import Entry, Parameter
from presk.core.passes.auxiliary import has_aux
from presk.types import KEY, REAL, Dim, ScalarType, TensorType, TreeType, TupleType, Type, leaves

OBJECTIVE = "(params M, [key,] batch) -> ℝ[]"
GENERATOR = (
    "(params M, [key,] [source,] idx[V][batch: B, seq: T] [, temperature]) -> idx[V][batch: B]"
)


class Misfit(Exception):
    """The message says why the function does not fit."""


@dataclass(frozen=True)
class ObjectiveParts:
    """The parameters after `batch` have defaults, which training leaves as they are."""

    tree: TreeType
    takes_key: bool
    batch: tuple[Parameter, ...]


@dataclass(frozen=True)
class GeneratorParts:
    """`batch` and `length` name the context's dimensions. `source` is what an encoder reads."""

    tree: TreeType
    takes_key: bool
    source: Parameter | None
    vocabulary: Dim
    batch: str
    length: str
    temperature: Parameter | None


def _tree_and_key(entry: Entry) -> tuple[TreeType, bool, list[Parameter]]:
    if not entry.parameters or not isinstance(tree := entry.parameters[0].type, TreeType):
        raise Misfit("its first parameter is not a module's `params`")
    takes_key = any(parameter.type == KEY for parameter in entry.parameters[1:2])
    return tree, takes_key, list(entry.parameters[1 + takes_key :])


def objective_parts(entry: Entry) -> ObjectiveParts:
    tree, takes_key, batch = _tree_and_key(entry)
    if entry.result != REAL and not has_aux(entry.result):
        raise Misfit(f"it returns `{entry.result}`")
    if not _is_scalars(entry.result):
        raise Misfit(f"it returns `{entry.result}`, and each metric must be an `ℝ[]`")
    while batch and batch[-1].default is not None:
        batch.pop()
    if not leaves(TupleType(tuple(parameter.type for parameter in batch))):
        raise Misfit("it takes no batch")
    for parameter in batch:
        for ty in (leaf.type for leaf in leaves(parameter.type)):
            if not isinstance(ty, TensorType):
                raise Misfit(f"`{parameter.name}` : `{ty}` is not a tensor, and has no default")
            if ty.shape.open:
                raise Misfit(f"the leading axes of `{parameter.name}` : `{ty}` are not known")
    return ObjectiveParts(tree, takes_key, tuple(batch))


def _is_scalars(ty: Type) -> bool:
    return all(map(_is_scalars, ty.items)) if isinstance(ty, TupleType) else ty == REAL


def generator_parts(entry: Entry) -> GeneratorParts:
    tree, takes_key, rest = _tree_and_key(entry)
    has_source = len(rest) > 1 and all(isinstance(x.type, TensorType) for x in rest[:2])
    source = rest.pop(0) if has_source else None
    match rest:
        case [context]:
            temperature = None
        case [context, temperature] if temperature.type in (ScalarType.F64, ScalarType.RAT):
            pass
        case _:
            raise Misfit("it must take a context, and then at most a temperature")
    tokens = _tokens(context.type, 2)
    if tokens is None or len(set(tokens[1])) < 2:
        raise Misfit(f"`{context.name}` is `{context.type}`, not indices over two dimensions")
    vocabulary, (batch, length) = tokens
    if _tokens(entry.result, 1) != (vocabulary, [batch]):
        raise Misfit(f"it returns `{entry.result}`, not `idx[{vocabulary}][batch: {batch}]`")
    if source and not _is_source(source.type, batch, length):
        rule = f"has `{batch}` as its first length, and `{length}` as none"
        raise Misfit(f"`{source.name}` is `{source.type}`, but a source {rule}")
    return GeneratorParts(tree, takes_key, source, vocabulary, batch, length, temperature)


def _is_source(ty: Type, batch: str, length: str) -> bool:
    if not isinstance(ty, TensorType) or ty.shape.open or len(ty.axes) < 2:
        return False
    others = {var.name for n in ty.lengths[1:] for var in n.variables}
    return str(ty.lengths[0]) == batch and others.isdisjoint({batch, length})


def _tokens(ty: Type, rank: int) -> tuple[Dim, list[str]] | None:
    """The bound and the dimensions of an index tensor whose lengths are single variables."""
    if not isinstance(ty, TensorType) or ty.bound is None or ty.shape.open:
        return None
    names = [var.name for n in ty.lengths for var in n.variables if n == Dim.of(var)]
    return (ty.bound, names) if len(names) == len(ty.axes) == rank else None
