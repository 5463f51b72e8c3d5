"""Recurrent layers, as scans."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from presk.interop.importing import layout
from presk.interop.importing.graph import Axis, Node, current
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import add
from presk.interop.importing.ops.draws import refuse_dropout
from presk.interop.importing.ops.products import linear
from presk.interop.importing.ops.table import aten
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import Tensor

# The holes are the inputs' share of the gates, the recurrent matrix, its bias, the first states
# and their length.
_RECALLED = "state · transpose({1!n})"
_SCANS = {
    "lstm": f"λ ((state, cell), heard). nn.lstm_step(cell, heard + {_RECALLED}), ({{3}}, {{4}})",
    "gru": f"λ (state, heard). nn.gru_step(state, heard, {_RECALLED} + {{2!n}}), {{3}}",
    # It resets the state before the candidate's matrix, whose rows start at the last hole.
    "gru_reset_first": (
        "λ (state, heard). nn.gru_step(state, heard + concat(axis state, "
        "state · transpose({1!n}[state: 0..2*{4}]), "
        "(state * sigmoid(heard[state: 0..{4}] + state · transpose({1!n}[state: 0..{4}])))"
        " · transpose({1!n}[state: 2*{4}..3*{4}])), zeros(like = heard)), {3}"
    ),
    "rnn_tanh": f"λ (state, heard). nn.twice(tanh(heard + {_RECALLED})), {{3}}",
    "rnn_relu": f"λ (state, heard). nn.twice(relu(heard + {_RECALLED})), {{3}}",
}


def recurrence(
    cell: str, x: Tensor, start: Sequence[Tensor], weights: Sequence[Tensor], *, backward: bool
) -> tuple[Tensor, list[Tensor]]:
    """All the states, as [seq, batch, state], and the last ones.

    The weights are the input's matrix and the state's, and then their biases, if there are any.
    """
    w_input, w_state, *biases = weights
    if w_input.node.free:
        layout.renamed(w_input, dict(zip(w_input.order, ("state", "inp"), strict=True)))
    heard = linear(x, w_input, biases[0] if biases else None)
    bias = biases[1] if biases else shapes.expand(add(0.0, 0.0), w_state.shape[:1])
    heard = heard if cell == "gru" else add(heard, bias)
    heard = layout.arranged(shapes.flip(heard, [0] * backward), ("seq", "batch", "state"))
    heard.node.hint = "inputs"
    first = [layout.arranged(state, ("batch", "state")).node for state in start]
    matrix = layout.arranged(w_state, ("state", "inp")).node
    filling = heard.node, matrix, layout.arranged(bias, ["state"]).node, *first, w_state.shape[1]
    whole = current().emit(
        f"scan(\n      axis seq,\n      {_SCANS[cell]}, {{0}}\n    )", *filling, axes=()
    )
    parts = [Node((), node.axes, hint="last") for node in first]
    parts.append(Node((), (Axis("seq", x.shape[0]), *first[0].axes), hint="states"))
    pattern = "(({}, {}), {})" if cell == "lstm" else "({}, {})"
    *last, states = map(Tensor.plain, current().several(pattern, whole, parts))
    return shapes.flip(states, [0] * backward), last


def _layers(
    cell: str,
    x: Tensor,
    start: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    refuse_dropout(dropout * (count > 1), train)
    starts, ways, each = (
        [start] if isinstance(start, Tensor) else start,
        1 + bidirectional,
        2 + 2 * has_biases,
    )
    if len(weights) != count * ways * each:
        raise Refusal("it projects its state, with `proj_size`")
    x, ends = shapes.transpose(x, 0, int(batch_first)), []
    for layer in range(count):
        outputs = []
        for k in range(layer * ways, (layer + 1) * ways):
            first, own = (
                [shapes.select(state, 0, k) for state in starts],
                weights[k * each :][:each],
            )
            states, last = recurrence(cell, x, first, own, backward=bool(k % ways))
            outputs.append(states)
            ends.append(last)
        x = shapes.concat(outputs, 2)
    return shapes.transpose(x, 0, int(batch_first)), *map(shapes.stack, zip(*ends, strict=True))


for _cell in _SCANS:
    aten(f"{_cell}.input")(partial(_layers, _cell))
