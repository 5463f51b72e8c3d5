"""A `Function` as an operation of PyTorch's autograd. Nothing else in Presk imports torch."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from numbers import Number
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch._functorch.utils import unwrap_dead_wrappers

from presk.api.operators import Operator
from presk.backends.arguments import Resident
from presk.core.entry import Entry
from presk.diag import PreskError
from presk.running.pipeline import Pipeline
from presk.types import Binding, Element, TensorType, leaves
from presk.types.formats import Format

if TYPE_CHECKING:
    from presk.api.function import Function

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SHARED = frozenset([torch.float32, torch.float64, torch.int64])
_SYMBOLS = (torch.SymInt, torch.SymFloat)


def differentiable(fn: Function) -> Callable[..., Any]:
    @cache
    def closed(entry: Entry) -> Operator:
        return Operator(replace(fn, entry=entry))

    only = None if fn.entry.is_open else closed(fn.entry)

    def call(*args: Any, **named: Any) -> Any:
        arguments, operator = fn.signature.bind(args, named), only
        is_hidden = _is_transformed() or torch.compiler.is_compiling()
        # Otherwise the call itself checks the leaves, and reading them once is enough.
        if is_hidden or not operator or not operator.given.fits(arguments):
            _, fit = fn.check(*_each(_stand_in if is_hidden else _dense, arguments))
            operator = closed(fit.compiled.pipeline.entry)
        parts = operator.given.parts(arguments)
        results = _Call.apply(operator, *parts) if is_hidden else _applied(operator, parts)
        return operator.result.assembled(iter(results))

    # The compiler runs it on tensors without data, and records only the operator `presk::call`.
    # Where its graph breaks, it must not look inside either.
    opaque = torch.compiler.disable(call)
    return torch._dynamo.nonstrict_trace(lambda *args, **named: opaque(*args, **named))  # type: ignore[no-any-return]


def _is_transformed() -> bool:
    # `torch.autograd.Function` asks the same way, as there is no public one.
    return bool(torch._C._are_functorch_transforms_active())


def _applied(operator: Operator, parts: Sequence[Any]) -> Any:
    """The operator's results, by the shortest way that autograd allows."""
    if _is_transformed() or torch.autograd.forward_ad._current_level >= 0:
        return _Call.apply(operator, *parts)
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in parts):
        return _BackwardOnly.apply(operator, *parts)
    return _Call.forward(operator, *unwrap_dead_wrappers(tuple(parts)))


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """Takes and gives flat lists of leaves, since autograd does not look inside containers.

    Each of its rules is a call of a derived operator, so they nest to any depth.
    """

    @staticmethod
    def forward(operator: Operator, *parts: Any) -> tuple[Any, ...]:
        if _is_traced(parts):
            return _recorded(operator, parts)
        return tuple(_run(operator, parts))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_forward(*_save(ctx, inputs[0], inputs[1:]))

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        return _gradients(ctx, seeds)

    @staticmethod
    def jvp(ctx: Any, _: None, *given: Any) -> tuple[Any, ...]:
        operator, parts = ctx.operator, _saved(ctx)
        flags = zip(given, operator.real_parts, strict=True)
        varied = operator.holding([dx is not None and real for dx, real in flags])
        tangents = (
            np.zeros(np.shape(parts[k])) if given[k] is None else given[k]
            for k in operator.places(varied)
            if operator.real_parts[k]
        )
        both = _Call.apply(operator.then(Pipeline.jvp, varied), *parts, *tangents)
        pushed = iter(both[len(operator.real_results) :])
        return tuple(next(pushed) if real else None for real in operator.real_results)

    @staticmethod
    def vmap(info: Any, dims: Sequence[Any], operator: Operator, *given: Any) -> tuple[Any, Any]:
        parts, axes, types = list(given), dims[1:], leaves(operator.parameters)
        mapped = operator.holding([axis is not None for axis in axes])
        for k in operator.places(mapped):
            if not isinstance(types[k].type, TensorType) and axes[k] is not None:
                message = f"`vmap` runs along tensors, and this argument is a `{types[k].type}`"
                raise PreskError(None, message, help="declare it as an `ℝ`")
            if axes[k] is not None:
                parts[k] = parts[k].movedim(axes[k], 0)
            elif isinstance(types[k].type, TensorType):
                x = parts[k] if torch.is_tensor(parts[k]) else torch.tensor(np.asarray(parts[k]))
                parts[k] = x.expand(info.batch_size, *x.shape)
        results = _Call.apply(operator.then(Pipeline.batched, mapped), *parts)
        return results, tuple(0 if torch.is_tensor(x) else None for x in results)


# The cotangent that each loss got last, and whether it got the same one the time before.
_last_seeds: WeakKeyDictionary[Operator, tuple[str, bool]] = WeakKeyDictionary()


class _BackwardOnly(torch.autograd.Function):  # type: ignore[misc]
    """A call under no transformation, which PyTorch makes much sooner than a `_Call`.

    A backward pass runs the forward pass again. So where a loss keeps getting one cotangent, as in
    a training loop, its call computes the gradient for that one too. A wrong guess costs only time.
    """

    @staticmethod
    def forward(ctx: Any, operator: Operator, *parts: Any) -> tuple[Any, ...]:
        _save(ctx, operator, parts)
        seed, is_steady = _last_seeds.get(operator, ("", False))
        ctx.ahead = {}
        if not is_steady or not (wrt := _wanted(ctx)) or _is_traced(parts):
            return _Call.forward(operator, *parts)
        _last_seeds[operator] = seed, False  # Until a backward pass has asked for it.
        pulled = _run(operator.then(Pipeline.value_vjp, wrt), [*parts, float.fromhex(seed)])
        ctx.ahead[seed] = pulled[1:]
        return (pulled[0],)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        operator, ahead, ctx.ahead = ctx.operator, ctx.ahead, {}
        if not (operator.is_plain_loss and _is_final(seeds[0])):
            return _gradients(ctx, seeds)
        seed = float(seeds[0]).hex()
        gradients = _gradients(ctx, seeds, ahead.get(seed))
        _last_seeds[operator] = seed, seed == _last_seeds.get(operator, ("", False))[0]
        return gradients


def _is_final(seed: Any) -> bool:
    """Whether a cotangent is a number at hand, and nothing will be derived from its gradient."""
    is_derived = torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0
    return type(seed) is torch.Tensor and seed.is_cpu and not (is_derived or _is_transformed())


def _wanted(ctx: Any) -> tuple[int, ...]:
    """The positions of the arguments that need a gradient."""
    operator: Operator = ctx.operator
    return operator.holding([*map(min, ctx.needs_input_grad[1:], operator.real_parts)])


def _gradients(ctx: Any, seeds: Sequence[Any], pulled: Any = None) -> tuple[Any, ...]:
    """`pulled` has the cotangents of the wanted arguments, if they are known."""
    operator, parts, needed = ctx.operator, _saved(ctx), ctx.needs_input_grad[1:]
    gradients: list[Any] = [None] * len(parts)
    if wrt := _wanted(ctx):
        if pulled is None:
            given = [*parts, *compress(seeds, operator.real_results)]
            pulled = _applied(operator.then(Pipeline.value_vjp, wrt), given)[len(seeds) :]
        places = (k for k in operator.places(wrt) if operator.real_parts[k])
        for k, gradient in zip(places, pulled, strict=True):
            gradients[k] = gradient.to(parts[k].device) if needed[k] else None
    return None, *gradients


def _save(ctx: Any, operator: Operator, parts: Sequence[Any]) -> list[Any]:
    # Autograd notices a saved tensor that changes before the backward pass, but not an array.
    tensors = [x if isinstance(x, torch.Tensor) else None for x in parts]
    ctx.operator = operator
    ctx.save_for_backward(*tensors)
    ctx.others = [_snapshot(x) if y is None else None for x, y in zip(parts, tensors, strict=True)]
    return tensors


def _saved(ctx: Any) -> list[Any]:
    return [
        other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others, strict=True)
    ]


def _run(operator: Operator, parts: Sequence[Any]) -> list[Any]:
    device = _device(parts)
    return [_tensor(x, device) for x in operator(map(_readable, parts))]


def _readable(value: Any) -> Any:
    """The usual tensors become arrays here, which is sooner than a call's careful reading."""
    is_usual = type(value) in _PLAIN and value.is_cpu and value.dtype in _SHARED
    if is_usual and value.layout is torch.strided and not value.is_neg():
        return value.numpy()
    return _dense(value)


def _device(parts: Sequence[Any]) -> Any:
    return next((x.device for x in parts if isinstance(x, torch.Tensor) and x.is_cuda), None)


def _is_traced(parts: Sequence[Any]) -> bool:
    unusual = (x for x in parts if type(x) not in _PLAIN and isinstance(x, torch.Tensor))
    return any(map(torch._subclasses.fake_tensor.is_fake, unusual))


# What `torch.compile` has recorded: an operator, and its arguments with a class in place of each
# that the graph passes. A name is never used twice, since compiled graphs are cached on disk.
_RECORDED: dict[str, tuple[Operator, list[Any]]] = {}


def _recorded(operator: Operator, parts: Sequence[Any]) -> tuple[Any, ...]:
    if any(not isinstance(x.type, TensorType) for x in leaves(operator.fn.entry.result)):
        message = f"`torch.compile` takes only tensors as results, not `{operator.fn.entry.result}`"
        raise PreskError(None, message, help="compile an entry that returns only tensors")
    tensors = [x for x in parts if torch.is_tensor(x)]
    numbers = [x for x in parts if isinstance(x, _SYMBOLS)]
    template = [
        torch.Tensor if torch.is_tensor(x) else Number if isinstance(x, _SYMBOLS) else x
        for x in parts
    ]
    _RECORDED[name := uuid.uuid4().hex] = operator, template
    return tuple(_replayed(name, tensors, numbers))


def _filled(
    name: str, tensors: Sequence[Any], numbers: Sequence[Any]
) -> tuple[Operator, list[Any]]:
    (operator, template), given = (
        _RECORDED[name],
        {torch.Tensor: iter(tensors), Number: iter(numbers)},
    )
    return operator, [next(given[x]) if isinstance(x, type) else x for x in template]


@torch.library.custom_op(  # type: ignore[untyped-decorator]
    "presk::call", mutates_args=(), schema="(str name, Tensor[] xs, Scalar[] numbers) -> Tensor[]"
)
def _replayed(name: str, xs: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    with torch.no_grad():
        return _run(*_filled(name, xs, numbers))


@_replayed.register_fake  # type: ignore[untyped-decorator]
def _outlined(name: str, xs: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    """Tensors with the results' shapes and types."""
    operator, parts = _filled(name, xs, numbers)
    _, fit = operator.fn.check(*operator.arguments(map(_stand_in, parts)))
    pipeline = fit.compiled.pipeline
    results = leaves(Binding.numbers(fit.dims).type(pipeline.entry.result))
    is_exact = pipeline.options.device.is_exact
    outputs = [None] * len(results) if is_exact else pipeline.traced(fit.dims).outputs
    outlines = []
    for leaf, output in zip(results, outputs, strict=True):
        assert isinstance(leaf.type, TensorType)
        is_wide = getattr(output, "dtype", Format.F64) is Format.F64
        dtypes = {Element.INDEX: torch.int64, Element.BOOL: torch.bool}
        dtype = dtypes.get(leaf.type.element, torch.float64 if is_wide else torch.float32)
        outlines.append(torch.empty(leaf.type.extents, dtype=dtype, device=_device(parts)))
    return outlines


def _stand_in(value: Any) -> Any:
    """Zeros in place of what a transformation or a compiler does not let us read."""
    if not torch.is_tensor(value):
        return 0 if isinstance(value, _SYMBOLS) else value
    dtype = np.float32 if value.is_floating_point() else bool if value.dtype is torch.bool else int
    return np.zeros(tuple(map(int, value.shape)), dtype)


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
        return shared.to(device, torch.float64 if shared.dtype is torch.float64 else torch.float32)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == object:
        raise PreskError(None, "torch has no multiprecision tensors: leave out `mp=True`")
    tensor = torch.from_numpy(value)
    return tensor.to(device) if device else tensor
