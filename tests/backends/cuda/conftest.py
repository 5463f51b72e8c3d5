"""The device of these tests: a simulated one, or with `PRESK_TEST_GPU=1` this machine's own."""

import os

import pytest

from presk.backends.cuda import modules
from presk.backends.cuda.driver import Gpu
from tests.support.gpu import driver
from tests.support.gpu.audit import Audit
from tests.support.tools import need

ON_HARDWARE = os.environ.get("PRESK_TEST_GPU") == "1"
AUDIT = Audit()


@pytest.fixture
def gpu(monkeypatch):
    """The simulated driver, or `None` on hardware. No kernel may have faulted by the end."""
    if ON_HARDWARE:
        yield None
        return
    need("g++")
    simulated = driver.installed()
    monkeypatch.setattr(modules, "cubin_of", driver.image_of)
    loaded, load = set(), Gpu.load

    def noting(gpu, texts):
        loaded.update(texts := list(texts))
        load(gpu, texts)

    monkeypatch.setattr(Gpu, "load", noting)
    simulated.faults.clear()
    simulated.calls.clear()
    yield simulated
    assert not simulated.faults and not simulated.contexts
    AUDIT.check(loaded)


@pytest.fixture
def simulated(gpu):
    if gpu is None:
        pytest.skip("it needs the simulated device")
    return gpu
