"""Loading programs, and making, reading and writing their parameters."""

import numpy as np
import pytest

import presk
from presk.data.keys import seed_key
from tests.support.models import EXAMPLES, LINE, LINE_RUN, TINY_GPT, as_bytes, random_params


@pytest.fixture(scope="module")
def gpt():
    return presk.load(EXAMPLES / "gpt.psk", TINY_GPT)


def test_a_program_lists_its_entries_warnings_and_source(tmp_path):
    prog = presk.loads(LINE_RUN, base=tmp_path)
    assert {"loss", "Line.apply", "Line.init", "adamw.step"} <= set(prog.entries)
    assert [each["code"] for each in prog.warnings] == ["W0002"]
    assert prog.source == LINE_RUN


def test_a_bad_program_raises_its_diagnostics():
    with pytest.raises(presk.PreskError) as caught:
        presk.loads("fn f(x : ℝ[2]) -> ℝ[3] = x")
    assert caught.value.code == caught.value.diagnostics[0]["code"]
    assert caught.value.code in str(caught.value)


def test_init_is_the_modules_initialiser_on_the_seeds_key(gpt):
    params = gpt.init("GPT", seed=4)
    assert list(params)[:3] == ["tokens", "places", "layers.before_attn.weight"]
    assert params["layers.expand.weight"].shape == (2, 8, 32)
    assert as_bytes(params) == as_bytes(gpt.exact("GPT.init")(seed_key(4)))


def test_init_takes_dimensions_or_an_instance():
    prog = presk.load(EXAMPLES / "mlp.psk")
    assert as_bytes(prog.init("Dense{2, 3}")) == as_bytes(prog.init("Dense", {"From": 2, "To": 3}))
    with pytest.raises(presk.PreskError, match="dimension `To`"):
        prog.init("Dense", {"From": 2})


@pytest.mark.parametrize("name", ["w.psk.d", "weights", "w.safetensors"])
def test_written_parameters_read_back(gpt, tmp_path, name):
    params = random_params(gpt, "GPT")
    gpt.write_params("GPT", params, tmp_path / name)
    assert as_bytes(gpt.read_params("GPT", tmp_path / name)) == as_bytes(params)


def test_a_map_renames_and_transposes():
    prog, weight = presk.loads(LINE), np.array([[1.0, 2.0]])
    names = {"w": {"from": "linear.weight", "transpose": True}}
    with pytest.warns(UserWarning, match="not used: extra"):
        params = prog.read_params(
            "Line", {"linear.weight": weight, "b": [3.0], "extra": [0.0]}, names=names
        )
    assert params["w"].tolist() == [[1], [2]]
    with pytest.raises(presk.PreskError, match=r"`w`.*`b`"):
        prog.read_params("Line", {"w": weight})
    with pytest.warns(UserWarning, match="initialised: b"):
        prog.read_params("Line", {"w": weight.T}, missing="init")


def test_a_refused_write_leaves_the_file(gpt, tmp_path):
    (path := tmp_path / "w.psk.d").write_bytes(b"before")
    with pytest.raises(presk.PreskError, match="tokens"):
        gpt.write_params("GPT", gpt.init("GPT") | {"tokens": np.zeros((8, 11))}, path)
    assert path.read_bytes() == b"before"
