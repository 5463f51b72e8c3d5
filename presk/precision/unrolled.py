"""Looking inside a call keeps a record of every operation, at every step of its loops."""

from __future__ import annotations

from collections.abc import Mapping

from presk.core.defined import entry_frame
from presk.core.entry import Entry
from presk.core.evaluate import Frame
from presk.core.ir import Call, Closure, Core, Fold, Let, functions_of
from presk.core.ops import Primitive
from presk.data.room import require_bytes
from presk.syntax.limits import deep_stack
from presk.types import Binding

# The Python objects that record one operation, apart from its values.
_OPERATION_BYTES = 3000


def require_room_to_unroll(core: Core, entry: Entry, dims: Mapping[str, int]) -> int:
    """Gives the number of operations that a call runs."""
    known: dict[tuple[str, Binding], int] = {}

    def of_call(frame: Frame) -> int:
        key = frame.function.name, frame.binding
        if key not in known:
            known[key] = sum(of_binding(frame, let) for let in frame.function.body)
        return known[key]

    def of_binding(frame: Frame, let: Let) -> int:
        if isinstance(op := let.op, Closure):
            return of_call(Frame(core[op.callee], frame.binding))
        if not isinstance(op, Call | Fold):
            return isinstance(op, Primitive)
        times = int(op.times(frame.binding)) if isinstance(op, Fold) else 1
        inner = (frame.enter(core[each], op.binding, "") for each in functions_of(op))
        return times and times * sum(map(of_call, inner))

    with deep_stack():
        count = of_call(entry_frame(core, entry, dims))
    require_bytes(
        count * _OPERATION_BYTES,
        f"the records of the {count:,} operations that `{entry.name}` runs",
        "give each `scan` a shorter axis, and each `iterate` fewer steps",
    )
    return count
