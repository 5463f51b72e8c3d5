"""No command or function writes over one of its inputs, or makes a file from an empty one."""

import os
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import presk
from tests.support.refusals import refused
from tests.support.reordered import WEIGHTS, write_both, write_mixed

CALIBRATE = "calibrate --precision main.psk --entry f --weights w.psk.d --data x.psk.d"
MODEL = "--program first.psk --model M"
MAIN = """import "first.psk" as lib
dim B
fn f(θ : params lib.M, x : ℝ[batch: B, 2]) -> ℝ[batch: B] = lib.M.apply(θ, x)
"""
SWEEP = "autotune gemm.psk --entry f --realize f32 --space small --random 1 --repeat 1 --out sweep"


@pytest.fixture(autouse=True)
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = presk.load(write_both(tmp_path)[0])
    program.write_params("M", WEIGHTS, "w.psk.d")
    write_mixed("w.safetensors")
    Path("main.psk").write_text(MAIN, "utf-8")
    Path("text.txt").write_text("0 1 0 1")
    Path("vocab.json").write_text('[" ", "0", "1"]')
    Path("map.json").write_text("{}")
    return program


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def spellings(name):
    Path("link").symlink_to(name)
    os.link(name, "hard")
    Path("here").symlink_to(".")
    return [name, f"./here/{name}", os.path.abspath(name), "link", "hard"]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((CALIBRATE, x) for x in ("main.psk", "first.psk", "w.psk.d")),
        ("data chars text.txt", "text.txt"),
        ("data encode text.txt --vocab vocab.json", "vocab.json"),
        ("data lm-windows text.txt --vocab 2 --seq 1", "text.txt"),
        ("data pack text.txt --type Real[4]", "text.txt"),
        ("data export x.psk.d", "x.psk.d"),
        (f"data export w.psk.d {MODEL} --like w.safetensors", "w.safetensors"),
        (f"data import w.safetensors {MODEL}", "w.safetensors"),
        (f"data import w.safetensors {MODEL} --map map.json", "map.json"),
        ("data pack table.csv --type Real[2]", "table.csv"),
    ],
)
def test_a_command_spares_its_input_under_any_name(cli, line, name):
    Path("table.csv").write_text("a,b\n1.5,2\n3,0.5\n")
    outputs = spellings(name)
    before = contents()
    for output in outputs:
        result = cli(*line.split(), "--out", output)
        assert result.exit_code == 1 and "it is an input" in result.stderr, result.stderr
        assert contents() == before
    assert [cli(*line.split(), "--out", "other").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("name", ["main.psk", "first.psk", "w.psk.d", "x.psk.d"])
def test_a_command_refuses_before_its_work(cli, monkeypatch, name):
    monkeypatch.setattr("presk.api.precision.record", lambda *_: pytest.fail("the work began"))
    result = cli(*CALIBRATE.split(), "--out", name)
    assert result.exit_code == 1 and f"{name}: it is an input" in result.stderr, result.stderr


@pytest.mark.parametrize("name", ["main.psk", "first.psk", "x.psk.d", "map.json"])
def test_python_writes_no_weights_over_what_it_has_read(name):
    program = presk.load("main.psk")
    program.read_params("lib.M", "w.safetensors", names="map.json")
    presk.load("first.psk").trainer(backend="kernel")
    outputs = spellings(name)
    before = contents()
    for output in outputs:
        with refused("E9003", "it is an input"):
            program.write_params("lib.M", WEIGHTS, output)
    assert contents() == before


def test_a_trainer_spares_its_samples(program):
    before = contents()
    with refused("E9003", "x.psk.d: it is an input"):
        program.trainer(backend="kernel").save("x")
    assert contents() == before


@pytest.mark.parametrize("name", ["w.psk.d", "w.safetensors"])
def test_a_loop_saves_its_weights_back(program, name):
    for _ in range(2):
        params = program.read_params("M", name)
        program.write_params("M", params | {"c": params["c"] + 1}, name)
    assert program.read_params("M", name)["c"].tolist() == [7, 8]


def test_a_trainer_saves_over_what_it_started_from(program):
    for start in ({"params": "w.psk.d"}, {"resume": "w.psk.s"}):
        trainer = program.trainer(backend="kernel", **start)
        list(islice(trainer, 1))
        trainer.save("w")
    assert program.trainer(backend="kernel", resume="w.psk.s").step == 2


def test_an_export_may_only_copy_its_input_onto_itself(program):
    fn = program.compile("M.apply", backend="kernel")
    fn.export("out", "pytorch", WEIGHTS, exact=False)
    fn.export("out", "pytorch", "out/weights.psk.d", exact=False)
    reordered = presk.load("second.psk").compile("M.apply", backend="kernel")
    with refused("E9003", "it is an input"):
        reordered.export("out", "pytorch", "out/weights.psk.d", exact=False)


def test_the_workbench_spares_a_program_and_its_imports():
    import workbench as wb

    view = wb.network(presk.load("main.psk").compile("f", {"B": 1}, backend="kernel"))
    before = contents()
    with refused("E9003", "main.psk: it is an input"):
        wb.report("main.psk", "text")
    assert contents() == before
    for name in ("link.csv", "link.svg"):
        Path(name).symlink_to("first.psk")
        with refused("E9003", "first.psk: it is an input"):
            view.save(name)
    assert Path("first.psk").read_bytes() == before[Path("first.psk")]
    view.save("view.csv")
    view.save("view.csv")


def test_a_sweep_replaces_no_plan_but_its_own(cli):
    Path("gemm.psk").write_text("fn f(a : ℝ[8, 8], b : ℝ[8, 8]) = a · b", "utf-8")
    plan = Path("sweep/plan.json")
    for flags in ([], ["--fresh"]):
        assert cli(*SWEEP.split(), *flags).exit_code == 0
    plan.write_text(mine := plan.read_text() + "\n")
    result = cli(*SWEEP.split(), "--fresh")
    assert result.exit_code == 2 and "plan.json is not a plan that" in result.stderr
    assert cli(*SWEEP.split(), "--fresh", "--repeat", 0).exit_code == 0
    for path in set(Path("sweep").iterdir()) - {plan}:
        path.unlink()
    assert cli(*SWEEP.split()).exit_code == 2
    assert list(Path("sweep").iterdir()) == [plan] and plan.read_text() == mine


@pytest.mark.parametrize(
    "line",
    [
        "chars empty.txt",
        "encode empty.txt --vocab vocab.json",
        "lm-windows empty.txt --vocab 2 --seq 1",
        "lm-windows text.txt --vocab 2 --seq 4",
        *(f"pack {x} --type Real[2]" for x in ("empty.txt", "blank.txt", "none.npy", "none.npz")),
    ],
)
def test_empty_input_is_an_error(cli, line):
    Path("empty.txt").write_bytes(b"\xef\xbb\xbf")
    Path("blank.txt").write_text("\n-- nothing\n")
    np.save("none.npy", np.empty((0, 2)))
    np.savez("none.npz", np.empty((0, 2)))
    result = cli("data", *line.split(), "-o", "out")
    assert result.exit_code == 1 and "E9003" in result.stderr and not Path("out").exists()
