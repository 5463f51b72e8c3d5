"""A program's parameters as the tensors that llama.cpp reads, by way of their published names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gguf import MODEL_ARCH, Keys, get_tensor_name_map

from presk.data.weight_maps import LeafSource
from presk.diag import Code, PreskError
from presk.interop.export.gguf.architectures import Network
from presk.interop.export.gguf.blocks import Array

# What llama.cpp computes itself, and the heads that its BERT lacks: it only embeds.
_LEFT_OUT = re.compile(
    r".*(inv_freq|embed_scale|position_ids|token_type_ids|#\d+)|cls\..*|(bert\.)?pooler\..*"
)
_ROLE = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")
# The matrices whose outputs are as many as the model's width. For the others, the inputs are.
_INTO_THE_STREAM = ("attn_output", "ffn_down")
_GEMMAS = (MODEL_ARCH.GEMMA, MODEL_ARCH.GEMMA2)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    # Its name without the layer and the suffix, as `attn_q`.
    role: str
    layer: int
    # A view of the parameter, if that is contiguous. A matrix is [outputs, inputs].
    values: Array
    # The parameter that it comes from, and its index in that parameter's stack.
    source: tuple[str, tuple[int, ...]] | None = None
    # The order in which the file has its rows, if that is another.
    order: Array | None = None
    # What the file adds to each value.
    shift: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def tensors_of(
    network: Network, origins: Sequence[LeafSource], params: Mapping[str, Any]
) -> list[Tensor]:
    """In the order of the layers."""
    tables = (Tensor(f"{role}.weight", role, 0, x) for role, x in network.tables.items())
    tensors = [*tables, *_of_parameters(network, origins, params)]
    if all(tensor.role != "token_embd" for tensor in tensors):
        # A tied table may be published under the head's name alone.
        renamed = partial(replace, name="token_embd.weight", role="token_embd")
        tensors = [renamed(x) if x.role == "output" else x for x in tensors]
    table = next((x.shape for x in tensors if x.role == "token_embd"), None)
    layers = 1 + max((tensor.layer for tensor in tensors), default=0)
    if (table, layers) != ((network.vocabulary, network.width), network.layers):
        raise _misfit("number of layers, vocabulary or width")
    return sorted(tensors, key=lambda tensor: tensor.layer)


def _misfit(what: str) -> PreskError:
    return PreskError(Code.E9005, f"the model's configuration and weights differ in their {what}")


def _of_parameters(
    network: Network, origins: Sequence[LeafSource], params: Mapping[str, Any]
) -> Iterator[Tensor]:
    # The library lists every name of every layer that it is told of.
    count = sum(len(origin.names) for origin in origins)
    names = get_tensor_name_map(network.family, min(network.layers, count))
    for origin in origins:
        leaf = np.asarray(params[origin.path])
        for index, own in zip(np.ndindex(leaf.shape[: origin.depth]), origin.names, strict=True):
            if _LEFT_OUT.fullmatch(own):
                continue
            usual = own.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
            spellings = (usual, f"model.{usual}", f"transformer.{usual}", usual.partition(".")[2])
            known = (names.get_name(x, try_suffixes=(".weight", ".bias")) for x in spellings)
            parts = _ROLE.fullmatch(next(filter(None, known), ""))
            if not parts or not _is_read(parts[2], parts[3], network):
                message = f"llama.cpp's architecture for this model has no place for `{own}`"
                raise PreskError(Code.E9005, message)
            values = _arranged(leaf[index], origin, parts[2], network)
            order = _paired(len(values), parts[2], network)
            # Gemma publishes how far each gain is from 1.
            shift = int(network.family in _GEMMAS and parts[2].endswith("norm"))
            source = (origin.path, tuple(map(int, index)))
            yield Tensor(parts[0], parts[2], int(parts[1] or 0), values, source, order, shift)


def _is_read(role: str, suffix: str, network: Network) -> bool:
    if network.family is MODEL_ARCH.BERT and role.startswith("cls"):
        return False
    return suffix == "weight" or role.endswith("norm") or role in network.biased


def _arranged(part: Array, origin: LeafSource, role: str, network: Network) -> Array:
    if part.ndim == 1:
        return part
    # GPT-2 publishes its layers' matrices as [inputs, outputs].
    is_turned = network.family is MODEL_ARCH.GPT2 and role.startswith(("attn", "ffn"))
    matrix = part.swapaxes(-1, -2) if origin.transpose != is_turned else part
    if matrix.ndim == 2:
        return matrix
    return matrix.reshape((network.width, -1) if role in _INTO_THE_STREAM else (-1, network.width))


def _paired(count: int, role: str, network: Network) -> Array | None:
    """llama.cpp's Llama turns neighbouring channels together, and the original a head's halves."""
    if network.family is not MODEL_ARCH.LLAMA or role not in ("attn_q", "attn_k"):
        return None
    half = network.settings[Keys.Attention.KEY_LENGTH] // 2
    if count != 2 * half * (network.heads if role == "attn_q" else network.key_heads):
        raise _misfit("heads")
    return np.arange(count).reshape(-1, 2, half).swapaxes(1, 2).ravel()
