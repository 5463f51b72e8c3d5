"""The JupyterLab extension, as it is installed: .psk files and `%%presk` cells."""

import re
from importlib.resources import files
from urllib.parse import urljoin

from tests.browser.editor import Editor, eventually

GPT = (files("presk") / "examples" / "gpt.psk").read_text(encoding="utf-8")
LIBRARY = "const D = 4\n-- Twice as much.\nfn double(x : ℝ[d: D]) -> ℝ[d: D] = x * 2\n"
# The first line has characters that take two units of UTF-16.
USER = """-- 𝑥𝑥𝑥 🙂
import "lib.psk" as lib
import "std/nn.psk" as nn
fn f(𝑥 : ℝ[d: 4], θ : ℝ[d: 4]) -> ℝ[] =
  let wide = lib.double(𝑥) + nn.gelu_tanh(θ)
  let width = 1.5
  sum(wide) * width
"""


def opened(jupyter, name, text):
    return Editor(jupyter.open(name, text).node).is_presk()


def in_front(jupyter, label):
    """The editor of that tab, once it is the current one."""
    current = (
        "x => jupyterapp.shell.currentWidget.title.label === x && jupyterapp.shell.currentWidget.id"
    )
    tab = jupyter.page.wait_for_function(current, arg=label).json_value()
    return Editor(jupyter.page.locator(f'[id="{tab}"]')).is_presk()


def test_a_file_is_highlighted_in_both_themes_and_its_errors_come_and_go(jupyter):
    editor = opened(jupyter, "gpt.psk", GPT)
    looks = {"The GPT-2": "comment", "import": "keyword", "std/nn.psk": "string", "384": "number"}
    looks |= {"ℝ": "property", "Visible": "def", "batch": "plain"}
    for theme in ("dark", "light"):
        jupyter.theme(theme)
        assert {word: editor.look(word) for word in looks} == looks

    editor.go("axis seq2‸, overlap").type("x")
    eventually(editor.errors).to_have_text(["seq2x"])
    editor.point("axis s‸eq2x")
    eventually(editor.card).to_contain_text(re.compile(r"Error E\d+ no axis named seq2x"))
    editor.go("seq2x‸").type("\b")
    eventually(editor.errors).to_have_count(0)

    editor.go("‸const H ").press("Control+/")
    editor.holds("\n-- const H ")
    editor.press("F8")
    editor.press("F8")
    eventually(editor.errors.first).to_have_text("H")
    editor.go("‸-- The GPT").press("F8")
    editor.is_at("= D / ‸H")
    eventually(editor.card).to_contain_text("Error")


def test_hover_and_definitions_in_a_file_its_import_and_the_library(jupyter):
    jupyter.write("deep/lib.psk", LIBRARY)
    document = jupyter.open("deep/user.psk", USER)
    editor = Editor(document.node).is_presk()
    editor.point("sum(w‸ide)")
    eventually(editor.card).to_have_text("wide : ℝ[d: 4]")
    editor.point("lib.d‸ouble")
    eventually(editor.card).to_contain_text("Twice as much.")
    editor.page.mouse.move(0, 0)

    editor.go("gelu_tanh(‸θ").press("F12")
    editor.is_at("4], ‸θ :")
    editor.go("lib.d‸ouble").press("F12")
    library = in_front(jupyter, "lib.psk")
    library.is_at("fn ‸double")
    library.go("fn double‸").type("d")
    jupyter.command("docmanager:save")
    document.show()
    eventually(editor.errors).to_contain_text(["double"])

    editor.point("nn.g‸elu_tanh")
    editor.page.keyboard.down("Alt")
    editor.page.mouse.down()
    editor.page.mouse.up()
    editor.page.keyboard.up("Alt")
    standard = in_front(jupyter, "std/nn.psk")
    standard.is_at("fn ‸gelu_tanh")
    eventually(standard.node.locator(".cm-line", has_text="fn gelu_tanh")).to_be_in_viewport()


def test_tab_types_signs_and_completes_and_a_key_formats(jupyter):
    jupyter.write("typed/lib.psk", LIBRARY)
    editor = opened(jupyter, "typed/user.psk", USER)
    editor.go("* width\n‸").type(
        "fn g(\\theta\t : \\bbR\t[3], y : Real\t[3])  =\n\\theta\t \\cdotp\t y @\t y"
    )
    assert editor.text == USER + "fn g(θ : ℝ[3], y : ℝ[3])  =\n  θ · y · y"
    editor.type("\b" * 4)
    editor.press("Alt+Shift+F")
    editor.holds("ℝ[3]) =")

    editor.go("* width‸").type(" * wi\t")
    eventually(editor.choices).to_contain_text(["width", "wide"])
    editor.press("ArrowDown")
    editor.press("Enter")
    editor.is_at("* width * wide‸\n")
    editor.type("\b\b\t")
    eventually(editor.choices.first).to_be_visible()
    editor.type("dt")
    eventually(editor.choices).to_have_text(["width"])
    editor.press("Escape")
    eventually(editor.choices).to_have_count(0)
    editor.type("\t")
    editor.is_at("* width * width‸\n")
    editor.type(" * lib.dou\t")
    editor.is_at("lib.double‸\n")


def test_only_a_cell_with_the_magic_is_presk_and_it_needs_no_kernel(jupyter):
    notebook = jupyter.notebook("const = 1 # a\nlambda: 0", "%%presk_not\nconst", kernel=False)
    editor, other = (Editor(notebook.cells.nth(number)) for number in (0, 1))
    editor.go("‸const").type("\n%%presk net\n")
    editor.is_presk()
    assert (editor.look("const"), editor.look("lambda")) == ("keyword", "plain")
    eventually(editor.errors.first).to_be_visible()
    editor.press("Control+/")
    editor.holds("\n-- const")
    editor.press("Control+/")

    editor.go("%%presk‸").type("\b")
    editor.is_presk(False)
    assert (editor.look("const"), editor.look("lambda")) == ("plain", "keyword")
    assert editor.errors.count() == 0
    other.is_presk(False)

    editor.type("k")
    editor.is_presk()
    jupyter.command("notebook:change-cell-to-raw")
    Editor(notebook.node.locator(".jp-RawCell")).is_presk(False)


def test_a_cell_sees_the_cells_above_it_while_the_kernel_is_busy(lab):
    library = Editor(lab.start(f"%%presk lib\n{LIBRARY}"))
    user = Editor(lab.start(f"%%presk user D=4\n{USER}")).is_presk()
    busy = lab.start("import threading\nthreading.Event().wait()")
    try:
        user.go("sum(w‸ide)").press("Shift+Tab")
        eventually(user.card).to_have_text("wide : ℝ[d: 4]")
        assert user.errors.count() == 0
        user.go("lib.d‸ouble").press("F12")
        library.is_at("fn ‸double")
        library.go("%%presk lib‸").type("rary")
        eventually(user.errors).to_have_text(["%%presk user D=4", '"lib.psk"'])
        library.type("\b" * 4)
        eventually(user.errors).to_have_count(0)

        user.go("* width‸").type(" * \\theta\t * widt\t")
        user.is_at("* width * θ * width‸")
        eventually(busy.locator(".jp-InputPrompt")).to_contain_text("*")
    finally:
        lab.jupyter.command("notebook:interrupt-kernel")
    lab.finish(busy)


def test_the_server_answers_only_its_user_and_about_its_folder(jupyter, playwright):
    client = playwright.request.new_context()
    user = {"Authorization": f"token {jupyter.address.rpartition('=')[2]}"}

    def status(headers, question):
        address = urljoin(jupyter.address, "/presk/ask")
        return client.post(address, data=question, headers=headers).status

    assert status(user, {"ask": "problems", "path": "absent/a.psk"}) == 200
    assert status({}, {"ask": "problems", "path": "a.psk"}) == 403
    for path in ("../a.psk", "/a.psk", "a\0.psk", 3):
        assert status(user, {"ask": "problems", "path": path}) == 400
    assert status(user, b"{") == status(user, {"ask": "%s"}) == 400
    client.dispose()
