"""Hover, definitions and completion. `¦` is the cursor."""

from typing import get_args

import pytest

import presk
from presk.api.editor import SYMBOLS, analyze, lexicon
from presk.diag import Source
from presk.language.front.annotations import BUILT_IN_TYPES
from presk.language.front.names import BUILTIN_NAMES
from presk.language.services import completing, vocabulary
from presk.language.syntax.declarations import KINDS
from presk.language.syntax.lexer import RESERVED, tokenize
from presk.types import TensorType
from presk.types.forms import InitKind
from tests.support.programs import EXAMPLES
from tests.support.typing_in import LIBRARY, SAMPLES

PROGRAM = """import "std/nn.psk" as nn
const D = 2 * 4  -- The width.
const EPS = 1e-5
dim B <= 4*D
type Rows = ℝ[batch: B, model: D]

-- Scales each channel.
module Scale{N : dim} {
  param gain : ℝ[model: N]  init = ones
  buffer seen : ℝ
  fn apply(x : ℝ[..., model: N], by : f64 = 2.0) = x * gain * by
}

module Twice{k : nat}(Inner) {
  use inner : Inner
  fn apply(x : Rows) -> Rows = inner.apply(repeat(axis model, k, x)[model: 0..D])
}

module Net {
  use scale  : Scale{D}
  use wide   : nn.Linear{D, 3*D}
  use layers : stack{2}(Twice{2}(Scale{D}))

  fn apply(x : Rows) -> ℝ[batch: B] =
    let (big, same) = (wide.apply(x), scale.apply(x, by = 3.0))
    let x = sum(axis model, layers[0].apply(same))
    -- MORE
    x + map(axis batch, λ row. mean(row), big)
}

fn loss(θ : params Net, m : Scale{3}, x : Rows) -> ℝ = mean(Net.apply(θ, x)) + EPS
fn loose(y : ℝ[free: Free]) = ein[free](y)
"""
BROKEN = PROGRAM.replace("-- MORE", "let y = foo(x, \n    let z = 2 $").replace("e-5", "e-5\ndim")


def at(marked, text=PROGRAM):
    """The analysis, and the offset that the mark has in the text."""
    assert text.count(marked.replace("¦", "")) == 1
    return analyze(text), text.index(marked.replace("¦", "")) + marked.index("¦")


HOVERS = {
    "wide.apply(¦x)": ("x : ℝ[batch: B, model: 8]", "apply(¦x : Rows) -> ℝ[batch"),
    "¦x + map": ("x : ℝ[batch: B]", "let ¦x = sum"),
    ", big¦)": ("big : ℝ[batch: B, 24]", "(¦big, same)"),
    "mean(r¦ow)": ("row : ℝ[24]", "λ ¦row"),
    "x * ¦gain": ("param gain : ℝ[model: N]  init = ones", "param ¦gain"),
    "¦seen": ("buffer seen : ℝ[]", "¦seen"),
    "¦wide.apply": ("use wide : Linear{8, 24}\n  weight : ℝ[8, 24]\n  bias : ℝ[24]", "use ¦wide"),
    "scale.¦apply": (
        "fn Scale.apply(x : ℝ[..., model: N], by : f64 = 2.0) -> ℝ[..., model: N]",
        "¦apply(x : ℝ[...",
    ),
    "inner.¦apply": (None, "¦apply(x : ℝ[..."),
    "layers[0].¦apply": (None, "¦apply(x : Rows) -> Rows"),
    "Net.¦apply": (None, "¦apply(x : Rows) -> ℝ[batch"),
    "¦by = 3.0": ("by : f64 = 2.0", "¦by : f64"),
    "sum(axis ¦model": ("model: 8", None),
    "[¦model: 0..D]": ("model: 16", None),
    "ein[¦free]": ("free: Free", "ℝ[¦free"),
    "3*¦D": ("const D : nat = 8", "const ¦D"),
    "+ ¦EPS": ("const EPS : f64 = 1e-05", "const ¦EPS"),
    "-> ℝ[batch: ¦B]": ("dim B <= 32", "dim ¦B"),
    "ℝ[model: ¦N]": ("N : dim", "{¦N : dim}"),
    "¦Free": ("Free : dim", "¦Free"),
    "model, ¦k, x": ("k : nat", "{¦k : nat}"),
    ": ¦Inner": ("module Inner", "(¦Inner)"),
    "x : ¦Rows) -> ℝ =": ("type Rows = ℝ[batch: B, model: 8]", "type ¦Rows"),
    "m : ¦Scale": ("module Scale{N : dim}\n  gain : ℝ[model: N]\n  seen : ℝ[]", "module ¦Scale"),
    "¦sum(": ("sum(x)\nsum(axis a, x)\nsum(axis (a, b), x)", None),
    "= ¦ones": ("ones", None),
}


@pytest.mark.parametrize("text", [PROGRAM, BROKEN], ids=["sound", "broken"])
def test_what_each_kind_of_name_stands_for(text):
    analysis = analyze(text)
    assert sum(x.is_error for x in analysis.problems) == 3 * (text is BROKEN)

    def offset(marked):
        assert text.count(marked.replace("¦", "")) == 1, marked
        return text.index(marked.replace("¦", "")) + marked.index("¦")

    for use, (code, declared) in HOVERS.items():
        assert code is None or analysis.hover(offset(use)).code == code, use
        assert declared is None or analysis.definition(offset(use)).start == offset(declared), use
    assert analysis.hover(offset("3*¦D")).text == "The width."
    assert analysis.hover(offset("m : ¦Scale")).text == "Scales each channel."
    assert analysis.hover(offset("¦sum(")).text.endswith("Here it gives `ℝ[batch: B]`.")
    assert analysis.hover(offset("The ¦width")) is None
    assert analysis.definition(offset("¦sum(")) is None


def test_names_in_the_broken_line_itself():
    analysis, offset = at("foo(¦x", BROKEN)
    assert analysis.hover(offset).code == "x : ℝ[batch: B]"


def test_definitions_in_the_library_and_in_imports(tmp_path):
    for marked, line in {"wide.¦apply": "  fn apply(", "nn.¦Linear": "module Linear{"}.items():
        analysis, offset = at(marked)
        place = analysis.definition(offset)
        assert place.path == str(LIBRARY[0])
        assert LIBRARY[0].read_text("utf-8").split("\n")[place.line].startswith(line)
    (tmp_path / "lib.psk").write_text("fn broken( =\n\nfn twice(x : ℝ) = 2 * x")
    text = 'import "lib.psk" as lib\nfn f(x : ℝ) = lib.twice(x)'
    analysis = analyze(text, base=tmp_path)
    for word, start in {"twice": (2, 3), "lib.tw": (0, 0), "lib.psk": (0, 0)}.items():
        place = analysis.definition(text.index(word))
        assert (place.path, place.line, place.column) == (str(tmp_path / "lib.psk"), *start)


def test_a_template_has_a_type_for_each_use():
    text = "fn r{k : nat}(x : ℝ[a: 2]) =\n  let y = repeat(axis a, k, x)\n  y\n"
    offset = text.index("y")
    assert "nothing uses this one" in analyze(text).hover(offset).text
    used = analyze(text + "fn f(x : ℝ[a: 2]) = (r{2}(x), r{3}(x))")
    assert used.hover(offset).code == "y : ℝ[a: 4]  -- in r_k2\ny : ℝ[a: 6]  -- in r_k3"


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_every_name_of_a_program_has_a_hover_and_every_let_the_type_of_the_check(path):
    text, soft = path.read_text("utf-8"), {*lexicon().soft_keywords, "by", "every", "steps", "to"}
    analysis, checked = analyze(text, base=path.parent), presk.load(path).checked
    for token in tokenize(Source("", text))[0]:
        if token.kind == "ID" and token.text not in soft:
            assert analysis.hover(token.start), token
            place = analysis.definition(token.start)
            assert not place or place.text[place.start : place.end] in (token.text, "")
    for span, name, declared in checked.let_types():
        if span.source is checked.source and isinstance(declared, TensorType):
            assert f"{name} : {declared}" in analysis.hover(span.start).code


def offered(line, old="-- MORE"):
    text = PROGRAM.replace(old, line, 1)
    return analyze(text.replace("¦", ""), base=EXAMPLES).completions(text.index("¦"))


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("let y = s¦", "same scale sample"),
        ("let y = ¦", "x same big scale"),
        ("let y = x + sca¦tter", "scale scan"),
        ("le¦", "let"),
        ("let y = map(axis batch, λ each. ea¦", "each"),
        ("let y = scale.apply(x, b¦", "big by ="),
        ("let y = softmax(¦", "axis"),
        ("let y = (x : Ro¦", "Rows"),
        ("let y = ein[¦](same)", "batch model"),
    ],
)
def test_the_nearest_names_come_first(line, labels):
    assert " ".join(x.label for x in offered(line)).startswith(labels)


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("let y = scale.¦", ["apply"]),
        ("let y = layers.¦", ["apply", "index"]),
        ("let y = layers[1].¦", ["apply"]),
        ("let y = nn.gel¦(x)", ["gelu_tanh"]),
        ("let y = x.¦", []),
        ("let y = sum(axis ¦, x)", ["batch"]),
        ("let y = sum(axis (batch, ¦), same)", ["batch", "model"]),
        ("let y = sum(axis m¦", ["model"]),
        ("let y = same[m¦", ["model:"]),
        ("let y = 0.¦", []),
        ("-- sa¦", []),
        ("let y = ro¦", ["round", "rounded"]),
    ],
)
def test_only_what_fits_is_offered(line, labels):
    assert [x.label for x in offered(line)] == labels


@pytest.mark.parametrize(
    ("old", "line", "insert"),
    [
        ("buffer seen : ℝ", "pa¦", "param "),
        ("buffer seen : ℝ", "use a : nn.Layer¦", "LayerNorm"),
        ("buffer seen : ℝ", "use a : nn.LayerNorm{N, e¦}", "eps = "),
        ("buffer seen : ℝ", "param a : ℝ[ba¦", "batch: "),
        ("buffer seen : ℝ", "param a : ℝ[2]  init = kaiming_n¦", "kaiming_normal"),
        ("const EPS = 1e-5", "mo¦", "module "),
        ("const EPS = 1e-5", 'import "std/o¦', "std/optim.psk"),
        ("const EPS = 1e-5", 'import "mam¦" as m', "mamba.psk"),
        ("const EPS = 1e-5", "optimizer lion {\n  wei¦\n}", "weight_decay = "),
        ("const EPS = 1e-5", "training run {\n  objective = los¦\n}", "loss"),
        ("Net.apply(θ, x)", "m.¦", "apply"),
    ],
)
def test_outside_bodies(old, line, insert):
    assert offered(line, old)[0].insert == insert


@pytest.mark.parametrize(
    ("before", "typed", "sign"),
    [
        ("fn f(x : ", "Real", "ℝ"),
        ("fn f(x : ", "Re", "ℝ"),
        ("fn f(x : ", "\\R", "ℝ"),
        ("fn f(", "theta", "θ"),
        ("fn f(", "\\th", "θ"),
        ("fn f(θ : ℝ) = ", "the", "θ"),
        ("fn f(x : ℝ) = grad(", "\\", "λ"),
        ("fn f(x : ℝ) = grad(", "lam", "λ"),
        ("fn f(x : ℝ[2]) = x ", "@", "·"),
        ("fn f(x : ℝ[2]) = x ", "\\cdot", "·"),
        ("fn f(", "\\Delta", "Δ"),
        ("model M = A ", "<<", "∘"),
    ],
)
def test_signs_from_their_ascii_spellings(before, typed, sign):
    first = analyze(before + typed).completions(len(before + typed))[0]
    assert (first.start, first.insert.strip()) == (len(before), sign)
    assert first.typed.startswith(typed)


def test_a_long_list_is_cut():
    text = "".join(f"const c{n} = 1\n" for n in range(completing.MOST + 1)) + "const d = c"
    assert len(analyze(text).completions(len(text))) == completing.MOST


def test_the_vocabulary_is_the_language():
    assert set(vocabulary.SUMMARIES) == set(BUILTIN_NAMES)
    assert set(vocabulary.INITIALISERS) == set(get_args(InitKind))
    assert set(vocabulary.KINDS) == set(KINDS)
    assert set(vocabulary.TYPES) == {"ℝ", "idx", *BUILT_IN_TYPES}
    assert {*lexicon().keywords, *lexicon().types} >= RESERVED
    for sign in SYMBOLS.values():
        tokens, errors = tokenize(Source("", sign))
        assert not errors and tokens[0].text == sign
