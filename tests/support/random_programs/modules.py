"""Steps that use buffers, real constants, the standard library and a lambda's `let`s."""

from tests.support.random_programs.body import require
from tests.support.random_programs.shapes import Real, symbols, visible

IMPORT = 'import "std/nn.psk" as nn'


def buffered(body, x):
    """Training reads the buffer only to update it, since its gradient is no difference quotient."""
    require(body.members is not None and x.shape == visible(x.shape) and not symbols([x.type]))
    name, names = body.draft.name("b"), ", ".join(axis.name for axis in x.shape)
    init = body.pick(["ones", f"kaiming_normal(fan_in = ({names}))", "normal(std = 1 / sqrt(3))"])
    body.members.append(f"buffer {name} : {Real(x.shape)} init = {init}")
    body.draft.sizes[name] = 1.0
    for _ in range(body.pick([1, 1, 2])):
        body.lines.append(f"update {name} = {name} + 0.25 * (sin({x}) - {name})")
    return body.let(f"where(training, tanh({x}), {x} * {name})", x.shape)


def from_library(body, x):
    if IMPORT not in body.draft.declarations:
        body.draft.declarations.append(IMPORT)
    has_row = any(axis.count for axis in visible(x.shape)[-1:])
    name = body.pick(["silu", "gelu_tanh", "mish", *["rms_norm"] * has_row])
    eps = ", 0.5" * (name == "rms_norm")
    return body.let(f"nn.{name}({x}{eps})", x.shape, max(x.size, 2.0))


def scaled_in_lambda(body, x):
    constant, parameter, inner = map(body.draft.name, ("C", "p", "v"))
    value = body.pick(["1e-1", "-1 / sqrt(2)", "log(2.0)^2"])
    body.draft.declarations.append(f"const {constant} = {value}")
    lines = f"let {inner} = sin({parameter})\n  {inner} * {constant} + {parameter}"
    return body.let(f"(λ {parameter}. {lines})({x})", x.shape, x.size + 1)
