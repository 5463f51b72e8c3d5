"""The parameters that a GGUF file denotes, in the tree of the model that it was made from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import gguf
import numpy as np

from presk.data.files import StrPath, reading
from presk.data.weight_maps import LeafSource
from presk.diag import Code, PreskError
from presk.interop.export.gguf.architectures import Network
from presk.interop.export.gguf.blocks import Array
from presk.interop.export.gguf.tensors import tensors_of

TENSORS, ENTRIES = 2**16, 2**22


class _Reader(gguf.GGUFReader):
    """The library reads on past the end, so a damaged count would keep it busy for ever."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        if offset + np.dtype(dtype).itemsize * int(count) > len(self.data):
            raise ValueError(f"it ends after {len(self.data):,} bytes")
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """Arrays are passed over. The library would make objects for each of their elements."""
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind, count = self._get(orig_offs, np.uint32)[0], self._get(orig_offs + 4, np.uint64)[0]
        if count > ENTRIES:
            raise ValueError(f"an array has {count:,} entries; the limit is {ENTRIES:,}")
        end, data = orig_offs + 12, self.data.data
        if kind == gguf.GGUFValueType.STRING:
            order: Any = self.endianess.name.lower()
            for _ in range(count):
                end += 8 + int.from_bytes(data[end : end + 8], order)
        else:
            end += int(count) * np.dtype(self.gguf_scalar_to_np[gguf.GGUFValueType(kind)]).itemsize
        return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        if count > TENSORS:
            raise ValueError(f"it has {count:,} tensors; the limit is {TENSORS:,}")
        return super()._build_tensor_info(offs, count)


def read_gguf(
    path: StrPath, network: Network, origins: Sequence[LeafSource], like: Mapping[str, Any]
) -> dict[str, Array]:
    """The parameters that no such file holds are those of `like`."""
    with reading(path) as file:
        if file.read(4) != b"GGUF":
            raise PreskError(Code.E9005, f"{path} is not a GGUF file")
    with _parsing(path):
        reader = _Reader(path)
        stored = {tensor.name: tensor for tensor in reader.tensors}
        family = reader.fields[gguf.Keys.General.ARCHITECTURE].contents()
    if family != (expected := gguf.MODEL_ARCH_NAMES[network.family]):
        raise PreskError(
            Code.E9005, f"{path} holds a `{family}`, and the reference is a `{expected}`"
        )
    params = {name: np.array(leaf, np.float32, order="C") for name, leaf in like.items()}
    tensors = tensors_of(network, origins, params)
    if others := sorted(stored.keys() ^ {tensor.name for tensor in tensors}):
        raise PreskError(Code.E9005, f"only one of {path} and the reference has `{others[0]}`")
    for tensor in tensors:
        with _parsing(path):
            values = gguf.dequantize(stored[tensor.name].data, stored[tensor.name].tensor_type)
        if values.shape != tensor.shape:
            shapes = f"{list(values.shape)} in {path}, and {list(tensor.shape)} in the reference"
            raise PreskError(Code.E9005, f"`{tensor.name}` has the shape {shapes}")
        tensor.values[slice(None) if tensor.order is None else tensor.order] = values - tensor.shift
    return params


@contextmanager
def _parsing(path: StrPath) -> Iterator[None]:
    """The library checks little, and fails where it first trips."""
    try:
        yield
    except (ValueError, LookupError, TypeError, ArithmeticError, RuntimeError) as error:
        message = f"{path} is cut short, damaged, or of a kind that `gguf` cannot read"
        raise PreskError(Code.E9005, message, notes=[str(error)]) from None
