"""What to write for the names that people bring from other libraries. A field starts with a dot."""

_ADVICE = {
    "silu swish": "write `x * sigmoid(x)`",
    "leaky_relu": "write `max(x, 0.01 * x)`",
    "logsigmoid log_sigmoid": "write `-softplus(-x)`",
    "logaddexp": "write `logsumexp(axis pair, [pair: x, y])`",
    "atan arctan": "write `atan2(x, 1)`",
    "var std": "the variance is `mean(axis a, (x - mean(axis a, x))^2)`",
    "layer_norm layernorm norm": 'with `import "std/nn.psk" as nn`, use `nn.LayerNorm{D}`',
    "pow square": "write `x^2`, or `x ^ 1.5`",
    "rsqrt": "write `1 / sqrt(x)`",
    "clip": "write `clamp(x, lo, hi)`",
    "pi π": "write `3.141592653589793`",
    "inf": "write `1e999`",
    "permute swapaxes .T": "write `transpose(x)`, or `ein[j, i](x)` for any order of the axes",
    "einsum": "write `ein[i, j](a * b)`, which sums over the other axes",
    "dot": "write `a · b`, or `a @ b`",
    "reshape flatten .reshape": "`split` makes two axes of one, and `merge` one of two",
    ".shape": "lengths are part of the type, which `presk check --summary` prints",
    "cat concatenate": "write `concat(axis a, x, y)`",
    "gather": "`take(x, i, …)` reads elements, and `embed(table, i)` rows",
    "arange range": "write `positions(a: n)`, and `real(…)` around it for reals",
    "zeros_like": "write `zeros(like = x)`",
    "ones_like": "write `ones(like = x)`",
    "full_like": "write `full(2, like = x)`",
    "randn randn_like": "write `normal(k, like = x)`",
    "rand rand_like": "write `uniform(k, like = x)`",
    "detach stop_gradient .detach": "write `stop_grad(x)`",
    "conv conv1d": 'with `import "std/nn.psk" as nn`, use `nn.Conv1d{In, Out, K}` or `nn.Conv2d`',
}

RECIPES = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
