"""What to write for the names that people bring from other libraries. A field starts with a dot."""

_ADVICE = {
    "silu swish": "write `x * sigmoid(x)`",
    "softplus": "with `let e = exp(min(-x, x))`, "
    "write `max(x, 0) + log(1 + e) + (e - ((1 + e) - 1)) / (1 + e)`",
    "leaky_relu": "write `max(x, 0.01 * x)`",
    "log_softmax": "with `let z = x - maximum(axis a, x)`, write `z - log(sum(axis a, exp(z)))`; "
    "a loss is `cross_entropy(scores, labels)`",
    "logsumexp": "with `let m = maximum(axis a, x)`, write `m + log(sum(axis a, exp(x - m)))`",
    "var std": "the variance is `mean(axis a, (x - mean(axis a, x))^2)`",
    "layer_norm layernorm rms_norm norm": "write it with `mean(axis a, …)` and `sqrt`",
    "pow square": "write `x^2`, or `exp(p * log(x))` for a real power",
    "rsqrt": "write `1 / sqrt(x)`",
    "sign": "write `where(x < 0, -1, where(x > 0, 1, 0))`",
    "clip": "write `clamp(x, lo, hi)`",
    "pi π": "write `3.141592653589793`",
    "inf": "write `1e999`",
    "transpose permute .T": "`ein` with one operand reorders its axes: `ein[j, i](x)`",
    "einsum": "write `ein[i, j](a * b)`, which sums over the other axes",
    "dot": "write `a · b`, or `a @ b`",
    "reshape flatten .reshape": "`split` makes two axes of one, and `merge` one of two",
    ".shape": "lengths are part of the type, which `presk check --summary` prints",
    "cat concatenate": "write `concat(axis a, x, y)`",
    "gather": "`take(x, i, …)` reads elements, and `embed(table, i)` rows",
    "arange range": "write `positions(a: n)`, and `real(…)` around it for reals",
    "zeros zeros_like ones ones_like": "`0 * x^0` and `x^0` are zeros and ones of the shape of `x`",
    "normal randn uniform rand": "pass noise as an argument; only `sample` and `dropout` draw",
    "detach stop_gradient .detach": "write `stop_grad(x)`",
    "conv conv1d conv2d": "a convolution is an `ein` of `windows(axis a, w: k, x)` and its weights",
}

RECIPES = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
