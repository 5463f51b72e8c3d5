"""Starting several processes on this machine, through MPI's own launcher."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from presk.diag import PreskError

MISSING = "running several processes needs `mpi4py` and `mpiexec`: pip install 'presk[mpi]'"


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


def become_job(count: int, arguments: Sequence[str]) -> NoReturn:
    """Replace this process by the launcher of `presk ARGUMENTS`, so that signals reach the job."""
    if find_spec("mpi4py") is None:
        raise PreskError(None, MISSING)
    # Without -P, a file in the working directory could take the place of a module.
    command = [*mpiexec(), "-n", str(count), sys.executable, "-P", "-m", "presk", *arguments]
    sys.stderr.flush()
    os.execv(command[0], command)
