"""The processes of a job under `mpiexec`. MPI only moves their bytes.

Every exchange starts with a meeting, at which each process says whether it is well. So a process
that fails or is interrupted ends the others at their next exchange, and none waits for ever.
One whose host falls silent can say nothing, so an exchange also has a time limit.
"""

from __future__ import annotations

import atexit
import os
import signal
import socket
import sys
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from presk.backends.interrupts import Stopped, handle_stops
from presk.data.room import allowed_cores, core_quota
from presk.diag import PreskError
from presk.diag.extras import import_extra
from presk.diag.spelling import option
from presk.running.call.arrays import Array

T = TypeVar("T")
Rows = Sequence[Array]

# What MPICH's and Open MPI's launchers and Slurm's `srun --mpi=…` set.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
LAUNCHER_VARIABLES = (*SIZE_VARIABLES, "PMIX_RANK")
# How long a process that has failed waits for the others, before it has MPI end them.
GRACE_SECONDS = 10
# A process that has waited this long sleeps between polls, and so leaves its core to the others.
SPIN_SECONDS, NAP_SECONDS = 2e-3, 2e-4
# A launcher that ends the job drops the output that it has not passed on yet.
RELAY_SECONDS = 0.2
# A state below this is a signal's number, negated. One above it is a failure: an exit code in the
# low byte, under a checksum of the message.
WELL = 0
# MPI counts a message's elements in a C int, and some of its transports count the bytes so too.
MESSAGE_BYTES = 2**30


class _Ended(SystemExit):
    """Another process has failed, and says why."""


class Processes:
    """This process is number `rank` of `size`. `sent` counts the bytes of its `swap`s.

    All processes make the same calls in the same order. Without a communicator there is one.
    """

    def __init__(self, mpi: Any = None) -> None:
        self._mpi, self._world = mpi, mpi and mpi.COMM_WORLD
        self.rank: int = self._world.Get_rank() if mpi else 0
        self.size: int = self._world.Get_size() if mpi else 1
        self.sent = 0
        self._state = WELL
        self._is_exchanging, self._is_stoppable = False, True
        self._exchanges = 0
        # Whether all have been at the same exchanges, so that they can meet again.
        self.is_together = True

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def _where(self) -> str:
        return f"process {self.rank} of {self.size}, on {socket.gethostname()}"

    def gather(self, value: T) -> list[T]:
        """Each process's value, by rank."""
        if self.size == 1:
            return [value]
        with self._exchange():
            return list(self._world.allgather(value))

    def swap(self, outgoing: Sequence[Array], incoming: Sequence[Array]) -> None:
        """Send the row `outgoing[k]` to each other process k, and fill `incoming[k]` from it."""
        if self.size == 1 or outgoing[0].dtype != object:
            self.trade([[row] for row in outgoing], [[row] for row in incoming])
            return
        with self._exchange():
            for k, received in enumerate(self._world.alltoall(list(outgoing))):
                if k != self.rank:
                    incoming[k][...] = received

    def trade(self, outgoing: Sequence[Rows], incoming: Sequence[Rows]) -> None:
        """The same with any number of rows for each, of a machine's types."""
        others = [(self.rank + k) % self.size for k in range(1, self.size)]
        if not others:
            return
        with self._exchange():
            # Messages between two processes arrive in the order in which they were sent.
            requests = [self._world.Irecv(x, k) for k in others for x in _messages(incoming[k])]
            requests += [self._world.Isend(x, k) for k in others for x in _messages(outgoing[k])]
            while not self._mpi.Request.Testall(requests):
                os.sched_yield()
        self.sent += sum(row.nbytes for k in others for row in outgoing[k])

    @contextmanager
    def unstoppable(self) -> Iterator[None]:
        """A signal waits for the first exchange after the block."""
        before, self._is_stoppable = self._is_stoppable, False
        try:
            yield
        finally:
            self._is_stoppable = before

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """What the block sends is no part of a step."""
        before = self.sent
        yield
        self.sent = before

    def local_rank(self) -> int:
        """This process's number among those of its machine."""
        return self.gather(host := socket.gethostname())[: self.rank].count(host)

    def share_of_cores(self) -> int:
        """The cores that this process may use, divided among those that may use them too."""
        cores, host = allowed_cores(), socket.gethostname()
        sharing = sum(host == at and bool(cores & used) for at, used in self.gather((host, cores)))
        neighbours = self.gather(host).count(host)
        return max(1, min(len(cores) // sharing, core_quota() // neighbours))

    @contextmanager
    def job(self) -> Iterator[None]:
        """An exception in any process ends all, and each message is raised by one process only.

        The others leave by `SystemExit`, with the same code.
        """
        if self.size == 1:
            yield
            return
        try:
            yield
            self.gather(None)
        except _Ended:
            raise
        except BaseException as error:
            code = _exit_code(error)
            state = (zlib.crc32(repr(str(error)).encode()) + 1) << 8 | code
            states = None if self._is_exchanging else self._meet(state, GRACE_SECONDS)
            self.is_together = states is not None
            if states and states.index(state) < self.rank:
                raise _Ended(code) from None
            if not states or states.count(state) < self.size:
                print(f"presk: {self._where}, ends the job", file=sys.stderr)
            if not states:
                # At exit, because the caller is still to report the error.
                atexit.register(self.abort, code)
            raise

    @contextmanager
    def limited(self, seconds: int) -> Iterator[None]:
        """In the block, an exchange that takes longer ends this process, and so the job."""
        done = threading.Event()

        def watch() -> None:
            # It counts its own turns and reads no clock, which runs on while a job is suspended.
            waited, exchange = 0, 0
            while not done.wait(1):
                is_stuck = self._is_exchanging and exchange == self._exchanges
                waited, exchange = waited + 1 if is_stuck else 0, self._exchanges
                if waited >= seconds:
                    print(f"presk: {self._where}, {advice}", file=sys.stderr, flush=True)
                    time.sleep(RELAY_SECONDS)
                    os._exit(1)  # The main thread is inside MPI, where no exception reaches it.

        advice = f"has waited {seconds} s for the others, and ends the job; resume from the last "
        advice += f"checkpoint, with a longer {option('timeout')} if no host is lost"
        if self.size > 1:
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def stop_together(self) -> None:
        """From now on, a signal to one process raises `Stopped` in all, at their next exchange.

        That lasts: if a later signal ended a process, the launcher would kill the one that saves.
        """
        if self.size > 1:
            handle_stops(lambda number, _: setattr(self, "_state", -number))

    def abort(self, code: int) -> None:
        """End every process now."""
        sys.stderr.flush()
        if self._mpi:
            time.sleep(RELAY_SECONDS)
            self._world.Abort(code)
        raise SystemExit(code)

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        self._exchanges += 1
        self._is_exchanging = True
        states = self._meet(self._state if self._is_stoppable else WELL)
        assert states is not None
        if any(states):
            self._is_exchanging, self._state = False, WELL
            raise _Ended(max(states) & 0xFF) if max(states) > WELL else Stopped(-min(states))
        yield
        # An exception skips this, since the processes are then out of step for good.
        self._is_exchanging = False

    def _meet(self, state: int, seconds: float = float("inf")) -> list[int] | None:
        """Each process's state, unless one does not come in time."""
        # MPI may write to these until the process ends.
        self._states = own, states = np.array([state], np.int64), np.empty(self.size, np.int64)
        request, start = self._world.Iallgather(own, states), time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - start) > seconds:
                return None
            if waited > SPIN_SECONDS:
                time.sleep(NAP_SECONDS)
            else:
                os.sched_yield()
        return [int(theirs) for theirs in states]


def _messages(rows: Rows) -> list[Array]:
    starts = ((row.view(np.uint8), k) for row in rows for k in range(0, row.nbytes, MESSAGE_BYTES))
    return [row[start : start + MESSAGE_BYTES] for row, start in starts]


def is_launched() -> bool:
    """Whether `mpiexec` or `srun` started this process."""
    return any(name in os.environ for name in LAUNCHER_VARIABLES)


def has_joined() -> bool:
    """Whether this process has started MPI, or has found that it needs none."""
    return processes.cache_info().currsize > 0


@cache
def processes() -> Processes:
    """Those of this job. MPI is loaded only if a launcher started more than one."""
    told = next((os.environ[name] for name in SIZE_VARIABLES if name in os.environ), None)
    if not is_launched() or told == "1":
        return Processes()
    try:
        team = Processes(_start_mpi())
    except PreskError:
        if "PMI_FD" in os.environ:
            # At exit, because the caller is still to report the error.
            atexit.register(_leave_by_signal)
        raise
    if told not in (None, str(team.size)):
        raise PreskError(
            None,
            f"the launcher started {told} processes, and the MPI library sees {team.size}",
            help="use the `mpiexec` of the library that mpi4py loads",
        )
    return team


def _start_mpi() -> Any:
    try:
        return import_extra("mpi4py.MPI", "mpi", "running under `mpiexec`")
    except RuntimeError as error:
        message = f"mpi4py cannot start MPI: {str(error).splitlines()[0]}"
        raise PreskError(None, message, help="pip install 'presk[mpi]'") from None


def _leave_by_signal() -> None:
    """Only then does MPICH's launcher end the others for a process that never started MPI."""
    sys.stderr.flush()
    time.sleep(RELAY_SECONDS)
    signal.raise_signal(signal.SIGTERM)


def _exit_code(error: BaseException) -> int:
    """The code with which the `presk` command ends on this exception."""
    usual = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return int(getattr(error, "exit_code", usual))
