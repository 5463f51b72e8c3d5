"""A graph that `torch.compile` has captured, whose weights and buffers are among its arguments."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._prims_common import clone_preserve_strides
from torch.export.graph_signature import OutputKind

from presk.diag import Code, PreskError
from presk.interop.importing.graph import Dimension
from presk.interop.importing.imported import Imported
from presk.interop.importing.pytorch.cuts import drop_checkpoints, refuse_own_gradients
from presk.interop.importing.pytorch.exporting import exported
from presk.interop.importing.pytorch.model import Traced, traced
from presk.interop.importing.signatures import WHOLE_NUMBERS
from presk.types.polynomial import Size, evaluate

# Negative integers, such as ignored labels, have this added to be indices, which no format rounds.
_SHIFT = WHOLE_NUMBERS // 2


def _is_signed(x: Any) -> bool:
    is_whole = torch.is_tensor(x) and not x.is_floating_point() and x.dtype is not torch.bool
    return is_whole and bool((x < 0).any())


def _is_fixed(x: torch.Tensor) -> bool:
    return all(isinstance(n, int) for n in (*x.shape, *x.stride()))


class _OfTensors(torch.nn.Module):  # type: ignore[misc]
    """The graph, with each number among its arguments fixed or read from a tensor's shape."""

    def __init__(
        self, graph: fx.GraphModule, args: Sequence[Any], lengths: Mapping[int, tuple[int, int]]
    ) -> None:
        super().__init__()
        self.graph, self._lengths = graph, lengths
        self._numbers = [None if torch.is_tensor(x) else x for x in args]
        self.places = [k for k, x in enumerate(args) if torch.is_tensor(x)]
        self.shifted = {k for k, x in enumerate(args) if _is_signed(x)}

    def forward(self, *tensors: torch.Tensor) -> Any:
        args: list[Any] = list(self._numbers)
        for k, x in zip(self.places, tensors, strict=True):
            args[k] = x - _SHIFT if k in self.shifted else x
        for k, (place, d) in self._lengths.items():
            args[k] = args[place].shape[d]
        return self.graph(*args)


class Captured:
    def __init__(self, graph: fx.GraphModule) -> None:
        refuse_own_gradients(graph)
        drop_checkpoints(graph)
        self._graph = graph
        values = [x.meta["example_value"] for x in graph.graph.find_nodes(op="placeholder")]
        self._varying = {
            (k, d): length.node.expr
            for k, value in enumerate(values)
            if torch.is_tensor(value)
            for d, length in enumerate(value.shape)
            if isinstance(length, torch.SymInt) and not length.node.expr.is_number
        }
        homes = {expression: place for place, expression in self._varying.items()}
        symbols = {k: x.node.expr for k, x in enumerate(values) if isinstance(x, torch.SymInt)}
        self._lengths = {k: homes[own] for k, own in symbols.items() if own in homes}
        self.varies = bool(self._varying)
        # The arguments of which a call can tell more than PyTorch's guards have checked.
        self._telling = [
            k
            for k, x in enumerate(values)
            if k not in self._lengths
            and not (torch.is_tensor(x) and x.is_floating_point() and _is_fixed(x))
        ]

    def key(self, args: Sequence[Any], *, varies: bool) -> Hashable:
        """Calls with one key share a variant. PyTorch's guards have checked all else."""
        own = (
            (_is_signed(x), None if varies else (x.shape, x.stride())) if torch.is_tensor(x) else x
            for x in map(args.__getitem__, self._telling)
        )
        return tuple(own)

    def variant(self, args: Sequence[Any], *, varies: bool) -> Variant | None:
        """`None` if the lengths cannot stay dimensions."""
        module = _OfTensors(self._graph, args, self._lengths)
        # Each in memory of its own, since `torch.export` cannot write to one that is shared.
        tensors = [clone_preserve_strides(args[k].detach()) for k in module.places]
        tensors = [
            x + _SHIFT if k in module.shifted else x
            for k, x in zip(module.places, tensors, strict=True)
        ]
        auto = torch.export.Dim.AUTO
        shapes = tuple({d: auto for own, d in self._varying if own == k} for k in module.places)
        try:
            program = exported(module, tensors, {}, (shapes,) if varies else None)
            imported = traced(module, program, tensors, is_open=True)
            own = Variant(module, program, imported, tensors, self._telling)
        except PreskError:
            if varies:
                return None
            raise
        return None if varies and own.views else own


@dataclass(frozen=True)
class _View:
    """A result that shares memory with an argument, or with other results."""

    storage: int
    size: int
    geometry: tuple[Any, ...]


class Variant:
    """One program for a graph, and how its calls meet PyTorch's."""

    def __init__(
        self,
        module: _OfTensors,
        program: torch.export.ExportedProgram,
        own: Traced,
        tensors: Sequence[torch.Tensor],
        telling: Sequence[int],
    ) -> None:
        self.imported: Imported = own.imported
        self._module, self._draws = module, own.draws
        self._dims: Mapping[str, Dimension] = own.dims
        shapes = zip(module.places, own.shapes, strict=True)
        self._shapes: Mapping[int, Sequence[Size]] = {k: x for k, x in shapes if k in telling}
        names = list(program.graph_signature.user_inputs)
        specs, nodes = program.graph_signature.output_specs, program.graph.output_node().args[0]
        # Where each output goes: into an argument, or among the results.
        self._targets = [
            module.places[names.index(spec.target)]
            if spec.kind is OutputKind.USER_INPUT_MUTATION
            else None
            for spec in specs
        ]
        self._values = [x.meta["val"] if isinstance(x, fx.Node) else x for x in nodes]
        self._numbers = own.numbers
        reals = [x for x in (*tensors, *self._values) if torch.is_tensor(x)]
        self.is_double = any(x.dtype is torch.float64 and x.ndim for x in reals)
        self.device = next((x.device for x in reals if x.is_cuda), torch.device("cpu"))

        given = (
            x.meta["val"] for x in program.graph.find_nodes(op="placeholder") if x.name in names
        )
        self._homes = {
            _storage(x): (k, x.storage_offset()) for k, x in zip(module.places, given, strict=True)
        }
        results = {
            k: x
            for k, x in enumerate(self._values)
            if torch.is_tensor(x) and self._targets[k] is None
        }
        storages = [*self._homes, *map(_storage, results.values())]
        self.views = {
            k: _View(
                _storage(x),
                x.untyped_storage().nbytes() // x.itemsize,
                (x.shape, x.stride(), x.storage_offset()),
            )
            for k, x in results.items()
            if storages.count(_storage(x)) > 1
        }

    def admits(self, args: Sequence[Any]) -> bool:
        lengths = self._lengths(args)
        pairs = self._shapes.items()
        fits = all([evaluate(n, lengths) for n in own] == [*args[k].shape] for k, own in pairs)
        return fits and all(
            x.least <= lengths[name] <= (x.most or lengths[name]) for name, x in self._dims.items()
        )

    def _lengths(self, args: Sequence[Any]) -> dict[str, int]:
        found = {name: dim.example for name, dim in self._dims.items()}
        for k, shape in self._shapes.items():
            found |= {
                str(own): n
                for own, n in zip(shape, args[k].shape, strict=True)
                if str(own) in found
            }
        return found

    def inputs(self, args: Sequence[Any]) -> list[Any]:
        module = self._module
        written = [k for k in self._targets if k is not None]
        storages = [_storage(args[k]) for k in module.places] if written else []
        if any(storages.count(_storage(args[k])) > 1 for k in written):
            message = "the graph writes to an argument that shares its memory with another"
            raise PreskError(Code.E9006, message, help="`clone` one of the two")
        tensors = [args[k] + _SHIFT if k in module.shifted else args[k] for k in module.places]
        # The backward pass reads the arguments again, as they were.
        tensors = [
            x.clone() if k in written else x for k, x in zip(module.places, tensors, strict=True)
        ]
        return [*tensors, *([int(torch.randint(1 << 62, ()))] if self._draws else ())]

    def outputs(self, args: Sequence[Any], results: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        computed, outputs, shared = iter(results), [], dict[int, torch.Tensor]()
        for k, (value, target) in enumerate(zip(self._values, self._targets, strict=True)):
            if torch.is_tensor(value):
                value = next(computed).to(value.device, value.dtype)
            elif k in self._numbers:
                value = evaluate(self._numbers[k], self._lengths(args))
            if target is not None:
                with torch.set_grad_enabled(
                    not args[target].is_leaf or not args[target].requires_grad
                ):
                    args[target].copy_(value if args[target].requires_grad else value.detach())
                continue
            if (view := self.views.get(k)) and view.storage in self._homes:
                (place, start), (shape, strides, offset) = self._homes[view.storage], view.geometry
                own = args[place].as_strided(
                    shape, strides, offset - start + args[place].storage_offset()
                )
                value = own if value.requires_grad else own.detach()
            elif view:
                whole = shared.setdefault(view.storage, value.new_zeros(view.size))
                first = tuple(slice(None if stride else 1) for stride in view.geometry[1])
                whole.as_strided(*view.geometry)[first].copy_(value[first])
                value = view
            outputs.append(value)
        return tuple(
            shared[x.storage].as_strided(*x.geometry) if isinstance(x, _View) else x
            for x in outputs
        )


def _storage(x: torch.Tensor) -> int:
    return int(x.untyped_storage()._cdata)
