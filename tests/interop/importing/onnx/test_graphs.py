"""Graphs as other tools write them, and the command."""

import numpy as np
import onnx
import pytest

import presk
from tests.support.onnx_models import agreeing, normal, saved

LAYERS = "\n".join(
    f'a{k} = MatMul(x{k}, "net.{k}.up.weight") b{k} = Relu(a{k}) '
    f'c{k} = MatMul(b{k}, "net.{k}.down.weight") x{k + 1} = Add(x{k}, c{k})'
    for k in range(3)
)
RESIDUAL = f"g (float[n, 4] x0) => (float[n, 4] x3) {{ {LAYERS} }}"
WEIGHTS = {
    f"net.{k}.{name}.weight": shape
    for k in range(3)
    for name, shape in (("up", (4, 6)), ("down", (6, 4)))
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def refusal(path, **options):
    with pytest.raises(presk.PreskError) as caught:
        presk.from_onnx(path, **options)
    return str(caught.value)


def test_the_names_of_the_initializers_show_the_modules(path):
    program, params = agreeing(saved(path, RESIDUAL, weights=WEIGHTS), [normal(5, 4)])
    assert {name: x.shape for name, x in params.items()} == {
        "net.up.weight": (3, 4, 6),
        "net.down.weight": (3, 6, 4),
    }
    assert "net.forward(x0)" in program.source
    assert presk.loads(program.source).source == program.source


def test_modules_whose_nodes_are_interleaved_stay_whole(path):
    text = """g (float[n, 4] x) => (y) {
      a = MatMul(x, u)  b = MatMul(x, v)  c = Relu(a)  d = Relu(b)  y = Add(c, d)
    }"""
    model = onnx.load(saved(path, text, weights={"u": (4, 4), "v": (4, 4)}))
    for node, scope in zip(model.graph.node, ["left", "right"] * 2, strict=False):
        node.name = f"{scope}/{node.op_type}"
    onnx.save(model, path)
    program, _ = agreeing(path, [normal(2, 4)])
    assert "left.forward(x) + right.forward(x)" in program.source


def test_the_command_writes_a_folder_that_runs_and_is_not_replaced(cli, path):
    saved(path, RESIDUAL, weights=WEIGHTS, save_as_external_data=True, size_threshold=0)
    result = cli("import", path, "-o", "out", "--dim", "n=2")
    assert result.stdout.split() == ["out/model.psk", "out/weights.psk.d"]
    assert float(result.stderr.split("within ")[1].split()[0]) < 1e-5
    program, params = agreeing(path, [normal(2, 4)], dims={"n": 2})
    written = presk.load("out/model.psk")
    assert written.source == program.source and "batch: 2" in written.source
    for name, leaf in written.read_params(program.module, "out/weights.psk.d").items():
        assert leaf.tobytes() == params[name].tobytes()
    assert "--force" in cli("import", path, "-o", "out", "--no-check").stderr
    assert cli("import", path, "-o", "out", "--no-check", "--force").exit_code == 0
    assert "it has `n`" in cli("import", path, "-o", "other", "--dim", "m=2").stderr
    assert cli("import", path, "-o", "other", "--dim", "n").exit_code == 2


def test_the_check_finds_a_gap_or_says_that_it_could_not_run(path):
    # Casts between floating types round nothing in Presk.
    text = (
        "g (float[9] x) => (float[9] y) { h = Cast<to = 10>(x) f = Cast<to = 1>(h) y = Sub(x, f) }"
    )
    with pytest.warns(UserWarning, match="do not rely on it"):
        assert presk.from_onnx(saved(path, text))[0].gap == 1
    text = "g (bfloat16[2] x) => (bfloat16[2] y) { y = Erf(x) }"
    with pytest.warns(UserWarning, match="not checked, since ONNX Runtime"):
        assert presk.from_onnx(saved(path, text))[0].gap is None


def test_lengths_that_must_be_equal_become_so(path):
    text = """g (float[?, past] a, float[?, now] b, float[?, whole] c, float[?] d) => (y) {
      j = Concat<axis = 1>(a, b)  s = Add(j, c)  e = Mul(d, w)  t = ReduceSum(e)  y = Mul(s, t)
    }"""
    inputs = normal(2, 3), normal(2, 1), normal(2, 4), normal(5)
    program, _ = agreeing(saved(path, text, weights={"w": (5,)}), inputs)
    assert program.source.count("\ndim ") + program.source.startswith("dim ") == 3


def test_a_branch_on_a_length_narrows_it_and_one_on_values_computes_both(path):
    text = """g (float[n] x) => (float[n] y) <int64[1] one = {1}, float zero = {0}> {
      n = Shape(x)  single = Equal(n, one)  total = ReduceSum<keepdims = 0>(x)
      a = If(single) <then_branch = t () => (p) { p = Neg(x) },
        else_branch = e () => (q) { q = Exp(x) }>
      up = Greater(total, zero)
      y = If(up) <then_branch = t () => (r) { r = Sin(a) },
        else_branch = e () => (s) { s = Cos(a) }>
    }"""
    program, _ = agreeing(saved(path, text), [abs(normal(2))], [-abs(normal(4))])
    assert "dim B >= 2" in program.source


def test_local_functions_and_counted_loops_are_written_out(path):
    text = """g (float[3] x) => (float[3] y, float[4, 3] all) <int64 count = {4}> {
      a = my.Twice<slope = 0.25>(x)
      y, all = Loop(count, "", a) <body = b (int64 k, bool go, float[3] s)
          => (bool on, float[3] t, float[3] u) {
        on = Identity(go)  f = Cast<to = 1>(k)  u = Mul(s, f)  t = Add(s, x)
      }>
    }
    <domain: "my", opset_import: ["" : 18]>
    Twice <slope> (x) => (y) { h = LeakyRelu<alpha: float = @slope>(x)  y = Add(h, h) }
    """
    agreeing(saved(path, text), [normal(3)])


OLD = """g (float[2, 3, 4, 4] x) => (a, b, c, d, e, f) <float[4] scales = {1, 1, 2, 1.5}> {
  a = Softmax<axis = 2>(x)
  b = Slice<starts = [1], ends = [-1], axes = [3]>(x)
  c = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 3.0>(x)
  d = Clip<min = -0.5>(x)
  e = Upsample<mode = "linear">(x, scales)
  top, at = TopK<k = 2>(x)
  f = Unsqueeze<axes = [0, -1]>(top)
}"""
SHARED = """g (float[2, 3, 3] x) => (a, b, c, d, e, f) <int64[1] minus = {-1}, int64[1] far = {-9},
  float[3] scales = {1, 0.7, 2.5}, float[3] twice = {1, 1, 2}, int64[2] at = {-1, 0}> {
  a = Einsum<equation = "...ii,bij,bkj->k...">(x, x, x)
  b = Slice(x, minus, far, minus, minus)
  c = Resize<mode = "linear">(x, "", scales)
  d = Resize<nearest_mode = "ceil">(x, "", twice)
  e = Gather<axis = 1>(x, at)
  f = CumSum<exclusive = 1, reverse = 1>(x, minus)
}"""


@pytest.mark.parametrize(
    ("text", "opset", "shape"), [(OLD, 9, (2, 3, 4, 4)), (SHARED, 18, (2, 3, 3))]
)
def test_forms_that_the_node_tests_lack(path, text, opset, shape):
    _, params = agreeing(saved(path, text.replace("[0, -1]", "[0, 5]"), opset), [normal(*shape)])
    assert not {"scales", "twice"} & params.keys()


def test_an_example_says_that_indices_may_be_negative(path):
    text = "g (int64[n] at) => (float[n, 2] y) { y = Gather(table, at) }"
    at = np.array([-1, 0, -5])
    agreeing(saved(path, text, weights={"table": (5, 2)}), [at], example={"at": at})
    assert "takes `at`, and the example has `x`" in refusal(path, example={"x": at})
    assert "has the shape [3, 1]" in refusal(path, example=at[:, None])
    assert "does not fit `int64`" in refusal(path, example=at / 2)


def test_one_error_lists_all_that_is_refused_with_node_scope_and_reason(path):
    text = """g (float[4] x) => (a, c, d) {
      a = NonZero(x)  b = RandomNormalLike(a)  c = my.Thing(b)  d = Cast<to = 17>(x)
    }"""
    model = onnx.load(saved(path, text, 19))
    for k, node in enumerate(model.graph.node):
        node.name = f"/blocks.{k}/part/{node.op_type}"
    onnx.save(model, path)
    said = " ".join(refusal(path).split())
    assert said.count("E9006") == 1
    for line in (
        "`NonZero` in `blocks.0.part`, at the node `/blocks.0/part/NonZero`: the shape of its",
        "`/blocks.1/part/RandomNormalLike`: it draws at random",
        "`/blocks.2/part/Thing`: Presk has no such operator of the domain `my`",
        "`/blocks.3/part/Cast`: it rounds to `float8e4m3fn`",
    ):
        assert line in said


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (10, "Resize(x, s)"),
        (13, 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x,,s)'),
        (13, 'Resize<nearest_mode = "round_prefer_ceil">(x,,s)'),
    ],
)
def test_the_nearest_element_is_the_runtimes(path, opset, node):
    node = node.replace(",,", ', "", ')
    text = f"g (float[9, 14, 15] x) => (y) <float[3] s = {{0.6, 1.2, 2.2}}> {{ y = {node} }}"
    agreeing(saved(path, text, opset), [normal(9, 14, 15)])


def test_integers_stay_whole(path):
    text = """g (int32[3] x) => (a, b) <int32 minus = {-1}> {
      a = Pow(x, minus)  b = ReduceLogSumExp(x)
    }"""
    agreeing(saved(path, text, 15), [np.int32([2, 1, 3])])


BACKWARDS = "<int64[2] t = {1, 2}, int64[1] a = {-9}, int64[1] b = {-99}, int64[1] c = {-1}>"


@pytest.mark.parametrize(
    ("opset", "graph", "said"),
    [
        (14, "(uint32[2] x) => (y) { y = Sub(x, x) }", "wrap around"),
        (14, "(int64[2] x) => (y) { y = Cast<to = 13>(x) }", "wrap around"),
        (6, "(float[1, 2, 2] x, float[2] s) => (y) { y = PRelu(x, s) }", "which axis"),
        (14, f"() => (y) {BACKWARDS} {{ y = Slice(t, a, b, c, c) }}", "and not [1]"),
    ],
)
def test_what_would_give_other_numbers_is_refused(path, opset, graph, said):
    assert said in refusal(saved(path, f"g {graph}", opset))
