"""Scaled dot-product attention."""

from __future__ import annotations

import math

from presk.interop.importing import layout
from presk.interop.importing.graph import current
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import add, at_most, formula, greater, logical_and, mul
from presk.interop.importing.ops.draws import dropped
from presk.interop.importing.ops.products import matmul
from presk.interop.importing.ops.reductions import along
from presk.interop.importing.ops.table import aten
from presk.interop.importing.sizes import quotient
from presk.interop.importing.tensor import DType, Tensor, positions
from presk.types.polynomial import Size

_HEADS = ("batch", "heads", "seq", "hd")


def causal_mask(queries: Size, keys: Size) -> Tensor:
    return at_most(positions(keys), shapes.unsqueeze(positions(queries), 1))


def is_causal_mask(mask: Tensor) -> bool:
    """Cast to reals, it is added to the scores, and hides none."""
    is_triangle = mask.node.parts[:1] == ("causal_mask(seq: ",) and mask.dims[-2:] == ((0,), (1,))
    return is_triangle and mask.dtype is DType.BOOL


@aten("scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A query that may see no key gives zeros."""
    if enable_gqa:
        k, v = (shapes.repeat_each(x, quotient(q.shape[-3], x.shape[-3]) or 1, -3) for x in (k, v))
    mask, width = attn_mask, q.shape[-1]
    if mask is not None and mask.value == (mask.dtype is DType.BOOL):
        mask = None
    is_usual = scale is None or (
        isinstance(width, int) and math.isclose(scale, width**-0.5, rel_tol=1e-15)
    )
    is_plain = all(x.rank == len(x.node.axes) == 4 == sum(map(len, x.dims)) for x in (q, k, v))
    if mask is not None and not is_causal and is_causal_mask(mask):
        mask, is_causal = None, True
    # Otherwise the library's names would cost more words than its function saves.
    is_plain = is_plain and all(x.node.names[x.order[0]] == "batch" for x in (q, k, v))
    for x, name in zip((q, k, v), "qkv", strict=True):
        x.node.hint = x.node.hint or name
    fits = k.shape == v.shape and (q.shape == k.shape if is_causal else q.shape[:2] == k.shape[:2])
    if mask is None and is_usual and is_plain and fits and not dropout_p:
        nodes = [layout.arranged(x, _HEADS).node for x in (q, k, v)]
        text = f"nn.{'causal_' * is_causal}attention({{}}, {{}}, {{}})"
        return Tensor.plain(current().emit(text, *nodes, axes=nodes[0].axes, hint="attended"))

    usual = width**-0.5 if isinstance(width, int) and width else formula("1 / sqrt({})", width)
    factor = usual if scale is None else scale
    scores = mul(matmul(q, shapes.transpose(k, -1, -2)), factor)
    if mask is not None and mask.dtype is not DType.BOOL:
        scores, mask = add(scores, mask), greater(mask, -math.inf)
    scores.node.hint = scores.node.hint or "scores"
    if is_causal:
        mask = logical_and(causal_mask(*scores.shape[-2:]), True if mask is None else mask)
    shares = along("softmax", scores, -1, None if mask is None or mask.value else mask)
    shares.node.hint = "shares"
    return matmul(dropped(shares, dropout_p), v)
