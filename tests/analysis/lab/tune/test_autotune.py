"""Sweeps: their files, their bits, going on after an end, and pricing them again."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import presk
import workbench as wb
from presk.analysis.lab.tune import sweeper, trials
from presk.analysis.lab.tune.reprice import with_members
from presk.analysis.lab.tune.selection import fnv1a
from presk.backends.cpu import planned
from presk.backends.cpu.layout.ir import Set, walk
from presk.running.call.points import Points
from presk.running.train.launch import mpiexec

BASELINE = "0.6.0-default"


@pytest.fixture
def words(gemm):
    sizes = ["--dim", "M=4", "--dim", "K=8", "--dim", "N=8", "--realize", "f32", "--threads", "2"]
    return ["autotune", str(gemm), "--entry", "matmul", *sizes, "--space", "small"]


def lines(folder):
    paths = sorted(Path(folder).glob("*.jsonl"))
    return [json.loads(text) for path in paths for text in path.read_text().splitlines()]


def keys(folder):
    return [line["key"] for line in lines(folder)]


def summary(folder):
    return json.loads(Path(folder, "sweep.json").read_text())


def test_a_sweep_is_ranked_and_repriced_to_the_same_bytes(cli, words, gemm, profile):
    assert (
        cli(*words, "--repeat", 4, "--interp", "--profile", profile(), "--out", "day/a").exit_code
        == 0
    )
    found = lines("day/a")
    assert found[0]["key"] == "form=tiled,tile=1x8,kblock=none,order=IJ,lanes=1,split=none,pack=no"
    assert found[0]["predicted"] == pytest.approx(1e-6 + 512 / 1e9)
    assert (found[0]["config"], found[0]["shape"]) == ("M=4,K=8,N=8", "[4, 8] [8, 8]")
    assert found[-1]["key"] == BASELINE and summary("day/a")["points"] == len(found) - 1
    assert all(x["median"] == sorted(x["seconds"])[2] and x["identical"] for x in found)
    assert sorted(os.listdir("day/a")) == ["day.txt", "matmul__2.jsonl", "plan.json", "sweep.json"]
    assert "| holds | no output differs" in cli("rank", "day", "day").stdout

    def reprice(day, path, out):
        return cli(
            "reprice", gemm, "--entry", "matmul", "--day", day, "--profile", path, "--out", out
        )

    assert reprice("day", profile("q.json", model={"lambda": 1.0, "u": 0.3}), "slow").exit_code == 0
    assert reprice("slow", profile(), "back").exit_code == 0
    assert summary("slow/a")["u"] == 0.3 and all(x["predicted"] > 1 for x in lines("slow/a"))
    for name in ("matmul__2.jsonl", "day.txt"):
        assert Path("back/a", name).read_bytes() == Path("day/a", name).read_bytes()
    assert (
        reprice("day", profile(), "day").exit_code
        == reprice("slow", profile(), "day").exit_code
        == 2
    )


def test_repricing_keeps_the_text_of_every_other_member():
    text = '{ "a" : 1.50, "s": "\\"b\\":}", "b":  [1, {"b": 2}] }\n'
    assert with_members(text, {"b": None, "c": 3}) == b'{"a":1.50,"s":"\\"b\\":}","b":null,"c":3}'


def test_samples_and_shards_take_the_points_that_they_name(cli, words, profile):
    def swept(out, *flags):
        assert (
            cli(*words, "--repeat", 0, "--profile", profile(), "--out", out, *flags).exit_code == 0
        )
        return keys(out)

    *space, _ = swept("all")
    assert not Path("all/plan.json").exists() and lines("all")[0]["median"] is None
    assert swept("zero", "--shard", "0/3") == [*space[::3], BASELINE]
    assert swept("two", "--shard", "2/3") == space[2::3]
    best = [x["key"] for x in sorted(lines("all")[:-1], key=lambda x: x["predicted"])[:2]]
    others = sorted(set(space[1:]) - set(best), key=lambda key: fnv1a(key, 9))[:3]
    expected = [key for key in space if key in (space[0], *best, *others)]
    assert swept("some", "--top", 2, "--random", 3, "--seed", 9) == [*expected, BASELINE]


@pytest.mark.parametrize(
    "flags", [["--top", 1], ["--shard", "2/2"], ["--nest", "f/%1"], ["--repeat", 0, "--every-nest"]]
)
def test_a_sweep_that_makes_no_sense_is_refused(cli, words, flags):
    assert cli(*words, "--out", "d", *flags).exit_code == 2 and not Path("d").exists()


def test_a_wrong_layout_is_caught(cli, words, monkeypatch):
    def wrong(operands, kept, layout):
        loops = right(operands, kept, layout)
        if (layout.tile, layout.order, layout.lanes) != ((1, 8), "JI", 1):
            return loops
        outer, start = loops.body[0], next(x for x in walk(loops.body) if isinstance(x, Set))
        inner = replace(outer.body[0], body=(Set(start.var, 2.0**-12), *outer.body[0].body[1:]))
        return replace(loops, body=(replace(outer, body=(inner,)),))

    right = planned.contraction
    monkeypatch.setattr(planned, "contraction", wrong)
    result = cli(*words, "--repeat", 1, "--out", "d")
    differing = [line["key"] for line in lines("d") if not line["identical"]]
    assert result.exit_code == 1 and summary("d")["not_identical"] == len(differing) > 0
    assert all("order=JI,lanes=1" in key and key in result.stderr for key in differing)
    assert not Path("d/plan.json").exists() and "| fails |" in cli("rank", "d", "d").stdout


KILLED = """
import os, signal, sys
from presk.cli.main import main
from presk.analysis.lab.tune.journal import Journal

def add(self, *args, add=Journal.add):
    add(self, *args)
    if len(self.lines) == 6:
        os.kill(os.getpid(), int(sys.argv[1]))

Journal.add = add
main(sys.argv[2:])
"""


@pytest.mark.parametrize(("sign", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_sweep_goes_on_after_it_was_ended(cli, words, sign, code):
    words = [*words, "--repeat", "2", "--out", "d"]
    ended = subprocess.run(
        [sys.executable, "-c", KILLED, str(int(sign)), *words], capture_output=True
    )
    assert ended.returncode == code and "unfinished" in cli("rank", "d", "d").stderr
    log = Path("d/unfinished.log")
    log.write_bytes(log.read_bytes()[:-20])
    kept = [json.loads(text)["line"] for text in log.read_text().splitlines()[1:6]]

    assert cli(*words, "--seed", 1).exit_code == 2
    assert "after the 5 points" in cli(*words).stderr and not log.exists()
    whole = lines("d")
    assert whole[:5] == kept and len(set(keys("d"))) == len(whole) == summary("d")["points"] + 1
    assert "already holds" in cli(*words).stderr and lines("d") == whole
    assert cli(*words, "--repeat", 0).exit_code == 2
    assert cli(*words, "--repeat", 0, "--fresh").exit_code == 0
    assert keys("d") == [line["key"] for line in whole] and not Path("d/plan.json").exists()


COUNTED = """
import sys
from presk.cli.main import main
from presk.running.call.points import Points
from presk.running.train.processes import processes

def run(self, layout, *args, run=Points.run):
    if not self.device.builds_kernels:
        with open(f"checked-{processes().rank}", "a") as file:
            print(layout.key, file=file)
    return run(self, layout, *args)

Points.run = run
main(sys.argv[1:])
"""


def test_processes_divide_the_bit_checks(cli, words):
    words = [*words, "--repeat", "0", "--interp", "--out"]
    job = [*mpiexec(), "-n", "2", sys.executable, "-c", COUNTED, *words, "two"]
    done = subprocess.run(job, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and done.stdout.count("by 2 processes") == 1, done.stderr
    assert cli(*words, "one").exit_code == 0 and lines("two") == lines("one")
    first, second = (Path(f"checked-{rank}").read_text().splitlines() for rank in (0, 1))
    assert len(set(first + second)) == len(first + second) == len(lines("one"))
    assert min(len(first), len(second)) > len(lines("one")) / 3
    timed = subprocess.run([*job, "--repeat", "1"], capture_output=True, text=True, timeout=200)
    assert timed.returncode == 2 and timed.stderr.count("needs --repeat 0") == 1


@pytest.mark.parametrize(("planned", "states"), [(0.5, True), (2.0, False)])
def test_a_merge_is_given_up_only_if_the_whole_call_gains(tmp_path, monkeypatch, planned, states):
    def run(self, layout, run=Points.run):
        seconds = 0.1 if layout.form == "row-wise" and layout.split == "none" else 0.3
        return replace(run(self, layout), seconds=seconds)

    monkeypatch.setattr(sweeper, "timed_in_turns", lambda ran, n: [(x.seconds,) * n for x in ran])
    monkeypatch.setattr(Points, "run", run)
    monkeypatch.setattr(trials, "seconds_of", lambda x: planned if x.pipeline.options.plan else 1.0)
    program = presk.loads(
        "fn f(a : ℝ[i: 4, k: 8], b : ℝ[k: 8, j: 3]) -> ℝ[i: 4, j: 3] = exp(a · b)"
    )
    view = wb.tune(
        program.compile("f", realize="f32", threads=2), tmp_path, nest="f/%2", space="small"
    )
    stated = {"f/%2": {"form": "row-wise", "lanes": 1, "split": "none"}}
    assert view.plan == {"realization": "f32", "layout": stated if states else {}}
    assert "its merge with f/%3" in view.reasons["reason"][0]


def test_a_sample_with_no_point_at_every_shape_states_nothing(tmp_path):
    program = presk.loads("""
fn times{N : dim}(a : ℝ[i: 4, k: 8], b : ℝ[k: 8, j: N]) -> ℝ[i: 4, j: N] = a · b
fn f(a : ℝ[i: 4, k: 8], b : ℝ[k: 8, j: 8], c : ℝ[k: 8, j: 3]) -> (ℝ[i: 4, j: 8], ℝ[i: 4, j: 3]) =
  (times(a, b), times(a, c))
""")
    view = wb.tune(program.compile("f", realize="f32"), tmp_path, random=0, repeat=1)
    assert view.plan["layout"] == {} and view.df["shape"].nunique() == 2
    assert view.reasons["reason"].tolist() == ["no point was timed at all of its shapes"]


def test_the_view_has_the_lines_and_draws_what_its_controls_choose(gemm, profile, tmp_path):
    fn = presk.load(gemm).compile("matmul", {"M": 4, "K": 8, "N": 8}, "f32", threads=2)
    view = wb.tune(fn, tmp_path / "d", space="small", repeat=1, profile=profile())
    found = lines(tmp_path / "d")
    assert view.df["median"].tolist() == [line["median"] for line in found]
    assert view.df["work"][0] == pytest.approx(512 / 1e9)
    by_time, _, terms = view.figure(decision="tile=4x8", point=found[0]["key"]).axes
    shown = [x for x in by_time.collections if x.get_label() == "tile=4x8"]
    assert len(shown[0].get_offsets()) == sum("tile=4x8" in line["key"] for line in found)
    assert terms.patches[2].get_width() == pytest.approx(0.512)
    controls, picture, *_ = view.widget().children
    controls.children[2].value = found[1]["key"]
    assert found[1]["key"] in picture.value
    with pytest.raises(presk.PreskError, match="no flag `spaces`"):
        wb.tune(fn, tmp_path / "d", spaces="small")
