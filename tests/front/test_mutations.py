"""Whatever is done to a program, it checks and verifies, or gets diagnostics that render."""

import random
import re

import pytest

from presk.diag import PreskError
from presk.front.listing import dump_elab, summary
from presk.passes.differentiate import differentiate
from tests.support.programs import EXAMPLES, checked

EXTRA = """
const N = 4
dim T <= N
static assert 2*T % 2 == 0
model Both = Cell ∘ stack{N}(Cell)
module Cell {
  param w : ℝ[t: T, c: N]  init = normal(std = 1.0)
  fn step(s : (ℝ[t: T, c: N], key), rate : f64 = 0.5) -> (ℝ[t: T, c: N], key) uses Rand =
    let (x, k) = s
    let (a, b) = split_key(k)
    (dropout(rate, a, clamp(x * w, -1, 1)), b)
}
module Net {
  use cells : stack{2}(stack{N}(Cell))
  fn run(x : ℝ[t: T, c: N], k : key) uses Rand = cells.step((x, k))
}
fn pairs(x : ℝ[..., c: N]) -> ℝ[..., c: N] = x
fn loose(x, by = 2.0) = merge(axis p, axis q, split(axis c, p: 2, q: 2, pairs(x))) * by
fn slope(x : ℝ[c: N], ids : idx[N][2]) =
  let g = λ (u, v). pairs(u) - pairs(v)
  grad(λ p. sum(concat(axis c, p, x)[c: 1..3] * real(ids)) + sum(one_hot(ids) · p))(g(x, x))
"""
SOURCES = {path.name: path.read_text(encoding="utf-8") for path in EXAMPLES.glob("*.psk")}
SOURCES["extra.psk"] = EXTRA
# An import of a whole model would take most of the time.
STUB = """
const V = 8
dim B
dim T <= 16
module {0} {{
  param table : ℝ[V, V]
  fn apply(text : idx[V][batch: B, seq: T]) -> ℝ[batch: B, seq: T, V] = embed(table, text)
}}"""
IMPORTS = {"gpt.psk": STUB.format("GPT"), "llama.psk": STUB.format("Llama")}
PIECE = re.compile(r"\w+|\.\.\.?|->|[^ \w]")


def mutated(rng, text, others):
    text = re.sub("--.*", "", text)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        pieces = list(PIECE.finditer(text))
        start, end = rng.choice(pieces).span()
        alike = [each[0] for each in pieces if each[0].isalnum() == text[start:end].isalnum()]
        new = rng.choice(["", "0", rng.choice(others), *rng.choices(alike, k=5)])
        text = text[:start] + new + text[end if rng.random() < 0.9 else start :]
    return text


def survives(text):
    try:
        program = checked(text, virtual=IMPORTS)
        for name in program.entries:
            assert program.entry(name).function in program.core.functions
        assert summary(program) and dump_elab(program)
        differentiate(program.core)
    except PreskError as error:
        assert error.code and str(error) and error.diagnostics


@pytest.mark.parametrize("name", sorted(SOURCES))
def test_mutations(name):
    assert checked(SOURCES[name], virtual=IMPORTS).entries
    rng = random.Random(name)
    others = sorted({piece for text in SOURCES.values() for piece in PIECE.findall(text)})
    for _ in range(60):
        survives(mutated(rng, SOURCES[name], others))


def test_a_program_cut_anywhere():
    for end in range(0, len(EXTRA), 3):
        survives(EXTRA[:end])
