"""A GPU gives the CPU's bytes."""

import numpy as np
import pytest

import presk
from presk.backends.cuda import launches
from tests.support.c_export import CASES
from tests.support.gpu.programs import differing
from tests.support.models import EXAMPLES
from tests.support.random_programs.program import SUITE
from tests.support.sums import column_sum, product, row_sum, tiny_pieces

GPT = {"V": 19, "D": 16, "H": 2, "L": 2, "CTX": 12}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def as_bytes(*results):
    return [np.asarray(result).tobytes() for result in results]


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_programs(gpu, first):
    assert not differing(SUITE[first : first + 50])


def test_random_programs_whose_sums_are_all_long(gpu):
    with tiny_pieces():
        assert not differing(SUITE[:12])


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
    source = """fn f(a : ℝ[b: 2, i: 130, k: 21], c : ℝ[b: 2, j: 67, k: 21]) =
      (ein[b, i, j](a * c), ein[k, j](a * ein[b, j](c)))"""
    args = normal(2, 130, 21), normal(2, 67, 21)
    expected = as_bytes(*presk.loads(source).compile("f", realize=realize, backend="kernel")(*args))
    for launches_that_are_busy in (1, 1000):
        monkeypatch.setattr(launches, "BUSY_BLOCKS", launches_that_are_busy)
        f = presk.loads(source).compile("f", realize=realize, device="cuda")
        assert as_bytes(*f(*args)) == expected


def test_a_small_grid_walks_all_the_work(gpu, monkeypatch):
    monkeypatch.setattr(launches, "MOST_BLOCKS", 2)
    program = presk.loads("fn f(x : ℝ[r: 133, c: 70]) = softmax(axis c, x) · ein[c, r](x)")
    results = (program.compile("f", **how)(normal(133, 70)) for how in ({"device": "cuda"}, {}))
    assert as_bytes(next(results)) == as_bytes(next(results))


def test_a_replayed_graph_sees_new_arguments_and_scalars(gpu):
    f = presk.loads("fn f{N : dim}(x : ℝ[N], k : f64) = x * real(k)").compile("f", device="cuda")
    for length, k in [(3, 1.0), (3, 2.0), (3, 3.0), (900, 4.0), (3, 5.0), (3, 6.0)]:
        assert np.array_equal(f(np.arange(length) + k, k), (np.arange(length) + k) * k)
    assert gpu is None or gpu.calls.count("cuGraphLaunch") == 3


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
