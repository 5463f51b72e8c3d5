"""The errors of a text that is being typed: all the real ones, and none that only follows."""

import random
import re

import pytest

import presk
from presk.api.editor import analyze
from presk.diag import PreskError, Source, limits
from presk.language.printer import printed
from presk.language.syntax import parse
from presk.language.syntax.recovery import parse_leniently
from tests.support.fuzzing import examples
from tests.support.growth import assert_proportional
from tests.support.programs import EXAMPLES
from tests.support.typing_in import SAMPLES, mistyped

GPT = (EXAMPLES / "gpt.psk").read_text("utf-8")


def marked(text, **options):
    """Each problem's code, with the line that it is on."""
    lines = text.split("\n")
    problems = analyze(text, **options).problems
    return [(x.code, lines[text.count("\n", 0, x.start)].strip()) for x in problems]


def test_errors_of_several_phases_show_at_once():
    edits = {
        "thirds(qkv.apply(x))": ("thirds(qkv.apply(x)", "E0010"),
        "before_attn.apply(x), visible)": ("before_attn.apply(x), hidden)", "E2001"),
        "mixed + contract.apply(wide)": ("mixed +", "E0010"),
        "(θ : params GPT, text : Text)": ("(θ : params GPT, text : Txet)", "E1001"),
        "following))": ("following) $ 2)", "E0002"),
    }
    text = GPT
    for old, (new, _) in edits.items():
        text = text.replace(old, new)
    for (code, line), (new, wanted) in zip(marked(text), edits.values(), strict=True):
        assert code == wanted and new in line


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("const D   = 384", "const D   = "),
        ("const D   = 384", "cnst D   = 384"),
        ("type Stream  = ℝ[", "type Stream  = ℝ"),
        ('"std/nn.psk"', '"std/n.psk"'),
        ("nn.LayerNorm{", "nn.LayerNor{"),
        ("module GPT {", "modul GPT {"),
        ("module Layer {", "module Layer"),
        ("use attn        : CausalAttention", "use attn : Causal"),
        ("param tokens : ℝ[vocab: V, model: D]", "param tokens : ℝ[vocab: V, model: D"),
        ("model: 3*D])", "model: 3*D)"),
        ("let wide  = nn.gelu_tanh(", "let wide  = nn.("),
        ("let mixed = x +", "let mixed = x x +"),
        ("let start = embed", "lt start = embed"),
        ("fn logits(θ : params GPT, text : Text) -> Scores =", "fn logits(θ : params GPT,"),
    ],
)
def test_one_slip_is_one_error_on_its_own_line(old, new):
    ((_, line),) = marked(GPT.replace(old, new))
    assert new.strip() in line


def test_a_module_that_is_still_open_leaves_the_rest_alone():
    text = GPT.replace("wide)\n}", "wide)").replace("mean(cross", "maen(cross")
    assert [code for code, _ in marked(text)] == ["E0010", "E2001"]


def test_the_phases_after_typing_run_too():
    assert marked("fn f(k : key) = split_key(k)")[0][0] == "E4001"
    assert marked("fn f(x : ℝ[N]) = x") == [("W0001", "fn f(x : ℝ[N]) = x")]


def test_an_error_in_an_import_is_shown_at_the_import(tmp_path):
    (tmp_path / "deep.psk").write_text("\nfn g(x : ℝ) = y\nfn h(x : ℝ[N]) = x")
    (tmp_path / "near.psk").write_text('import "deep.psk" as deep')
    text = 'import "std/nn.psk" as nn\nimport "near.psk" as near'
    (problem,) = analyze(text, base=tmp_path).problems
    assert text[problem.start : problem.end] == '"near.psk"'
    assert problem.message.startswith(f"in {tmp_path}/deep.psk:2:15: no variable named `y`")
    ((place, _),) = problem.related
    assert (place.path, place.line, place.column) == (str(tmp_path / "deep.psk"), 1, 14)

    mended = {tmp_path / "." / "deep.psk": "fn g(x : ℝ) = x"}
    assert analyze(text, base=tmp_path, unsaved=mended).problems == ()


def test_what_it_depends_on_includes_what_is_missing(tmp_path):
    text, path = 'import "new.psk" as new\nconst A = new.B', str(tmp_path / "new.psk")
    analysis = analyze(text, base=tmp_path)
    assert [x.code for x in analysis.problems] == ["E1002"] and analysis.reads == {path}
    assert analyze(text, base=tmp_path, unsaved={path: "const B = 1"}).problems == ()
    assert analyze(text, imports={"new.psk": "const B = 1"}).problems == ()


def test_constants_are_replaced():
    text = "const N = 2\nfn f(x : ℝ[N]) -> ℝ[2] = x"
    assert marked(text) == [] and marked(text, consts={"N": 3})[0][0] == "E2006"
    assert marked(text, consts={"M": 3}) == [("E1011", "const N = 2")]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_offsets_count_the_text_as_it_was_given(ending):
    text = f"\ufeff-- 😀{ending}fn f(𝑥 : ℝ) ={ending}  𝑥 + nope{ending}"
    (problem,) = analyze(text).problems
    assert text[problem.start : problem.end] == "nope"


def test_the_limits():
    text = "--" + " " * (limits.SOURCE_BYTES - 2)
    assert analyze(text).problems == ()
    beyond = analyze(text + " ")
    assert "16 MiB" in beyond.problems[0].message
    assert beyond.hover(len(text)) is None and beyond.completions(len(text)) == ()
    for line in ("const\n", "$\n"):
        assert len(analyze(line * (limits.DIAGNOSTICS + 1)).problems) == limits.DIAGNOSTICS
    deep = "fn f(x : ℝ) = " + "(" * (limits.NESTING + 1) + "x"
    assert "may nest" in analyze(deep).problems[0].message


@pytest.mark.parametrize("offset", [-1, 4, 1.0, None, True])
def test_an_offset_outside_the_text_is_refused(offset):
    with pytest.raises(PreskError, match="an offset lies between 0 and 3"):
        analyze("dim").hover(offset)


def strictly(work):
    try:
        return work(), ()
    except PreskError as error:
        return None, error.found


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_whatever_is_typed_it_agrees_with_the_check_and_answers(path):
    rng, original = random.Random(path.name), re.sub("--.*", "", path.read_text("utf-8"))
    for _ in range(examples(4)):
        text, offset = mistyped(rng, original)
        source = Source("", text)
        (file, damage), (strict, errors) = parse_leniently(source), strictly(lambda: parse(source))  # noqa: B023
        assert bool(damage.errors) == bool(errors), text
        assert errors or printed(file) == printed(strict)

        analysis = analyze(text, base=path.parent)
        _, errors = strictly(lambda: presk.loads(text, base=path.parent))  # noqa: B023
        assert any(x.is_error for x in analysis.problems) == bool(errors), text
        assert all(0 <= x.start <= x.end <= len(text) for x in analysis.problems)
        assert all(x.start <= x.end == offset for x in analysis.completions(offset))
        for at in (offset, *rng.choices(range(len(text) + 1), k=20)):
            hover, place = analysis.hover(at), analysis.definition(at)
            assert hover is None or hover.start <= at <= hover.end
            assert place is None or place.start <= place.end <= len(place.text)


@pytest.mark.parametrize("slip", ["", "("])
def test_work_grows_in_proportion(slip):
    def prepare(size):
        lets = "".join(f"  let x{n + 1} = f{n}(x{n})\n" for n in range(size))
        functions = "".join(f"fn f{n}(x : ℝ[a: 8]) = sin(x)\n" for n in range(size))
        text = f"{functions}fn g(x0 : ℝ[a: 8]) =\n{lets}  {slip}sum(axis a, x{size})"

        def work():
            analysis = analyze(text)
            assert len(analysis.problems) == len(slip)
            assert analysis.hover(len(text) - 1).code == f"x{size} : ℝ[a: 8]"
            assert analysis.completions(text.rindex("a,"))[0].label == "a"

        return work

    assert_proportional(prepare, 8)
