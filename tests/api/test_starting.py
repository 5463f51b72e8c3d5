"""What a first call does not pay for."""

import gc
import subprocess
import sys

import pytest

from presk.diag.collector import rare_collections

FIRST_STEP = """
import sys
from benchmarks.with_presk import arm
from benchmarks.workloads import Model
arm(Model("gpt", D=8, H=2, L=1, B=1, T=4))()
print(*{name.partition(".")[0] for name in sys.modules})
"""


def test_a_step_in_f32_loads_no_slow_library():
    done = subprocess.run([sys.executable, "-c", FIRST_STEP], capture_output=True, check=True)
    loaded = set(done.stdout.decode().split())
    slow = {"Cython", "gmpy2", "ml_dtypes", "mpmath", "pandas", "rich", "scipy", "sympy", "torch"}
    assert "numpy" in loaded and not loaded & slow


def test_the_collector_gets_its_pace_back_after_nested_stages_and_errors():
    before = gc.get_threshold()
    with pytest.raises(ZeroDivisionError), rare_collections(), rare_collections():
        assert gc.get_threshold() > before
        _ = 1 / 0
    assert gc.get_threshold() == before
