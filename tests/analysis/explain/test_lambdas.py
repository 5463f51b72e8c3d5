"""A scan's step shows its own equations, and not those of the function around it."""

import json

import pytest

import presk
from presk.api.explanation import explain_call
from presk.api.stages import dump

STEP = """λ (h, u).
    let next = tanh(h * decay + u)
    (next, next * 2)"""
FORMS = {
    "in place": f"let (_, ys) = scan(axis t, {STEP}, zeros(d: 2), x)",
    "named": f"let step = {STEP}\n  let (_, ys) = scan(axis t, step, zeros(d: 2), x)",
}
PROGRAM = """fn f(x : ℝ[t: 3, d: 2], w : ℝ[d: 2]) -> ℝ[] =
  let decay = exp(w)
  {}
  sum(ys)
fn slope(x : ℝ[t: 3, d: 2], w : ℝ[d: 2]) -> ℝ[d: 2] = grad(λ v. f(x, v))(w)
"""
OWN = ("next = tanh (h × decay + u)", "λ(h, u) = (next, next × 2)")


@pytest.mark.parametrize("entry", ["f", "slope"])
@pytest.mark.parametrize("form", FORMS)
def test_the_box_and_the_lines_of_a_step(form, entry):
    fn = presk.loads(PROGRAM.format(FORMS[form])).compile(entry, backend="kernel")
    found = explain_call(fn, exact=False)
    boxes = found.compilation.diagram.network.boxes
    assert [box.text for box in boxes if box.title == "steps ×3"] == [OWN]

    def equations(line):
        return [each.label for each in found.trace_line(line).stage("elab")]

    assert equations(4) == [OWN[0]]
    assert OWN[1] in equations(5)
    assert any("scan axis t" in label for label in equations(3 if form == "in place" else 6))


def test_a_steps_tuple_is_named_by_its_parts():
    source = """fn run(a : ℝ[time: 3, 4], b : ℝ[time: 3, 4]) =
      scan(axis time, λ (h, (x, y)). (h * x + y, h), a[time: 0], (a, b))"""
    nodes = json.loads(dump(presk.loads(source), "network", format="json", entry="run"))["nodes"]
    assert [x["title"] for x in nodes if x["kind"] == "input"] == ["a", "b", "h", "(x, y)"]
