"""Serving a folder whose weights are compressed."""

import json
import runpy

import numpy as np
import pytest

import presk
from presk.api import memory, serving
from presk.cli import serve
from tests.support import c_export
from tests.support.compressed import compressed_llama

INT8 = "int8-activations"
PROMPTS = [[3, 1, 4, 1, 5], [9, 2], [6, 5, 3]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    compressed_llama(path := tmp_path_factory.mktemp("compressed") / "out")
    return path


@pytest.mark.parametrize("realize", ["f32", INT8])
def test_the_cache_and_a_batch_give_the_tokens_of_whole_calls(folder, realize):
    program, params, _ = presk.pretrained(folder)
    options = {"tokens": 3, "seed": 5, "realize": realize}
    together = program.generate(params, PROMPTS, **options)
    alone = [program.generate(params, x, cache=False, backend="kernel", **options) for x in PROMPTS]
    assert together == alone


def test_the_server_holds_the_file_s_own_pages(folder):
    program = presk.load(folder / "serve.psk")
    service = serving.service(program, realize=INT8)
    held = service.loaded(service.server([1]))
    mapped = program.read_params(program.checked.serving.model, folder / "weights.psk.d")
    assert np.shares_memory(held["tokens"], mapped["tokens"].stored)
    assert np.shares_memory(held["layers"]["mlp"]["down"], mapped["layers.mlp.down"].stored)
    counted = memory.of_serving(program, {"T": 8}, realize=INT8).record["parameters"]
    assert counted == sum(
        x.nbytes if x.ndim > 2 or k == "tokens" else 4 * x.size for k, x in mapped.items()
    )


def test_the_command_chooses_int8_activations_for_many_weights_in_a_small_file(folder, monkeypatch):
    monkeypatch.setattr(serve, "_LARGE_BYTES", 2 * (folder / "weights.psk.d").stat().st_size)
    done = c_export.presk("serve", folder / "serve.psk", "--prompt", "9 2", "--tokens", 3, "--json")
    assert f"--realize {INT8}" in done.stderr
    program, params, _ = presk.pretrained(folder)
    assert json.loads(done.stdout)["generated"] == program.generate(params, [9, 2], 3, realize=INT8)


def test_it_is_evaluated_as_it_is_served(folder):
    tokens = np.arange(20).reshape(2, 10)
    model = presk.pretrained(folder)
    report = presk.evaluate(model, samples=tokens, realize=INT8)
    assert 0 < report.quality.kl.value < 1e-3


def test_the_export_to_pytorch_says_how_to_read_them(folder, tmp_path):
    c_export.presk("export", folder, "--target", "pytorch", "--serve", "-o", tmp_path)
    reader = runpy.run_path(str(tmp_path / "pskd.py"))
    with pytest.raises(reader["PskdError"], match="is compressed: `presk data export`"):
        reader["_File"](folder / "weights.psk.d")


def test_a_request_s_refusal_names_its_own_key(folder, cli):
    request = json.dumps({"prompt": [1], "top_k": 0})
    result = cli(
        "serve", folder, "--stdio", "--backend", "native", "--realize", INT8, input=request
    )
    assert json.loads(result.stdout.splitlines()[-1])["error"]["message"].startswith("`top_k` must")
