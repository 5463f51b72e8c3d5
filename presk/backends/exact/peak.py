"""The most reals that a call of the reference holds at once, from types alone.

It follows the evaluator: a value goes after its last read, and a view, a tuple or a callee's result
keeps alive whatever it was made of.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from presk.core.evaluate import Frame
from presk.core.ir import Apply, Call, Closure, Core, Fold, Let
from presk.core.ops import Primitive
from presk.core.work import Work, elements, work_of
from presk.types import Binding


@dataclass(frozen=True)
class _Use:
    """In new reals: the most while it runs, and those in its result.

    `shared` has the positions of the operands whose reals the result may hold too.
    """

    peak: int
    kept: int
    shared: tuple[int, ...] = ()


def peak_elements(core: Core, start: Frame) -> int:
    """Beside the arguments. A function is visited once for each of its bindings."""
    known: dict[tuple[str, Binding], _Use] = {}

    def of_call(frame: Frame) -> _Use:
        key = frame.function.name, frame.binding
        if key not in known:
            known[key] = of_body(frame)
        return known[key]

    def of_body(frame: Frame) -> _Use:
        fn = frame.function
        last_read = {arg.id: let.var.id for let in fn.body for arg in let.args} | {fn.result.id: -1}
        # For each variable, those that made its reals.
        makers = {param.id: {param.id} for param in fn.params}
        made, holders = dict.fromkeys(makers, 0), Counter(makers.keys())
        live = peak = 0
        for let in fn.body:
            use, own = of_binding(frame, let), let.var.id
            peak, live, made[own] = max(peak, live + use.peak), live + use.kept, use.kept
            makers[own] = {own} if use.kept else set()
            makers[own].update(*(makers[let.args[k].id] for k in use.shared))
            holders.update(makers[own])
            for gone in {arg.id for arg in let.args if last_read[arg.id] == own}:
                for maker in makers.pop(gone):
                    holders[maker] -= 1
                    live -= 0 if holders[maker] else made[maker]
        result = makers[fn.result.id]
        shared = tuple(k for k, param in enumerate(fn.params) if param.id in result)
        return _Use(peak, sum(made[maker] for maker in result), shared)

    def of_binding(frame: Frame, let: Let) -> _Use:
        match op := let.op:
            case Primitive() if work_of(op) is not Work.NONE:
                use = frame.use(let)
                size = elements(use.result)
                # An elementary function has intermediate values, and a product has its integers.
                is_plain = work_of(op) is Work.ARITHMETIC
                return _Use(size + (0 if is_plain else sum(map(elements, use.operands))), size)
            case Call(callee):
                return of_call(frame.enter(core[callee], let))
            case Fold() if count := int(op.times(frame.binding)):
                step = of_call(frame.enter(core[op.callee], let))
                earlier = step.kept * (count - 1 if op.emits else min(count - 1, 1))
                return _Use(earlier + step.peak, step.kept + earlier * op.emits, step.shared)
            case Closure(callee):
                inner = of_call(Frame(core[callee], frame.binding))
                return _Use(inner.peak, 0, tuple(range(len(let.args))))
            case Apply():
                size = elements(frame.binding.type(let.var.type))
                return _Use(size, size)
        return _Use(0, 0, tuple(range(len(let.args))))

    return of_call(start).peak
