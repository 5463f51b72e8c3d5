"""A program and its realization fix the bits of every result, in every release."""

import pytest

from tests.compatibility.runs import digest
from tests.compatibility.surface import frozen

BITS = frozen("bits")


@pytest.mark.parametrize("name", BITS)
def test_a_run_has_its_frozen_bits(name):
    assert [f"gives {digest(name)}"] == BITS[name]


@pytest.mark.parametrize("name", ["train mixed", "generate int8"])
def test_native_code_has_them_too(name):
    assert [f"gives {digest(name, 'native')}"] == BITS[name]
