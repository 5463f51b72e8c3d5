"""Generation ends at a stop token, or with an error at logits that are not numbers, everywhere."""

import json

import numpy as np
import pytest

import presk
from tests.support import c_export
from tests.support.refusals import assert_fails
from tests.support.torch_export import assert_lints, inside

# Token t is followed by t + 1, and the other tokens are masked. `fault` is 0 but in row 3, so from
# the prompt [1], the third step's logit for the token 4 is `(fault · gain − 1) / divisor`.
CHAIN = """
dim B
dim T
type Text = idx[8][batch: B, seq: T]
type Token = idx[8][batch: B]
type Logits = ℝ[batch: B, vocab: 8]

module Chain {
  param next, fault : ℝ[before: 8, vocab: 8]  init = zeros
  param gain, divisor : ℝ[]  init = ones

  fn all(text : Text) -> ℝ[batch: B, seq: T, vocab: 8] =
    let size = embed(fault, text)
    where(embed(next, text) > 0, where(size == 0, 0, (size * gain - 1) / divisor), -1e999)
}

fn newest(θ : params Chain, text : Text) -> Logits = Chain.all(θ, text)[seq: -1]
fn choose(z : Logits) -> Token = argmax(z)

fn draw(θ : params Chain, k : key, text : Text, heat : f64 = 1.0) -> Token uses Rand =
  sample(k, newest(θ, text) / heat)
fn best(θ : params Chain, text : Text) -> Token = choose(newest(θ, text))
fn last(θ : params Chain, text : Text) -> Token = argmax(Chain.all(θ, text))[seq: -1]

-- These choose a token, and then from a function of that token.
fn again(θ : params Chain, text : Text) -> Token =
  choose(one_hot(choose(newest(θ, text))))
fn sloped(θ : params Chain, text : Text) -> Token =
  let first = choose(newest(θ, text))
  choose(grad(λ z. sum((z * one_hot(first))^2))(one_hot(first) + 1))
fn looped(θ : params Chain, text : Text) -> Token =
  let first = choose(newest(θ, text))
  let step = λ (t, x). (choose(one_hot(t) + x), ())
  let (token, _) = scan(axis time, step, first, real(positions(time: 2)))
  token

inference serve {
  model = Chain
  weights = "chain"
  stop = (6, 0)
}
"""
# The fault, the gain and the divisor.
FAULTS = {"nan": (1, 1, 0), "overflow": (1e30, 1e30, 1), "all masked": (-1, 1, 0)}


def weights(fault=0, gain=1, divisor=1):
    following = np.roll(np.eye(8), 1, axis=1)
    faults = np.zeros((8, 8))
    faults[3] = fault
    return {
        "next": following,
        "fault": faults,
        "gain": np.array(gain),
        "divisor": np.array(divisor),
    }


@pytest.fixture(scope="module")
def chain():
    return presk.loads(CHAIN)


@pytest.mark.parametrize(
    ("stop", "expected"),
    [(None, [4, 5, 6]), (5, [4, 5]), ([7], [4, 5, 6]), ([], [4, 5, 6, 7, 0, 1])],
)
def test_a_requests_stop_tokens_join_the_blocks(chain, stop, expected):
    assert chain.generate(weights(), [3], 6, stop=stop, backend="kernel") == expected


def test_the_command_ends_at_the_blocks_stop_tokens(cli, chain, tmp_path):
    (tmp_path / "chain.psk").write_text(CHAIN, "utf-8")
    chain.write_params("Chain", weights(), "chain.psk.d")
    (tmp_path / "letters.json").write_text(json.dumps(list("abcdefgh")))
    serve = "serve", "chain.psk", "--tokens", 6, "--prompt", 3
    assert cli(*serve).stdout == "4 5 6\n"
    assert cli(*serve, "--tokenizer", "letters.json").stdout == "ef\n"
    assert cli(*serve, "--no-stop").stdout == "4 5 6 7 0 1\n"
    assert_fails(cli(*serve, "--no-stop", "--stop", 5), None, "not both")


def test_a_stop_token_is_in_the_vocabulary():
    with pytest.raises(presk.PreskError, match="are below 8"):
        presk.loads(CHAIN.replace("(6, 0)", "8"))


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
@pytest.mark.parametrize(
    ("entry", "temperature"),
    [
        ("draw", 1),
        ("draw", 0),
        ("best", 0),
        ("last", 0),
        ("again", 0),
        ("looped", 0),
        ("sloped", 0),
    ],
)
def test_logits_that_are_no_numbers_are_an_error_at_their_step(chain, backend, entry, temperature):
    is_exact = backend == "interp"
    settings = {"entry": entry, "backend": backend} | ({} if is_exact else {"realize": "f32"})
    assert chain.generate(weights(), [1], 4, temperature, **settings) == [2, 3, 4, 5]
    for name, fault in FAULTS.items():
        if not (is_exact and name == "overflow"):
            with pytest.raises(presk.PreskError, match="stops at step 3: a logit is NaN"):
                chain.generate(weights(*fault), [1], 4, temperature, **settings)


def test_one_nan_among_numbers_is_not_passed_over(chain):
    params = weights(*FAULTS["nan"])
    params["next"][3, 0], params["fault"][3, 0] = 1, 0
    for temperature in (0, 1):
        with pytest.raises(presk.PreskError, match="step 3"):
            chain.generate(params, [1], 4, temperature, backend="kernel", opt=True)


def test_the_c_export_ends_in_the_same_ways(chain, tmp_path):
    fn = chain.compile("draw", realize="f32", dims={"B": 1, "T": 8})
    fn.export(tmp_path / "out", "c", serve=True, exact=False)
    c_export.build(tmp_path / "out", sources=["generate.c"], program="generate", flags=["-O1"])

    def generate(name, params, *words, code=0):
        chain.write_params("Chain", params, path := tmp_path / f"{name}.psk.d")
        return c_export.run(tmp_path / "out/generate", "--weights", path, *words, code=code)

    assert generate("a", weights(), "--prompt=3").stdout == "4 5 6\n"
    assert generate("b", weights(), "--prompt=3", "--stop=5").stdout == "4 5\n"
    assert generate("c", weights(), "--prompt=3", "--no-stop", "--tokens=4").stdout == "4 5 6 7\n"
    for name, fault in FAULTS.items():
        for heat in (0, 1):
            words = "--prompt=1", f"--temperature={heat}"
            failed = generate(f"{name}{heat}", weights(*fault), *words, code=1)
            assert failed.stdout == "2 3\n" and "stops at step 3" in failed.stderr


def test_the_pytorch_export_ends_in_the_same_ways(chain, tmp_path, capsys):
    chain.compile("draw", dims={"B": 1, "T": 2}).export(tmp_path / "out", "pytorch", serve=True)
    assert_lints(tmp_path / "out")
    with inside(tmp_path / "out") as load:

        def generate(name, params, *words):
            chain.write_params("Chain", params, path := tmp_path / f"{name}.psk.d")
            load("serve").main([f"--weights={path}", "--tokens=4", *words])
            return capsys.readouterr().out

        assert generate("a", weights(), "--prompt=3") == "4 5 6\n"
        assert generate("b", weights(), "--prompt=3", "--stop=5") == "4 5\n"
        assert generate("c", weights(), "--prompt=3", "--no-stop") == "4 5 6 7\n"
        for name, fault in FAULTS.items():
            for heat in (0, 1):
                with pytest.raises(SystemExit, match="stops at step 3"):
                    generate(
                        f"{name}{heat}", weights(*fault), "--prompt=1", f"--temperature={heat}"
                    )
