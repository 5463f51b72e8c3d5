"""The API's own arguments: any value works or is a `PreskError`, and no keyword is passed over."""

import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.diag.text import brief
from tests.support.models import LINE, LINE_RUN, as_bytes, line_samples, write_program
from tests.support.refusals import refused

BIGRAM = """
const V = 5
dim B
dim T
module Lm {
  param table : ℝ[before: V, after: V]
  fn apply(text : idx[V][batch: B, seq: T]) -> ℝ[batch: B, seq: T, after: V] = embed(table, text)
}
fn next(θ : params Lm, text : idx[V][batch: B, seq: T]) -> idx[V][batch: B] =
  argmax(Lm.apply(θ, text)[seq: -1])
"""
COUNTING = {"table": np.roll(np.eye(5), 1, axis=1)}
ODD = [None, 7.5, -1, True, "", "x", b"x", [], [1], [1, [2]], {}, {1: 2}, np.arange(3), object()]
ODD += [2**70, "a\0b", "\udcff", float("nan"), Path("absent"), 10**5000, [-(10**5000)]]
OPTIONS = "realize threads plan remat opt profile merge bits device"
RUN = "steps params data seed ckpt resume objective dims valid eval_every batch epochs shuffle"


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    return presk.load(write_program(tmp_path_factory.mktemp("line"), LINE_RUN))


@pytest.fixture(scope="module")
def lm():
    return presk.loads(BIGRAM)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_odd_value_is_taken_or_refused(line, lm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on, θ = {"backend": "kernel"}, line.init("Line")
    fn, trainer = line.compile("loss", {"B": 10}, **on), line.trainer(**on)
    args = {"θ": θ, "batch": line_samples()}
    for call, usual, names in [
        (presk.load, {}, "path"),
        (presk.loads, {"text": LINE}, "text consts base"),
        (presk.flatten, {}, "tree"),
        (line.compile, {"entry": "loss", **on}, f"entry dims backend mode {OPTIONS}"),
        (line.exact, {"entry": "loss"}, "entry dims bits mp"),
        (line.init, {"module": "Line"}, "module dims seed"),
        (line.read_params, {"module": "Line", "source": θ}, "module source dims names missing"),
        (line.write_params, {"module": "Line", "params": θ, "path": "w"}, "params path names"),
        (line.trainer, on, f"{RUN} optimizer train no_decay adamw replicas realize"),
        (
            lm.generate,
            {"params": COUNTING, "prompt": [1], "tokens": 1, **on},
            "params prompt tokens temperature seed entry dims stop cache",
        ),
        (fn.inputs, {}, "seed"),
        (fn.bind, {}, "params"),
        (fn.vjp, args | {"cotangent": 1.0}, "θ batch cotangent wrt"),
        (fn.trace, args | {"at": "x"}, "at grads"),
        (trainer.evaluate, {}, "data"),
        (trainer.inputs, {"step": 1}, "step shard"),
        (trainer.save, {}, "stem"),
    ]:
        for name in names.split():
            for value in ODD:
                try:
                    call(**usual | {name: value})
                except presk.PreskError as error:
                    assert str(error)
                except Exception as error:
                    pytest.fail(f"{call.__name__}({name}={brief(value)}) raised {error!r}")


def test_a_number_is_not_taken_for_a_file_descriptor(tmp_path):
    descriptor = os.open(write_program(tmp_path, LINE), os.O_RDONLY)
    with refused(None, "`path` must be a path"):
        presk.load(descriptor)
    os.close(descriptor)


def test_a_switch_is_not_read_by_its_truth(line):
    with refused(None, "`opt` must be True or False, not 'false'"):
        line.compile("loss", opt="false")


def test_an_unknown_keyword_is_named_in_the_callers_terms(line, lm):
    for call, words in [
        (lambda: line.compile("loss", realise="f32"), r"compile\(\).*did you mean `realize`"),
        (lambda: line.exact("loss", backend="native"), r"exact\(\) has no option `backend`"),
        (lambda: line.trainer(epoch=2), "did you mean `epochs`"),
        (lambda: line.trainer(lr=0.1), 'optimizer={"lr"'),
        (lambda: lm.generate(COUNTING, [1], mode="training"), "no option `mode`"),
    ]:
        with pytest.raises(TypeError, match=words):
            call()


def test_remat_and_opt_follow_the_plan_by_position(line):
    options = line.compile("loss", None, "f32", "kernel", None, None, "recompute", True).options
    assert (options.remat, options.opt) == ("recompute", True)


def test_a_constant_among_the_dimensions_is_not_passed_over(lm):
    with refused("E7001", "no dimension named `V`", "consts="):
        lm.init("Lm", {"V": 9})
    assert lm.init("Lm", {"B": 2, "T": 3})["table"].shape == (5, 5)


def test_a_warning_points_at_the_callers_line(line):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        line.compile("loss", backend="kernel", bits=512)
    assert [(each.filename, "`bits`" in str(each.message)) for each in caught] == [(__file__, True)]


@pytest.mark.parametrize("stop", [3, np.int64(3), [3, 4], {3}, iter([3]), np.array([3])])
def test_stop_is_one_token_or_any_collection(lm, stop):
    assert lm.generate(COUNTING, [0], 9, stop=stop, backend="kernel") == [1, 2, 3]


def test_a_program_that_has_compiled_can_go_to_another_process(line):
    first = line.trainer(3, backend="kernel")
    list(first)
    second = pickle.loads(pickle.dumps(line)).trainer(3, backend="kernel")
    list(second)
    assert as_bytes(second.params) == as_bytes(first.params)


def test_a_dimension_may_have_the_name_of_an_imported_constant(tmp_path):
    (tmp_path / "lib.psk").write_text("const B = 4\nmodule L { param w : ℝ[B] }", "utf-8")
    text = 'import "lib.psk" as lib\ndim B\nmodule M { use l : lib.L }'
    assert presk.flatten(presk.loads(text, base=tmp_path).init("M", {"B": 2}))[0].shape == (4,)


def test_the_folder_of_a_bare_name_is_the_current_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lib.psk").write_text(LINE, "utf-8")
    program = presk.loads('import "lib.psk" as lib', base=os.path.dirname("main.psk"))
    assert "loss" in program.entries


@pytest.mark.parametrize("on", [True, 1, np.True_, np.int64(1)])
def test_a_switch_may_come_from_an_array(line, on):
    assert line.compile("loss", backend="kernel", opt=on).options.opt is True
