"""The two workers, each pinned to a core: A is the calling thread, and B a thread or a process."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from presk.analysis.lab.balance.chain import Arm, Chain, kernels
from presk.analysis.lab.balance.layer import WAYS, Split
from presk.diag import Code, PreskError
from presk.lowering.graph.elements import Array


def two_cores(asked: tuple[int, int] | None) -> tuple[int, int]:
    """A's and B's. Unasked, B's is the first that is no hardware thread of A's core."""
    if not hasattr(os, "sched_setaffinity"):
        raise PreskError(None, "the workers must be pinned to cores, which this system cannot do")
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        message = "the two workers must be on different cores, and this process may use only one"
        raise PreskError(None, message, help="run it where `nproc` prints 2 or more")
    if asked is None:
        return allowed[0], min(allowed[1:], key=lambda core: are_siblings(allowed[0], core))
    if asked[0] == asked[1]:
        raise PreskError(
            None, f"the two workers must be on different cores, not both on {asked[0]}"
        )
    if outside := [core for core in asked if core not in allowed]:
        known = ", ".join(map(str, allowed))
        raise PreskError(None, f"this process may not use core {outside[0]}; it has {known}")
    return asked


def are_siblings(first: int, second: int) -> bool:
    """Whether two of the system's processors are hardware threads of one core."""
    place = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    try:
        return len({Path(place.format(core)).read_bytes() for core in (first, second)}) == 1
    except OSError:
        return False


@dataclass(frozen=True)
class Workers:
    """`line` is A's socket to B, and `expected` the bits of the baseline's outputs."""

    chain: Chain
    line: int
    expected: Array
    ways = WAYS

    @property
    def kernels(self) -> Collection[str]:
        return kernels().keys()

    def seconds(self, arm: Arm, split: Split, layers: int) -> float:
        return _run(self.chain, self.line, arm, split, layers)

    def passes_gate(self, arm: Arm, split: Split, *, garbled: bool = False) -> bool:
        """The inputs never change, so what an earlier arm has left would pass if it stayed."""
        self.chain.blank_outputs()
        self.chain.set_copies(garbled=garbled)
        self.seconds(arm, split, 1)
        self.chain.set_copies(garbled=False)
        return bool((self.chain.output_bits() == self.expected).all())


@contextmanager
def workers(chain: Chain, kind: str, cores: tuple[int, int]) -> Iterator[Workers]:
    """B ends when A's socket closes, however that comes about."""
    ours, theirs = socket.socketpair()
    with ours, theirs, ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[1]})  # B inherits this.
        if kind == "processes":
            stack.callback(
                os.waitpid, chain.native.fork_follower(theirs.fileno(), ours.fileno()), 0
            )
            theirs.close()
        else:
            thread = threading.Thread(target=chain.native.follow, args=(theirs.fileno(),))
            thread.start()
            stack.callback(thread.join)
        stack.callback(ours.close)
        os.sched_setaffinity(0, {cores[0]})
        chain.blank_outputs()
        _run(chain, ours.fileno(), Arm.BASELINE, Split(), 1)
        yield Workers(chain, ours.fileno(), chain.output_bits())


def _run(chain: Chain, line: int, arm: Arm, split: Split, layers: int) -> float:
    chain.set_job(arm, split, layers)
    if (nanoseconds := chain.native.lead(line)) < 0:
        raise PreskError(Code.E7001, "worker B ended before its work was done")
    return max(nanoseconds, 1) / 1e9
