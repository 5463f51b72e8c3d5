"""No text of a user's drives the terminal, whichever command prints it."""

import io
import json
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

import presk
from presk.cli.main import main
from presk.cli.shared import progress
from tests.running.serve.test_text import COUNTER
from tests.support.awkward import CALL, NAME, SHOWN, TEXT, assert_harmless, write_project

SOURCE, QUICK = f"{TEXT}.psk", ["--backend", "kernel"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(*words):
    """Click strips escapes from what goes to a pipe, unless it is told to keep colours."""
    done = CliRunner().invoke(main, list(map(str, words)), color=True, catch_exceptions=False)
    assert_harmless(done.output)
    return done


@pytest.fixture
def project(cli):
    return write_project(Path())


def test_what_the_commands_print_about_awkward_files(project):
    weights, envelope = f"{NAME}.ckpt/final.psk.d", f"{NAME}.json"
    Path(f"{NAME}.txt").write_text(TEXT * 2, "utf-8")
    for words in [
        ["check", SOURCE, "--summary"],
        ["check", SOURCE, "--json"],
        *(["dump", SOURCE, "--stage", x] for x in ("tokens", "ast", "elab", "core")),
        ["dump", SOURCE, "--stage", "elab", "--format", "unicode"],
        *(["dump", SOURCE, "--stage", x, *CALL] for x in ("network", "kernel")),
        ["train", SOURCE, *QUICK, "--ckpt", f"{NAME}.ckpt"],
        ["train", SOURCE, *QUICK, "--ckpt", f"{NAME}.ckpt", "--json"],
        ["run", SOURCE, *CALL, *QUICK, "--weights", weights],
        ["serve", SOURCE, *QUICK, "--weights", weights, "--prompt", "1 2 3"],
        ["serve", SOURCE, *QUICK, "--weights", weights, "--prompt", "1 2 3", "--json"],
        ["memory", SOURCE, *CALL],
        ["calibrate", SOURCE, "--precision", *CALL, "--weights", weights, "--out", envelope],
        ["check", SOURCE, "--precision", envelope, "--realize", "f32"],
        ["solve", SOURCE, "--precision", envelope, "--budget", "0.1", "--out", f"{NAME}.r"],
        ["data", "info", project.data],
        ["data", "diff", project.data, project.data],
        ["data", "chars", f"{NAME}.txt", "-o", f"{NAME}.vocabulary"],
        ["examples", f"{NAME}.examples"],
    ]:
        done = shown(*words)
        assert done.exit_code == 0, done.output


def test_a_refusal_shows_the_word_that_it_refuses_escaped(project):
    def commands(group, before):
        for name in group.list_commands(click.Context(group)):
            command = group.get_command(click.Context(group), name)
            is_group = isinstance(command, click.Group)
            yield from (
                commands(command, [*before, name]) if is_group else [(command, [*before, name])]
            )

    assert SHOWN in shown("check", f"absent {TEXT}").stderr
    for _, words in commands(main, []):
        for more in ([f"--{NAME}"], [NAME] * 9 + ["--no-such-flag"]):
            assert shown(*words, *more).exit_code == 2
    assert shown(NAME).exit_code == shown("check", SOURCE, NAME).exit_code == 2
    run = ["run", SOURCE, *CALL, *QUICK]
    for flag in ("--entry", "--dim", "--const", "--realize", "--plan", "--weights", "--backend"):
        for value in (NAME, f"@{NAME}", f"{NAME}=1", project.data):
            assert shown(*run, flag, value).exit_code in (1, 2)


def test_a_progress_bar_reads_no_markup_in_its_title(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", -1)
    monkeypatch.setenv("COLUMNS", "400")
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar(f"{TEXT} :smile: [bold]") as listen:
        listen(0.5)
    assert f"{SHOWN} :smile: [bold]" in terminal.getvalue()


def test_a_vocabulary_is_escaped_for_a_terminal_and_whole_in_a_pipe(cli, monkeypatch):
    letters = list(dict.fromkeys(TEXT))
    Path("text.txt").write_text(TEXT, "utf-8")
    assert cli("data", "chars", "text.txt", "-o", "found.json").exit_code == 0
    assert json.loads(Path("found.json").read_text("utf-8")) == sorted(letters)
    Path("letters.json").write_text(json.dumps(letters))
    Path("counter.psk").write_text(COUNTER, "utf-8")
    table = {"table": 1000 * np.roll(np.eye(len(letters)), 1, axis=1)}
    presk.loads(COUNTER, {"V": len(letters)}).write_params("Counter", table, "counter.psk.d")
    words = ["serve", "counter.psk", *QUICK, "--const", f"V={len(letters)}", "--text", letters[-1]]
    words += ["--tokenizer", "letters.json", "--tokens", str(len(letters))]
    assert cli(*words).stdout == "".join(letters) + "\n"
    assert json.loads(shown(*words, "--json").stdout)["text"] == "".join(letters)
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    main(words, standalone_mode=False)
    assert_harmless(terminal.getvalue())
    assert "\\x1b" in terminal.getvalue()
