"""Laying out source changes no tree and no comment, and a second pass changes nothing."""

import random
import re

import pytest

import presk
from presk.api.editor import formatted
from presk.diag import PreskError, Source, limits
from presk.language.syntax.dump import dump_ast
from presk.language.syntax.lexer import tokenize
from tests.support import onnx_models
from tests.support.fuzzing import examples
from tests.support.growth import assert_proportional
from tests.support.programs import EXAMPLES
from tests.support.random_programs.program import generate
from tests.support.typing_in import LIBRARY, SAMPLES

OURS = [*sorted(EXAMPLES.glob("*.psk")), *LIBRARY]
ODD = r"""
import"a\"b--c.psk"as m
const A:nat=- -1-(2-3)*(4/5)^ -6+7 ^ 8
dim N>=1,<=2
static assert(A%2==0)
model Net=A{1,k=2}(B,C<<D)∘E
module E{}
module One{param w:param(Real)init=zeros}
fn f{a:axis,K L:nat<4=3}(axis b,x:(ℝ,bool [2],params m . M),y=(1,))uses Log,Rand=
  let u=let v=1
  v
  g((\z.z)(1),(x) .y,1 .z,k=(x:T),n:(x:ℝ),axis(a,b),x[a:0 .. 4 by(2)],[c:1],(),ein [...,a] (x))
training run{checkpoint every(3)steps to"a"
batching=static (batch=1)}
"""


def shape(text):
    return re.sub(r" @ \d+\.\.\d+", "", dump_ast(Source("", text)))


def comments(text):
    """Each with the number of tokens before it."""
    tokens = [x for x in tokenize(Source("", text))[0] if x.kind not in ("NL", "EOF")]
    ends, starts = [0, *(x.end for x in tokens)], [*(x.start for x in tokens), len(text)]
    between = (text[end:start] for end, start in zip(ends, starts, strict=True))
    return [(k, x.rstrip()) for k, gap in enumerate(between) for x in re.findall("--.*", gap)]


def assert_laws(text):
    once = formatted(text)
    assert shape(once) == shape(text)
    assert comments(once) == comments(text)
    assert formatted(once) == once
    return once


def scrambled(rng, text):
    """Other spaces around every token, and comments and line breaks wherever they may stand."""
    tokens, pieces, end, depth = tokenize(Source("", text))[0], [], 0, 0
    for token in tokens:
        gap = text[end : token.start]
        if rng.random() < 0.3 and "--" not in gap:
            gap += rng.choice([" ", "   ", "\t", "\u00a0"])
        pieces += [gap, text[token.start : token.end]]
        depth += (token.kind == "[") - (token.kind == "]")
        is_open = depth or token.kind in ("NL", "+", "(")
        if is_open and rng.random() < 0.1 and token.end > token.start:
            pieces.append(rng.choice(["\n", " -- a -- b\n", "\n\n\n", "\n   --c \n"]))
        end = token.end
    return "".join(pieces)


def test_our_own_programs_are_laid_out_already():
    changed = total = 0
    for path in OURS:
        text = path.read_text("utf-8")
        old, new = text.split("\n"), formatted(text).split("\n")
        if new != old:
            assert_laws(text)
        changed += sum(a != b for a, b in zip(old, new, strict=True))
        total += len(old)
    assert changed < total / 100


def test_other_spaces_comments_and_breaks():
    rng = random.Random(0)
    for text in [ODD, *(path.read_text("utf-8") for path in SAMPLES)] * examples(1):
        assert_laws(scrambled(rng, text))


def test_random_programs():
    for seed in range(0, examples(10) * 997, 997):
        assert_laws(generate(seed).text)


def test_an_imported_model(tmp_path):
    graph = "g (float[N, 4] x) => (y) { h = MatMul(x, w) r = Relu(h) y = Softmax(r) }"
    onnx_models.saved(tmp_path / "a.onnx", graph, weights={"w": (4, 4)})
    assert_laws(presk.from_onnx(tmp_path / "a.onnx", check=False)[0].source)


def test_spaces():
    assert assert_laws(ODD) == (
        'import "a\\"b--c.psk" as m\n'
        "const A : nat = - -1 - (2 - 3) * (4 / 5)^-6 + 7^8\n"
        "dim N >= 1, <= 2\n"
        "static assert (A % 2 == 0)\n"
        "model Net = A{1, k = 2}(B, C ∘ D) ∘ E\n"
        "module E { }\n"
        "module One { param w : param (ℝ)  init = zeros }\n"
        "fn f{a : axis, K L : nat < 4 = 3}(axis b, x : (ℝ, bool[2], params m.M), y = (1,)) "
        "uses Log, Rand =\n"
        "  let u = let v = 1\n"
        "    v\n"
        "  g((λ z. z)(1), (x).y, 1.z, k = (x : T), n: (x : ℝ), axis (a, b), x[a: 0..4 by (2)], "
        "[c: 1], (), ein[..., a](x))\n"
        'training run { checkpoint every (3) steps to "a"\n'
        "  batching = static(batch = 1) }\n"
    )


def test_lines_and_columns():
    messy = """

const A  = 1 -- one
const LONG = 2*A -- two


module M {

param w : ℝ[2*A] init = ones
      -- Before a member.
fn f(
x : ℝ[2],
   )
-> ℝ =
let a = x*w
let long = g(a,
             x,
   x)
let (p, q, r) = map(axis i, λ y.
let z = y
z, a)
a
+ p
-- Before the end.

}
"""
    assert (
        assert_laws(messy)
        == """const A    = 1    -- one
const LONG = 2*A  -- two

module M {
  param w : ℝ[2*A]  init = ones
  -- Before a member.
  fn f(
    x : ℝ[2],
  )
      -> ℝ =
    let a = x * w
    let long = g(a,
                 x,
      x)
    let (p, q, r) = map(axis i, λ y.
      let z = y
      z, a)
    a
    + p
  -- Before the end.
}
"""
    )


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("", ""),
        (" \n\n", ""),
        ("--only", "--only\n"),
        ("dim  A\r\n\r\n-- b \r\ndim B\n", "dim A\r\n\r\n-- b\r\ndim B\r\n"),
        ("dim  A\rdim B", "dim A\ndim B\n"),
        ("\ufeffdim  A", "\ufeffdim A\n"),
        ("const A = 2 − 1 −− b−c", "const A = 2 - 1  -- b−c\n"),
    ],
)
def test_the_edges_of_a_text(text, wanted):
    assert formatted(text) == wanted


def test_a_syntax_error_is_refused_and_a_type_error_is_not():
    with pytest.raises(PreskError, match=r"mine\.psk:1:") as refusal:
        formatted("fn f(x = ", "mine.psk")
    assert refusal.value.code == "E0010"
    assert formatted("fn f()=nothing") == "fn f() = nothing\n"


def test_a_result_that_could_not_be_read_again_is_refused():
    text = "--" + "-" * (limits.SOURCE_BYTES - 3)
    assert len(formatted(text)) == limits.SOURCE_BYTES
    with pytest.raises(PreskError, match="16 MiB"):
        formatted(text + "-")


@pytest.mark.parametrize("between", ["\n  let y  = x + 1 -- c", "\n  + x", " + x"])
def test_work_grows_in_proportion(between):
    def prepare(size):
        text = "fn f(x) =\n  let y = x" + between * size + "\n  y"
        return lambda: formatted(text)

    assert_proportional(prepare, 20)
