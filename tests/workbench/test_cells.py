"""What a cell shows while it waits, when it is refused, and when it is interrupted."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import presk
import workbench as wb
from presk.diag.notebooks import shorten_interrupts
from workbench import status

SOURCE = """
dim B
module Gate {
  param w : ℝ[4, d: 4]  init = xavier_uniform
  fn apply(x : ℝ[batch: B, d: 4]) -> ℝ[batch: B, d: 4] = tanh(x · w)
}
fn loss(θ : params Gate, x : ℝ[batch: B, d: 4]) -> ℝ[] = mean(Gate.apply(θ, x)^2)
fn open(x : ℝ[..., d: 4]) -> ℝ[..., d: 4] = tanh(x)
"""
VIEWS = {
    "explain": lambda fn, **dims: wb.explain(fn, exact=False, **dims),
    "memory": lambda fn, **dims: wb.memory(fn, 1e6, **dims),
    "errors": lambda fn, **dims: wb.errors(fn, cures=0, **dims),
    "ranges": wb.ranges,
    "formats": lambda fn, **dims: wb.formats(fn, formats=["bf16"], **dims),
    "compare": lambda fn, **dims: wb.compare(fn, fn, measure=False, **dims),
    "timing": wb.timing,
    "tradeoff": lambda fn, **dims: wb.tradeoff(fn, budgets=[], **dims),
}


@pytest.fixture(scope="module")
def prog():
    return presk.loads(SOURCE)


@pytest.fixture
def said(monkeypatch):
    """The texts that the cell's line of status goes through."""
    texts = []

    def display(bundle, raw, display_id=None):
        assert bool(display_id) == (not texts), "a cell has one such line"
        texts.append(bundle["text/plain"])
        return SimpleNamespace(update=display)

    monkeypatch.setattr(status, "current_cell", lambda: 1)
    monkeypatch.setattr(status, "display", display)
    monkeypatch.setattr(status, "_line", status._Line())
    return texts


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_says_that_it_compiles_and_takes_the_dims_that_it_advises(prog, name, said):
    options = {"realize": "f32", "threads": 1}
    with pytest.raises(presk.PreskError, match=re.escape('give `dims={"B": N}`')):
        VIEWS[name](prog.compile("loss", **options))
    assert said[0] == "Compiling…" and said[-1] == ""

    view = VIEWS[name](prog.compile("loss", **options), dims={"B": 3})
    assert view.call.endswith("dims={'B': 3})") and said[-1] == ""
    expected = VIEWS[name](prog.compile("loss", {"B": 3}, **options))
    timed = [x for x in view.df if "second" in x or x in ("mad", "pareto")]
    assert view.df.drop(columns=timed).equals(expected.df.drop(columns=timed))


def test_dims_close_an_open_prefix_replace_those_of_a_trainer_and_are_checked(prog):
    assert wb.explain(prog.compile("open"), dims={"batch": 3}).df["elements"][0] == 12
    run = {"objective": "loss", "data": np.ones((8, 4)), "steps": 1, "backend": "kernel"}
    small, large = (prog.trainer(batch=batch, **run) for batch in (2, 8))
    assert wb.memory(small, 1e6, dims={"B": 8}).df.equals(wb.memory(large, 1e6).df)
    for subject in (small, prog.compile("loss")):
        with pytest.raises(presk.PreskError, match="no dimension named `T`"):
            wb.memory(subject, dims={"B": 2, "T": 2})


def test_a_first_call_and_a_first_step_say_that_they_compile(said):
    prog = presk.loads(SOURCE)
    fn = prog.compile("loss", {"B": 2}, backend="kernel")
    for _ in range(2):
        fn(**fn.inputs())
    assert said == ["Compiling loss…", ""]
    wb.watch(
        prog.trainer(objective="loss", data=np.ones((8, 4)), batch=2, steps=2, backend="kernel")
    )
    assert said[said.index("Compiling…") + 1].startswith("Compiling loss") and said[-1] == ""


@pytest.fixture
def failing(prog):
    """Runs a cell that must fail, and gives the lines that it shows."""
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shorten_interrupts()
    shell.user_ns |= {"prog": prog, "wb": wb, "np": np}
    lines = []
    shell._showtraceback = lambda kind, error, shown: lines.append("\n".join(shown))

    def run(cell):
        assert not shell.run_cell(cell, store_history=True).success
        return re.sub(r"\x1b\[[0-9;]*m", "", lines.pop()).split("\n")

    yield run
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_a_refusal_is_its_sentence_and_a_bug_keeps_its_traceback(failing, monkeypatch):
    assert failing("wb.errors(3)") == ["Error: `errors` takes the result of `prog.compile(…)`"]
    sentence, *_, place = failing("name = 'los'\nfn = prog.compile(name)\nprint(fn)")
    assert "`los`" in sentence and place == "  At line 2: fn = prog.compile(name)"
    (missing,) = failing("prog.compile('open')()")
    assert missing.startswith("TypeError: ") and missing.endswith("missing the argument `x`")

    monkeypatch.setattr(wb.precision, "with_dims", lambda *_: 1 / 0)
    shown = "\n".join(failing("wb.errors(3)"))
    assert "Traceback" in shown and "precision.py" in shown and "ZeroDivisionError" in shown


def test_an_interrupt_is_one_line_unless_presk_has_no_part_in_it(failing):
    cell = """
def batches():
    yield np.ones((2, 4))
    raise KeyboardInterrupt
list(prog.trainer(objective="loss", data=batches(), steps=5, backend="kernel"))
"""
    assert failing(cell) == ["Interrupted."]
    assert "Traceback" in "\n".join(failing("raise KeyboardInterrupt"))


def test_the_rows_of_errors_are_listed_by_name(prog):
    view = wb.errors(prog.compile("loss", {"B": 3}, "bf16", "kernel"), cures=0)
    control = view.widget().children[0].children[0]
    assert sorted(number for _, number in control.options) == list(view.df.index)
    for label, number in control.options:
        assert label.startswith(f"{number}  ") and view.df["name"][number] in label
    assert f"{view.df['share'].max():.0%} of the error" in control.label
