"""Random draws, in a graph that has a key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from presk.interop.importing import layout
from presk.interop.importing.graph import Kind, Node, current
from presk.interop.importing.ops.arithmetic import Operand, less, mul
from presk.interop.importing.ops.creation import full
from presk.interop.importing.ops.functions import leaky_relu
from presk.interop.importing.ops.table import aten
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType, Tensor, as_reals, solid
from presk.types.polynomial import Size

EVAL = "call `.eval()` on the model first"


def refuse_dropout(rate: float, train: bool | None = True) -> None:
    if rate and train is not False:
        raise Refusal("it drops elements at random", EVAL)


def _drawn(text: str, x: Tensor) -> Tensor:
    graph = current()
    if graph.key is None:
        raise Refusal("it draws at random", EVAL)
    keys = [Node((), (), Kind.KEY, hint="draw") for _ in range(2)]
    own, graph.key = graph.several(
        "({}, {})", graph.emit("split_key({})", graph.key, axes=()), keys
    )
    x = solid(layout.full(as_reals(x), range(x.rank)))
    return replace(x, node=graph.emit(text, own, x.node, axes=x.node.axes), dtype=DType.FLOAT)


def dropped(x: Tensor, rate: float) -> Tensor:
    if rate in (0, 1):
        return mul(x, 1 - rate)
    if current().key is None:
        refuse_dropout(rate)
    return _drawn(f"dropout({float(rate)!r}, {{}}, {{}})", x)


@aten("native_dropout")
def native_dropout(x: Tensor, rate: float, train: bool | None) -> tuple[Tensor]:
    return (x if train is False else dropped(x, rate),)


def _like(name: str, x: Tensor, dtype: DType | None = None) -> Tensor:
    return _drawn(name + "({}, like = {})", full(x.shape, 0.0) if x.value is not None else x)


def _fresh(name: str, shape: Sequence[Size], dtype: DType | None = None) -> Tensor:
    return _like(name, full(shape, 0.0))


for _theirs, _ours in (("rand", "uniform"), ("randn", "normal")):
    aten(f"{_theirs}.default")(partial(_fresh, _ours))
    aten(f"{_theirs}_like.default")(partial(_like, _ours))


@aten("bernoulli.default", "bernoulli.p")
def bernoulli(x: Tensor, share: Operand | None = None) -> Tensor:
    return less(_like("uniform", x), x if share is None else share)


@aten("rrelu_with_noise_functional")
def rrelu(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> tuple[Tensor, Tensor]:
    if training:
        raise Refusal("it draws its slopes at random", EVAL)
    return leaky_relu(x, (lower + upper) / 2), noise
