import pytest

import presk
from presk.diag import PreskError, Source
from presk.language.syntax import parse, tree
from presk.language.syntax.dump import dump_ast, dump_tokens
from presk.language.syntax.lexer import tokenize
from tests.support.refusals import refused


def tokens(text):
    found, errors = tokenize(Source("a.psk", text))
    assert not errors
    return found[:-2]


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("0..4", "NAT .. NAT"),
        ("1e4 1.5 2.5E-3 1.", "FLOAT FLOAT FLOAT NAT ."),
        ("20ms 8GB/s 2x 3e", "QUANTITY QUANTITY QUANTITY QUANTITY"),
        ("a--b", "ID"),
        ("a\n\n  -- remark\n\nb", "ID NL ID"),
        ("Real \\ @ >< <<", "ℝ λ · ⊗ ∘"),
        ("λx.xλ·ℝ", "λ ID . ID · ℝ"),
        ("... |> | -> <= == =", "... |> | -> <= == ="),
        ("a\u00a0\u2212\tb", "ID - ID"),
        ("model run bool stack key fn", "ID ID ID ID ID fn"),
    ],
)
def test_tokens(text, kinds):
    assert " ".join(token.kind for token in tokens(text)) == kinds


def test_names_are_equal_by_their_composed_form():
    composed, combining, lunate, epsilon = (each.text for each in tokens("ŷ y\u0302 ϵ ε"))
    assert composed == combining
    assert lunate != epsilon


def test_escapes_in_strings():
    assert tokens(r'"a\n\t\"\\\q--b"')[0].text == 'a\n\t"\\q--b'


def grouped(node):
    match node:
        case tree.Chain():
            text = grouped(node.first)
            for link in node.links:
                text = f"({text} {link.operator.text} {grouped(link.operand)})"
            return text
        case tree.Negation():
            return f"(-{grouped(node.operand)})"
        case tree.Power():
            return f"({grouped(node.base)}^{grouped(node.exponent)})"
        case tree.Lambda():
            return f"(λ {grouped(node.body)})"
        case tree.Lets():
            return "; ".join([*(grouped(let.value) for let in node.bindings), grouped(node.body)])
    return " ".join(node.span.text.split())


def body(text):
    return parse(Source("a.psk", f"fn f() = {text}")).declarations[0].body


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - c", "((a - b) - c)"),
        ("a + b * c - d", "((a + (b * c)) - d)"),
        ("g * x · w", "((g * x) · w)"),
        ("-a^2", "(-(a^2))"),
        ("-a * b", "((-a) * b)"),
        ("a^b^c", "(a^(b^c))"),
        ("a^-b * c", "((a^(-b)) * c)"),
        ("f(x)[i: 0].y^2", "(f(x)[i: 0].y^2)"),
        ("a |> b | c ⊗ d == e + f", "(a |> (b | (c ⊗ (d == (e + f)))))"),
        ("a * b + c < d |> e", "((((a * b) + c) < d) |> e)"),
        ("a * λ x. x + 1", "(a * (λ (x + 1)))"),
        ("a +\n  b", "(a + b)"),
        ("a -\n\n  b", "(a - b)"),
        ("a\n  -- remark\n  * b\n  + c", "((a * b) + c)"),
        ("(a\n - b\n ^ 2)", "(a - (b^2))"),
        ("let y = a\n  - b", "a; (-b)"),
        ("let y = a\n  (b, c)", "a; (b, c)"),
        ("let y = a\n  + b\n  y", "(a + b); y"),
        ("let g = λ x. let y = x\n y\n g", "(λ x; y); g"),
    ],
)
def test_grouping_and_line_breaks(text, expected):
    assert grouped(body(text)) == expected


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("a\n - b", "E0010"),
        ("a\n ^ 2", "E0010"),
        ("a ^\n 2", "E0010"),
        ("a\n [i: 0]", "E0010"),
        ("let y =\n a\n y", "E0010"),
        ("f(2 : 3)", "E0010"),
        ("x[i: 0..]", "E0010"),
        ("let y = a", "E0011"),
        ("sum(let y = x\n y)", "E0011"),
    ],
)
def test_refused_bodies(text, code):
    with refused(code):
        body(text)


def test_the_forms_of_an_argument():
    arguments = body("f(axis a, k = 1, t: N, N : ℝ, m: bool, m: bool[2], x,)").arguments
    assert [each.form for each in arguments] == [
        "axis", "keyword", "new axis", "positional", "new axis", "positional", "positional",
    ]  # fmt: skip


def test_parentheses_and_tuples():
    assert isinstance(body("(a)"), tree.Path)
    assert [len(body(text).items) for text in ("()", "(a,)", "(a, b,)")] == [0, 1, 2]
    assert len(parse(Source("a.psk", "type T = (ℝ)")).declarations[0].type.items) == 1


def test_every_declaration():
    text = """
import "a.psk" as a
const N : nat = 2
dim T <= N
type Row = param (Real[..., t: T,], idx[N], bool[], a.M{2}, params a.M)
static assert N % 2 == 0
effect E
model Net = stack{2}(A << B) ∘ a.M{1, 2}
module Empty {}
module M{A B : dim,
         C : dim} { param w, b : ℝ[A] init = zeros
  use s : Empty
  fn f{D : dim}(axis a, x, y : f64 = 1.0)
    -> ℝ
    uses Rand, E
    =
    x }
optimizer adamw { lr : f64 = 1.0 }
training run {
  schedule : cosine(warmup = 2)
  optimizer = adamw
  checkpoint every 2 steps to "d" }
inference serve { batching = static(batch = 2) }"""
    declarations = parse(Source("a.psk", text)).declarations
    assert " ".join(type(each).__name__ for each in declarations) == (
        "Import Const Dimension Alias Assertion Effect Model Module Module Block Block Block"
    )
    fields = [field for block in declarations[-3:] for field in block.fields]
    assert [field.type is not None for field in fields] == [True, False, False, False, False]


def test_parsing_resumes_at_the_next_declaration():
    text = "fn f( = 1\n  fn skipped(\nconst A = 1\nfn g() = (1\nmodel M = 3\nconst B = $\ntype = ℝ"
    with pytest.raises(PreskError) as caught:
        parse(Source("a.psk", text))
    found = [(each["code"], each["labels"][0]["line"]) for each in caught.value.diagnostics]
    assert found == [("E0010", 1), ("E0010", 5), ("E0010", 5), ("E0002", 6), ("E0010", 7)]


def test_dumps_count_bytes():
    source = Source("a.psk", "type θ = ℝ")
    assert dump_tokens(source).splitlines() == [
        "type @ 0..4", "ID('θ') @ 5..7", "= @ 8..9", "ℝ @ 10..13", "NL @ 13..13",
    ]  # fmt: skip
    assert "    type: TensorType 'ℝ' @ 10..13\n" in dump_ast(source)


def test_an_argument_takes_an_ascription_without_parentheses():
    source = """
    fn scaled(x : ℝ[1], by : ℝ) = x * by
    fn f(x : ℝ[1], n : nat = 4) = scaled(x * sqrt(4 : ℝ), by = 3 : ℝ) + sqrt(2 * n + 1 : ℝ)
    """
    assert presk.loads(source).compile("f", backend="kernel")([1.0]).tolist() == [9]
