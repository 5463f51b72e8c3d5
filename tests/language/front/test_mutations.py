"""Whatever is done to a program, it checks and verifies, or gets diagnostics that render.

What checks also runs, to the same values on the reference and on the kernels.
"""

import random
import re

import numpy as np
import pytest

from presk.core.passes.differentiate import differentiate
from presk.diag import PreskError
from presk.language.front.listing import dump_elab, summary
from presk.running.invocation import invocation
from presk.running.pipeline import Options
from presk.types import flatten, is_real, leaves
from tests.support.fuzzing import examples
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
LOOPS = """
const K = 2
dim T
fn cell(w : ℝ[c: 3, d: 3], h : ℝ[c: 3], x : ℝ[c: 3]) =
  let y = tanh(w · h + x)
  (y, (y, argmax(y), y > x))
fn steps(w : ℝ[c: 3, d: 3], x : ℝ[t: T, c: 3]) -> ℝ =
  let (h, (ys, best, up)) = scan(axis t, λ (h, a). cell(w, h, a), x[t: 0], x)
  sum(h) + mean(cumsum(axis t, ys))
fn learn(w : ℝ[c: 3, d: 3], x : ℝ[t: T, c: 3]) = grad(λ p. steps(p, x) + steps(w, x * p[d: 0]))(w)
fn near(x : ℝ[t: T, c: 3]) =
  let y = windows(axis t, k: K, pad(axis t, 1, 0, x, value = -1))
  grad(λ p. sum(maximum(axis k, y * p)) + sum(where(x < p, sin(p), x^2)))(x)
fn slope(x : ℝ[c: 3], v : ℝ[c: 3]) =
  let g = λ a. a * cos(a) + v
  (jvp(λ p. iterate(K, g, p), x, v), iterate(3, λ a. a / 2, x, until = λ a. abs(a) < 0.3))
fn read(x : ℝ[c: 3], q : ℝ[t: T, c: 3], k : key) uses Rand =
  let s = softmax(axis t2, ein[t, t2](q * q) - offsets(t: T), where = causal_mask(t: T))
  (take(x, index(n: 3, s * 4)), cross_entropy(q, sample(k, q)), embed(q, positions(t: T)))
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
    for _ in range(examples(60)):
        survives(mutated(rng, SOURCES[name], others))


def test_a_program_cut_anywhere():
    for end in range(0, len(EXTRA), 3):
        survives(EXTRA[:end])


def reals_of(program, entry, backend):
    """The reals of an entry's result at small dimensions, or else the code that refuses it."""
    signature = program.entry(entry)
    dims = dict.fromkeys([*signature.dims, *["rows"] * signature.is_open], 3)
    try:
        call = invocation(program, entry, Options(backend=backend, bits=53), dims)
        result = call.pipeline.executable()(call.arguments(), call.dims)
    except PreskError as error:
        assert error.code and str(error)
        return error.code
    ty = call.pipeline.entry.result
    pairs = zip(leaves(ty), flatten(ty, result), strict=True)
    return [np.asarray(value, float) for leaf, value in pairs if is_real(leaf.type)]


def runs_alike(text, original):
    try:
        program = checked(text)
    except PreskError:
        return
    for entry in program.entries:
        function = program.core[program.entry(entry).function]
        if function.span.text in original and program.core.reachable([function.name])[1:] == []:
            continue
        exact, machine = (reals_of(program, entry, each) for each in ("interp", "kernel"))
        # The reference also refuses a result that is not finite.
        if exact != "E7001":
            assert isinstance(exact, list) == isinstance(machine, list), text
        if isinstance(exact, list):
            for a, b in zip(exact, machine, strict=True):
                # Both round to 53 bits, and sum in different orders.
                np.testing.assert_allclose(b, a, rtol=1e-6, atol=1e-9, err_msg=text)


@pytest.mark.parametrize("original", [EXTRA, LOOPS], ids=["modules", "loops"])
def test_what_checks_also_runs(original):
    runs_alike(original, "")
    rng, others = random.Random(original), sorted({*PIECE.findall(EXTRA + LOOPS)})
    for _ in range(examples(100)):
        runs_alike(mutated(rng, original, others), original)
