"""The exported train.py, serve.py and pskd.py, against Presk's own training, serving and files."""

import json
import re
import signal

import numpy as np
import pytest
import torch

import presk
from presk.data.dataset import write_dataset
from presk.types.formats import BY_CODE
from tests.running.train.fed import SCORED_RUN
from tests.support import models
from tests.support.containers import PAIR_V1, PAIR_V2, container
from tests.support.torch_export import assert_lints, inside, run_tests

WINDOWED = """
dim B
dim T <= 6

module Layer {
  param w : ℝ[4, 4]  init = xavier_uniform
  param unused : ℝ[2]  init = ones
  param b : ℝ[4]  init = ones
  fn apply(x : ℝ[..., 4]) -> ℝ[..., 4] = x + tanh(x · w + b)
}

module Lm {
  param tokens : ℝ[vocab: 9, model: 4]  init = normal(std = 1.0)
  param places : ℝ[seq: T, model: 4]  init = normal(std = 1.0)
  use layers : stack{2}(Layer)
  fn apply(text : idx[9][batch: B, seq: T]) -> ℝ[batch: B, vocab: 9] =
    ein[batch, vocab](summed(layers.apply(embed(tokens, text) * places)) * tokens)
}

fn summed(x : ℝ[batch: B, seq: T, model: 4]) -> ℝ[batch: B, model: 4] = sum(axis seq, sin(x))

type Batch = (idx[9][batch: B, seq: T], (idx[9][batch: B], ℝ[pair: 2, batch: B]))

fn loss(θ : params Lm, batch : Batch) -> ℝ =
  let (text, (next, weights)) = batch
  mean(cross_entropy(Lm.apply(θ, text), next) * weights[pair: 1])

fn pick(θ : params Lm, k : key, text : idx[9][batch: B, seq: T], heat : rat = 0.5)
    -> idx[9][batch: B] uses Rand =
  sample(k, Lm.apply(θ, text) / real(heat))

optimizer adamw {
  lr = 0.05
  weight_decay = 0.1
  grad_clip = 0.5
  schedule = linear(warmup = 2)
  train = ("tokens", "layers.*")
  no_decay = ("layers.b",)
}

training run {
  model = Lm
  objective = loss
  optimizer = adamw
  epochs = 2
  data = stream "text.psk.d" |> shuffle(seed = 5) |> batch(B = 2) |> take(n = 3)
  checkpoint every 4 steps to "ckpt/"
}

inference serve {
  model = Lm
}
"""


def export(cli, path, *flags):
    done = cli("export", path, "--target=pytorch", *flags, "-o", "out")
    assert done.exit_code == 0, done.output


def printed(capsys, script, *words):
    capsys.readouterr()
    try:
        script.main([str(word) for word in words])
    finally:
        torch.set_default_dtype(torch.float32)
    return capsys.readouterr().out


@pytest.fixture
def windowed(tmp_path):
    rng = np.random.default_rng(0)
    columns = rng.integers(9, size=(9, 3)), rng.integers(9, size=9), rng.random((9, 2))
    write_dataset(tmp_path / "text.psk.d", "(idx[9][seq: 3], (idx[9][], ℝ[pair: 2]))", 9, [columns])
    (tmp_path / "lm.psk").write_text(WINDOWED, encoding="utf-8")
    return tmp_path / "lm.psk"


@pytest.mark.filterwarnings("ignore:no cache")
def test_a_run_is_replayed_and_then_served(windowed, cli, tmp_path, capsys):
    export(cli, windowed, "--conformance-entry=train:7", "--serve")
    out = tmp_path / "out"
    assert run_tests(out) == ["test_conformance"]
    assert_lints(out)
    assert (out / "data.psk.d").read_bytes() == (tmp_path / "text.psk.d").read_bytes()
    exact, wide, narrow = (
        np.array(json.loads((out / f"conformance/{x}.json").read_text())["tokens"]["data"], float)
        for x in ("expected", "native_f64", "native_f32")
    )
    assert np.abs(wide - exact).max() < 1e-12 < np.abs(narrow - exact).max() < 1e-4

    with inside(out) as load:
        log = printed(capsys, load("train")).splitlines()
        assert re.fullmatch(r"step 4/6  epoch 2  loss \d\.\d{6}  lr 2\.500e-02", log[3])
        assert sorted(path.name for path in (out / "ckpt").iterdir()) == ["final.pt", "step-4.pt"]
        assert printed(capsys, load("train"), "--ckpt", "again").splitlines() == log
        assert printed(capsys, load("train"), "--ckpt", "again", "--seed", 1).splitlines() != log
        flags = "--steps", 9, "--epochs", 1, "--log-every", 2, "--dtype", "float64", "--ckpt", "x"
        assert [x[:8] for x in printed(capsys, load("train"), *flags).splitlines()] == [
            "step 2/9",
            "step 3/9",
        ]
        assert torch.load("x/final.pt")["tokens"].dtype == torch.float64

        state = {key: x.numpy() for key, x in torch.load(out / "ckpt" / "final.pt").items()}
        for name in ("w", "unused", "b"):
            state[f"layers.{name}"] = np.stack([state.pop(f"layers.{k}.{name}") for k in (0, 1)])
        prompt, program = [1, 2, 3, 4], presk.load(windowed)
        wanted = program.generate(state, prompt, 8, temperature=0, backend="kernel")
        flags = "--prompt", "1 2 3 4", "--tokens", 8, "--dim", "T=3", "--dtype", "float64"
        greedy = printed(capsys, load("serve"), *flags, "--temperature", 0)
        assert list(map(int, greedy.split())) == wanted
        hot = [
            printed(capsys, load("serve"), *flags, "--temperature=9", f"--seed={k}")
            for k in (0, 0, 1)
        ]
        assert hot[0] == hot[1] != hot[2]

        (tmp_path / "cut.pt").write_bytes((out / "ckpt" / "final.pt").read_bytes()[:300])
        for words, message in [
            (["--prompt=1 2", "--dim=T=3"], "fill the window"),
            (["--prompt=1 2 9"], "from 0 to 8"),
            (["--prompt=1 2"], "places has the shape"),
            (["--prompt=1 2 3 4 5 6 7"], "bound of 6"),
            (["--prompt=1 2 3", "--dim=Q=1"], "no dimension Q"),
            (["--prompt=1 2 3", "--weights=cut.pt"], "not a whole file"),
            (["--prompt=1 2 3", "--weights=text.psk.d"], "no weights"),
        ]:
            with pytest.raises(SystemExit, match=message):
                printed(capsys, load("serve"), *words)
        write_dataset("other.psk.d", "(ℝ[2], ℝ[1])", 10, [models.line_samples()])
        with pytest.raises(SystemExit, match="cannot take"):
            printed(capsys, load("train"), "--data=other.psk.d")


def test_dropout_is_on_in_training_and_off_in_the_replay(cli, tmp_path, capsys):
    export(cli, models.write_program(tmp_path, models.DROPPING), "--conformance-entry=train:4")
    assert run_tests(tmp_path / "out")
    with inside(tmp_path / "out") as load:
        train = load("train")
        model, batch = train.make_model(), [torch.ones(64, 2), torch.ones(64, 1)]
        assert train.objective(model, batch, True) != train.objective(model, batch, False)
        with pytest.raises(FloatingPointError, match="step 1"):
            train.train_step(model, train.optimizer_of(model), [x / 0 for x in batch], 1, 1)
        losses = [float(x.split()[5]) for x in printed(capsys, train, "--steps=150").splitlines()]
    assert np.mean(losses[-20:]) < np.mean(losses[:20]) / 2


def test_noise_is_replayed_from_presks_keys_and_is_otherwise_pytorchs(cli, tmp_path):
    noisy = models.DROPPING.replace("x · up", "(x + normal(k, like = x)) · up")
    export(cli, models.write_program(tmp_path, noisy), "--conformance-entry=train:3")
    assert run_tests(tmp_path / "out")
    with inside(tmp_path / "out") as load:
        train = load("train")
        model, batch = train.make_model(), [torch.ones(4, 2), torch.ones(4, 1)]
        assert train.objective(model, batch, False) != train.objective(model, batch, False)


def test_an_objective_with_metrics_is_replayed(cli, tmp_path):
    export(cli, models.write_program(tmp_path, SCORED_RUN), "--conformance-entry=train:3")
    assert run_tests(tmp_path / "out")


def test_gpt_serves_presks_greedy_tokens_from_its_weights_file(cli, tmp_path, capsys):
    path = models.EXAMPLES / "serve_gpt.psk"
    export(cli, path, "--serve", *(f"--const={name}={n}" for name, n in models.TINY_GPT.items()))
    assert_lints(tmp_path / "out")
    program = presk.load(path, consts=models.TINY_GPT)
    params = models.random_params(program, "GPT", seed=2)
    program.write_params("GPT", params, "w.psk.d")
    wanted = program.generate(params, [3, 1], 7, temperature=0, backend="kernel")
    with inside(tmp_path / "out") as load:
        flags = "--weights=w.psk.d", "--prompt=3, 1", "--temperature=0"
        assert printed(capsys, load("serve"), *flags, "--tokens=7").split() == list(
            map(str, wanted)
        )
        with pytest.raises(SystemExit, match="bound of 8"):
            printed(capsys, load("serve"), *flags, "--tokens=8")


def test_the_reader_of_data_files(cli, tmp_path):
    export(cli, models.write_program(tmp_path, models.LINE_RUN), "--train")
    path = tmp_path / "file.psk.d"
    with inside(tmp_path / "out") as load:
        pskd = load("pskd")

        def samples(data):
            path.write_bytes(data)
            return [[x.tolist() for x in sample] for sample in pskd.PskdDataset(path)]

        assert samples(PAIR_V1) == samples(PAIR_V2) == [[[7, 258], -1.5]]
        mixed = container("(bool[a: 2], (Real, idx[70000][0]))", 1, b"\1\0\0\0\xc0\x3f", [0, 1, 0])
        assert samples(mixed) == [[[True, False], 1.5, []]]
        broken = [PAIR_V2[:n] for n in range(len(PAIR_V2))]
        broken += [container("idx[3][]", 1, b"\3"), container("ℝ[N]", 0), container("params M", 1)]
        broken += [container("ℝ", 1, bytes(8), [max(BY_CODE) + 1])]
        broken += [container("ℝ", 2**60), b"PSKD\3\0" + bytes(20)]
        for data in broken:
            with pytest.raises(pskd.PskdError):
                samples(data)


def test_given_weights_can_be_loaded_and_served_without_presk(windowed, tmp_path, capsys):
    program, out = presk.load(windowed), tmp_path / "out"
    θ, prompt = program.init("Lm", dims={"T": 3}, seed=2), [1, 2, 3]
    program.compile("pick", backend="kernel").export(out, "pytorch", θ, serve=True)
    assert_lints(out)
    assert "`load_weights.py`" in (out / "README.md").read_text("utf-8")
    with inside(out) as load:
        state = load("load_weights").load_model().state_dict()
        greedy = printed(capsys, load("serve"), "--prompt=1 2 3", "--temperature=0", "--tokens=4")
    assert np.array_equal(state["layers.1.w"], θ["layers.w"][1].astype(np.float32))
    wanted = program.generate(θ, prompt, 4, temperature=0, backend="interp")
    assert list(map(int, greedy.split())) == wanted


def test_an_export_from_python_needs_only_the_dimensions_that_it_reads(tmp_path):
    fn = presk.loads("dim B\nfn twice(x : ℝ[2]) -> ℝ[2] = x + x").compile("twice")
    fn.export(tmp_path / "out", "pytorch")
    assert run_tests(tmp_path / "out") == ["test_conformance"]
    for out, exact in ((None, None), (b"out", None), (tmp_path / "other", "no")):
        with pytest.raises(presk.PreskError):
            fn.export(out, "pytorch", exact=exact)


def test_training_clips_a_huge_gradient_and_loses_no_run(cli, tmp_path, capsys, monkeypatch):
    export(cli, models.write_program(tmp_path, models.LINE_RUN), "--train")
    with inside(tmp_path / "out") as load:
        train = load("train")
        model = train.make_model()
        batch = [torch.full((4, 2), 1e12), torch.ones(4, 1)]
        train.train_step(model, train.optimizer_of(model), batch, 1, 9)
        assert model.w.grad.norm() == pytest.approx(4.0)

        printed(capsys, train, "--ckpt", "run")
        first = (tmp_path / "run/final.pt").read_bytes()
        monkeypatch.setattr(train, "update", lambda *_: signal.raise_signal(signal.SIGTERM) or 0)
        with pytest.raises(SystemExit, match="143"):
            printed(capsys, train, "--ckpt", "run")
    assert (tmp_path / "run/earlier-1/final.pt").read_bytes() == first
    assert (tmp_path / "run/step-1.pt").exists()


NORMED = """
import "std/nn.psk" as nn
dim B
module Net {
  use norms : stack{2}(nn.BatchNorm1d{3})
  fn apply(x : ℝ[batch: B, c: 3]) = norms[1].apply(sin(norms.apply(x)))
}
fn loss(θ : params Net, x : ℝ[batch: B, c: 3]) -> ℝ = mean(exp(Net.apply(θ, x)))
optimizer adamw { lr = 0.05 }
training run {
  model = Net
  objective = loss
  optimizer = adamw
  data = stream "rows.psk.d" |> batch(B = 4)
}
"""


def test_the_script_updates_buffers_as_the_trainer_does(cli, tmp_path):
    rows = np.random.default_rng(0).normal(size=(12, 3))
    write_dataset(tmp_path / "rows.psk.d", "ℝ[c: 3]", 12, [[rows]])
    (tmp_path / "net.psk").write_text(NORMED, encoding="utf-8")
    export(cli, tmp_path / "net.psk", "--train")
    assert_lints(tmp_path / "out")
    trainer = presk.load(tmp_path / "net.psk").trainer(backend="kernel", realize="f64")
    assert len(list(trainer)) == 3
    with inside(tmp_path / "out") as load:
        train = load("train")
        model = train.make_model().double()
        optimizer = train.optimizer_of(model)
        for step, batch in enumerate(torch.tensor(rows).split(4), 1):
            train.train_step(model, optimizer, [batch], step, 3)
    for key, value in model.state_dict().items():
        _, layer, name = key.split(".")
        # The first bias has only rounding errors for a gradient, which AdamW scales by 1 / eps.
        np.testing.assert_allclose(value, trainer.params[f"norms.{name}"][int(layer)], atol=1e-8)
