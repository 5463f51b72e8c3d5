"""Each Help text of the language is followed, and the program that results has the right value."""

import inspect
import re
from functools import cache

import numpy as np
import pytest

import presk
from presk.language.front.names import BUILTIN_NAMES
from presk.language.front.recipes import RECIPES
from tests.language.front.advice import CASES, HEAD, INPUTS

_CHANGE = re.compile(r"«([^|»]*)(?:\|([^»]*))?»")


def program(text):
    return presk.loads(text if "fn f" in text or "def f" in text else HEAD + text)


def value(text):
    """A tree is the one that its module's initialisers give."""
    fn = program(text).compile("f", backend="kernel")
    names = [parameter.name for parameter in fn.entry.parameters]
    others = {} if set(names) <= set(INPUTS) else fn.inputs()
    return fn(*({**others, **INPUTS}[name] for name in names))


@cache
def help_of(case):
    wrong = _CHANGE.sub(r"\1", case)
    try:
        warnings = program(wrong).checked.warnings
        if not warnings:
            value(wrong)
        assert warnings, f"nothing is wrong with {wrong}"
        return warnings[0].help
    except presk.PreskError as refusal:
        return next(filter(None, (each.help for each in refusal.found)))


@pytest.mark.parametrize(("case", "words", "oracle"), CASES, ids=[case for case, *_ in CASES])
def test_following_the_advice_gives_the_value(case, words, oracle):
    help = help_of(case)
    assert words in help
    cured = _CHANGE.sub(lambda x: help.split("`")[1] if x[2] is None else x[2], case)
    expected = oracle(*(INPUTS[name] for name in inspect.signature(oracle).parameters))
    assert not program(cured).warnings
    np.testing.assert_allclose(value(cured), expected, rtol=1e-11)


def test_no_builtin_has_a_recipe():
    assert RECIPES.keys().isdisjoint(BUILTIN_NAMES)
