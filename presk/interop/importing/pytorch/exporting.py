"""A module as a graph of the operators that we have, without mutation."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.export import ExportedProgram

from presk.diag import Code, PreskError
from presk.interop.importing.ops import OPERATORS


def _copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


torch.library.custom_op("presk::stop_grad", _copy, mutates_args=()).register_fake(torch.empty_like)


def operator_of(target: Any) -> Callable[..., Any] | None:
    name = str(target).removeprefix("aten.")
    return OPERATORS.get(name) or OPERATORS.get(name.rpartition(".")[0])


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own definitions of the operators that we lack, by those that we have."""
    table = {op: rule for op, rule in decomposition_table.items() if str(op).startswith("aten.")}
    table |= torch.export.default_decompositions().materialize()
    return {op: rule for op, rule in table.items() if not operator_of(op)}


def exported(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
) -> ExportedProgram:
    try:
        # In a caller's `no_grad`, that of the model would leave no trace.
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about PyTorch's own tracing.
            program = torch.export.export(
                module, (*args,), {**kwargs}, dynamic_shapes=dynamic_shapes
            )
            _mark_cuts(program.graph_module)
            return program.run_decompositions(dict(decompositions()))
    except Exception as error:  # The user's code runs here, and may raise anything.
        message = f"`torch.export` cannot trace the model: {type(error).__name__}"
        raise PreskError(Code.E9006, message, notes=[str(error).strip()]) from error


def _mark_cuts(module: torch.fx.GraphModule) -> None:
    """Decomposing forgets `detach` and `no_grad`, which a gradient must respect."""
    for own in (x for x in module.modules() if isinstance(x, torch.fx.GraphModule)):
        for node in list(filter(_is_cut, own.graph.nodes)):
            readers = set(node.users)
            with own.graph.inserting_after(node):
                cut = own.graph.call_function(torch.ops.presk.stop_grad.default, (node,))
            cut.meta = dict(node.meta)
            node.replace_all_uses_with(cut, readers.__contains__)
        own.recompile()


def _is_cut(node: torch.fx.Node) -> bool:
    value = node.meta.get("val")
    if not (isinstance(value, torch.Tensor) and node.all_input_nodes):
        return False
    if not (value.is_floating_point() or value.is_complex()):
        return False
    maker = node.all_input_nodes[0]
    is_frozen = "wrap_with_set_grad_enabled" in str(maker.target) and not maker.args[0]
    return is_frozen or node.target is torch.ops.aten.detach.default
