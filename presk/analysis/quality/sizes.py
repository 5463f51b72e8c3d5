"""The bytes of a model's parameters, which its loss is traded against."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from presk.core.entry import Entry
from presk.data.compressed import Compressed
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.realization import Quant, Realization


def stored_bytes(entry: Entry, realization: Realization, leaves: Sequence[Any]) -> int:
    """Of the leaves of the entry's first argument, as the realization stores them."""
    total = 0
    for leaf, how in zip(leaves, leaf_formats(realization, entry)[0], strict=True):
        if isinstance(how, Quant):
            total += how.bytes(np.shape(leaf))
        elif isinstance(leaf, Compressed):
            total += leaf.nbytes
        elif how is not None:
            total += np.size(leaf) * how.size
    return total
