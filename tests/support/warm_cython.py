"""Cython without its start-up, which is most of the time that a small module takes to build.

One process imports Cython once, and forks for each module. Whatever it cannot do is left to the
real command, which every child process of a test also runs.
"""

import json
import os
import runpy
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest import mock

CYTHON = [sys.executable, "-P", "-m", "cython"]


class WarmCython:
    def __init__(self):
        self._server = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._owner, self._turn = os.getpid(), threading.Lock()

    def translates(self, arguments, folder):
        """Whether it ran Cython in the folder, with success."""
        if os.getpid() != self._owner:
            return False
        with self._turn:
            if self._server.poll() is not None:
                return False
            try:
                self._server.stdin.write(json.dumps([str(folder), *arguments]).encode() + b"\n")
                return self._server.stdout.readline() == b"0\n"
            except BaseException:  # The answer would be taken for that of the next request.
                self.close()
                raise

    def close(self):
        with self._server:
            self._server.kill()


@contextmanager
def warm_cython():
    """Inside it, this process's builds skip Cython's start-up."""
    from presk.backends.cpu import toolchain

    warm, run = WarmCython(), toolchain._run

    def shortened(command, folder, settings):
        head, arguments = command[: len(CYTHON)], command[len(CYTHON) :]
        is_done = head == CYTHON and warm.translates(arguments, folder)
        return "" if is_done else run(command, folder, settings)

    try:
        with mock.patch.object(toolchain, "_run", shortened):
            yield
    finally:
        warm.close()


def _serve():
    for line in sys.stdin:
        from Cython.Compiler import CythonScope, Main, ModuleNode, ParseTreeTransforms  # noqa: F401

        if not (child := os.fork()):
            folder, *sys.argv[1:] = json.loads(line)
            os.chdir(folder)
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
            runpy.run_module("cython", run_name="__main__")
            os._exit(0)
        print(os.waitpid(child, 0)[1], flush=True)


if __name__ == "__main__":
    _serve()
