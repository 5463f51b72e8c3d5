"""A new builtin breaks no program that used its name for something else."""

import numpy as np
import pytest

import presk
from presk.language.front.names import BUILTIN_NAMES

USES = {
    "a function": "fn {0}(x : ℝ) = x + 1\nfn f(x : ℝ) = {0}(x)",
    "a lambda": "fn f(x : ℝ) =\n  let {0} = λ z. z\n  {0}(x + 1)",
    "a variable": "fn f(x : ℝ) =\n  let {0} = x + 1\n  {0}",
    "a parameter": "fn f({0} : ℝ) = {0} + 1",
    "a constant": "const {0} = 1\nfn f(x : ℝ) = x + {0}",
}


@pytest.mark.parametrize("use", USES)
def test_a_name_of_the_file_hides_every_builtin(use):
    for name in BUILTIN_NAMES:
        f = presk.loads(USES[use].format(name)).compile("f", backend="kernel")
        assert f(np.float64(2)) == 3, name
