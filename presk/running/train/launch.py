"""Starting several processes on this machine, through MPI's own launcher."""

from __future__ import annotations

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from presk.backends.interrupts import handle_stops
from presk.diag import PreskError
from presk.diag.streams import discard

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
    found = shutil.which("mpiexec", path=beside) or shutil.which("mpiexec")
    if found is None:
        raise PreskError(None, MISSING)
    return [found]


def run_job(count: int, arguments: Sequence[str]) -> int:
    """Run `presk ARGUMENTS` under the launcher, and give its exit code.

    A hang-up or a closed pipe would kill the launcher, and the job with it before that has saved.
    So this process stands between them, and turns each into the SIGTERM that a launcher passes on.
    """
    if find_spec("mpi4py") is None:
        raise PreskError(None, MISSING)
    # Without -P, a file in the working directory could take the place of a module.
    command = [*mpiexec(), "-n", str(count), sys.executable, "-P", "-m", "presk", *arguments]
    sys.stderr.flush()
    causes: list[int] = []
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=_end_with_parent
    ) as launcher:

        def stop(number: int, frame: object = None) -> None:
            causes.append(number)
            if len(causes) == 1:
                launcher.terminate()

        handle_stops(stop)
        assert launcher.stderr is not None
        while text := os.read(launcher.stderr.fileno(), select.PIPE_BUF):
            try:
                sys.stderr.buffer.write(text)
                sys.stderr.flush()
            except OSError:
                discard(sys.stderr)
                stop(signal.SIGPIPE)
    code = launcher.returncode
    return 128 + causes[0] if causes and code else code if code >= 0 else 128 - code


def _end_with_parent() -> None:
    """Even a parent that is killed then leaves no job behind."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
