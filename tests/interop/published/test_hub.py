"""`presk pull`, from a folder and from a stand-in for the Hub's client that copies a folder."""

import json
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import pytest
from safetensors.numpy import load_file

import presk
from tests.support.checkpoints import CONFIG, tiny_llama
from tests.support.refusals import assert_fails


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`hub.folder` holds the model `maker/tiny`, and `hub.cache` what was fetched of it."""
    hub = SimpleNamespace(folder=tmp_path / "remote", cache=tmp_path / "c0ffee", revisions=[])

    def snapshot_download(name, revision, allow_patterns):
        if name != "maker/tiny":
            raise LookupError("404 Client Error.\nRepository Not Found")
        hub.revisions.append(revision)
        hub.cache.mkdir(exist_ok=True)
        for path in hub.folder.iterdir():
            if any(fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, hub.cache)
        return str(hub.cache)

    client = SimpleNamespace(snapshot_download=snapshot_download)
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    return hub


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize("shards", [1, 3])
def test_only_what_is_needed_is_fetched_from_one_commit_and_exports_back(cli, hub, shards):
    tensors = tiny_llama(hub.folder, shards)
    needed = names(hub.folder)
    for other in ("pytorch_model.bin", "other.safetensors"):
        (hub.folder / other).touch()
    assert cli("pull", "maker/tiny", "-o", "out").exit_code == 0
    assert (names(hub.cache), hub.revisions) == (needed, [None, "c0ffee"])

    model = ["--program", "out/model.psk", "--model", "Llama", "--map", "out/map.json"]
    cli("data", "export", "out/weights.psk.d", *model, "--like", hub.folder, "-o", "back")
    back = load_file("back")
    assert {k: x.tolist() for k, x in back.items()} == {k: x.tolist() for k, x in tensors.items()}


def test_a_refusal_comes_before_the_weights_are_fetched(cli, hub):
    tiny_llama(hub.folder)
    (hub.folder / "config.json").write_text(
        json.dumps(CONFIG | {"quantization_config": {"bits": 4}})
    )
    assert_fails(cli("pull", "maker/tiny", "-o", "out"), "E9005", "`quantization_config`")
    assert names(hub.cache) == ["config.json"]


def test_what_the_hub_lacks_is_named(cli, hub):
    tiny_llama(hub.folder)
    (hub.folder / "model.safetensors").rename(hub.folder / "pytorch_model.bin")
    assert_fails(cli("pull", "maker/tiny", "-o", "out"), "E9002", "publishes no model.safetensors")
    assert_fails(cli("pull", "maker/none", "-o", "out"), "E9002", "Repository Not Found")
    assert not Path("out").exists()


def test_the_tokenizer_of_an_earlier_model_does_not_stay(cli):
    tiny_llama(Path("model"))
    Path("out").mkdir()
    for name in ("tokenizer.json", "notes.txt"):
        Path("out", name).write_text("{}")
    assert_fails(cli("pull", "model", "-o", "out"), None, "out/tokenizer.json", "--force")
    assert cli("pull", "model", "-o", "out", "--force").exit_code == 0
    assert names("out") == [
        "map.json",
        "model.psk",
        "notes.txt",
        "origin.json",
        "serve.psk",
        "weights.psk.d",
    ]


def test_a_path_object_is_never_taken_for_a_name_on_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_llama(hub.folder, 1)
    with pytest.raises(presk.PreskError, match="maker/tiny is not a folder"):
        presk.pretrained(Path("maker/tiny"))
    with pytest.raises(presk.PreskError, match="maker/tiny is not a folder"):
        presk.save_pretrained(Path("maker/tiny"), {}, "out")
    assert hub.revisions == []


def test_a_revision_is_asked_for_once_and_then_its_commit(cli, hub):
    tiny_llama(hub.folder)
    assert cli("pull", "maker/tiny", "--revision", "v2", "-o", "out").exit_code == 0
    assert hub.revisions == ["v2", "c0ffee"]
    assert_fails(cli("pull", hub.folder, "--revision", "v2", "-o", "other"), None, "is a folder")


@pytest.mark.filterwarnings("ignore:the model has no tokenizer")
def test_saving_fetches_the_other_files_but_no_other_weights(hub, tmp_path):
    tiny_llama(hub.folder)
    for other in ("vocab.txt", "pytorch_model.bin"):
        (hub.folder / other).touch()
    params = presk.pretrained("maker/tiny", revision="v2").params
    presk.save_pretrained("maker/tiny", params, tmp_path / "out", revision="v2")
    assert set(hub.revisions) == {"v2", "c0ffee"}
    expected = ["config.json", "model.safetensors", "vocab.txt"]
    assert names(hub.cache) == expected
    assert names(tmp_path / "out") == [".presk-saved", *expected]
