"""A PyTorch module as a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from presk.interop.importing import stored
from presk.interop.importing.graph import Dimension, Kind, Leaf, current
from presk.interop.importing.imported import Imported, finished
from presk.interop.importing.ops.arithmetic import tensor
from presk.interop.importing.ops.complexes import Complex, from_pairs
from presk.interop.importing.ops.draws import EVAL
from presk.interop.importing.pytorch.exportable import exportable
from presk.interop.importing.pytorch.exporting import exported
from presk.interop.importing.pytorch.scopes import Scopes
from presk.interop.importing.pytorch.values import array_of, dtype_of
from presk.interop.importing.pytorch.walking import Walk
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType, Tensor
from presk.types.polynomial import Size


@dataclass(frozen=True)
class State:
    """The entries of a `state_dict`: the types and shapes of all, and those that θ lacks."""

    forms: Mapping[str, tuple[torch.dtype, torch.Size]]
    rest: Mapping[str, Any]

    @staticmethod
    def of(module: torch.nn.Module, imported: Imported) -> State:
        state = module.state_dict()
        taken = {x for own in imported.source.leaves.values() for leaf in own for x in leaf.sources}
        rest = {name: value for name, value in state.items() if name not in taken}
        forms = {name: (x.dtype, x.shape) for name, x in state.items() if name in taken}
        return State(forms, pytree.tree_map_only(torch.Tensor, torch.clone, rest))

    def filled(self, imported: Imported, params: Mapping[str, Any]) -> dict[str, Any]:
        state = dict(self.rest)
        for name, flat in imported.tensors(params):
            dtype, shape = self.forms[name]
            state[name] = torch.tensor(flat).to(dtype).reshape(shape)
        return state


def tensors_of(value: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


@dataclass(frozen=True)
class Traced:
    imported: Imported
    dims: Mapping[str, Dimension]
    # The inputs' shapes.
    shapes: Sequence[Sequence[Size]]
    # The lengths among the graph's outputs, by position.
    numbers: Mapping[int, Size]
    # Whether the entry takes a key, as its last argument.
    draws: bool


def import_module(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> Imported:
    with exportable(module):
        program = exported(module, args, kwargs, dynamic_shapes)
    return traced(module, program, tensors_of((args, kwargs))).imported


def traced(
    module: torch.nn.Module,
    program: ExportedProgram,
    examples: Sequence[torch.Tensor],
    *,
    is_open: bool = False,
) -> Traced:
    """An open graph has no modules. It may draw, and also gives what it writes to its inputs."""
    scopes, signature = Scopes(torch.nn.Module() if is_open else module), program.graph_signature
    walk, nodes = Walk(scopes, program.range_constraints), {x.name: x for x in program.graph.nodes}
    graph, given = walk.graph, iter(examples)
    with graph.building():
        state = _Stored(module, scopes)
        for spec in signature.input_specs:
            node = nodes[spec.arg.name]
            try:
                if spec.kind is not InputKind.USER_INPUT:
                    walk.values[node] = partial(state.read, spec.target, program.constants)
                elif isinstance(node.meta.get("val"), torch.Tensor):
                    walk.input(node, next(given))
                elif isinstance(node.meta.get("val"), torch.SymInt):
                    raise Refusal("a number that varies must come as a tensor")
            except Refusal as refusal:
                walk.refuse(node, refusal)
        shapes = [[axis.length for axis in node.axes] for node in graph.inputs]
        tags = (tag for node in nodes.values() for tag in getattr(node.target, "tags", ()))
        if is_open and torch.Tag.nondeterministic_seeded in tags:
            graph.key = graph.input("draw", (), Kind.KEY)
        walk.assume()
        walk.run(list(nodes.values()))

        results, numbers = [], {}
        outputs = zip(signature.output_specs, program.graph.output_node().args[0], strict=True)
        for k, (spec, node) in enumerate(outputs):
            value = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
            if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
                walk.refuse(node, Refusal("it changes the model's state", EVAL))
            elif isinstance(value, torch.Tensor) and value.is_complex():
                walk.refuse(node, Refusal("a result cannot be complex", "use `view_as_real`"))
            elif isinstance(value, torch.Tensor):
                results += [node] * (is_open or spec.kind is OutputKind.USER_OUTPUT)
            elif is_open and value is not None:
                if isinstance(own := walk.values.get(node), Size):
                    numbers[k] = own
                else:
                    walk.refuse(node, Refusal("it gives a number that is no length"))
        if not (results or is_open):
            walk.refusals.add("forward", "", "", Refusal("it returns no tensor"))
        walk.refusals.check()
        graph.enter([])
        imported = finished(graph, [tensor(walk.operand(node)) for node in results] or [tensor(0)])
    return Traced(imported, graph.dims, shapes, numbers, graph.key is not None)


class _Stored:
    """Every parameter is a leaf, and every buffer or constant that is read and needs storage."""

    def __init__(self, module: torch.nn.Module, scopes: Scopes) -> None:
        self._scopes, self._saved = scopes, module.state_dict(keep_vars=True)
        self._named = dict(module.named_parameters(remove_duplicate=False))
        self._named |= dict(module.named_buffers(remove_duplicate=False))
        self._names: dict[int, list[str]] = {}
        for name, value in self._named.items():
            self._names.setdefault(id(value), []).append(name)
        self._leaves: dict[int, Tensor | Complex] = {}
        for name, value in self._named.items():
            if name in self._saved and value.is_floating_point():
                self.read(name, {})

    def read(self, name: str | None, constants: Mapping[str, Any]) -> Tensor | Complex:
        value = self._named.get(name or "", constants.get(name or ""))
        if not isinstance(value, torch.Tensor):
            raise Refusal("it reads an object that is no tensor")
        if id(value) not in self._leaves:
            self._leaves[id(value)] = self._leaf(value, self._names.get(id(value), []))
        return self._leaves[id(value)]

    def _leaf(self, value: torch.Tensor, names: Sequence[str]) -> Tensor | Complex:
        if value.is_complex() and not isinstance(value, torch.nn.Parameter):
            return from_pairs(self._real(torch.view_as_real(value.resolve_conj()), names, ()))
        return self._real(value, names, tuple(x for x in names if x in self._saved))

    def _real(self, value: torch.Tensor, names: Sequence[str], sources: tuple[str, ...]) -> Tensor:
        dtype = dtype_of(value.dtype)
        is_state = bool(names) and (dtype is DType.FLOAT or bool(sources))
        if not is_state and (constant := stored.written_out(array_of(value), dtype)):
            return constant
        home, name = self._scopes.home(names[0]) if names else (current().call.instance, "constant")
        is_buffer = not isinstance(value, torch.nn.Parameter)
        leaf = Leaf(name, home, is_buffer, partial(array_of, value), sources)
        return stored.stored(leaf, value.shape, dtype)
