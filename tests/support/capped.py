"""A process whose memory and processor time are capped, so that a late refusal fails."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# One process runs every command, since starting takes longer than all the refusals together.
_COMMANDS = """
import json, sys
from click.testing import CliRunner
from presk.cli.main import main

for command in json.load(sys.stdin):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    print(json.dumps([result.exit_code, result.stderr]))
"""


def capped_python(*args, cwd, megabytes=1024, seconds=5, input=None):
    """Runs Python, and returns the finished process, with its output as text.

    `seconds` are the processor's, starting included, so a busy machine does not use them up.
    """
    limits = f'ulimit -v {megabytes * 1024} -t {seconds} && exec "$@"'
    # Each thread of NumPy's BLAS reserves address space of its own.
    settings = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        ["bash", "-c", limits, "capped", sys.executable, *map(str, args)],
        cwd=cwd,
        env=settings,
        input=input or "",
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode >= 0, f"signal {-done.returncode} ended it\n{done.stderr}"
    assert "Traceback" not in done.stderr, done.stderr
    assert "out of memory" not in done.stderr, done.stderr
    return done


def capped(*args, **options):
    """Runs the `presk` command in the same way."""
    return capped_python("-m", "presk", *args, **options)


def capped_commands(commands, **options):
    """Each one's exit code and what it said, from one such process."""
    done = capped_python("-c", _COMMANDS, input=json.dumps([*commands]), **options)
    return dict(zip(commands, map(json.loads, done.stdout.splitlines()), strict=True))


def sparse(path, opening, size):
    path.write_bytes(opening)
    os.truncate(path, size)
