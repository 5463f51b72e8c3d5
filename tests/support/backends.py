"""The backends, and states of the process that they must bear."""

from contextlib import contextmanager

import pytest

MACHINES = ("kernel", "native", "llvm")
BACKENDS = ("interp", *MACHINES)


@contextmanager
def flushing_subnormals():
    import torch

    if not torch.set_flush_denormal(True):
        pytest.skip("this processor has no flush-to-zero mode")
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
