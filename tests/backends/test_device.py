"""The boundary that the devices draw, and what it saves."""

import re
from pathlib import Path
from typing import get_args
from unittest import mock

import numpy as np
import pytest

import presk
from presk.backends.cpu import assemble
from presk.backends.device import Backend
from presk.backends.devices import device_of
from presk.lowering.graph import trace

ROOT = Path(presk.__file__).parents[1]
COMPARED = re.compile(
    r"""backend\ (==|!=|(not\ )?in\ [(\[{])
    | (backend|device\.name|machine\.name)\ (==|!=)
    | (==|!=|case)\ "(interp|llvm)"
    | match\ [\w.]*backend:""",
    re.VERBOSE,
)
LOOKUP = """
dim B
dim T
type Text = idx[5][batch: B, seq: T]
module M {
  param table : ℝ[vocab: 5, model: 5]  init = xavier_uniform
  fn apply(text : Text) -> ℝ[batch: B, seq: T, model: 5] = tanh(embed(table, text))
}
fn loss(θ : params M, text : Text) -> ℝ[] = sum(M.apply(θ, text))
fn next(θ : params M, text : Text) -> idx[5][batch: B] = argmax(M.apply(θ, text)[seq: -1])
"""


def lines_matching(pattern, *, outside):
    paths = (path for folder in ("presk", "workbench") for path in (ROOT / folder).rglob("*.py"))
    return [
        f"{name}:{number}"
        for path in paths
        if not (name := path.relative_to(ROOT).as_posix()).startswith(outside)
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
        if re.search(pattern, line)
    ]


def test_no_name_of_a_backend_is_compared_outside_the_backends():
    assert COMPARED.search('if options.backend != "kernel":')
    assert COMPARED.search('flags.backend not in ("native", "llvm")')
    assert lines_matching(COMPARED, outside="presk/backends/") == []


def test_only_the_pipeline_assembles_a_host_program():
    allowed = ("presk/backends/", "presk/running/pipeline.py")
    assert lines_matching(r"\bassemble\(|import .*\bassemble\b", outside=allowed) == []


@pytest.mark.parametrize("backend", get_args(Backend))
def test_each_backend_is_a_device(backend):
    assert device_of(backend).name == backend


def test_a_new_thread_count_traces_and_assembles_nothing_again():
    program = presk.loads(LOOKUP)
    weights, text = program.init("M"), np.array([[1, 3, 0]])

    def results(threads):
        options = {"realize": "f32", "threads": threads}
        loss = program.compile("loss", **options)
        value, gradient = loss.value_and_grad(weights, text)
        assert loss.pipeline.options.device.threads == threads
        tokens = program.generate(weights, [1, 3], 3, entry="next", **options)
        return float(loss(weights, text)), float(value), gradient["table"].tobytes(), tokens

    with (
        mock.patch.object(trace, "trace", wraps=trace.trace) as traced,
        mock.patch.object(assemble, "assemble", wraps=assemble.assemble) as assembled,
    ):
        expected = results(1)
        assert (traced.call_count, assembled.call_count) == (3, 3)
        assert results(2) == expected
        assert (traced.call_count, assembled.call_count) == (3, 3)
