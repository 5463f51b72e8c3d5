"""A damaged ONNX, GGUF or compressed model, or the work of a compression, gets a diagnostic."""

import json
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import presk
from presk.analysis.compress.saved import Saved
from presk.api.origins import traced
from presk.interop.export.gguf.architectures import network_of
from presk.interop.export.gguf.reading import read_gguf
from presk.interop.published.generation import read_decoding
from presk.running.serve.chat import read_template
from tests.support.checkpoints import write_gpt2
from tests.support.compressed import compressed_llama
from tests.support.damage import altered, cuts, misfilled
from tests.support.onnx_models import saved

GRAPH = """g (float[n, 1, 4] x, int64[n] at) => (y) <int64[2] flat = {0, -1}> {
  c = Conv<pads = [1, 1]>(x, w)  p = MaxPool<kernel_shape = [2], strides = [2]>(c)
  r = Reshape(p, flat)  e = Gather(table, at)  s = my.Sum<by = 0.5>(r, e)  y = Softmax<axis = 1>(s)
}
<domain: "my", opset_import: ["" : 18]>
Sum <by> (a, b) => (y) { h = Elu<alpha: float = @by>(a)  y = Add(h, b) }
"""


def survivors(path, copies, read):
    """What is read from the copies that are not refused. Some must be."""
    found, count = [], 0
    for data in copies:
        path.unlink()  # It may be mapped.
        path.write_bytes(data)
        count += 1
        with suppress(presk.PreskError):
            found.append(read())
    assert len(found) < count
    return found


def test_an_onnx_model_with_external_data(tmp_path):
    weights = {"w": (2, 1, 3), "table": (5, 4)}
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "data"}
    path = saved(tmp_path / "m.onnx", GRAPH, weights=weights, **external)
    good, data = path.read_bytes(), tmp_path / "data"

    def read():
        return presk.from_onnx(path, check=False)[0].source

    assert onnx.load(path, load_external_data=False).graph.initializer[-1].external_data and read()
    for source in set(survivors(path, altered(good, 300), read)):
        assert presk.loads(source).source == source
    path.write_bytes(good)
    assert not survivors(data, cuts(data.read_bytes())[::7], read)


def test_a_gguf_file(tmp_path):
    write_gpt2(tmp_path / "gpt", 2, has_tokenizer=True)
    presk.export_gguf(tmp_path / "gpt", path := tmp_path / "m.gguf", "F32")
    model, good = traced(tmp_path / "gpt", vet=network_of), path.read_bytes()
    params = model.model.params

    def read():
        own = read_gguf(path, network_of(model.config), model.origins, params)
        assert {k: x.shape for k, x in own.items()} == {k: x.shape for k, x in params.items()}
        return own

    assert all(np.array_equal(x, params[name]) for name, x in read().items())
    # The file ends with up to 31 bytes of padding.
    assert not survivors(path, cuts(good[:-31])[::37], read)
    assert survivors(path, altered(good, 150), read)


def test_a_compressed_folder(tmp_path):
    _, params = compressed_llama(folder := tmp_path / "out")
    path = folder / "weights.psk.d"
    good = path.read_bytes()

    def read():
        own = presk.pretrained(folder).params
        assert {k: np.asarray(x).shape for k, x in own.items()} == {
            k: x.shape for k, x in params.items()
        }

    end = good.index(params["tokens"].description) + 256
    survivors(path, (head + good[end:] for head in altered(good[:end], 25)), read)
    path.unlink()
    path.write_bytes(good)
    for name in ("model.psk", "weights.psk.d"):
        shutil.move(folder / name, tmp_path / name)
        with pytest.raises(presk.PreskError, match=name):
            read()
        shutil.move(tmp_path / name, folder / name)


@pytest.mark.parametrize("name", ["origin.json", "map.json"])
def test_what_a_pulled_folder_says_of_its_origin(cli, name):
    write_gpt2(Path("gpt"), 2, has_tokenizer=True)
    assert cli("pull", "gpt", "-o", "pulled").exit_code == 0
    path = Path("pulled", name)
    copies = misfilled(json.loads(path.read_text()), 30)
    survivors(path, copies, lambda: presk.export_gguf("pulled", "m.gguf", "F32"))


def test_the_settings_of_generation_and_chat(tmp_path):
    (path := tmp_path / "generation_config.json").touch()
    settings = {
        "decoder_start_token_id": 1,
        "eos_token_id": [2],
        "suppress_tokens": [3],
        "top_k": 5,
    }
    settings |= {"forced_decoder_ids": [[1, None], [2, 4]], "lang_to_id": {"<|a|>": 5, "<|b|>": 6}}
    settings |= {"task": "t", "task_to_id": {"t": 4}, "no_timestamps_token_id": 7}
    copies = misfilled(settings, 200)
    for own in survivors(path, copies, lambda: read_decoding(tmp_path, 9, has_source=True)):
        tokens = [*own.stop, *own.suppress, *(x[k] for x in own.start for k in (0, -1))]
        assert all(0 <= token < 9 for token in tokens) and isinstance(own.fields, str)

    def prompt():
        template = read_template(tmp_path)
        return template and (template.prompt("Hi"), template.as_settings())

    (path := tmp_path / "tokenizer_config.json").touch()
    named = [{"name": "default", "template": "{{ bos_token }}{{ messages[0].content }}"}]
    settings = {"chat_template": named, "bos_token": {"content": "^"}}
    assert survivors(path, misfilled(settings, 100), prompt)


def test_damaged_work_is_done_again(tmp_path):
    work, arrays = Saved(tmp_path), [np.arange(6.0), np.eye(2, dtype=np.float32)]
    work.save("sums", arrays)
    good = (path := tmp_path / "sums.npz").read_bytes()
    for data in [*cuts(good)[::9], *altered(good, 600)]:
        path.write_bytes(data)
        with warnings.catch_warnings(record=True, action="always") as said:
            found = work.load("sums")
        if found is None:
            assert "done again" in str(said[-1].message)
        else:
            assert [x.tobytes() for x in found] == [x.tobytes() for x in arrays], data
