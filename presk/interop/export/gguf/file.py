"""Writing the file, one tensor at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, BinaryIO

import gguf
import numpy as np
from threadpoolctl import threadpool_limits

from presk.data.elements import as_bytes
from presk.data.listeners import Progress
from presk.diag import PreskError
from presk.interop.export.gguf.architectures import Network
from presk.interop.export.gguf.blocks import BLOCKS, Array
from presk.interop.export.gguf.grids import BlockGrid
from presk.interop.export.gguf.tensors import Tensor
from presk.types.formats import Format

# Gives each weight's level, and each group's scale and offset.
Rounding = Callable[[Tensor, Array, BlockGrid], tuple[Array, Array, Array]]


def write_gguf(
    file: BinaryIO,
    network: Network,
    tensors: Sequence[Tensor],
    entries: Mapping[str, Any],
    mix: str,
    types: Mapping[str, str],
    rounding: Rounding,
    threads: int,
    progress: Progress,
) -> None:
    """`entries` are the keys that the network does not set, and `types` the tensors', in order."""
    family = gguf.MODEL_ARCH_NAMES[network.family]
    # The library writes only to a path.
    writer = gguf.GGUFWriter(file.name, family)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if mix == "F32" else f"MOSTLY_{mix}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for key, value in {**network.metadata, **entries}.items():
        _add(writer, key.format(arch=family), value)
    for tensor in tensors:
        kind = gguf.GGMLQuantizationType[types[tensor.name]]
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, kind)

    total, done = sum(tensor.values.size for tensor in tensors), 0
    # Each worker has a matrix of its own, so BLAS has one thread, whatever their number.
    with closing(writer), threadpool_limits(1), ExitStack() as undo:
        undo.callback((pool := ThreadPoolExecutor(threads)).shutdown, cancel_futures=True)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        assert writer.fout
        (out,) = writer.fout
        results = pool.map(partial(_stored, rounding=rounding), tensors, types.values())
        for tensor, stored in zip(tensors, results, strict=True):
            # The library's `write_tensor_data` leaves it to NumPy, which hides a full disk.
            rows = stored if tensor.order is None else stored[tensor.order]
            writer.write_padding(out, out.tell())
            out.write(as_bytes(rows).data)
            writer.write_padding(out, rows.nbytes)
            progress((done := done + tensor.values.size) / total)


def _add(writer: gguf.GGUFWriter, key: str, value: Any) -> None:
    """llama.cpp wants a single integer without a sign, and those of an array with one."""
    if type(value) is not int:
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    elif 0 <= value < 2**32:
        writer.add_uint32(key, value)
    else:
        raise PreskError(None, f"`{key}` is {value:,}, and a GGUF file has 32 bits for it")


def _stored(tensor: Tensor, kind: str, rounding: Rounding) -> Array:
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(tensor.values, np.float32)
        values = values + tensor.shift if tensor.shift else values
        narrow = values if kind in BLOCKS else values.astype(Format[kind].numpy, copy=False)
    if not np.isfinite(narrow).all():
        raise PreskError(None, f"`{tensor.name}` has a weight that is not finite in {kind}")
    if kind not in BLOCKS:
        return narrow
    grid = BlockGrid(BLOCKS[kind], values)
    return grid.packed(*rounding(tensor, values, grid))
