"""What every test shares: the build cache, and the `presk` command run in this process."""

import gc
import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from presk.diag import verifying

# Kernels are cached by their text, so a cache that outlives the run is safe, and saves minutes.
os.environ.setdefault("PRESK_CACHE", str(Path(__file__).parent.parent / "build" / "test-cache"))
# Each core has a worker, so an OpenMP thread that spins holds up the one that it waits for.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A shell starts a background job with interrupts ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
# `nohup` does the same to hang-ups. A handler, unlike ignoring, is not passed on to children.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)
# Every graph, stage, kernel and host program that a test makes is verified.
verifying.ENABLED = True


def pytest_configure():
    """A worker holds PyTorch, JAX and every test, which the collector would keep walking."""
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every tool, so there a skipped test is a failed one."""
    report = yield
    # Half a surrogate pair in a captured log would end the whole run on its way from a worker.
    report.sections = [
        (x, y.encode(errors="backslashreplace").decode()) for x, y in report.sections
    ]
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI skips nothing. {report.longrepr[-1]}"
    return report


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """`cli("check", path)` runs a command in `tmp_path`, which becomes the working directory.

    The result has `exit_code`, `stdout` and `stderr`. A traceback fails the test.
    """
    from presk.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*args, input=None):
        words = [str(arg) for arg in args]
        return CliRunner().invoke(main, words, input, catch_exceptions=False, prog_name="presk")

    return run
