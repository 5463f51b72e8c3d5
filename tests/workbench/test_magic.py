"""`%%presk`, in a real IPython shell."""

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from presk import PreskError

NET = """%%presk net D=$width
const D = 2
module Gain { param g : ℝ[D] }
fn double(x : ℝ[D]) -> ℝ[D] =
  let twice = x * 2  -- <b>
  twice
"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("%load_ext workbench\nwidth = 3").raise_error()
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


def test_a_cell_binds_its_program_and_shows_the_types(shell):
    html = shell.run_cell(NET).result._repr_html_()
    assert shell.user_ns["net"].exact("double")([1, 2, 3]).tolist() == [2, 4, 6]
    assert html.startswith("<details>")
    assert "twice : ℝ[3]" in html
    assert "<b>" not in html


def test_a_later_cell_imports_an_earlier_one_without_a_file(shell, tmp_path):
    shell.run_cell(NET)
    shell.run_cell('%%presk big D=5\nimport "net.psk" as net\n').raise_error()
    assert shell.user_ns["big"].init("net.Gain")["g"].shape == (5,)
    assert not list(tmp_path.glob("*.psk"))


def test_an_error_has_the_cells_line_numbers_and_unbinds_the_name(shell, capsys):
    shell.run_cell(NET)
    assert not shell.run_cell(NET.replace("x * 2", "y * 2")).success
    shown = capsys.readouterr().out
    assert "net.psk:5:15" in shown
    assert "Traceback" not in shown
    assert "net" not in shell.user_ns
    assert not shell.run_cell('%%presk big\nimport "net.psk" as net\n').success


@pytest.mark.parametrize("value", ["[1, 2]", "presk.loads('const N = 1', name='train.psk')", "net"])
def test_a_failing_cell_leaves_a_variable_that_no_run_of_it_made(shell, value):
    shell.run_cell(NET)
    shell.run_cell(f"import presk\ntrain = kept = {value}").raise_error()
    assert not shell.run_cell("%%presk train\nconst N = M\n").success
    assert shell.user_ns["train"] is shell.user_ns["kept"]


@pytest.mark.parametrize("above", ["\n\n", "  \n", "\n%%time\n"])
def test_lines_above_the_magic_are_counted(shell, capsys, above):
    wrong = NET.replace("x * 2", "y * 2")
    line = (above + wrong).split("\n").index("  let twice = y * 2  -- <b>") + 1
    shell.run_cell(above + wrong)
    assert f"net.psk:{line}:15" in capsys.readouterr().out
    shell.run_cell(wrong)
    assert "net.psk:5:15" in capsys.readouterr().out


@pytest.mark.parametrize("line", ["", "2x", "net D", "net D=$absent", "net D=-1"])
def test_a_bad_first_line_says_what_it_takes(shell, capsys, line):
    assert not shell.run_cell(f"%%presk {line}\nconst D = 2\n").success
    assert "%%presk NAME" in capsys.readouterr().out


def test_a_cell_may_have_8_mib_and_more_goes_by_path(shell):
    cell = "const N = 1 --".ljust(8 * 2**20, "x")
    assert shell.run_cell_magic("presk", "net", cell).name == "net"
    with pytest.raises(PreskError, match=r"(?s)8,388,609 bytes.*8,388,608.*presk\.load\(path\)"):
        shell.run_cell_magic("presk", "net", cell + "x")
    assert "net" not in shell.user_ns


def test_a_value_on_the_first_line_is_never_evaluated(shell):
    shell.user_ns["width"] = "1+2"
    assert isinstance(shell.run_cell(NET).error_in_exec, PreskError)
