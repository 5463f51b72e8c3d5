"""The model that several files train."""

import pytest

import presk
from tests.support.models import DROPPING, write_program


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return presk.load(write_program(tmp_path_factory.mktemp("net"), DROPPING))
