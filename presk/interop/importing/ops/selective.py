"""The recurrence of a selective state-space layer (Gu and Dao, 2023)."""

from __future__ import annotations

from presk.interop.importing import layout
from presk.interop.importing.graph import Axis, Node, current
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.table import aten
from presk.interop.importing.tensor import Tensor, literal

_OUTER = "ein[batch, channel, state]"
_SCAN = f"""scan(
      axis seq,
      λ (state, (heard, Δ, Into, Out)).
        let cell = exp({_OUTER}(Δ * {{0!n}})) * state + {_OUTER}(Δ * heard * Into)
        (cell, ein[batch, channel](cell * Out)),
      {{1}}, ({{2}}, {{3}}, {{4}}, {{5}})
    )"""


@aten("presk.selective_scan")
def selective_scan(x: Tensor, pace: Tensor, rate: Tensor, into: Tensor, out: Tensor) -> Tensor:
    """yₜ = outₜ·hₜ, where hₜ = exp(paceₜ rate) hₜ₋₁ + paceₜ xₜ intoₜ. Time comes last."""
    steps = [
        layout.arranged(shapes.moved(own, -1, 1), ("batch", "seq", name)).node
        for own, name in ((x, "channel"), (pace, "channel"), (into, "state"), (out, "state"))
    ]
    start = layout.arranged(literal(0.0, [x.shape[0], *rate.shape]), ("batch", "channel", "state"))
    rates = layout.arranged(rate, ("channel", "state")).node
    rates.hint = "rates"
    whole = current().emit(_SCAN, rates, start.node, *steps, axes=())
    axes = Axis("seq", x.shape[2]), *start.node.axes[:2]
    parts = Node((), start.node.axes, hint="last"), Node((), axes, hint="scanned")
    return shapes.moved(Tensor.plain(current().several("({}, {})", whole, parts)[1]), 0, -1)
