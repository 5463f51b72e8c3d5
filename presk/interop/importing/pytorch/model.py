"""A PyTorch module as a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from presk.interop.importing import stored
from presk.interop.importing.graph import Leaf, current
from presk.interop.importing.imported import Imported, finished
from presk.interop.importing.ops.arithmetic import tensor
from presk.interop.importing.ops.functions import EVAL
from presk.interop.importing.pytorch.exporting import exported
from presk.interop.importing.pytorch.scopes import Scopes
from presk.interop.importing.pytorch.values import array_of, dtype_of
from presk.interop.importing.pytorch.walking import Walk
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType, Tensor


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


def import_module(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> Imported:
    program, scopes = exported(module, args, kwargs, dynamic_shapes), Scopes(module)
    walk, signature = Walk(scopes, program.range_constraints), program.graph_signature
    nodes = {node.name: node for node in program.graph.nodes}
    examples = iter(tensors_of((args, kwargs)))
    with walk.graph.building():
        state = _Stored(module, scopes)
        for spec in signature.input_specs:
            node = nodes[spec.arg.name]
            try:
                if spec.kind is not InputKind.USER_INPUT:
                    walk.values[node] = partial(state.read, spec.target, program.constants)
                elif isinstance(node.meta.get("val"), torch.Tensor):
                    walk.input(node, next(examples))
                elif isinstance(node.meta.get("val"), torch.SymInt):
                    raise Refusal("a number that varies must come as a tensor")
            except Refusal as refusal:
                walk.refuse(node, refusal)
        walk.run(list(nodes.values()))

        results = []
        for spec, node in zip(
            signature.output_specs, program.graph.output_node().args[0], strict=True
        ):
            if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
                walk.refuse(node, Refusal("it changes the model's state", EVAL))
            elif spec.kind is OutputKind.USER_OUTPUT and isinstance(node, torch.fx.Node):
                results += [node] * isinstance(node.meta.get("val"), torch.Tensor)
        if not results:
            walk.refusals.add("forward", "", "", Refusal("it returns no tensor"))
        walk.refusals.check()
        walk.graph.enter([])
        return finished(walk.graph, [tensor(walk.operand(node)) for node in results])


class _Stored:
    """Every parameter is a leaf, and every buffer or constant that is read and needs storage."""

    def __init__(self, module: torch.nn.Module, scopes: Scopes) -> None:
        self._scopes, self._saved = scopes, module.state_dict(keep_vars=True)
        self._named = dict(module.named_parameters(remove_duplicate=False))
        self._named |= dict(module.named_buffers(remove_duplicate=False))
        self._names: dict[int, list[str]] = {}
        for name, value in self._named.items():
            self._names.setdefault(id(value), []).append(name)
        self._leaves: dict[int, Tensor] = {}
        for name, value in self._named.items():
            if name in self._saved and value.is_floating_point():
                self.read(name, {})

    def read(self, name: str | None, constants: Mapping[str, Any]) -> Tensor:
        value = self._named.get(name or "", constants.get(name or ""))
        if not isinstance(value, torch.Tensor):
            raise Refusal("it reads an object that is no tensor")
        if id(value) not in self._leaves:
            self._leaves[id(value)] = self._leaf(value, self._names.get(id(value), []))
        return self._leaves[id(value)]

    def _leaf(self, value: torch.Tensor, names: Sequence[str]) -> Tensor:
        dtype, sources = dtype_of(value.dtype), tuple(x for x in names if x in self._saved)
        is_state = bool(names) and (dtype is DType.FLOAT or bool(sources))
        if not is_state and (constant := stored.written_out(array_of(value), dtype)):
            return constant
        home, name = self._scopes.home(names[0]) if names else (current().call.instance, "constant")
        is_buffer = not isinstance(value, torch.nn.Parameter)
        leaf = Leaf(name, home, is_buffer, partial(array_of, value), sources)
        return stored.stored(leaf, value.shape, dtype)
