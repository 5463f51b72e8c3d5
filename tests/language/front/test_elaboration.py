"""Declarations, imports, parameter trees and entries."""

from fractions import Fraction

import pytest

from presk.language.front import load
from presk.language.front.listing import dump_elab
from presk.types import leaves
from tests.support.programs import EXAMPLES, checked, codes, outcome
from tests.support.refusals import refused


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("const A = 1 / 3 * 6 + 0.5 * 2\nstatic assert A == 3", ""),
        ("const A = B\nconst B = 1", "E1001"),
        ("const A = 1 - 2\nconst B = A\ntype R = ℝ[A]", "E1005"),
        ("const A = 18446744073709551615", ""),
        ("const A = 18446744073709551616", "E1005"),
        ("const A = 1 / 0", "E1005"),
        ("const A : rat = 1", "E1009"),
        ("dim T\nconst A = T", "E1005"),
        ("dim N\ntype R = ℝ[(6*N) / 3]\nstatic assert 6*N % 3 == 0", ""),
        ("dim N\ntype R = ℝ[4 / N]", "E1007"),
        ("dim N <= 8\ndim M <= 2*N\nstatic assert M < 17", ""),
        ("dim N <= 8\ndim M <= 2*N\nstatic assert M < 16", "E1004"),
        ("dim N\nstatic assert N % 2 == 1", "E1007"),
        ("static assert 1", "E1007"),
        ("type R = ℝ[1 - 2]", "E1005"),
        ("type A = B\ntype B = ℝ", "E1001"),
        ("type A = params M\nmodule M {}", ""),
        ("type A = ℝ\ntype B = params A", "E1009"),
        ("module M{N : dim} {}\ntype A = params M", "E1003"),
        ("const A = 1\ndim A\ntype A = ℝ\nmodule A {}\nfn A() = 1", ""),
        ("module M {\n param w : ℝ\n fn w() = 1\n}", "E1008"),
        ("fn f(x : ℝ, x : ℝ, _ : ℝ, _ : ℝ) = x", "E1008"),
        ("module M{S : Shape} {}", "E1010"),
        ("module M { param w : ℝ[..., 2] }", "E1009"),
        ("module M { param w : ℝ[N] }", "E1001"),
        ("module A {}\nmodule B { use a : A(A) }", "E1009"),
        ("module A {}\nmodule B { use a : stack(A) }", "E1003"),
        ("module A { use b : stack{2}(B) }\nmodule B { use a : A }", "E2016"),
        ("model M = Nope", "E1001"),
        ("effect E\neffect E", "E1008"),
        ("fn f(x : ℝ[N, N], y : ℝ[N, M]) = x\nfn g(x : ℝ[N]) = x", "W0001 W0001 W0001"),
        ("fn f(x : ℝ) = positions(i: N)", "E2001"),
        ("fn f(x : ℝ, t : f64 = x) = x", "E2001"),
        ("fn f(t : f64 = 1) = t", "E2002"),
        ("fn f(axis a, x : ℝ) -> ℝ = x\nfn g(x : ℝ) = f(x)", ""),
        ("fn f(k : key) uses Rand = split_key(k)\nfn g(k : key) = (λ j. f(j))(k)", "E4001"),
        ("fn f(k : key) uses Rand = k\nfn g(k : key) = f(k)", ""),
    ],
)
def test_declarations(text, expected):
    assert codes(text) == expected


def test_a_constant_is_replaced_before_it_is_used_in_every_file():
    virtual = {"a": "const N = 2\nconst M = 3 * N"}
    text = 'import "a" as a\nconst N = 1\nfn f(x : ℝ[N, a.M]) = x'
    assert outcome(text, virtual=virtual, consts={"N": 5}) == "ℝ[5, 15]"
    text = "const D = 12\nconst H = 3\nconst HD = D / H\nstatic assert D % H == 0"
    assert codes(text, consts={"H": 7}) == "E1005 E1004"
    assert codes(text, consts={"H": -1}) == "E1005"
    assert codes(text, consts={"H": 1.5}) == "E1005"
    with refused(None, "a number"):
        checked(text, consts={"H": "1"})


def test_imports_are_relative_and_loaded_once(tmp_path):
    (tmp_path / "sub é").mkdir()
    (tmp_path / "sub é" / "a.psk").write_text('import "b.psk" as b\ntype P = params b.M')
    (tmp_path / "sub é" / "b.psk").write_text("module M { param w : Real[2] }")
    (tmp_path / "link.psk").symlink_to(tmp_path / "sub é" / "b.psk")
    text = 'import "sub é/a.psk" as a\nimport "link.psk" as b\nfn f(θ : a.P) -> params b.M = θ'
    assert outcome(text, base=tmp_path) == "params M"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('import "a" as a\nfn f() = a.g()', ""),
        ('import "a" as a\nfn f() = g()', "E2001"),
        ('import "a" as a\ntype R = ℝ[a.b.K]', "E1001"),
        ('import "loop" as a', "E1002"),
        ('import "bad" as a', "E2001"),
        ('import "." as a', "E1002"),
        ('import "a" as a\nmodule N {\n use a : a.M\n fn f() = (a.h(), a.N)\n}', ""),
    ],
)
def test_what_an_import_brings(text, expected):
    virtual = {
        "a": 'import "b" as b\nconst N = 1\nfn g() -> nat = 1\nmodule M { fn h() = g() }',
        "b": "const K = 1",
        "loop": 'import "loop" as again',
        "bad": "fn unused() = nope",
    }
    assert codes(text, virtual=virtual) == expected


def test_the_main_file_keeps_a_name_that_clashes():
    both = "module M { fn g() = 1 }\nfn f() = 1\n"
    program = checked(f'import "lib.psk" as a\n{both}', virtual={"lib.psk": f"{both}fn h() = 1"})
    assert set(program.core.functions) == {
        "M.init", "M.g", "f", "lib.M.init", "lib.M.g", "lib.f", "h",
    }  # fmt: skip
    assert [program.entry(name).function for name in ("f", "h", "M.g", "a.M.g")] == [
        "f", "h", "M.g", "lib.M.g",
    ]  # fmt: skip
    assert {program.entry(name).function for name in program.entries} == set(program.core.functions)


TREES = """
dim B
dim T <= 8
module Gate{N : dim} {
  param mix : ℝ[N, N]  init = xavier_uniform
  param bias : ℝ[N]
  fn apply(x : ℝ[..., N], t : f64 = -0.5, r : rat = 3, s : ℝ = real(2 + 1)) -> ℝ[..., N] = x
}
module Deep {
  use gates : stack{3}(Gate{5})
  param out, places : ℝ[T]  init = ones
  use pair : Gate{1} ∘ stack{2}(stack{4}(Gate{T}))
}
"""


def test_a_tree_has_its_params_and_then_its_uses():
    found = [f"{leaf.path} {leaf.type}" for leaf in leaves(checked(TREES).tree("Deep"))]
    assert found == [
        "out ℝ[T]", "places ℝ[T]", "gates.mix ℝ[3, 5, 5]", "gates.bias ℝ[3, 5]",
        "pair._0.mix ℝ[1, 1]", "pair._0.bias ℝ[1]",
        "pair._1.mix ℝ[2, 4, T, T]", "pair._1.bias ℝ[2, 4, T]",
    ]  # fmt: skip


def test_an_entry_has_every_dimension_of_its_file():
    program = checked(TREES)
    fixed, generic = program.entry("Gate{ 8 }.apply"), program.entry("Gate.apply")
    assert (fixed.dims, generic.dims) == (("B", "T"), ("N", "B", "T"))
    assert [(each.name, str(each.type), each.default) for each in fixed.parameters] == [
        ("θ", "params Gate{8}", None), ("x", "ℝ[..., 8]", None), ("t", "f64", -0.5),
        ("r", "rat", Fraction(3)), ("s", "ℝ[]", 3),
    ]  # fmt: skip
    assert [(bound.name, bound.limit) for bound in fixed.bounds] == [("T", 8)]
    assert program.entry("Deep.init").result == program.tree("Deep")


def test_an_entry_has_the_imported_dimensions_that_it_mentions():
    text = 'import "trees" as t\nfn f(θ : params t.Deep) = θ\nfn g(x : ℝ[t.B]) = x'
    program = checked(text, virtual={"trees": TREES})
    assert (program.entry("f").dims, program.entry("g").dims) == (("T",), ("B",))


@pytest.mark.parametrize("text", ["apply", "Gate{1, 2}.apply", "Deep.apply", "Gate{N}.apply", ""])
def test_an_unknown_entry(text):
    with refused("E7001"):
        checked(TREES).entry(text)


def test_the_elaborated_program_lists_constants_and_instances():
    lines = dump_elab(load(EXAMPLES / "gpt.psk", {"D": 12})).splitlines()
    assert "  const HD = 2" in lines
    assert "    layers.attn.qkv.weight : ℝ[6, 12, 36]" in lines
