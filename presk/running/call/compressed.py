"""Compiling for the weights at hand, so that compressed ones are read where they lie."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from presk.data.compressed import Compressed
from presk.data.container import is_container
from presk.data.weights import compressed_leaves
from presk.running.pipeline import Options
from presk.types.formats import Format
from presk.types.matrices import Compression


def compressions(weights: object) -> dict[str, Compression]:
    """Those of a mapping's leaves, or of a file's."""
    if isinstance(weights, str | os.PathLike):
        # A missing file is reported when it is read, after the memory has been counted.
        is_ours = os.path.isfile(weights) and is_container(weights)
        weights = compressed_leaves(weights) if is_ours else {}
    leaves = weights.items() if isinstance(weights, dict | Mapping) else ()
    return {path: x.compression for path, x in leaves if type(x) is Compressed}


def with_compressed(options: Options, weights: object) -> Options:
    """Only the CPU reads them in place, and in `f32`. Anything else gets the reals they denote."""
    device, realization = options.device, options.realization
    if device.is_exact or not device.is_cpu or realization.default is not Format.F32:
        return options
    if (found := compressions(weights)) == realization.compressed:
        return options
    return replace(options, realization=replace(realization, compressed=found))
