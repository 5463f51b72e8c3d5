"""Ending a run whose numbers are no longer finite."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from presk.data.reals import convert
from presk.diag import Code, PreskError
from presk.running.call.arrays import Array
from presk.running.call.values import listed
from presk.types.formats import Format


def require_finite_step(
    step: int, loss: float, norm: float, largest_norm: float, gradient: Mapping[str, Array]
) -> None:
    """Before the update, so that the weights that are the cause can be examined."""
    if not math.isfinite(loss):
        fault = f"the loss is {loss}"
    elif norm <= largest_norm:
        return
    elif math.isfinite(norm):
        fault = f"the gradient's norm of {norm:.3g} would overflow in the update"
    elif faulty := _not_finite(gradient):
        fault = f"the gradient of {listed(faulty)} is not finite"
    else:
        fault = "the gradient's norm overflows"
    raise PreskError(
        Code.E7001,
        f"step {step}: {fault}",
        notes=[f"the update was not made, so the weights are those after step {step - 1}"],
        help="try a lower rate, a warm-up, `grad_clip` or a wider realization",
    )


def require_finite_weights(step: int, weights: Mapping[str, Array]) -> None:
    """After the last update, whose faults no next loss would show."""
    if faulty := _not_finite(weights):
        raise PreskError(
            Code.E7001,
            f"step {step}: after the update, the values of {listed(faulty)} are not finite",
            help="try a lower rate, an `eps` above 0 or a wider realization",
        )


def _not_finite(tree: Mapping[str, Array]) -> list[str]:
    def is_finite(x: Array) -> bool:
        x = np.asarray(x)
        return bool(np.isfinite(x if x.dtype.kind == "f" else convert(x, Format.F64)).all())

    return [path for path, x in tree.items() if not is_finite(x)]
