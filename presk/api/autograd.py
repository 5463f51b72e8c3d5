"""A `Function` as an operation of PyTorch's autograd. Nothing else in Presk imports torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch

from presk.api.trees import assembled, parts_of
from presk.backends.arguments import Resident
from presk.core.varying import cotangent_type
from presk.diag import PreskError
from presk.types import TupleType, Type, is_real, leaves

if TYPE_CHECKING:
    from presk.api.function import Function


def differentiable(fn: Function) -> Callable[..., Any]:
    parameters = TupleType(tuple(parameter.type for parameter in fn.signature.parameters))

    def call(*args: Any, **named: Any) -> Any:
        # `torch.autograd.Function` asks the same way, as there is no public one.
        if torch._C._are_functorch_transforms_active():
            raise _refusal("the transforms of `torch.func`")
        arguments = _each(_dense, fn.signature.bind(args, named))
        fn.check(*arguments)
        results = _Call.apply(fn, parameters, *parts_of(parameters, arguments))
        return assembled(fn.entry.result, iter(results))

    return call


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """Takes and gives flat lists of leaves, since autograd does not look inside containers."""

    @staticmethod
    def forward(ctx: Any, fn: Function, parameters: TupleType, *parts: Any) -> tuple[Any, ...]:
        ctx.fn, ctx.parameters = fn, parameters
        # Autograd notices a saved tensor that changes before the backward pass, but not an array.
        ctx.save_for_backward(*(x if torch.is_tensor(x) else None for x in parts))
        ctx.others = [None if torch.is_tensor(x) else _snapshot(x) for x in parts]
        result = parts_of(fn.entry.result, fn(*assembled(parameters, iter(parts))))
        device = next((x.device for x in parts if torch.is_tensor(x) and x.is_cuda), None)
        return tuple(_tensor(x, device) for x in result)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        return None, None, *_Pullback.apply(ctx, *seeds, *ctx.saved_tensors)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise _refusal("forward-mode derivatives")


class _Pullback(torch.autograd.Function):  # type: ignore[misc]
    """The backward pass. Under `create_graph` it joins the graph, so none can pass over it."""

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> NoReturn:
        raise _refusal("second derivatives")

    jvp = backward

    @staticmethod
    def forward(_: Any, ctx: Any, *tensors: Any) -> tuple[Any, ...]:
        """`ctx` is the call's. `tensors` has the seeds, and then what the call saved."""
        fn, types = ctx.fn, ctx.parameters.items
        count = len(tensors) - len(ctx.others)
        seeds, pairs = tensors[:count], zip(tensors[count:], ctx.others, strict=True)
        args = assembled(ctx.parameters, (other if x is None else x for x, other in pairs))
        needs = iter(ctx.needs_input_grad[2:])
        needed = [list(islice(needs, len(leaves(ty)))) for ty in types]
        wrt = [position for position, flags in enumerate(needed) if any(flags)]

        result = fn.entry.result
        real_seeds = (
            _dense(seed) for seed, real in zip(seeds, _reals(result), strict=True) if real
        )
        _, pulled_back = fn.vjp(
            *args, cotangent=assembled(cotangent_type(result), real_seeds), wrt=wrt
        )
        cotangents = dict(zip(wrt, pulled_back, strict=True))
        gradients = (
            gradient
            for position, ty in enumerate(types)
            for gradient in _gradients(ty, cotangents.get(position), needed[position])
        )
        pairs = zip(gradients, tensors[count:], strict=True)
        return tuple(None if x is None else _tensor(x, saved.device) for x, saved in pairs)


def _refusal(what: str) -> PreskError:
    advice = "it gives first derivatives to `backward`; write others with `grad` or `jvp` in Presk"
    return PreskError(None, f"`fn.torch()` does not support {what}", help=advice)


def _gradients(ty: Type, cotangent: Any, needed: Sequence[bool]) -> Iterator[Any]:
    """An array for each leaf of an argument that needs one, and `None` for the rest."""
    parts = iter(() if cotangent is None else parts_of(cotangent_type(ty), cotangent))
    for real, wanted in zip(_reals(ty), needed, strict=True):
        part = next(parts, None) if real else None
        yield part if wanted else None


def _reals(ty: Type) -> list[bool]:
    return [is_real(leaf.type) for leaf in leaves(ty)]


def _snapshot(value: Any) -> Any:
    return np.array(value) if isinstance(value, np.ndarray | list) else value


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    """On the tensors of a caller's value, whose structure is not checked yet."""
    if isinstance(value, Mapping):
        return {path: _each(change, leaf) for path, leaf in value.items()}
    if isinstance(value, tuple | list) and not isinstance(next(iter(value), 0), Number):
        return [_each(change, item) for item in value]
    return change(value)


def _dense(value: Any) -> Any:
    """A GPU's tensor is read where it lies, which a view with gaps cannot be."""
    return value.contiguous() if torch.is_tensor(value) and value.is_cuda else value


def _tensor(value: Any, device: Any) -> Any:
    """As on the CPU, a narrow type comes as `float32`."""
    if isinstance(value, Resident):
        shared = torch.from_dlpack(value)
        return shared.to(device, torch.promote_types(shared.dtype, torch.float32))
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == object:
        raise PreskError(None, "torch has no multiprecision tensors: leave out `mp=True`")
    return torch.from_numpy(value).to(device)
