"""The names in an imported model stay text in its source, and in its C, CUDA and page."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import presk as api
from tests.support.awkward import TEXT, assert_harmless
from tests.support.c_export import build, native, output
from tests.support.markup import Page
from tests.support.onnx_models import saved

# Whatever would end a comment, a string or an element, if it came through.
PIECES = ("*/ ", '"""', "</script> ", "<img", "$(b)", "??/")
GRAPH = "g (float[2, 4] x) => (y) { a = MatMul(x, w)  b = Add(a, int)  y = Tanh(b) }"


def of_onnx():
    model = onnx.load(saved("m.onnx", GRAPH, weights={"w": (4, 4), "int": (4,)}))
    graph, text = model.graph, TEXT.replace(".", "")
    model.doc_string = model.producer_name = graph.name = TEXT
    graph.input[0].name = graph.node[0].input[0] = f"{TEXT} x"
    graph.initializer[0].name = graph.node[0].input[1] = f"{text}.{text}"
    graph.output[0].name = graph.node[-1].output[0] = f"{TEXT} y"
    graph.node[0].name, line = f"/{TEXT}/NULL/0", text.replace("/", "")
    facts = {"namespace": f": {line}/{line}: {line}/op", "pkg.torch.onnx.name_scopes": TEXT}
    for key, value in facts.items():
        graph.node[1].metadata_props.add(key=key, value=value)
    onnx.save(model, "m.onnx")
    return api.from_onnx("m.onnx", check=False)


def of_torch():
    def forward(self, x):
        return self.parts[name](x).tanh() * getattr(self, name + "!")

    # PyTorch itself cannot trace an attribute whose name would end a string of Python.
    name = TEXT.translate(dict.fromkeys(b'."\\\n'))
    model = type(TEXT, (torch.nn.Module,), {"forward": forward})()
    model.parts = torch.nn.ModuleDict({name: type(TEXT, (torch.nn.Linear,), {})(4, 4)})
    model.register_parameter(name + "!", torch.nn.Parameter(torch.ones(4)))
    return api.from_torch(model, torch.ones(2, 4), check=False)


def assert_only_names(text):
    assert_harmless(text)
    assert not [piece for piece in PIECES[1:] if piece in text]


@pytest.mark.parametrize("imported", [of_onnx, of_torch])
def test_a_name_becomes_no_code_and_no_markup(cli, imported):
    program, params = imported()
    assert_only_names(program.source)
    assert "script" in program.source and PIECES[0] not in program.source
    Path("model.psk").write_text(program.source, "utf-8")
    fn = api.load("model.psk").compile("forward", realize="f32")
    assert np.isfinite(fn(params, np.ones((2, 4)))).all()

    fn.export(folder := Path("c").absolute(), params=params, exact=False)
    for name in ("model.c", "model.h", "main.c", "README.md"):
        assert_only_names((folder / name).read_text("utf-8"))
    build(folder)
    assert output(folder) == native(folder)

    call = "model.psk", "--entry", "forward", "--realize", "f32"
    cuda = cli("dump", *call, "--stage", "kernel", "--device", "cuda")
    assert cuda.exit_code == 0 and "#include" in cuda.stdout, cuda.output
    assert_only_names(cuda.stdout)

    done = cli("explain", *call, "--no-exact", "--format", "html", "--out", "doc")
    assert done.exit_code == 0, done.output
    page = Page(Path("doc/explain.html").read_text("utf-8"))
    assert json.loads(page.scripts[0]) == json.loads(Path("doc/explain.json").read_text("utf-8"))
    assert_only_names(page.text)
