"""What the commands do, from Python."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import presk
from presk.api import cache, data, examples, serving
from presk.api.checking import check
from presk.api.evaluation import evaluate
from presk.api.published import pull
from presk.api.stages import dump
from presk.api.training import train
from presk.data.dataset import Dataset
from tests.support.models import (
    DROPPING,
    EXAMPLES,
    LINE,
    LINE_RUN,
    TINY_GPT,
    as_bytes,
    finished,
    line_samples,
    random_params,
    write_program,
)
from tests.support.refusals import assert_fails, refused

KERNEL = {"backend": "kernel", "realize": "f32"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def line(tmp_path):
    return presk.load(write_program(tmp_path, LINE_RUN))


def test_a_verdict_holds_the_faults():
    Path("bad.psk").write_text("fn f(x : Real[2]) -> Real[3] = x")
    verdict = check("bad.psk")
    assert (verdict.ok, verdict.summary) == (False, "")
    assert verdict.record["diagnostics"][0]["code"].startswith("E2")
    assert "Perceptron" in check(EXAMPLES / "mlp.psk").summary


def test_a_call_takes_its_arguments_from_files(line):
    θ = random_params(line, "Line")
    line.write_params("Line", θ, "θ.psk.d")
    call = line.invocation("loss", weights="θ.psk.d", data="line.psk.d", first=2, samples=5)
    x, y = (part[2:7] for part in line_samples())
    assert call.dims == {"B": 5}
    expected = np.mean((x @ θ["w"] + θ["b"] - y) ** 2)
    # Five squares, each rounded a few times in f64.
    assert float(evaluate(call).result) == pytest.approx(expected, rel=1e-14)
    assert str(evaluate(call, digits=3)) == f"ℝ[] = {expected:.3g}"


def test_an_error_names_an_option_as_its_caller_writes_it(line, cli):
    with refused("E7001", 'give `dims={"B": N}`'):
        line.invocation("loss")
    assert_fails(cli("run", "model.psk", "--entry", "loss"), "E7001", "give `--dim B=N`")


def test_a_stage_of_a_program_is_that_of_its_file(line, cli):
    printed = cli("dump", "model.psk", "--stage", "kernel", "--entry", "loss", "--dim", "B=2")
    assert dump(line, "kernel", entry="loss", dims={"B": 2}) == printed.stdout
    assert dump(line, "tokens") == dump("model.psk", "tokens")


def test_a_file_that_does_not_check_still_has_a_tree():
    Path("bad.psk").write_text("fn f(x : Real) = missing")
    assert "missing" in dump("bad.psk", "ast")


def test_a_packed_table_has_the_chosen_columns():
    Path("t.csv").write_text("a;b;c\n1,5;2;3\n4,25;5;6\n")
    assert data.pack("t.csv", "t.psk.d", "Real[2]", columns=["c", "a"], decimal="comma") == 2
    data.export_json("t.psk.d", "t.json")
    assert json.loads(Path("t.json").read_text())["samples"] == [[3, 1.5], [6, 4.25]]
    assert data.info("t.psk.d").header.count == 2
    assert data.diff("t.psk.d", "t.psk.d").difference == 0


def test_a_text_becomes_windows():
    Path("text.txt").write_text("abcab")
    assert data.chars("text.txt", "vocab.json").vocabulary == ["a", "b", "c"]
    assert data.encode("text.txt", "vocab.json", "tokens.txt").length == 5
    assert Path("tokens.txt").read_text().split() == ["0", "1", "2", "0", "1"]
    assert data.lm_windows("tokens.txt", "w.psk.d", vocab=3, seq=2).count == 2
    assert Dataset("w.psk.d").count == 2


def test_weights_come_in_and_go_out_exactly(line):
    θ = random_params(line, "Line")
    np.savez("theirs.npz", **θ)
    data.import_weights("theirs.npz", "ours.psk.d", line, "Line")
    data.export_weights("ours.psk.d", "back.safetensors", line, "Line")
    assert as_bytes(load_file("back.safetensors")) == as_bytes(θ)
    with refused("E9003", "it is an input"):
        data.import_weights("theirs.npz", "model.psk", line, "Line")


def test_an_exported_trainer_ends_in_the_trainers_bytes(line):
    assert "6 steps of Line" in line.export("out", train=True, realize="f32", threads=1)
    subprocess.run(["make", "-s", "-C", "out", "train"], check=True)
    subprocess.run(["./train"], cwd="out", check=True, capture_output=True)
    expected, _ = finished(line.trainer(**KERNEL))
    exported = line.read_params("Line", "out/ckpt/final.psk.d")
    assert as_bytes({path: x.astype(np.float32) for path, x in exported.items()}) == expected


def test_a_program_and_its_function_export_the_same_files(line):
    line.export("whole", entry="loss", dims={"B": 2}, exact=False)
    line.compile("loss", {"B": 2}).export("one", exact=False)
    assert Path("whole/.presk-files").read_text() == Path("one/.presk-files").read_text()


def test_two_processes_give_the_bytes_of_one():
    prog = presk.loads(LINE)
    run = {"objective": "loss", "data": line_samples(), "batch": 4, "replicas": 2, **KERNEL}
    before = signal.getsignal(signal.SIGINT)
    with pytest.warns(UserWarning, match="the epochs end after step 4; `epochs` gives more"):
        trained = train(prog, processes=2, epochs=2, steps=9, **run)
    assert signal.getsignal(signal.SIGINT) is before
    expected, log = finished(prog.trainer(epochs=2, steps=9, **run))
    assert as_bytes(trained.params) == expected
    assert [record["loss"] for record in trained.log] == [record["loss"] for record in log]


def test_a_refusal_in_a_job_is_raised_here(line):
    with refused(None, "2 processes cannot share 1 replica", "`replicas`"):
        train(line, processes=2, replicas=1, **KERNEL)


def test_a_run_writes_its_blocks_checkpoints_and_can_pause(tmp_path):
    prog = presk.load(write_program(tmp_path, DROPPING))
    paused = train(prog, updates=3, **KERNEL)
    assert (paused.step, paused.final) == (3, tmp_path / "ckpt" / "final.psk.d")
    rest = train(prog, resume="ckpt/final.psk.s", **KERNEL)
    assert as_bytes(rest.params) == finished(prog.trainer(**KERNEL))[0]


def test_a_service_answers_text():
    prog = presk.load(EXAMPLES / "serve_gpt.psk", TINY_GPT)
    θ, letters = random_params(prog, "gpt.GPT"), "abcdefghijk"
    Path("vocab.json").write_text(json.dumps(list(letters)))
    service, pieces = serving.service(prog, θ, tokenizer="vocab.json", **KERNEL), []
    answer = service.generate("cab", lambda token, text: pieces.append(text), tokens=4, seed=3)
    tokens = prog.generate(θ, [2, 0, 1], 4, seed=3, **KERNEL)
    assert answer["text"] == "".join(pieces) == "".join(letters[token] for token in tokens)


def test_a_pulled_model_has_the_published_weights(tmp_path):
    from tests.support.published import tiny_model

    tiny_model("llama", tmp_path / "model")
    *_, weights = pull(tmp_path / "model", "out")
    assert weights.is_file() and data.info(weights).header.count == 1
    with refused(None, str(weights), "`force=True`"):
        pull(tmp_path / "model", "out")


def test_a_changed_example_is_kept():
    assert Path("models/mlp.psk") in examples.copy("models")
    Path("models/mlp.psk").write_text("mine")
    with refused(None, "models/mlp.psk", "`force=True`"):
        examples.copy("models")
    examples.copy("models", force=True)
    assert Path("models/mlp.psk").read_bytes() == (EXAMPLES / "mlp.psk").read_bytes()


def test_the_cache_is_the_one_that_the_command_shows(cli):
    assert cli("cache").stdout.startswith(cache.usage().folder)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda prog: check(3), "`path` must be a path"),
        (lambda prog: prog.invocation("loss", samples=2), "`samples` and `first` choose"),
        (lambda prog: evaluate(prog), "takes the result of"),
        (lambda prog: dump(prog, "kernal"), "did you mean"),
        (lambda prog: dump(prog, "ast", entry="loss"), '`entry` has no effect on `stage="ast"`'),
        (lambda prog: dump(prog, "core", consts={"N": 1}), "a loaded program has"),
        (lambda prog: dump(prog, "elab", "latex", standalone="no"), "True or False"),
        (lambda prog: dump(None, "elab"), "`presk.load`"),
        (lambda prog: data.pack("t.csv", "o", "Real", columns="a,b"), "a list of headings"),
        (lambda prog: data.pack("t.csv", "o", "Real", separator=","), "one of comma"),
        (lambda prog: data.lm_windows("t", "o", vocab=2.5, seq=1), "a whole number"),
        (lambda prog: data.import_weights("w.npz", "o", "model.psk", "Line"), "`presk.load`"),
        (lambda prog: data.import_weights(5, "o", prog, "Line"), "`source` must be a path"),
        (lambda prog: prog.export("o"), "needs `entry`"),
        (lambda prog: prog.export("o", train="yes"), "True or False"),
        (lambda prog: prog.export("o", train=True, exact=False), "`exact=False` does not go"),
        (lambda prog: prog.export("o", "pytorch", realize="f32"), "`realize` does not go"),
        (lambda prog: train(prog, processes=0), "a whole number from 1"),
        (lambda prog: train(prog, updates=-1), "a whole number from 0"),
        (lambda prog: train(prog, processes=2, data=lambda: 0), "cannot go to another process"),
        (lambda prog: serving.service(prog), "no `inference serve` block"),
    ],
)
def test_a_bad_argument_is_refused(line, mistake, words):
    with refused(None, words):
        mistake(line)
    assert not Path("o").exists()


def test_an_unknown_keyword_is_a_type_error(line):
    for call in (
        train,
        lambda prog, **x: dump(prog, "core", **x),
        lambda p, **x: p.export("o", **x),
    ):
        with pytest.raises(TypeError, match="did you mean `realize`"):
            call(line, realise="f32")
