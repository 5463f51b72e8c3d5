"""A made-up profile of this machine, whose predictions do not depend on any clock."""

import json
from pathlib import Path

import pytest

import presk
from presk.analysis.lab.tune.machine import machine_name, this_machine

EXAMPLES = Path(presk.__file__).with_name("examples")


@pytest.fixture
def gemm():
    return EXAMPLES / "gemm.psk"


@pytest.fixture
def attention():
    return EXAMPLES / "attention.psk"


@pytest.fixture
def profile(tmp_path):
    """`profile(**members)` writes one. Only arithmetic costs time, at 10⁹ a second and lane."""

    def write(name="p.json", *, packed=2e10, model=(), **members):
        rates = {f"lanes{n}": 1e9 * n for n in (1, 4, 8, 16)} | {"packed": packed}
        here = this_machine(2)
        layout = {
            "lambda": 1e-6,
            "spawn": 1e-6,
            "beta_l2": 1e20,
            "beta_l3": 1e20,
            "beta_mem": 1e20,
            "pi": {f"f32+{form}+w{p}": rate for form, rate in rates.items() for p in (1, 2)},
            "rho": {f"f32+{form}+w{p}": 1e20 for form in rates for p in (1, 2)},
            "u": 0.1,
            "spearman": 1.0,
            **dict(model),
        }
        content = {
            "version": 1,
            "dtype": "f32",
            "machine": machine_name(),
            "kernels": [],
            "pi": 2e10,
            "beta": 1e10,
            "lambda": 1e-7,
            "layout": layout,
            "spearman": {"counts": 0, "work": 0, "roofline": 0},
            "machine_desc": {name: getattr(here, name) for name in here.__struct_fields__},
        }
        (tmp_path / name).write_text(json.dumps(content | members))
        return tmp_path / name

    return write
