import pytest

from presk.diag import Code, Diagnostic, Label, Source, Span
from presk.diag.render import as_text
from presk.diag.text import decode, read_text
from tests.support.refusals import refused


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_ordinary_encodings_give_one_text(encoding, line_end):
    assert decode(f"θ = 1{line_end}b".encode(encoding), "a.txt") == "θ = 1\nb"


def test_other_bytes_are_refused_with_their_line():
    with refused(None, "a.txt", "line 3", "0xE9"):
        decode("a\nb\ncafé\n".encode("latin-1"), "a.txt")


def test_a_file_that_cannot_be_read_is_a_usage_error(tmp_path):
    for path in (tmp_path / "absent.txt", tmp_path, "a\0b"):
        with refused(None, "cannot read"):
            read_text(path)


def labelled(text, start, end):
    label = Label(Span(Source("a.psk", text), start, end), "here")
    return Diagnostic(Code.E2001, "a \x1b[2J message", (label,))


def test_control_characters_reach_no_terminal():
    shown = as_text(labelled("x \x07\x1b[31m y", 0, 1))
    assert "\x1b" not in shown and "\x07" not in shown
    assert "\\x1b[2J" in shown


def test_the_underline_allows_for_tabs_and_wide_letters():
    lines = as_text(labelled("\t重み + abc", 6, 9)).splitlines()
    assert lines[3:5] == [" 1 |     重み + abc", "   |            ^|^"]


def test_a_long_line_is_cut_around_its_label():
    shown = as_text(labelled("a + " * 10_000 + "oops" + " + b" * 10_000, 40_000, 40_004))
    line, underline = shown.splitlines()[3:5]
    assert len(line) < 200
    assert line.index("oops") == underline.index("^")


def test_a_terminal_gets_boxes_and_colour():
    shown = as_text(labelled("a - b", 0, 1), color=True)
    assert "╭─[ a.psk:1:1 ]" in shown and "a - b" in shown and "\x1b[31m┬" in shown
