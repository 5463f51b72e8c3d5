"""A program's equations say what its source says, in Unicode and in LaTeX that compiles."""

import ast
import re
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from presk.analysis.explain.mathml import as_mathml
from presk.core import ops
from presk.core.passes.differentiate import differentiate
from presk.language import front
from presk.language.notation import terms, tex
from presk.language.notation.bindings import binding_term
from presk.language.notation.documents import as_unicode
from presk.language.notation.listing import source_listing
from tests.support import primitives
from tests.support.refusals import assert_fails
from tests.support.typesetting import AWKWARD, HOSTILE, assert_compiles

EXAMPLES = files("presk") / "examples"
BUILTINS = Path(__file__).parents[3] / "docs" / "builtins.md"

GATE = """
module Gate{D : dim} {
  param w : ℝ[D, D] init = xavier_uniform
  fn apply(x : ℝ[..., model: D]) -> ℝ[..., model: D] =
    let x = x - mean(axis model, x)
    x * tanh(x · w)
}
"""


def equations(text, function):
    return source_listing(front.loads(text), function=function)[-1].equations


def value(body):
    text = "const N = 4\nfn g(x : ℝ[], p : f64 = 1.0, q : f64 = 2.0) -> ℝ[] = x * p * q\n"
    text += f"fn f(a : ℝ[], b : ℝ[], σ2 : ℝ[], ŷ : ℝ[], eps : ℝ[], v : ℝ[i: 3]) -> ℝ[] = {body}"
    last = equations(text, "f")[-1]
    return last.text.partition(" = ")[2], last.tex.partition(" = ")[2]


def test_a_module_is_listed_with_its_parameters():
    assert as_unicode(source_listing(front.loads(GATE), module="Gate")) == (
        "module Gate{D}\n"
        "  parameters  w : ℝ[D, D]\n"
        "\n"
        "  Gate.apply, of x : ℝ[…, model: D]\n"
        "      x' = x − (mean axis model x)\n"
        "      ⟦Gate.apply⟧(θ, x) = x' × (tanh (x' · w))\n"
    )


@pytest.mark.parametrize(
    ("body", "text", "latex"),
    [
        ("a - b + b", "a − b + b", "a - b + b"),
        ("b * a * 1 + 0", "b × a × 1 + 0", r"b \times a \times 1 + 0"),
        ("a ^ b + a ^ -1.5", "a^b + a^(−1.5)", "a^{b} + a^{-1.5}"),
        ("round(a)", "round a", r"\code{round}\ a"),
        ("a / a", "a / a", r"\frac{a}{a}"),
        ("(a + b) / (b * a)", "(a + b) / (b × a)", r"\frac{a + b}{b \times a}"),
        ("sqrt(a^2)", "√(a²)", r"\sqrt{a^{2}}"),
        ("σ2 + ŷ + eps", "σ2 + ŷ + eps", r"\sigma_{2} + \hat{y} + \mathit{eps}"),
        ("a + 1e-5", "a + 1e-5", "a + 10^{-5}"),
        ("a * real(N)", "a × N", r"a \times N"),
        ("g(a)", "⟦g⟧(a)", r"\den{\code{g}}(a)"),
        ("g(a, q = 3.0)", "⟦g⟧(a, q = 3.0)", r"\den{\code{g}}(a, q = 3.0)"),
        ("clamp(a, 0, b)", "clamp(a, 0, b)", r"\code{clamp}(a, 0, b)"),
        ("grad(λ t. t * t)(a)", "∇(t ↦ t × t)(a)", r"\nabla (t \mapsto t \times t)(a)"),
        ("ein[](v * v)", "∑_{i} v[i] v[i]", r"\sum_{\code{i}} v_{\code{i}}\; v_{\code{i}}"),
    ],
)
def test_notation(body, text, latex):
    assert value(body) == (text, latex)


@settings(max_examples=60, deadline=None)
@given(
    st.recursive(
        st.sampled_from("ab"),
        lambda x: (
            st.builds("({} {} {})".format, x, st.sampled_from("+-*/"), x)
            | st.builds("(-{})".format, x)
            | st.builds("({}^2)".format, x)
        ),
        max_leaves=10,
    )
)
def test_the_printed_formula_has_the_tree_of_the_source(source):
    printed = value(source)[0].replace("−", "-").replace("×", "*").replace("²", "**2")
    assert ast.dump(ast.parse(printed)) == ast.dump(ast.parse(source.replace("^", "**")))


def test_a_stack_is_a_recurrence_and_ein_a_sum():
    text = (EXAMPLES / "gpt.psk").read_text(encoding="utf-8")
    assert [each.text for each in equations(text, "GPT.apply")][1:4] == [
        "y₀ = start",
        "y_(ℓ + 1) = ⟦Layer.apply⟧(θ.layers[ℓ], y_ℓ, causal_mask seq: T)    (0 ≤ ℓ < L)",
        "final = ⟦last.apply⟧(y_L)",
    ]
    assert equations(text, "CausalAttention.apply")[1].text == (
        "overlap[batch, heads, seq, seq2] = ∑_{hd} (split_heads queries)[batch, heads, seq, hd] "
        "(split_heads keys)[batch, heads, seq2, hd]"
    )


def test_the_lets_of_a_lambda_stay_inside_it():
    text = "fn f(x : ℝ[]) -> ℝ[] =\n  let g = λ t. let u = x * x\n    u + u\n  g(x)"
    assert equations(text, "f")[0].text == "g = t ↦ u + u, where u = x × x"


def test_a_long_chain_needs_no_deep_recursion():
    assert value(" + ".join(["a"] * 3000))[0].count("+") == 2999


def test_an_adjoint_names_what_it_was_made_for(cli, tmp_path):
    text = "fn f(x : ℝ[]) -> ℝ[] = tanh(x)\nfn df(x : ℝ[]) -> ℝ[] = grad(λ t. f(t))(x)"
    (tmp_path / "f.psk").write_text(text, encoding="utf-8")
    result = cli("dump", "f.psk", "--stage=core-after-ad", "--format=unicode", "--function=f")
    assert "%1 = tanh x\n" in result.stdout
    assert "f.bwd, of" in result.stdout
    assert "-- adjoint of %1 (tanh)" in result.stdout
    assert "df" not in result.stdout


@pytest.mark.parametrize("stage", ["elab", "core-after-ad"])
@pytest.mark.parametrize("name", ["train_gpt", "llama", "mlp", "awkward"])
def test_the_latex_compiles(name, stage, cli, tmp_path):
    path = EXAMPLES / f"{name}.psk"
    if name == "awkward":
        path = tmp_path / f"{HOSTILE.replace('/', '')}.psk"
        path.write_text(AWKWARD, encoding="utf-8")
    result = cli("dump", path, "--stage", stage, "--format", "latex", "--standalone")
    assert r"\begin{alignat*}" in result.stdout, result.stderr
    assert_compiles(result.stdout, tmp_path)


def test_special_characters_stay_text():
    assert tex.code("a_b%{#}$&") == r"\code{a\_b\%\{\#\}\$\&}"
    assert tex.code("</script>\\") == r"{<}\code{/script}{>}{\backslash}"
    assert tex.expanded(rf"\den{{{tex.code('重_}')}}}") == r"[\![\text{重}\mathtt{\_\}}]\!]"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--stage=core", "--format=latex"], "no format `latex`"),
        (["--stage=elab", "--module=Dense"], "--module has no effect"),
        (["--stage=elab", "--format=unicode", "--standalone"], "--standalone has no effect"),
        (["--stage=elab", "--format=unicode", "--module=Dens"], "Dense"),
        (["--stage=core-after-ad", "--format=latex", "--function=nothing"], "no function"),
    ],
)
def test_refusals(flags, cause, cli):
    assert_fails(cli("dump", EXAMPLES / "mlp.psk", *flags), None, cause)


@pytest.mark.parametrize(
    ("body", "text", "latex"),
    [
        (
            "where(a + b <= 1, floor(a), b)",
            "where(a + b ≤ 1, ⌊a⌋, b)",
            r"(a + b \leq 1, \lfloor a",
        ),
        ("maximum(axis i, cumsum(axis i, v))", "maximum axis i (cumsum axis i v)", r"axis\ i}"),
        ("iterate(N, λ z. z * a, b)", "iterate 4(z ↦ z × a, b)", r"z \mapsto z \times a"),
    ],
)
def test_a_choice_or_a_loop_reads_as_it_is_written(body, text, latex):
    assert value(body)[0] == text
    assert latex in value(body)[1]


def test_a_mask_is_named_as_in_the_source():
    text = "fn f(s : ℝ[t: 2], m : bool[t: 2]) = softmax(axis t, s, where = m)"
    (section,) = source_listing(front.loads(text), function="f")
    assert section.equations[0].text == "⟦f⟧(s, m) = softmax axis t (s, where = m)"


def test_no_derivative_of_any_primitive_shows_a_name_that_only_the_compiler_knows():
    core, _ = primitives.program("curvatures")
    lets = (let for fn in differentiate(core).functions.values() for let in fn.body)
    samples = {(type(x.op), x.op.name): x for x in lets if isinstance(x.op, ops.Primitive)}
    assert {"dot_vjp_l", "sum_to", "slice_vjp", "unless_zero"} <= {name for _, name in samples}
    texts = {}
    for (_, name), let in samples.items():
        term = binding_term(let, [terms.Name(f"x{k}") for k in range(len(let.args))])
        texts[name] = terms.as_text(term)
        assert "<math" in as_mathml(terms.as_tex(term))
    words = {word for text in texts.values() for word in re.findall(r"[a-z]+_\w+", text)}
    assert words <= set(re.findall(r"\w+", BUILTINS.read_text("utf-8")))
    assert (texts["dot_vjp_l"], texts["dot_vjp_r"]) == ("x0 · x1ᵀ", "x0ᵀ · x1")


def test_only_a_minus_without_a_left_operand_is_typeset_as_a_prefix():
    minuses = re.findall(r"<mo([^>]*)>&#x02212;", as_mathml("y = -a - (-b, -c)"))
    assert ["prefix" in each for each in minuses] == [True, False, True, True]
