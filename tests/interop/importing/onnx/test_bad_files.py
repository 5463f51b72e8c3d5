"""A file that is no good gets a clear error, soon."""

import random
import time

import onnx
import pytest

import presk
from tests.support.onnx_models import agreeing, normal, saved

LINEAR = "g (float[n, 4] x) => (float[n, 4] y) { h = MatMul(x, w)  y = Softmax(h) }"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return saved(tmp_path / "model" / "model.onnx", LINEAR, weights={"w": (4, 4)})


def refusal(path):
    start = time.process_time()
    with pytest.raises(presk.PreskError) as caught:
        presk.from_onnx(path)
    assert time.process_time() - start < 10
    return " ".join(str(caught.value).split())


def edit(path, change):
    model = onnx.load(path, load_external_data=False)
    change(model)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html>", "an HTML page"),
        (b"\x80\x04\x95", "a pickle"),
        (b"ir_version: 7", "text that starts with `ir_version: 7`"),
    ],
)
def test_another_kind_of_file_is_named(path, data, said):
    path.write_bytes(data)
    assert said in refusal(path)


def test_a_file_that_is_cut_anywhere_is_refused(path):
    data = path.read_bytes()
    # What follows names only the opset `my`, which nothing uses.
    for end in range(1, len(data) - 8):
        path.write_bytes(data[:end])
        assert "cut short" in refusal(path)


def test_changed_bytes_end_in_an_import_or_an_error(path):
    data, draws, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        own = bytearray(data)
        own[draws.randrange(len(own))] = draws.randrange(256)
        path.write_bytes(own)
        try:
            presk.from_onnx(path, check=False)
        except presk.PreskError:
            refused += 1
    assert 50 < refused < 300


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ({"location": "gone"}, "`gone`, which is missing"),
        ({"location": "../outside"}, "no file in the model's folder"),
        ({"location": "link"}, "no file in the model's folder"),
        ({"location": "{outside}"}, "no file in the model's folder"),
        ({"location": ""}, "no file in the model's folder"),
        ({"offset": "8"}, "it has 64 bytes, and `w` ends at 72"),
        ({"offset": "-1"}, "has the offset `-1`"),
        ({"length": "32"}, "needs 64 bytes"),
    ],
    ids=str,
)
def test_external_data_is_whole_and_beside_the_model(path, entries, said):
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "data"}
    saved(path, LINEAR, weights={"w": (4, 4)}, **external)
    (outside := path.parent.parent / "outside").write_bytes(bytes(64))
    (path.parent / "link").symlink_to(outside)

    def change(model):
        for entry in model.graph.initializer[0].external_data:
            entry.value = entries.get(entry.key, entry.value).format(outside=outside)

    assert said in refusal(edit(path, change))


def test_a_model_and_its_data_may_be_links_into_one_folder(path, tmp_path):
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "data"}
    saved(path, LINEAR, weights={"w": (4, 4)}, **external)
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (snapshot / name).symlink_to(path.parent / name)
    assert presk.from_onnx(snapshot / "model.onnx")[0].gap < 1e-5


@pytest.mark.parametrize(
    ("dims", "said"),
    [([10**6, 10**6], "does not hold the elements"), ([2**62] * 2, "2⁴⁸"), ([1] * 99, "99 axes")],
)
def test_a_tensor_holds_what_it_declares(path, dims, said):
    def change(model):
        model.graph.initializer[0].dims[:] = dims

    assert said in refusal(edit(path, change))


FUNCTION = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'
DOUBLING = "".join(
    f"{FUNCTION} F{k} (x) => (y) {{ a = my.F{k + 1}(x)  y = my.F{k + 1}(a) }}\n" for k in range(28)
)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("{ a = Add(x, y)  y = Relu(a) }", "has a cycle"),
        ("{ y = Add(x, ghost) }", "`ghost` and nothing makes that"),
        ("{ y = Relu(x)  y = Tanh(x) }", "makes `y` twice"),
        ("{ z = Relu(x) }", "nothing makes its output"),
        ("{ y = Relu(x, x) }", "ONNX finds it invalid"),
        ("{ y = Elu<alpha = inf>(x) }", "`alpha` is inf"),
        ("{ y = Concat<axis = 7>(x, x) }", "ONNX finds it invalid"),
        ("<int64[1] at = {5}> { y = Gather(x, at) }", "outside"),
        ("<int64[2] at = {0, 5}> { y = Gather(x, at) }", "outside"),
        ("<int64[2] n = {99999999999, 2}> { y = Expand(x, n) }", "the limit is 1,073,741,824"),
        ("<int64[3] n = {99999999999, 99999999, 2}> { y = Expand(x, n) }", "2⁴⁸ elements"),
        (
            '<int64 n = {999999999}> { y = Loop(n, "", x) <body = b (k, go, s) => (go, s) {}> }',
            "more steps than the 256",
        ),
        (f"{{ y = my.F(x) }} {FUNCTION} F (x) => (y) {{ y = my.F(x) }}", "call themselves"),
        (
            f"{{ y = my.F0(x) }} {DOUBLING} {FUNCTION} F28 (x) => (y) {{ y = Identity(x) }}",
            "pass 2,000 operations",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_graph_that_cannot_run_is_refused(path, monkeypatch, body, said):
    monkeypatch.setattr("presk.interop.importing.onnx.walking.OPERATIONS", 2000)
    assert said in refusal(saved(path, f"g (float[2] x) => (y) {body}"))


@pytest.mark.parametrize(
    "name",
    ["a) = 1\nfn evil(", "let/fn/θ/nn/B/forward/x", "\x1b[2J/\u202e/", "x/" * 5000, "²/٣/-1/ℝ/λ/"],
    ids=lambda text: repr(text[:20]),
)
def test_a_name_is_only_ever_a_name(path, name):
    def change(model):
        graph = model.graph
        graph.input[0].name = graph.node[0].input[0] = f"{name}0"
        graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
        graph.initializer[0].name = graph.node[0].input[1] = name.replace("/", ".")
        for k, node in enumerate(graph.node):
            node.name = f"/{name}/{k}"

    program, _ = agreeing(edit(path, change), [normal(2, 4)])
    assert program.source.replace("\n", "").isprintable() and "fn evil" not in program.source
