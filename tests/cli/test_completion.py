"""Tab in real shells, each on a terminal of its own."""

import os
import sys
from pathlib import Path

import pexpect
import pytest
from click.shell_completion import ShellComplete

from presk.cli.main import main
from tests.support.tools import need

SHELLS = {
    "bash": ("bash --norc --noprofile", 'eval "$(presk completion bash)"'),
    "zsh": ("zsh -f", 'autoload -U compinit; compinit -uD; eval "$(presk completion zsh)"'),
    "fish": ("fish --no-config", "presk completion fish | source"),
}
TYPED = {
    "doc": "doctor",
    "data lm": "data lm-windows",
    "run --dim D=4 mod": "run --dim D=4 model.psk",
    "run --back": "run --backend",
    "run --backend ll": "run --backend llvm",
    "run --realize @fas": "run --realize @fast.json",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.psk").touch()
    Path("fast.json").touch()


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_flags_choices_and_files(shell, tmp_path):
    need(shell)
    start, setup = SHELLS[shell]
    # This `presk` completes as the real one does, and otherwise only says what it was given.
    (stand_in := tmp_path / "bin" / "presk").parent.mkdir()
    stand_in.write_text(
        '#!/bin/sh\nif [ -n "$_PRESK_COMPLETE" ] || [ "$1" = completion ]; then\n'
        f'  exec "{sys.executable}" -m presk "$@"\nfi\necho "given: $*."\n'
    )
    stand_in.chmod(0o755)
    settings = {
        "PATH": f"{stand_in.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "HOME": str(tmp_path / "bin"),
        "TERM": "xterm",
    }
    with pexpect.spawn(start, env=settings, encoding="utf-8", timeout=120) as terminal:
        terminal.sendline(f"{setup}; presk ready")
        terminal.expect_exact("given: ready.")
        for typed, whole in TYPED.items():
            terminal.sendline(f"presk {typed}\t")
            terminal.expect(r"given: (.*?)\.\r")
            assert terminal.match[1] == whole


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", ["refit", "reprice"]),
        ("--v", ["--version"]),
        ("run --realize f", ["f64", "f32", "f16", "f8e5m2", "f8e4m3"]),
        ("run --plan ", ["@fast.json", "@model.psk"]),
        ("run --entry ", []),
        ("run x.psk --weights ", ["file"]),
        ("data import ", ["file"]),
        ("rank ", ["dir"]),
        ("export x.psk -o ", ["dir"]),
    ],
)
def test_a_value_is_completed_as_its_help_describes_it(typed, offered):
    *words, last = typed.split(" ")
    found = ShellComplete(main, {}, "presk", "_PRESK_COMPLETE").get_completions(words, last)
    assert [item.value if item.type == "plain" else item.type for item in found] == offered
