"""The provenance table: walked for every example, and against known answers for small programs."""

import json

import numpy as np
import pytest

import presk
from presk.analysis.explain.provenance.table import STAGES
from presk.analysis.explain.record import as_record
from presk.analysis.explain.report import explain
from presk.analysis.explain.request import ExplainRequest
from presk.api.explanation import explain_call
from presk.backends.cpu.native import kernels_of
from presk.language.notation.records import embedded
from presk.running.call.compiler import Compiled
from presk.running.invocation import Invocation
from tests.support.figures import assert_figures_add_up
from tests.support.models import EXAMPLES, LINE
from tests.support.random_programs import case_of

# The function to explain, where it is not `loss`. A sampler has no gradient.
ENTRIES = {
    "attention": "attend",
    "gemm": "gemm",
    "layernorm": "centre",
    "mlp": "mse",
    "serve_gpt": "continuation",
    "serve_llama": "continuation",
}
CASES = [
    (path.stem, gradient, opt)
    for path in sorted(EXAMPLES.glob("*.psk"))
    for gradient in (False, True)[: 1 if ENTRIES.get(path.stem) == "continuation" else 2]
    for opt in (False, True)
]


def with_gradient(text, name):
    """The source with `slope`, the gradient of a function in its first run-time argument."""
    checked = presk.loads(text, base=EXAMPLES).checked
    (signature,) = (x for x in checked.program.main.functions.values() if x.name == name)
    declared = ", ".join(x.span.text for x in signature.syntax.parameters)
    names = ", ".join(x.name.text for x in signature.parameters)
    first = next(x.name.text for x in signature.parameters if x.is_runtime)
    own = "{" + " ".join(signature.own) + " : dim}" if signature.own else ""
    head = f"fn slope{own}({declared})" + " uses Rand" * bool(signature.syntax.effects)
    return f"{text}\n{head} = grad(λ {first}. sum({name}({names})))({first})\n"


def compiled(text, entry, **options):
    program = presk.loads(text, base=EXAMPLES)
    found = program.checked.entry(entry)
    dims = dict.fromkeys([*found.dims, *["batch"] * found.is_open], 2)
    return program.compile(entry, dims, threads=1, **options)


def assert_whole(found):
    table, order = found.provenance, list(STAGES)
    for link in table.links:
        stages = [order.index(table.elements[x].stage) for x in (link.child, *link.parents)]
        assert stages[0] > max(stages[1:]), link
    for name, element in table.elements.items():
        assert bool(element.ends) != bool(table.children.get(name)), element
        assert bool(table.parents.get(name)) == (element.stage != "source"), element

    compilation = found.compilation
    program = compilation.pipeline.host(compilation.request.call.dims)
    generated = [x for x in table.stage("kernel") if x.group == "generated"]
    assert len(generated) == len(kernels_of(program))
    for kernel in table.stage("kernel"):
        spans = found.trace(kernel.name).stage("source")
        assert spans, kernel
        for span in spans:
            start, end = span.facts["span"]
            assert found.sources[span.facts["file"]][start:end].strip()

    spans = {(x.facts["file"], *x.facts["span"]): x for x in table.stage("source")}
    for fn in compilation.request.call.checked.core.functions.values():
        for span in filter(None, (let.span for let in fn.body)):
            made = table.descendants(spans[span.source.name, span.start, span.end].name)
            ends = [table.elements[x] for x in made if not x.startswith("elab:")]
            assert any(each.ends for each in ends), span

    network = compilation.diagram.network
    assert {x.element for x in network.nodes} | {x.site for x in network.edges} <= {*table.elements}
    assert_figures_add_up(found)


@pytest.mark.parametrize(("example", "gradient", "opt"), CASES)
def test_each_example_traces_both_ways(example, gradient, opt):
    text, entry = (EXAMPLES / f"{example}.psk").read_text("utf-8"), ENTRIES.get(example, "loss")
    if gradient:
        text, entry = with_gradient(text, entry), "slope"
    found = explain_call(compiled(text, entry, opt=opt), exact=False)
    assert_whole(found)
    has_own_gradient = example in ("clipping", "critic", "maml")
    assert bool(found.compilation.generated) == (gradient or has_own_gradient)
    assert bool(found.provenance.stage("opt")) == opt
    # Whatever multiplies matrices in a function that runs cannot have gone missing.
    for nest in found.compilation.nests:
        if (
            nest.steps in (("dot",), ("ein",), ("softmax",))
            and not (gradient or has_own_gradient)
            and example != "oscillator"
        ):
            assert found.trace(f"fusion:{nest.site}").stage("kernel"), nest


@pytest.mark.parametrize("seed", [*range(4), *range(203, 207), 351, 353])
def test_random_programs_trace_both_ways(seed):
    case = case_of(seed)
    compiled, args = Compiled(case.pipeline("native")), dict(enumerate(case.args))
    call = Invocation(case.checked, compiled, case.dims, given=args)
    request = ExplainRequest(call, exact=False)
    assert_whole(explain(request))


FATES = """\
const N = 4
fn unused(x : ℝ[n: 4]) -> ℝ[n: 4] = cos(x)

fn f(x : ℝ[n: 4], k : key) -> ℝ[] uses Rand =
  let first = exp(x)
  let again = exp(x)
  let idle = sin(x)
  let known = sqrt(N : ℝ)
  let part = x[n: 0..2]
  let kept = dropout(0.5, k, x)
  sum(first) + mean(again * kept * known) + sum(part)
"""


@pytest.fixture(scope="module")
def fates():
    return explain_call(compiled(FATES, "f"), exact=False)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (2, "does not reach"),
        (7, "does not depend on it"),
        (8, "known when compiling"),
        (9, "as strides"),
        (10, "identity in inference"),
    ],
)
def test_an_operation_without_a_kernel_says_why(fates, line, reason):
    trace = fates.trace_line(line)
    assert not trace.stage("kernel")
    assert any(reason in (each.ends or "") for each in trace.elements)


def test_equal_operations_lead_to_the_kernel_that_computes_them_once(fates):
    for site in ("f/first", "f/again"):
        assert any("exp" in kernel.facts["text"] for kernel in fates.trace(site).stage("kernel"))


def test_a_kernel_that_only_copies_an_argument_has_a_span():
    assert_whole(explain_call(compiled("fn f(x : ℝ[3]) -> ℝ[3] = x", "f"), exact=False))


STOPS = f"""
fn f(x : ℝ[n: 4], s : ℝ[]) -> ℝ[n: 4] =
  let summed = exp(x)
  let scalar = sin(s)
  let shared = cos(x)
  let left = shared * scalar
  let long = tanh(x){" + x" * 40}
  let result = shared + sum(left) + sum(summed) + long
  result
"""


def test_each_group_says_why_it_ends():
    found = explain_call(compiled(STOPS, "f"), exact=False)
    for name, reason in {
        "summed": "(sum) is not element-wise",
        "scalar": "has another shape",
        "shared": "in different groups",
        "result": "the function's result",
    }.items():
        (group,) = found.trace(f"f/{name}").stage("fusion")
        assert reason in group.facts["stop"]
    assert any("limit of 64" in x.facts["stop"] for x in found.trace_line(7).stage("fusion"))


GATE = """
fn gate(x : ℝ[n: 4]) -> ℝ[] =
  let bent = tanh(x)
  sum(bent * x)

fn slope(x : ℝ[n: 4]) -> ℝ[n: 4] = grad(λ z. gate(z))(x)
"""


@pytest.mark.parametrize("remat", ["store", "recompute"])
def test_a_line_has_its_equation_its_derivative_and_its_kernels(remat):
    trace = explain_call(compiled(GATE, "slope", realize="bf16", remat=remat)).trace_line(3)
    assert [x.label for x in trace.stage("elab")] == ["bent = tanh x"]
    (binding,) = trace.stage("core")
    assert binding.facts["derivative"] == ["y = tanh x", "∂x = ∂y × (1 − y × y)"]
    assert {x.facts.get("rule") for x in trace.stage("ad")} == {None, "tanh"}
    # The derivative's literal 1 is a scalar, which no default narrows.
    (one,) = [x for x in trace.stage("precision") if x.facts.get("type", "bf16") != "bf16"]
    assert one.facts["type"] == "f32" and "narrows a scalar" in one.facts["why"]
    assert any("tanh" in x.facts["text"] for x in trace.stage("kernel"))


def test_the_figures_are_those_of_the_given_arguments():
    x = np.array([0.5, -3.0, 1.0, 2.0])
    (site,) = explain_call(compiled(GATE, "gate"), x).trace("gate/bent").stage("precision")
    assert site.facts["magnitude"] == pytest.approx(np.tanh(3.0))
    assert site.facts["sensitivity"] == pytest.approx(np.abs(x).sum())


def test_a_rewritten_binding_names_its_rule():
    text = "fn f(a : ℝ[3], b : ℝ[3], c : ℝ[3]) -> ℝ[3] = a * tanh(b) + a * c"
    record = as_record(explain_call(compiled(text, "f", opt=True), exact=False))
    assert {link.get("rule") for link in record["links"]} == {None, "factor-add"}
    assert list(record["rules"]["rewrite"]) == ["factor-add"]


def test_the_terms_sum_to_the_estimate_and_the_types_are_the_solution():
    found = explain_call(presk.loads(LINE).compile("loss", {"B": 64}), budget=1e-4)
    solution, sites = found.compilation.studied.solution, found.provenance.stage("precision")
    arguments = found.compilation.studied.terms["loss/%1"]
    terms = sum(site.facts.get("term", 0) for site in sites)
    assert terms + arguments == pytest.approx(solution.estimate)
    typed = {x.facts.get("parameter", x.key): x.facts.get("type") for x in sites}
    assert all(typed[choice.name] == choice.rung for choice in solution.choices)
    assert "Narrowed from f64 to f32" in found.trace("Line.apply/%3").stage("precision")[0].summary


def test_the_record_does_not_grow_with_the_depth():
    def size(layers):
        program = presk.load(EXAMPLES / "gpt.psk", {"L": layers})
        found = explain_call(program.compile("loss_grad", {"B": 2, "T": 8}), exact=False)
        return len(embedded(as_record(found)))

    assert size(48) < 1.02 * size(6)


def test_a_real_that_is_not_finite_stays_valid_json():
    fn = compiled("fn f(x : ℝ[2]) -> ℝ[] = sum(log(1 + exp(x)))", "f", realize="f32")
    found = explain_call(fn, np.array([100.0, 1.0]))
    json.loads(embedded(as_record(found)), parse_constant=pytest.fail)
    assert found.compilation.studied.gap == np.inf


def test_an_entry_that_the_reference_refuses_keeps_its_other_sections():
    notes = []
    fn = compiled("fn f(x : ℝ[2]) -> ℝ[2] = log(x)", "f")
    found = explain_call(fn, np.array([-1.0, 1.0]), note=notes.append)
    assert "could not be measured" in found.compilation.accuracy
    assert notes and found.provenance.stage("kernel")
