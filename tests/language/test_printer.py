"""Printing a syntax tree loses nothing that the parser sees."""

import re
from pathlib import Path

import pytest

import presk
from presk.diag import Source
from presk.language.printer import printed
from presk.language.syntax import parse
from presk.language.syntax.dump import dump_ast

ROOT = Path(presk.__file__).parent
FROZEN = ROOT.parent / "tests/compatibility/programs"
FILES = [*ROOT.rglob("*.psk"), FROZEN / "additions.psk", FROZEN / "formats.psk"]
ODD = r"""
import "a\"b\\c\n.psk" as m
const A : nat = -(-1) - (2 - 3) * (4 / 5)^(-6) + (-7)^8^9 + (1^2)^3
dim N >= 1, <= 2
static assert A % 2 == 0
effect Log
model Net = A{1, k = 2}(B, C ∘ D) ∘ E
fn f{a : axis, K L : nat < 4 = 3}(axis b, x : (ℝ, bool[2], params m.M), y = (1,)) uses Log =
  g((λ z. z)(1), (x).y, x[0].y, k = (x : T), n: (x : ℝ), axis (a, b), x[a: 0..4 by 2], [c: 1], ())
"""


def shape(text):
    return re.sub(r" @ \d+\.\.\d+", "", dump_ast(Source("", text)))


def reprinted(text):
    return printed(parse(Source("", text)))


def test_the_text_parses_to_the_same_tree_and_prints_as_itself():
    for text in (ODD, *(path.read_text() for path in FILES)):
        once = reprinted(text)
        assert shape(once) == shape(text)
        assert reprinted(once) == once


@pytest.mark.parametrize("name", ["gpt", "llama", "bert"])
def test_comments_and_lines_stay(name):
    text = (ROOT / f"examples/{name}.psk").read_text()
    assert "".join(reprinted(text).split()) == "".join(text.split())
    assert reprinted(text).count("\n\n") == text.count("\n\n")
