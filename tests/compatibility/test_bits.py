"""A program and its realization fix the bits of every result, in every release."""

import re

import pytest

from presk.language.front.builtins import BUILTINS
from tests.compatibility.runs import digest
from tests.compatibility.surface import HERE, frozen

BITS = frozen("bits")


@pytest.mark.parametrize("name", BITS)
def test_a_run_has_its_frozen_bits(name):
    assert [f"gives {digest(name)}"] == BITS[name]


@pytest.mark.parametrize("name", ["train mixed", "generate int8"])
def test_native_code_has_them_too(name):
    assert [f"gives {digest(name, 'native')}"] == BITS[name]


def test_the_frozen_programs_use_every_builtin():
    texts = (path.read_text("utf-8") for path in (HERE / "programs").glob("*.psk"))
    used = {name for text in texts for name in re.findall(r"(\w+)\(", re.sub("--.*", "", text))}
    assert {*BUILTINS, "grad"} - used == set()
