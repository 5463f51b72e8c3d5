"""A GPU gives the CPU's bytes."""

from functools import partial

import numpy as np
import pytest

import presk
from presk.backends.cuda import arrangement, launches, passes, products, tasks
from tests.support.c_export import CASES
from tests.support.gpu.programs import differing
from tests.support.models import EXAMPLES
from tests.support.random_programs.case import in_other_types
from tests.support.random_programs.program import SUITE
from tests.support.sums import column_sum, product, row_sum, tiny_pieces

GPT = {"V": 19, "D": 16, "H": 2, "L": 2, "CTX": 12}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def as_bytes(*results):
    return [np.asarray(result).tobytes() for result in results]


@pytest.mark.parametrize("first", SUITE[::50])
def test_random_programs(gpu, first):
    assert not differing(SUITE[first : first + 50])


def test_random_programs_in_the_other_types(gpu):
    assert not differing(SUITE[3::16], in_other_types)


def test_random_programs_whose_sums_are_all_long(gpu):
    with tiny_pieces():
        assert not differing(SUITE[:12])


@pytest.fixture
def eagerly(monkeypatch):
    """Tiles, blocks, chunks and long rows, from the smallest sizes on."""
    monkeypatch.setattr(passes, "FEWEST_LINES", 1)
    monkeypatch.setattr(passes, "WIDE_ROW", 2)
    for name, value in {
        "LONG_CHOICE": 2,
        "MANY_POINTS": 1,
        "POINT_RUNS": {2: 2},
        "BUSY_THREADS": 64,
    }.items():
        monkeypatch.setattr(tasks, name, value)
    for name, value in {"BLOCK_ROWS": (2,), "CHUNK_ROWS": 3, "CHUNK_BYTES": 1}.items():
        monkeypatch.setattr(arrangement, name, value)


def test_random_programs_in_the_forms_of_large_ones(gpu, eagerly):
    assert not differing(SUITE[:40])


def on_both(source, *args, **how):
    compiled = partial(presk.loads(source).compile, "f", realize="f32", **how)
    return as_bytes(*compiled(device="cuda")(*args)), as_bytes(*compiled(backend="kernel")(*args))


def test_fused_steps_whose_layouts_differ(gpu):
    source = """fn f(w : ℝ[b: 2, a: 16], x : ℝ[a: 16, b: 2]) =
      grad(λ p. summed(p))((w, x))
    fn summed(p : (ℝ[b: 2, a: 16], ℝ[a: 16, b: 2])) =
      let (w, x) = p
      sum(atan2(x^2 + 0.5, w) * x)"""
    ours, theirs = on_both(source, normal(2, 16), normal(16, 2))
    assert ours == theirs


def test_a_masked_row_whose_end_is_filled_in_shared_memory(gpu):
    source = """fn f(x : ℝ[t: 40, c: 16], k : key) uses Rand =
      let shares = softmax(axis t2, ein[t, t2](x * x), where = causal_mask(t: 40))
      (ein[t, c](dropout(0.25, k, shares) * x),)"""
    ours, theirs = on_both(source, normal(40, 16) / 4, 7, mode="training")
    assert ours == theirs


ATTENTION = """dim B
dim T
type Heads = ℝ[batch: B, heads: 2, seq: T, hd: 8]
module Layer {
  param scale : ℝ[hd: 8] init = ones
  fn apply(x : Heads, visible : bool[seq: T, seq2: T]) -> Heads =
    let (q, k, v) = (x * scale, sin(x), cos(x * scale))
    let scores = ein[batch, heads, seq, seq2](q * k)
    x + ein[batch, heads, seq, hd](softmax(axis seq2, scores, where = visible) * v)
}
module Net {
  use layers : stack{2}(Layer)
  fn apply(x : Heads) -> Heads = layers.apply(x, causal_mask(seq: T))
}
fn loss(θ : params Net, x : Heads) -> ℝ[] = sum(Net.apply(θ, x)^2)"""


def attention_gradient(length, realize="f32", **how):
    f = presk.loads(ATTENTION).compile("loss", realize=realize, **how)
    loss, (weights, x) = f.value_and_grad(
        {"layers.scale": normal(2, 8)}, normal(1, 2, length, 8), wrt=(0, 1)
    )
    return as_bytes(loss, *weights.values(), x)


@pytest.mark.parametrize(
    ("length", "realize", "changes"),
    [
        (37, "f32", {}),
        (37, "bf16", {"CHUNK_ROWS": 20}),
        (37, "f64", {"CHUNK_ROWS": 10, "CHUNK_BYTES": 1, "SHARED_BYTES": 0}),
        (5, "f32", {}),
        (53, "f32", {"CHUNK_ROWS": 16, "SHARED_BYTES": 0}),
        (70, "bf16", {"CHUNK_ROWS": 16, "CHUNK_BYTES": 1 << 16, "SHARED_BYTES": 0}),
        pytest.param(
            37,
            {"default": "f32", "products": {"inputs": "bf16", "unit": "h100"}},
            {},
            marks=pytest.mark.filterwarnings("ignore:.*emulates the unit"),
        ),
        pytest.param(
            72,
            "autocast-bf16/h100",
            {"CHUNK_ROWS": 64, "SHARED_BYTES": 0},
            marks=pytest.mark.filterwarnings("ignore:.*emulates the unit"),
        ),
    ],
)
def test_attention_and_its_gradient_by_blocks(gpu, monkeypatch, length, realize, changes):
    for name, value in changes.items():
        monkeypatch.setattr(arrangement, name, value)
    on_gpu = attention_gradient(length, realize, device="cuda")
    assert on_gpu == attention_gradient(length, realize, backend="kernel")


def test_attention_whose_sums_are_long(gpu, monkeypatch):
    monkeypatch.setattr(arrangement, "CHUNK_ROWS", 8)
    with tiny_pieces(6):
        assert attention_gradient(21, device="cuda") == attention_gradient(21, backend="kernel")


@pytest.mark.parametrize("length", [257, 70_000])
def test_long_prefix_sums_and_choices(gpu, length):
    source = """fn f{N : dim}(x : ℝ[r: 2, c: N], k : key) uses Rand =
      (cumsum(axis c, x), argmax(x), sample(k, x))"""
    x = normal(2, length)
    x[0, [3, length - 9]] = 9
    results = [
        presk.loads(source).compile("f", realize="f32", **how)(x, 7)
        for how in ({"device": "cuda"}, {"backend": "kernel"})
    ]
    assert as_bytes(*results[0]) == as_bytes(*results[1]) and results[0][1][0] == length - 9


@pytest.mark.parametrize("length", [0, 100, 4097, 9000])
def test_long_sums_follow_their_formulas(gpu, length):
    source = """fn f{N : dim}(x : ℝ[r: 9, c: N], y : ℝ[c: N, k: 10]) =
      (sum(axis c, x), sum(axis c, y), x · y)"""
    x, y = normal(9, length), normal(length, 10)
    results = presk.loads(source).compile("f", realize="f32", device="cuda")(x, y)
    if length:
        assert as_bytes(*results) == as_bytes(row_sum(x.T), column_sum(y), product(x.T, y))
    else:
        assert not any(result.any() for result in results)


@pytest.mark.parametrize("realize", ["f64", "f32", "bf16", "f16"])
def test_each_tile_and_layout_of_a_product(gpu, monkeypatch, realize):
    source = """fn f(a : ℝ[b: 2, i: 130, k: 21], c : ℝ[b: 2, j: 67, k: 21], d : ℝ[j: 67]) =
      (ein[b, i, j](a * c), tanh(ein[k, j](a * ein[b, j](c)) + d))"""
    args = normal(2, 130, 21), normal(2, 67, 21), normal(67)
    expected = as_bytes(*presk.loads(source).compile("f", realize=realize, backend="kernel")(*args))
    for tile in products.TILES if realize == "f32" else products.TILES[6:7]:
        monkeypatch.setattr(products, "TILES", [tile])
        f = presk.loads(source).compile("f", realize=realize, device="cuda")
        assert as_bytes(*f(*args)) == expected, tile


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 2)])
def test_windows_their_gradients_and_sums_over_images(gpu, monkeypatch, stride, dilation):
    monkeypatch.setattr(tasks, "BUSY_THREADS", 256)
    how = f"stride = {stride}, dilation = {dilation}"
    source = f"""type X = ℝ[b: 2, i: 9, r: 7, c: 64]
    fn g(p : (X, ℝ[o: 8, i: 9, dy: 3, dx: 2])) -> ℝ =
      let (x, w) = p
      let near = windows(axis r, dy: 3, windows(axis c, dx: 2, x, {how}), {how})
      sum(ein[b, o, r, c](near * w)^2) + sum(mean(axis dy, mean(axis dx, near))^2)
        + sum(sum(axis b, sum(axis r, sum(axis c, sin(x))))^2)
    fn f(x : X, w : ℝ[o: 8, i: 9, dy: 3, dx: 2]) = grad(λ p. g(p))((x, w))"""
    ours, theirs = on_both(source, normal(2, 9, 7, 64), normal(8, 9, 3, 2))
    assert ours == theirs


def test_a_small_grid_walks_all_the_work(gpu, monkeypatch):
    monkeypatch.setattr(launches, "MOST_BLOCKS", 2)
    program = presk.loads("fn f(x : ℝ[r: 133, c: 70]) = softmax(axis c, x) · ein[c, r](x)")
    results = (program.compile("f", **how)(normal(133, 70)) for how in ({"device": "cuda"}, {}))
    assert as_bytes(next(results)) == as_bytes(next(results))


def test_launches_that_overtake_each_other_in_a_graph_change_no_byte(gpu):
    program, overtaken = presk.load(EXAMPLES / "gpt.psk", GPT), gpu and gpu.overtaken
    compiled = partial(program.compile, "loss", {"B": 2, "T": 9}, realize="f32")
    on_gpu, on_cpu = compiled(device="cuda"), compiled(backend="kernel")
    for seed in range(3):  # What the last call left in the arena is then of no use.
        args = on_cpu.inputs(seed=seed)
        ours, theirs = (f.value_and_grad(**args) for f in (on_gpu, on_cpu))
        assert as_bytes(ours[0], *ours[1].values()) == as_bytes(theirs[0], *theirs[1].values())
    assert gpu is None or gpu.overtaken > overtaken


def test_a_replayed_graph_sees_new_arguments_and_scalars(gpu):
    f = presk.loads("fn f{N : dim}(x : ℝ[N], k : f64) = x * real(k)").compile("f", device="cuda")
    addresses = []
    for length, k in [(3, 1.0), (3, 2.0), (3, 3.0), (900, 4.0), (3, 5.0), (3, 6.0)]:
        assert np.array_equal(f(np.arange(length) + k, k), (np.arange(length) + k) * k)
        addresses.append(gpu and set(gpu.allocations))
    # The first graph serves the fifth call too if the larger block came at the old one's address.
    stayed = addresses[3] <= addresses[2] if gpu else None
    assert gpu is None or gpu.calls.count("cuGraphLaunch") == 3 + stayed


@pytest.mark.parametrize("realize", ["f32", "mixed"])
def test_a_run_that_moves_between_devices_ends_in_the_same_bytes(gpu, tmp_path, realize):
    program, text = presk.load(EXAMPLES / "gpt.psk", GPT), np.arange(6 * 9).reshape(6, 9) * 7 % 19

    def trainer(**options):
        data = text[:, :-1], text[:, 1:]
        return program.trainer(
            objective="loss", data=data, batch=2, steps=6, realize=realize, **options
        )

    list(unbroken := trainer(backend="kernel"))
    first = trainer(device="cuda")
    for _ in range(3):
        next(first)
    first.save(tmp_path / "half")
    list(second := trainer(backend="kernel", resume=tmp_path / "half.psk.s"))
    assert as_bytes(*second.params.values()) == as_bytes(*unbroken.params.values())


@pytest.mark.parametrize("realize", ["f32", "int4"])
def test_generation_with_its_cache(gpu, realize):
    program = presk.load(EXAMPLES / "serve_gpt.psk", GPT)
    weights = {path: x * 30 for path, x in program.init("GPT").items()}
    tokens = [
        program.generate(weights, [1, 2, 3], tokens=6, realize=realize, **how)
        for how in ({"device": "cuda"}, {"backend": "kernel"})
    ]
    assert tokens[0] == tokens[1] and len(set(tokens[0])) > 1


@pytest.mark.parametrize("name", CASES)
def test_each_example(gpu, cli, name):
    entry, realize, sizes = CASES[name]
    words = [EXAMPLES / f"{name}.psk", "--entry", entry, "--realize", realize, *sizes]
    words += ["--json", "--result-only", "--digits", 20]
    on_gpu, on_cpu = (
        cli("run", *words, *x) for x in (["--device", "cuda"], ["--backend", "kernel"])
    )
    assert (on_gpu.exit_code, on_gpu.stdout) == (0, on_cpu.stdout)


@pytest.mark.parametrize("name", ["attention", "bert", "gemm", "llama", "oscillator", "resnet"])
def test_the_gradients_of_examples_that_state_none(gpu, name):
    entry, _, words = CASES[name]
    sizes = {"--const": {}, "--dim": {}}
    for flag, word in zip(words[::2], words[1::2], strict=True):
        sizes[flag][word.split("=")[0]] = int(word.split("=")[1])
    program, outcomes = presk.load(EXAMPLES / f"{name}.psk", sizes["--const"]), []
    for how in ({"device": "cuda"}, {"backend": "kernel"}):
        f = program.compile(entry, sizes["--dim"], realize="f32", **how)
        _, gradient = f.vjp(**f.inputs(), cotangent=f(**f.inputs()))
        outcomes.append(
            as_bytes(*gradient.values()) if isinstance(gradient, dict) else as_bytes(gradient)
        )
    assert outcomes[0] == outcomes[1]
