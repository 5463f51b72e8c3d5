"""NVRTC builds the kernels with no GPU, and their PTX holds only correctly rounded arithmetic."""

import re

import pytest

import presk
from presk.api.stages import dump
from presk.backends.cuda import modules
from presk.backends.cuda.source import module_text
from tests.support.gpu.audit import Audit, loose
from tests.support.gpu.programs import texts_of
from tests.support.models import EXAMPLES
from tests.support.random_programs.case import case_of
from tests.support.random_programs.program import SUITE

pytest.importorskip("cuda.bindings")
PRODUCT_AND_SUM = "fn f(x : ℝ[8], y : ℝ[8], z : ℝ[8]) = x * y + z / sqrt(y) + x"


def module_of(program, entry, realize, **dims):
    return dump(program, "kernel", entry=entry, dims=dims, realize=realize, device="cuda")


@pytest.mark.parametrize(("architecture", "realize"), [(80, "bf16"), (90, "f32")])
def test_a_gradient_builds_strictly_and_spills_nothing(architecture, realize):
    program = presk.load(EXAMPLES / "gpt.psk", {"L": 1})
    built = modules.build(module_of(program, "loss_grad", realize, B=16, T=256), architecture)
    assert built.cubin.startswith(b"\x7fELF") and f".target sm_{architecture}" in built.ptx
    assert "fma.rn.f32" in built.ptx and not loose(built.ptx)
    assert set(re.findall(r"(\d+) bytes spill", built.log)) == {"0"}


def test_random_programs_build_strictly():
    cases = map(case_of, SUITE[:25])
    texts = [text for case in cases for text in texts_of(case.pipeline("native", gpu=0), case.dims)]
    assert not loose(modules.build(module_text(texts), 90).ptx)


# The square root is an intrinsic, which no flag relaxes.
@pytest.mark.parametrize("flag", ["--fmad=false", "--ftz=false", "--prec-div=true"])
def test_the_audit_notices_each_relaxed_flag(monkeypatch, flag):
    name, value = flag.split("=")
    relaxed = f"{name}={'false' if value == 'true' else 'true'}"
    monkeypatch.setattr(modules, "FLAGS", [relaxed if x == flag else x for x in modules.FLAGS])
    assert loose(modules.build(module_of(presk.loads(PRODUCT_AND_SUM), "f", "f32"), 90).ptx)


def test_the_audit_notices_an_atomic_sum_and_what_only_the_host_compiles():
    kernel = 'extern "C" __global__ void sum(float *x) { %s; }'
    with pytest.raises(AssertionError):
        Audit().check({kernel % "atomicAdd(x, 1.0f)"})
    with pytest.raises(presk.PreskError, match="NVRTC cannot build"):
        Audit().check({kernel % "*x = __builtin_nextafterf(*x, 0)"})


def test_a_cubin_is_built_once_and_again_if_damaged(monkeypatch, tmp_path):
    monkeypatch.setattr(modules, "kernel_folder", lambda: tmp_path)
    source, builds, build = module_of(presk.loads(PRODUCT_AND_SUM), "f", "f32"), [], modules.build
    monkeypatch.setattr(modules, "build", lambda *args: builds.append(1) or build(*args))
    first = modules.cubin_of(source, 90)
    assert (modules.cubin_of(source, 90), len(builds)) == (first, 1)
    (kept,) = tmp_path.glob("*.cubin")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert (modules.cubin_of(source, 90), len(builds)) == (first, 2)
    assert modules.cubin_of(source, 80) != first
