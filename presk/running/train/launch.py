"""Starting several processes on this machine, through MPI's own launcher."""

from __future__ import annotations

import codecs
import ctypes
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from presk.backends.interrupts import STOP_SIGNALS, Stopped, handling_stops
from presk.data.files import atomic_write
from presk.diag import PreskError
from presk.diag.streams import discard
from presk.diag.warning import warn
from presk.running.train.processes import processes

MISSING = "running several processes needs `mpi4py` and `mpiexec`: pip install 'presk[mpi]'"
PR_SET_PDEATHSIG = 1


def mpiexec() -> list[str]:
    """The start of a command that runs its processes here.

    The launcher beside the interpreter comes first, as it belongs to the library that mpi4py loads.
    """
    folders = [Path(sys.executable).parent, sysconfig.get_path("scripts")]
    beside = os.pathsep.join(map(str, folders))
    if hydra := shutil.which("mpiexec.hydra", path=beside):
        # Inside a cluster's allocation it would otherwise spread over all the machines.
        return [hydra, "-launcher", "fork", "-hosts", "localhost"]
    launcher = shutil.which("mpiexec", path=beside) or shutil.which("mpiexec")
    if launcher is None:
        raise PreskError(None, MISSING)
    return [launcher]


def run_job(count: int, arguments: Sequence[str]) -> int:
    """Run `python -m ARGUMENTS` under the launcher, and give its exit code.

    A hang-up or a closed pipe would kill the launcher, and the job with it before that has saved.
    So this process stands between them, and turns each into the SIGTERM that a launcher passes on.
    """
    if find_spec("mpi4py") is None:
        raise PreskError(None, MISSING)
    # Without -P, a file in the working directory could take the place of a module.
    command = [*mpiexec(), "-n", str(count), sys.executable, "-P", "-m", *arguments]
    sys.stderr.flush()
    causes: list[int] = []
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=_end_with_parent
    ) as launcher:

        def stop(number: int, frame: object = None) -> None:
            causes.append(number)
            if len(causes) == 1:
                launcher.terminate()

        with handling_stops(stop):
            assert launcher.stderr is not None
            decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
            while data := os.read(launcher.stderr.fileno(), select.PIPE_BUF):
                try:
                    print(decoder.decode(data), end="", file=sys.stderr, flush=True)
                except OSError:
                    discard(sys.stderr)
                    stop(signal.SIGPIPE)
            launcher.wait()
    code = launcher.returncode
    return 128 + causes[0] if causes and code else code if code >= 0 else 128 - code


def call_in_job(count: int, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """What the first of `count` processes returns, when each makes this call.

    Their remarks and their refusal are this process's. All travels by pickle, in a private folder.
    """
    with tempfile.TemporaryDirectory(prefix="presk-job-") as name:
        folder = Path(name)
        try:
            _leave(folder / "call", (function, args, keywords))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise _untransportable(error) from None
        code = run_job(count, [__name__, name])
        endings = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("ending-*"))]
    for remark in (remark for remarks, _ in endings for remark in remarks):
        warn(remark)
    for _, outcome in endings:
        if isinstance(outcome, PreskError):
            raise outcome
    if code - 128 in STOP_SIGNALS:
        raise Stopped(code - 128)
    if code:
        raise PreskError(None, f"the job of {count} processes ended with the exit code {code}")
    return endings[0][1]


def _make_call(folder: Path) -> None:
    """One process of `call_in_job`. It leaves its remarks, and its refusal or the result."""
    outcome, rank = None, 0
    with warnings.catch_warnings(record=True, action="always") as heard:
        try:
            rank = processes().rank
            function, args, keywords = _read_call(folder / "call")
            result = function(*args, **keywords)
            outcome = None if rank else result
        except PreskError as error:
            outcome = error
            sys.exit(1)
        except Stopped as stop:
            sys.exit(stop.exit_code)
        finally:
            remarks = [getattr(x.message, "diagnostic", str(x.message)) for x in heard]
            _leave(folder / f"ending-{rank:04}", (remarks, outcome))


def _read_call(path: Path) -> Any:
    try:
        return pickle.loads(path.read_bytes())
    except (AttributeError, ImportError) as error:
        raise _untransportable(error) from None


def _untransportable(error: Exception) -> PreskError:
    advice = 'name batches as `data="FILE.py:NAME"`, or start your script with `mpiexec`'
    return PreskError(None, f"an argument cannot go to another process: {error}", help=advice)


def _leave(path: Path, value: object) -> None:
    with atomic_write(path) as file:
        file.write(pickle.dumps(value))


def _end_with_parent() -> None:
    """Even a parent that is killed then leaves no job behind."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


if __name__ == "__main__":
    _make_call(Path(sys.argv[1]))
