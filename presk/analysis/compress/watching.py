"""A pass that shows each product's operands, and the cotangent of its result, to a listener.

%3 = dot %1, %2         becomes         %9 = dot %1, %2
                                        %3 = watch %9, %1, %2

`watch` is its first operand. Its derivative passes the cotangent on through `seen`, and tracing
that calls the listener, so inside a fold it hears of the values of one iteration.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from presk.core import ops
from presk.core.algebra import Algebra, Tensor
from presk.core.builder import Builder
from presk.core.ir import Core, Function, Let
from presk.core.ops.base import Copying, Cotangents, Role, Use
from presk.core.value import Value
from presk.types import Type

# Hears a product or a lookup, computed again from its operands, and its cotangent.
Listener = Callable[[Tensor, Tensor], None]


@dataclass(frozen=True)
class Watch(Copying):
    product: ops.Primitive
    listener: Listener

    name = "watch"

    @property
    def role(self) -> Role:
        return Role.CARRIED

    def infer(self, y: Type, *operands: Type) -> Type:
        return y

    def value(self, m: Algebra, at: Use, y: Tensor, *operands: Tensor) -> Tensor:
        return y

    def vjp(self, dy: Value, y: Value, product: Value, *operands: Value) -> Cotangents:
        return [dy.then(Seen(self.product, self.listener), *operands), None, None]


@dataclass(frozen=True)
class Seen(Watch):
    name = "seen"

    def value(self, m: Algebra, at: Use, y: Tensor, *operands: Tensor) -> Tensor:
        self.listener(self.product.value(m, replace(at, operands=at.operands[1:]), *operands), y)
        return y


def watched(core: Core, listener: Listener) -> Core:
    """Of a program that is differentiated already."""
    return Core({name: _watched(fn, listener) for name, fn in core.functions.items()})


def _watched(fn: Function, listener: Listener) -> Function:
    if not fn.body:
        return fn
    b, body = Builder.after(fn), list[Let]()
    for let in fn.body:
        if isinstance(let.op, ops.Dot | ops.Ein | ops.Embed) and len(let.args) == 2:
            y = b.fresh(let.var.type)
            body.append(replace(let, var=y))
            let = replace(let, op=Watch(let.op, listener), args=(y, *let.args))
        body.append(let)
    return replace(fn, body=tuple(body))
