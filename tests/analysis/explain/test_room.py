"""A run that would not fit is refused before it allocates anything large."""

import tracemalloc

import numpy as np
import pytest

import presk
from presk.backends.cpu.native import usable_cores
from presk.data import room
from presk.diag.quantities import amount
from presk.interop.export.c.text import SOURCES
from tests.support.c_export import run
from tests.support.models import EXAMPLES, windows

MB = 10**6
OUTER = "fn outer{N : dim}(x : ℝ[a: N], y : ℝ[b: N]) -> ℝ[a: N, b: N] = ein[a, b](x * y)"


@pytest.fixture
def small_machine(monkeypatch):
    """It has 30 MB free, and the test fails if it ever holds more."""
    monkeypatch.setattr(room, "free_bytes", lambda: 30 * MB)
    tracemalloc.start()
    yield
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < 30 * MB


@pytest.mark.parametrize(("backend", "need"), [("kernel", "256"), ("native", r"1\d\d")])
def test_a_call_is_refused_with_its_figures(small_machine, backend, need):
    fn = presk.loads(OUTER).compile("outer", backend=backend)
    with pytest.raises(presk.PreskError, match=f"N=4000 need {need},.*30 MB are free") as refusal:
        fn(np.ones(4000), np.ones(4000))
    assert "the result: 128 MB" in str(refusal.value)
    assert fn(np.ones(3), np.ones(3)).sum() == 9


def test_a_result_in_recycled_memory_needs_no_room(monkeypatch):
    double = presk.loads("fn f(x : ℝ[5000000]) = 2 * x").compile("f", realize="f32", threads=1)
    x = np.ones(5_000_000, np.float32)
    double(x)
    monkeypatch.setattr(room, "free_bytes", lambda: 0)
    held = double(x)
    with pytest.raises(presk.PreskError, match="20,000,000 bytes"):
        double(x)
    assert held[-1] == 2


def test_run_is_refused_before_its_inputs_are_made(small_machine, cli):
    flags = ["--dim", "B=1", "--dim", "T=4", "--backend", "native"]
    result = cli("run", EXAMPLES / "gpt.psk", "--entry", "logits", *flags)
    assert result.exit_code == 1
    assert "the arguments: 86.2 MB" in result.stderr
    assert "--realize f32" in result.stderr


def test_a_trainer_is_refused_before_its_weights_are_made(small_machine):
    prog = presk.load(EXAMPLES / "gpt.psk")
    with pytest.raises(presk.PreskError, match='remat="recompute"') as refusal:
        prog.trainer(objective="loss", data=windows(2, 4, 92), batch=2, realize="f32")
    assert "the moments: 86.2 MB" in str(refusal.value)


def test_serving_is_refused_before_its_weights_are_read(small_machine):
    prog = presk.load(EXAMPLES / "serve_gpt.psk")
    with pytest.raises(presk.PreskError, match="30 MB are free"):
        prog.generate("absent.psk.d", [1, 2], realize="f32")


@pytest.mark.parametrize(
    ("membership", "root", "limit", "usage", "cached"),
    [
        ("0::/job/task", "", "memory.max", "memory.current", "inactive_file"),
        (
            "3:cpu:/\n2:memory:/job/task",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_the_tightest_control_group_limits_what_is_free(
    tmp_path, monkeypatch, membership, root, limit, usage, cached
):
    for group, most in (("job", "9000"), ("job/task", "max")):
        folder = tmp_path / root / group
        folder.mkdir(parents=True)
        (folder / limit).write_text(f"{most}\n")
        (folder / usage).write_text("5000\n")
        (folder / "memory.stat").write_text(f"anon 4700\n{cached} 300\n")
    (tmp_path / "membership").write_text(f"{membership}\n")
    monkeypatch.setattr(room, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(room, "GROUPS", tmp_path)
    assert room.free_bytes() == 9000 - 5000 + 300


V1 = "3:cpu,cpuacct:/job/task\n2:cpuset:/\n0::/"
PERIODS = {f"cpu/{group}/cpu.cfs_period_us": 50000 for group in (".", "job", "job/task")}
QUOTAS = [
    ("0::/job/task", {"job/cpu.max": "250000 100000", "job/task/cpu.max": "max 100000"}, 3),
    ("0::/job/task", {"job/cpu.max": "400000 100000", "job/task/cpu.max": "1000 100000"}, 1),
    ("0::/hidden", {"cpu.max": "200000 100000"}, 2),
    ("0::/", {"cpu.max": "max 100000"}, 64),
    (V1, {"cpu/job/cpu.cfs_quota_us": 200000, "cpu/job/task/cpu.cfs_quota_us": -1, **PERIODS}, 4),
    (V1, {"cpu/cpu.cfs_quota_us": -1, **PERIODS}, 64),
]


@pytest.mark.parametrize(("membership", "files", "cores"), QUOTAS)
def test_the_tightest_quota_limits_the_threads(tmp_path, monkeypatch, membership, files, cores):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(room, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(room, "GROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)))
    assert usable_cores() == cores

    places = ['-DPRESK_MEMBERSHIP="membership"', '-DPRESK_GROUPS="."', "-DPRESK_MAX_THREADS=64"]
    headers = ["-include", "stdio.h", "-include", "string.h", "-include", SOURCES / "quota.c"]
    (tmp_path / "t.c").write_text("int main(void) { return core_quota(); }\n")
    run("cc", *places, *headers, "t.c", cwd=tmp_path)
    run("./a.out", cwd=tmp_path, code=cores)


def test_amounts_have_three_digits():
    counts = [0, 999, 1000, 999_499, 999_500, 43_124_736]
    assert [amount(x) for x in counts] == ["0 B", "999 B", "1 kB", "999 kB", "1 MB", "43.1 MB"]
