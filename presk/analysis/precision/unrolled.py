"""Looking inside a call keeps a record of every operation, at every step of its loops."""

from __future__ import annotations

from collections.abc import Mapping

from presk.core.defined import entry_frame
from presk.core.entry import Entry
from presk.core.ir import Core
from presk.core.totals import total
from presk.data.room import require_bytes
from presk.diag.limits import deep_stack

# The Python objects that record one operation, apart from its values.
_OPERATION_BYTES = 3000


def require_room_to_unroll(core: Core, entry: Entry, dims: Mapping[str, int]) -> int:
    """Gives the number of operations that a call runs."""
    with deep_stack():
        count = total(core, entry_frame(core, entry, dims), lambda *_: 1, 0)
    require_bytes(
        count * _OPERATION_BYTES,
        f"the records of the {count:,} operations that `{entry.name}` runs",
        "give each `scan` a shorter axis, and each `iterate` fewer steps",
    )
    return count
