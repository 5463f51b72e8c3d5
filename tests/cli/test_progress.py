import io
import sys

from presk.cli.shared import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, patience):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar("Packing [bold]") as listen:
        listen(0.5)
    return stream.getvalue()


def test_only_long_work_on_a_terminal_has_a_bar(monkeypatch):
    bar = shown(monkeypatch, Terminal(), -1)
    assert "Packing [bold]" in bar
    assert "50%" in bar
    assert shown(monkeypatch, Terminal(), float("inf")) == ""
    assert shown(monkeypatch, io.StringIO(), -1) == ""
