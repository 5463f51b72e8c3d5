"""AdamW as ordinary PSK-Core, so that every backend and realization treats it like any program.

The bracketing of each formula decides its bits, and `docs/training.md` states it. In the entries
`adamw.lr` and `adamw.step` the optimizer's numbers are literals. In the trainer's form they are
further parameters, so that a sweep compiles once. The literals stand where those parameters would,
and so a site has the same number in both forms.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Function, MakeRecord
from presk.core.value import Value
from presk.language.front.blocks import Optimizer
from presk.running.call.options import OPTIMIZER_STEP
from presk.running.train import rate
from presk.types import REAL, DimVar, ScalarType, TreeType, TupleType

INIT = "adamw.init"
RATE = "adamw.lr"
STEP = OPTIMIZER_STEP

NORM_FLOOR = 1e-6
RATE_NUMBERS = ("lr", "warmup")
# The further parameters of a folded update: three scalars of the step, and then these numbers.
FOLDED_SCALARS = ("alpha", "eps", "r")
FOLDED_NUMBERS = ("beta1", "beta2", "weight_decay", "grad_clip")

FormName = Literal["direct", "folded64", "folded32"]
FORM_NAMES: tuple[FormName, ...] = get_args(FormName)


@dataclass(frozen=True)
class Form:
    """All that the code of the update depends on. `undecayed` names fields of a flat tree."""

    schedule: str
    clips: bool
    undecayed: tuple[str, ...] = ()
    is_folded: bool = False

    @staticmethod
    def of(
        optimizer: Optimizer, undecayed: Collection[str] = (), name: FormName = "direct"
    ) -> Form:
        clips = optimizer.grad_clip is not None
        return Form(optimizer.schedule.kind, clips, tuple(undecayed), name != "direct")


def numbers(optimizer: Optimizer) -> dict[str, float]:
    """The values of the trainer's further parameters, in their order."""
    return {
        "lr": optimizer.lr,
        "warmup": float(optimizer.schedule.warmup),
        "beta1": optimizer.betas[0],
        "beta2": optimizer.betas[1],
        "eps": optimizer.eps,
        "weight_decay": optimizer.weight_decay,
        "grad_clip": optimizer.grad_clip or 0.0,
    }


def varying_scalars(form: FormName) -> int:
    """How many of the trainer's further parameters, from the first, change with the step."""
    return 1 if form == "direct" else len(FOLDED_SCALARS)


def literal_functions(
    tree: TreeType, dims: Sequence[DimVar], optimizer: Optimizer
) -> list[Function]:
    """`adamw.init(θ)`, `adamw.lr(t, total)` and `adamw.step(θ, s, g, t, total)`."""
    form, literals = Form.of(optimizer), numbers(optimizer)

    init = Builder()
    init.param(tree, "θ")
    moments = init.tuple(init.apply(ops.Zeros(tree)), init.apply(ops.Zeros(tree)))

    step = Builder()
    theta = step.param(tree, "θ")
    state = step.param(TupleType((tree, tree)), "s")
    gradient = step.param(tree, "g")
    time = _time(step)
    values = {name: step.constant(value) for name, value in literals.items()}
    r = step.bind(Call(RATE, label=RATE), REAL, *time, name="r")
    result = step.tuple(*_update(step, form, theta, state, gradient, time[0], r, values))
    return [
        init.finish(INIT, moments, dims),
        _rate(form, literals),
        step.finish(STEP, result, dims),
    ]


def trainer_functions(tree: TreeType, dims: Sequence[DimVar], form: Form) -> list[Function]:
    """`adamw.step(g, θ, s, t, total, *numbers) -> (θ', s', r)`, after the rate that it calls.

    The gradient comes first, because a realization can give only a first argument its own type.
    A folded update takes `α, ε̂, r, *numbers` after the moments.
    """
    step = Builder()
    gradient = step.param(tree, "g")
    theta = step.param(tree, "θ")
    state = step.param(TupleType((tree, tree)), "s")
    if form.is_folded:
        values = {
            name: step.param(ScalarType.F64, name) for name in FOLDED_SCALARS + FOLDED_NUMBERS
        }
        t, r = None, values["r"].then(ops.Real())
    else:
        t, total = _time(step)
        values = {name: step.param(ScalarType.F64, name) for name in numbers(Optimizer())}
        settings = [values[name] for name in RATE_NUMBERS]
        r = step.bind(Call(RATE, label=RATE), REAL, t, total, *settings, name="r")
    result = step.tuple(*_update(step, form, theta, state, gradient, t, r, values), r)
    return [_rate(form, {}), step.finish(STEP, result, dims)]


def _rate(form: Form, literals: Mapping[str, float]) -> Function:
    """A number that is not among the `literals` is a parameter."""
    b = Builder()
    time = _time(b)
    settings = [
        b.constant(literals[name]) if name in literals else b.param(ScalarType.F64, name)
        for name in RATE_NUMBERS
    ]
    return b.finish(RATE, rate.build(b, form.schedule, *time, *settings)[rate.RESULT])


def _time(b: Builder) -> tuple[Value, Value]:
    return b.param(ScalarType.NAT, "t"), b.param(ScalarType.NAT, "total")


def _correction(beta: Value, t: Value) -> Value:
    """1 − βᵗ, in a form that does not cancel while βᵗ is near 1."""
    half = ((t * beta.then(ops.Log())) * -0.5).then(ops.Tanh())
    return (half * 2) / (1 + half)


def _update(
    b: Builder,
    form: Form,
    theta: Value,
    state: Value,
    g: Value,
    step: Value | None,
    r: Value,
    numbers: Mapping[str, Value],
) -> tuple[Value, Value]:
    """The new parameters, and the pair of new moments. A folded update has no `step`."""
    t = None if step is None else step.then(ops.Real())
    beta1, beta2, eps, decay = (
        numbers[name].then(ops.Real()) for name in ("beta1", "beta2", "eps", "weight_decay")
    )
    if form.clips:
        norm = g.then(ops.SumSquares(binary64=True, root=True))
        g = g * (numbers["grad_clip"].then(ops.Real()) / (norm + NORM_FLOOR)).then(ops.Min(), 1)
    m, v = b.unpack(state)
    m = m * beta1 + g * (1 - beta1)
    v = v * beta2 + (g * g) * (1 - beta2)
    if t is None:
        alpha = numbers["alpha"].then(ops.Real())
    else:
        c1, c2 = _correction(beta1, t), _correction(beta2, t)

    def moved(theta: Value, m: Value, v: Value, *, decays: bool) -> Value:
        if t is None:
            change = (m / (v.then(ops.Sqrt()) + eps)) * alpha
            return theta - (change + (theta * decay) * r if decays else change)
        direction = (m / c1) / ((v / c2).then(ops.Sqrt()) + eps)
        return theta - (direction + theta * decay if decays else direction) * r

    if not form.undecayed:
        return moved(theta, m, v, decays=True), b.tuple(m, v)
    assert isinstance(theta.type, TreeType)
    fields = [
        moved(*(b.field(tree, path) for tree in (theta, m, v)), decays=path not in form.undecayed)
        for path, _ in theta.type.fields
    ]
    return b.bind(MakeRecord(), theta.type, *fields), b.tuple(m, v)
