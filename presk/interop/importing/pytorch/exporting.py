"""A module as a graph of the operators that we have, without mutation."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from presk.diag import Code, PreskError
from presk.diag.warning import warn
from presk.interop.importing.ops import OPERATORS
from presk.interop.importing.pytorch.cuts import mark_cuts, watching_gradients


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
    args, kwargs = _distinct(module, ((*args,), {**kwargs}))
    try:
        # In a caller's `no_grad`, that of the model would leave no trace.
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about PyTorch's own tracing.
            with watching_gradients() as remarks:
                program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
            remarks += mark_cuts(program.graph_module)
            program = program.run_decompositions(dict(decompositions()))
    except Exception as error:  # The user's code runs here, and may raise anything.
        message = f"`torch.export` cannot trace the model: {type(error).__name__}"
        raise PreskError(Code.E9006, message, notes=[str(error).strip()]) from error
    for remark in dict.fromkeys(remarks):
        warn(remark)
    return program


def _distinct(module: torch.nn.Module, example: Any) -> Any:
    """`torch.export` would read one input for all that are the same tensor in the example."""
    seen = {id(x) for x in (*module.parameters(), *module.buffers())}

    def own(x: torch.Tensor) -> torch.Tensor:
        is_repeated = id(x) in seen
        seen.add(id(x))
        return x.detach().clone() if is_repeated else x

    return pytree.tree_map_only(torch.Tensor, own, example)
