"""An import without `torch.export`, which takes a hundred times as long as one operator's."""

import operator

import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from presk.api.importing import ImportedProgram, from_torch
from presk.interop.importing.imported import finished
from presk.interop.importing.ops.arithmetic import tensor
from presk.interop.importing.pytorch.exporting import decompositions, operator_of
from presk.interop.importing.pytorch.model import tensors_of
from presk.interop.importing.pytorch.scopes import Scopes
from presk.interop.importing.pytorch.walking import Walk
from presk.interop.importing.refusal import Refusal
from tests.support.importing import Of

_OF_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NeedsExport(BaseException):
    """It writes to a view, or reads values. PyTorch's own code must not catch this."""


class Recorder(TorchDispatchMode):
    """The graph of a call, under the importer's decompositions."""

    def __init__(self, inputs):
        super().__init__()
        self.graph, self.inputs, self._nodes, self._storages = fx.Graph(), {}, {}, []
        for x in inputs:
            self.node(x)

    def node(self, x):
        if id(x) not in self._nodes:
            self.inputs[self._noted(self.graph.placeholder(f"x{len(self.inputs)}"), x)] = x.clone()
        return self._nodes[id(x)]

    def _noted(self, node, value):
        node.meta["val"] = value
        if torch.is_tensor(value):
            if id(value) not in self._nodes:
                self._storages.append(value.untyped_storage()._cdata)
            self._nodes[id(value)] = node
        elif isinstance(value, tuple | list):
            for k, own in enumerate(value):
                self._noted(self.graph.call_function(operator.getitem, (node, k)), own)
        return node

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, aten = kwargs or {}, torch.ops.aten
        if op in (aten.lift_fresh.default, aten.detach_.default):
            return args[0]
        if op._schema.is_mutable:
            return self._written(op, args, kwargs)
        if not operator_of(op):
            with self:
                result = decompositions().get(op, op.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if op is aten._local_scalar_dense.default or (
            _OF_VALUES & {*op.tags} and not operator_of(op)
        ):
            raise NeedsExport
        given = pytree.tree_map_only(torch.Tensor, self.node, (args, kwargs))
        result = op(*args, **kwargs)
        node = self._noted(self.graph.call_function(op, *given), result)
        if op is aten.detach.default:
            self._noted(
                self.graph.call_function(torch.ops.presk.stop_grad.default, (node,)), result
            )
        return result

    def _written(self, op, args, kwargs):
        name, _, overload = op.__name__.partition(".")
        pure = getattr(getattr(torch.ops.aten, name[:-1], None), overload, None)
        if pure is None or not name.endswith("_") or torch.Tag.inplace_view in op.tags:
            raise NeedsExport
        if self._storages.count(args[0].untyped_storage()._cdata) != 1:
            raise NeedsExport
        with self:
            result = pure(*args, **kwargs).to(args[0].dtype)
        self._nodes[id(args[0])] = self.node(result)
        return args[0].copy_(result)


def exported(function, inputs):
    """The program of a function of tensors, its θ, and its inputs after the function's own."""
    return *from_torch(Of(function), tuple(x.clone() for x in inputs), check=False), []


def recorded(function, inputs):
    """As `exported`."""
    try:
        # Only there do operators that PyTorch composes of others come whole.
        with torch.inference_mode():
            given = [x.clone() for x in inputs]
            with Recorder(given) as recorder:
                outputs = tensors_of(function(*given))
            results = [recorder.node(x) for x in outputs]
    except (NeedsExport, Exception):
        return exported(function, inputs)
    recorder.graph.output(results)
    recorder.graph.eliminate_dead_code()
    walk = Walk(Scopes(Of(function)), {})
    with walk.graph.building():
        for node, x in recorder.inputs.items():
            try:
                walk.input(node, x)
            except Refusal as refusal:
                walk.refuse(node, refusal)
        walk.run(list(recorder.graph.nodes))
        walk.refusals.check()
        walk.graph.enter([])
        imported = finished(walk.graph, [tensor(walk.operand(node)) for node in results])
    constants = [x.clone() for x in recorder.inputs.values()][len(inputs) :]
    return ImportedProgram(imported), imported.params(), constants
