"""The type of each tensor in a file of some mix, as llama.cpp chooses it with an importance matrix.

So a file has the size and the speed of llama.cpp's own of that name, but for one kind of head.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from presk.interop.export.gguf.architectures import Network
from presk.interop.export.gguf.blocks import BLOCKS
from presk.interop.export.gguf.names import MIXES
from presk.interop.export.gguf.tensors import Tensor

# What stands in where a row is no multiple of 256.
_OF_SMALL_BLOCKS = {
    "IQ4_XS": "IQ4_NL",
    "Q2_K": "Q4_0",
    "Q3_K": "Q4_0",
    "Q4_K": "Q5_0",
    "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
}
_UNROUNDED = ("position_embd", "token_types")


def types_of(
    tensors: Sequence[Tensor], mix: str, network: Network, is_drowned: Callable[[Tensor], bool]
) -> dict[str, str]:
    """A head that `is_drowned` takes the next smaller type with blocks of 32."""
    by_role = {tensor.role: tensor for tensor in tensors}
    # Without a head of its own, the model scores with its token table.
    head = by_role.get("output") or by_role["token_embd"]
    types = {x.name: type_of(x, mix, network, is_head=x is head) for x in tensors}
    if types[head.name] == "Q6_K" and network.is_causal and is_drowned(head):
        types[head.name] = "Q5_1"
    return types


def type_of(tensor: Tensor, mix: str, network: Network, *, is_head: bool) -> str:
    if len(tensor.shape) < 2 or tensor.role in _UNROUNDED:
        return "F32"
    if (usual := MIXES[mix]) not in BLOCKS:
        return usual
    inputs = tensor.shape[1]
    if is_head:
        wanted = "Q8_0" if usual == "Q8_0" or inputs % BLOCKS[usual].size else "Q6_K"
    else:
        wanted = _exceptions(tensor.role, tensor.layer, network).get(mix) or usual
    fitting = (x for x in (wanted, _OF_SMALL_BLOCKS.get(wanted)) if x)
    return next((x for x in fitting if inputs % BLOCKS[x].size == 0), "F16")


def _exceptions(role: str, layer: int, network: Network) -> dict[str, str | None]:
    """By mix, the wider type that a matrix of this role takes."""

    def when(holds: bool, name: str) -> str | None:
        return name if holds else None

    eighth, shares = network.layers // 8, network.heads // network.key_heads >= 4
    is_early, is_late = layer < eighth, layer >= 7 * network.layers // 8
    favoured = when(is_early or is_late or (layer - eighth) % 3 == 2, "Q6_K")
    common = {"Q3_K_L": "Q5_K", "Q4_K_M": favoured, "Q5_K_M": favoured, "Q2_K": "Q3_K"}
    match role:
        case "attn_v" | "attn_qkv":
            return common | {
                "Q2_K": "Q4_K" if shares else "Q3_K",
                "Q3_K_M": "Q5_K" if layer < 2 else "Q4_K",
                "Q4_K_S": when(layer < 4, "Q5_K"),
                "IQ4_NL": when(shares, "Q5_K"),
                "IQ4_XS": when(shares, "Q5_K"),
            }
        case "ffn_down":
            return common | {
                "Q3_K_M": "Q5_K" if layer < network.layers // 16 else "Q4_K",
                "Q4_K_S": when(is_early, "Q5_K"),
                "Q4_0": when(is_early, "Q4_1"),
                "Q5_0": when(is_early, "Q5_1"),
            }
        case "attn_output":
            return {"Q2_K": "Q3_K", "Q3_K_M": "Q4_K", "Q3_K_L": "Q5_K"}
    return {}
