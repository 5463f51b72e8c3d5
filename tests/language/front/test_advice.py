"""Each Help text of the language is followed, and the program that results has the right value."""

import ast
import inspect
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.language.front.names import BUILTIN_NAMES
from presk.language.front.recipes import RECIPES
from tests.language.front.advice import CASES, HEAD, INPUTS

_CHANGE = re.compile(r"«([^|»]*)(?:\|([^»]*))?»")


def program(text):
    consts = {name: int(n) for name, n in re.findall(r"\A-- (\w+)=(\d+)", text)}
    text = text if "fn f" in text or "def f" in text else HEAD + text
    return presk.loads(text.replace("¦", "|"), consts)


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


def _advising(tree):
    """The expressions that are given as `help`, and the tables and functions that supply it."""
    for node in ast.walk(tree):
        match node:
            case ast.keyword(arg=str(name)) | ast.Assign(targets=[ast.Name(name)]):
                parts = [node.value]
            case ast.Assign(targets=[ast.Tuple([*_, ast.Name(name)])], value=ast.Tuple(values)):
                parts = values[-1:]
            case ast.FunctionDef(name):
                parts = node.body[bool(ast.get_docstring(node)) :]
            case _:
                continue

        if re.fullmatch(r"help|_?advice|_habits|_confused|\w+_hint", name.lower()):
            yield from parts


def test_every_advice_that_quotes_code_is_followed():
    root, followed = Path(presk.__file__).parent, [help_of(case) for case, *_ in CASES]
    paths = [*(root / "language").rglob("*.py"), *(root / "core").rglob("*.py")]
    unfollowed = {
        f"{path.name}: {node.value}"
        for path in paths
        for part in _advising(ast.parse(path.read_text("utf-8")))
        for node in ast.walk(part)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "`" in node.value
        if not any(all(x in help for x in node.value.split("{}")) for help in followed)
    }
    assert not unfollowed, "\n".join(["add a case to advice.py for", *sorted(unfollowed)])
