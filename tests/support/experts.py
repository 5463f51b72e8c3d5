"""Products with gathered matrices, and their plain meaning."""

from unittest import mock

import numpy as np

import presk
from presk.lowering.schedule import materialize

DIMS = "dim T\ndim E\ndim D\ndim F\n"
# The types of x and w, and what is summed. The index is always idx[E][t: T, k: 2].
FORMS = {
    "up": ("t: T, d: D", "e: E, d: D, f: F", "t, k, f"),
    "down": ("k: 2, t: T, f: F", "d: D, e: E, f: F", "d, t"),
    "heads": ("t: T, h: 2, d: D", "e: E, h: 2, d: D, f: F", "t, h, k, f"),
}


def program(form):
    x, w, kept = FORMS[form]
    return presk.loads(f"""{DIMS}
fn f(x : ℝ[{x}], w : ℝ[{w}], i : idx[E][t: T, k: 2]) =
  sum(sin(ein[{kept}](x * gather(axis e, w, i))))""")


def results(form, dims, **how):
    """The value and both gradients, as bytes. One matrix is never chosen, and one by most rows."""
    f = program(form).compile("f", dims=dims, **{"realize": "f32"} | how)
    x, w, i = f.inputs().values()
    i = np.where((i == 1) | (np.arange(len(i))[:, None] % 3 == 0), 0, i)
    value, gradients = f.value_and_grad(x, w, i, wrt=(0, 1))
    return [np.asarray(each).tobytes() for each in (value, *gradients)]


def plain(form, dims, **how):
    """With a copy of each gathered matrix and of its gradient, on the kernel interpreter."""
    with mock.patch.object(materialize, "chosen_matrices", return_value=[]):
        return results(form, dims, **{"backend": "kernel", "merge": False} | how)
