"""Where PyTorch's gradient is not the derivative of the operators that `torch.export` records."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.autograd.function import _SingleLevelFunction

from presk.diag import Code, PreskError

aten = torch.ops.aten


def _copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


torch.library.custom_op("presk::stop_grad", _copy, mutates_args=()).register_fake(torch.empty_like)


@contextmanager
def watching_gradients() -> Iterator[list[str]]:
    """Around a trace. It gives remarks on the gradients that the trace will not have."""
    remarks, real_mode = list[str](), torch._C._InferenceMode

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if not cls.__module__.startswith("torch."):
            remarks.append(
                f"`{cls.__name__}.backward` is not imported: the gradient is that of its `forward`"
            )
        return super(_SingleLevelFunction, cls).apply(*args, **kwargs)

    def inference_mode(is_on: bool) -> Any:
        """Unlike `no_grad`, it would leave no trace."""
        return torch.no_grad() if is_on else real_mode(is_on)

    # `Function.apply` calls its base's, so this also sees one that was bound beforehand.
    with (
        mock.patch.object(_SingleLevelFunction, "apply", classmethod(apply)),
        mock.patch.object(torch._C, "_InferenceMode", inference_mode),
    ):
        yield remarks


def refuse_own_gradients(graph: fx.GraphModule) -> None:
    """`torch.compile` keeps such a function whole only where a gradient will be asked for."""
    for node in (x for own in _graphs(graph) for x in own.graph.nodes):
        if str(node.target) == "autograd_function_apply":
            raise PreskError(
                Code.E9006,
                "the model has an `autograd.Function`, whose `backward` Presk cannot follow",
                help="write it with `detach`, or call it under `torch.compiler.disable`",
            )


def drop_checkpoints(graph: fx.GraphModule) -> None:
    """`torch.utils.checkpoint` changes no value, and `remat` decides what Presk computes again."""
    for own in _graphs(graph):
        for node in own.graph.nodes:
            if node.target is torch.ops.higher_order.tag_activation_checkpoint:
                body, *operands = node.args
                node.op, node.target = "call_module", body.target
                node.args, node.kwargs = tuple(operands), {}
        own.recompile()


def mark_cuts(module: fx.GraphModule) -> list[str]:
    """Decomposing forgets `detach`, `no_grad` and `item`. It gives remarks, as the above."""
    remarks = []
    for own in _graphs(module):
        for node in list(own.graph.nodes):
            if node.target is aten.item.default and _is_real(source := node.all_input_nodes[0]):
                _cut(source, {node})
            elif _is_cut(node):
                _cut(node, set(node.users))
            elif _is_frozen(node) and _writes_to_a_result(own, node):
                remarks.append(
                    "a tensor is changed in place under `no_grad`: PyTorch passes its gradient on "
                    "as if it were not, and Presk passes none"
                )
        own.recompile()
    return remarks


def _graphs(module: fx.GraphModule) -> list[fx.GraphModule]:
    return [x for x in module.modules() if isinstance(x, fx.GraphModule)]


def _cut(node: fx.Node, readers: set[fx.Node]) -> None:
    with node.graph.inserting_after(node):
        cut = node.graph.call_function(torch.ops.presk.stop_grad.default, (node,))
    cut.meta = dict(node.meta)
    node.replace_all_uses_with(cut, readers.__contains__)


def _is_real(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _is_frozen(node: fx.Node) -> bool:
    return "wrap_with_set_grad_enabled" in str(node.target) and not node.args[0]


def _is_cut(node: fx.Node) -> bool:
    if not (_is_real(node) and node.all_input_nodes):
        return False
    is_detached = node.target in (aten.detach.default, aten.detach_.default)
    return is_detached or _is_frozen(node.all_input_nodes[0])


def _writes_to_a_result(owner: fx.GraphModule, block: fx.Node) -> bool:
    """Whether a block writes to reals that were computed before it, with a gradient."""
    body, *operands = block.args[1:]
    inner = owner.get_submodule(body.target).graph
    outer = dict(zip(inner.find_nodes(op="placeholder"), operands, strict=True))
    for node in inner.nodes:
        if getattr(getattr(node.target, "_schema", None), "is_mutable", False):
            written = outer.get(_base(node))
            if isinstance(written, fx.Node) and _is_real(written):
                base = _base(written)
                if base.all_input_nodes and base.target is not torch.ops.presk.stop_grad.default:
                    return True
    return False


def _base(node: fx.Node) -> fx.Node:
    """The node whose memory this one is a view of."""
    while (schema := getattr(node.target, "_schema", None)) and node.all_input_nodes:
        if not (schema.returns and schema.returns[0].alias_info):
            break
        node = node.all_input_nodes[0]
    return node
