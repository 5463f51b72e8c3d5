"""The build cache: what is a miss, what is not, and what it survives."""

import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import presk
from cython_kernels.host import VARIANTS
from presk.backends.cpu import cache, eviction, toolchain
from tests.support.models import EXAMPLES, TINY_GPT, random_params, windows
from tests.support.refusals import refused
from tests.support.tools import need

ROOT = Path(presk.__file__).parent.parent
SOURCE = (
    'import "scale.psk" as s\nfn f{N : dim}(θ : params s.Scale, x : ℝ[N]) = s.Scale.apply(θ, x)'
)
SCALE = "const K = 3\nmodule Scale {\n  fn apply(x : ℝ[...]) -> ℝ[...] = sin(x) * real(K)\n}"
X = np.linspace(0, 1, 5)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty cache, in a process that has loaded nothing, beside a program and its import."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRESK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setattr(cache, "_loaded", {})
    Path("a.psk").write_text(SOURCE, encoding="utf-8")
    Path("scale.psk").write_text(SCALE, encoding="utf-8")
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def builds(monkeypatch):
    """The modules that were built."""
    built, build = [], toolchain.Toolchain.build

    def counted(tools, sources):
        built.append(sources)
        return build(tools, sources)

    monkeypatch.setattr(toolchain.Toolchain, "build", counted)
    return built


def run(backend="native", **consts):
    return presk.load("a.psk", consts=consts).compile("f", backend=backend)({}, X)


def command():
    words = ["run", "a.psk", "--entry", "f", "--dim", "N=5", "--digits", "17", "--backend"]
    return [sys.executable, "-m", "presk", *words]


def printed(backend="native"):
    return subprocess.run([*command(), backend], capture_output=True, check=True).stdout


def test_a_warm_cache_builds_nothing_and_gives_the_same_bytes(builds, home):
    cold = run()
    cache._loaded.clear()
    for path in [*home.iterdir(), *Path().glob("*.psk")]:
        os.utime(path, (0, 0))
    assert run().tobytes() == cold.tobytes() == run("kernel").tobytes()
    assert len(builds) == 1


def test_another_import_or_constant_is_a_miss(builds):
    np.testing.assert_allclose(run(), 3 * np.sin(X))
    np.testing.assert_allclose(run(K=5), 5 * np.sin(X))
    stamp = Path("scale.psk").stat().st_mtime_ns
    Path("scale.psk").write_text(SCALE.replace("sin", "cos"), encoding="utf-8")
    os.utime("scale.psk", ns=(stamp, stamp))
    np.testing.assert_allclose(run(), 3 * np.cos(X))
    assert len(builds) == 3


def test_another_compiler_flag_or_instruction_set_is_a_miss(builds, monkeypatch):
    results = [run()]
    monkeypatch.setenv("PRESK_CFLAGS", "-O1")
    results += [run()]
    for variant in VARIANTS[1:]:
        monkeypatch.setenv("PRESK_ISA", variant)
        results += [run()]
    results += [run("llvm")]
    # Where the default compiler is clang, the last one is rightly a hit.
    same = toolchain.toolchain(clang=True) == toolchain.toolchain(clang=False)
    assert len(builds) == len(results) - same
    assert len({result.tobytes() for result in results}) == 1


def test_the_key_holds_what_a_command_resolves_to(tmp_path, monkeypatch):
    """The same command on another processor, or after an upgrade, defines other macros."""
    real = " ".join(toolchain.toolchain(clang=False).command)
    wrapper = tmp_path / "cc"
    monkeypatch.setenv("CC", str(wrapper))
    found = []
    for feature in ("OLD", "NEW"):
        wrapper.write_text(f'#!/bin/sh\nexec {real} -D__{feature}__ "$@"\n')
        wrapper.chmod(0o755)
        toolchain._toolchain.cache_clear()
        found.append(toolchain.toolchain(clang=False))
    assert found[0].command == found[1].command
    assert found[0].identity != found[1].identity


def test_a_new_batch_size_or_length_compiles_nothing(builds):
    def loss(batch, length):
        program = presk.load(EXAMPLES / "gpt.psk", consts=TINY_GPT)
        fn = program.compile("loss", {"B": batch, "T": length}, "f32")
        return fn.value_and_grad(random_params(program, "GPT"), windows(batch, length, 11))[0]

    assert len({float(loss(*sizes)) for sizes in [(2, 8), (1, 1), (17, 3), (200, 7)]}) == 4
    assert len(builds) == 1


@pytest.mark.parametrize("threads", [1, 3])
def test_a_compiler_for_each_thread_makes_one_module(builds, home, threads):
    program = presk.load(EXAMPLES / "gpt.psk", consts=TINY_GPT)
    args = random_params(program, "GPT"), windows(2, 8, 11)
    native = program.compile("loss", threads=threads)(*args)
    assert native.tobytes() == program.compile("loss", backend="kernel")(*args).tobytes()
    assert [len(sources) for sources in builds] == [threads]
    assert len(list(home.glob("*.so"))) == 1


def test_eight_processes_share_an_empty_cache(home):
    processes = [subprocess.Popen([*command(), "native"], stdout=subprocess.PIPE) for _ in range(8)]
    outputs = {process.communicate()[0] for process in processes}
    assert [process.returncode for process in processes] == [0] * 8
    assert outputs == {printed("kernel")}
    assert {path.suffix for path in home.iterdir()} == {".kernel", ".so"}


@pytest.mark.parametrize("suffix", [".so", ".kernel"])
def test_a_truncated_entry_is_built_again(home, suffix):
    expected = printed()
    for path in home.glob(f"*{suffix}"):
        os.truncate(path, path.stat().st_size // 2)
    assert printed() == expected


def test_a_home_that_cannot_be_written_gives_a_temporary_cache(tmp_path, monkeypatch):
    """Below a plain file not even the superuser can write."""
    monkeypatch.delenv("PRESK_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "a.psk" / "home"))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    assert printed() == printed("kernel")
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(
    ("backend", "words"), [("native", "install gcc"), ("llvm", "install clang")]
)
def test_with_no_compiler_the_message_says_what_to_install(backend, words, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name, path=None: None)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for setting in ("CC", "PRESK_CLANG"):
        monkeypatch.delenv(setting, raising=False)
    with refused(None, words):
        run(backend)
    np.testing.assert_allclose(run("kernel"), 3 * np.sin(X))


@pytest.mark.parametrize("variant", dict.fromkeys([VARIANTS[0], VARIANTS[-1]]))
def test_with_no_system_compiler_the_packaged_one_gives_the_same_bytes(variant, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name, path=None: None)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PRESK_ISA", variant)
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert "ziglang" in toolchain.toolchain(clang=False).command[0]
    assert run().tobytes() == run("kernel").tobytes()


def test_the_compiler_beside_python_is_found_when_its_environment_is_not_active(monkeypatch):
    Path("bin").mkdir()
    Path("bin/cc").symlink_to(toolchain.toolchain(clang=False).compiler[0])
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "nowhere")
    monkeypatch.setattr(sys, "executable", str(Path("bin/python").absolute()))
    assert toolchain._compiler(False) == (str(Path("bin/cc").absolute()),)


def test_a_user_without_a_home_leaves_no_folder_behind(monkeypatch, cli):
    for name in ("PRESK_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert "there is no home folder" in cli("cache").stderr
    assert sorted(os.listdir()) == ["a.psk", "scale.psk"]


def test_a_call_survives_the_cache_being_removed_while_it_builds(home, monkeypatch):
    store = cache._store

    def store_and_lose(*args):
        path = store(*args)
        shutil.rmtree(home)
        return path

    monkeypatch.setattr(cache, "_store", store_and_lose)
    assert run().tobytes() == run("kernel").tobytes()


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("CC", "no-such-compiler", "was not found"),
        ("PRESK_CFLAGS", "-ffast-math", "fast math"),
        ("PRESK_CFLAGS", "-ffinite-math-only", "fast math"),
        ("PRESK_CFLAGS", "-freciprocal-math", "fast math"),
        ("CC", "cc -freciprocal-math", "fast math"),
        ("CC", "clang -ffast-math -fno-finite-math-only", "fast math"),
        ("CC", "clang -fno-honor-nans", "fast math"),
        ("CC", "clang -fapprox-func", "fast math"),
        ("CC", "gcc -fsingle-precision-constant", "fast math"),
        ("PRESK_CFLAGS", "-D__FLT_EVAL_METHOD__=2", "excess precision"),
        ("PRESK_CFLAGS", "--no-such-flag", "no-such-flag"),
        ("PRESK_CFLAGS", "'-O2", "PRESK_CFLAGS"),
        ("PRESK_ISA", "z80", "this machine runs"),
    ],
)
def test_a_bad_setting_is_named(setting, value, words, monkeypatch):
    need(value.split()[0])
    monkeypatch.setenv(setting, value)
    with refused(None, words):
        run()


def test_flags_that_a_wrapper_adds_are_refused_too(tmp_path, monkeypatch):
    need("clang")
    (compiler := tmp_path / "cc").write_text('#!/bin/sh\nexec clang "$@" -fno-signed-zeros\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    with refused(None, "fast math"):
        run()


def test_the_modules_longest_unused_make_way(home, builds, monkeypatch):
    def call(name):
        cache._loaded.clear()
        return presk.loads(f"fn f(x : ℝ[5]) = {name}(x)").compile("f")(X)

    for name in ("sin", "cos"):
        call(name)
    for module in home.glob("*.so"):
        os.utime(module, (0, 0))
    call("sin")
    size = max(module.stat().st_size for module in home.glob("*.so"))
    monkeypatch.setattr(eviction, "limit", lambda: 2.8 * size)
    call("exp")
    assert len(list(home.glob("*.so"))) == len(list(home.glob("*.kernel"))) == 2
    call("sin")
    assert len(builds) == 3
    assert np.allclose(call("cos"), np.cos(X)) and len(builds) == 4


def test_clearing_removes_only_what_was_built(home, cli, monkeypatch):
    presk.loads("fn f(x : ℝ[5]) = -x").compile("f")(X)
    (home / "mine.so").write_text("kept")
    assert ": 1 kernel, " in cli("cache").stdout
    assert ": 0 kernels, " in cli("cache", "--clear").stdout
    assert [path.name for path in home.iterdir()] == ["mine.so"]
    monkeypatch.setenv("PRESK_CACHE_MB", "lots")
    assert "`PRESK_CACHE_MB` is `lots`" in cli("cache").stderr
