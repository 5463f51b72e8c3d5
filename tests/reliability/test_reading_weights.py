"""Damaged safetensors, indexes, maps, configurations and tokenizers get a diagnostic."""

import json
import shutil
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors
from safetensors.numpy import load, save
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from presk.diag import PreskError
from presk.running.serve.text import read_tokenizer
from tests.support.checkpoints import CONFIG, tiny_llama
from tests.support.containers import container
from tests.support.damage import altered, cuts, misfilled, outcome

PROGRAM = b"module M { param w : Real[2, 1]\nparam b : Real[] }"
TENSORS = {"w": np.float32([[1], [2]]), "b": np.array(3, np.float16), "n": np.int64([4])}
FILE = save(TENSORS, {"format": "pt"})
WEIGHTS = container("params M", 1, struct.pack("<3d", 1, 2, 3), [0, 0], b"w 2,1\nb \n")


@pytest.fixture
def imported(cli):
    Path("m.psk").write_bytes(PROGRAM)
    Path("whole.safetensors").write_bytes(FILE)
    flags = "--program m.psk --model M --encoding f64 -o out"
    return lambda source, files: outcome(cli, files, f"data import {source} {flags}")


def test_a_damaged_safetensors_file_is_read_as_the_library_reads_it(imported):
    end = 8 + int.from_bytes(FILE[:8], "little")
    headers = misfilled(json.loads(FILE[8:end]), 60)
    refilled = [struct.pack("<Q", len(text)) + text + FILE[end:] for text in headers]
    assert imported("in", {"in": FILE}) == WEIGHTS
    assert not any(imported("in", {"in": data}) for data in cuts(FILE)[::5])
    for data in [*altered(FILE, 60), *refilled]:
        if weights := imported("in", {"in": data}):
            # The library also refuses what Presk does not read: metadata, and unknown types.
            with suppress(safetensors.SafetensorError, KeyError), np.errstate(invalid="ignore"):
                theirs = load(data)
                assert weights[-24:] == np.append(theirs["w"], theirs["b"]).astype(float).tobytes()


def test_a_damaged_index(imported):
    index = {"metadata": {"total_size": 1}, "weight_map": dict.fromkeys("wb", "whole.safetensors")}
    name, text = "model.safetensors.index.json", json.dumps(index).encode()
    assert imported(".", {name: text}) == WEIGHTS
    for data in [*cuts(text)[::5], *altered(text, 30), *misfilled(index, 50)]:
        assert imported(".", {name: data}) in (None, WEIGHTS)


def test_a_damaged_map(imported):
    names = {"w": {"from": "w", "transpose": True, "reshape": True}, "b": "b"}
    source, text = "whole.safetensors --map map", json.dumps(names).encode()
    assert imported(source, {"map": text}) == WEIGHTS
    assert imported(source, {"map": b"null"}) is imported(source, {"map": b"[]"}) is None
    for data in [*cuts(text)[::5], *altered(text, 30), *misfilled(names, 50)]:
        assert imported(source, {"map": data}) in (None, WEIGHTS)


def test_a_damaged_configuration_gives_a_program_that_checks_or_nothing(cli):
    tiny_llama(Path("model"))
    text, pulled = json.dumps(CONFIG).encode(), Path("pulled")
    for data in [text, *cuts(text)[::20], *altered(text, 10), *misfilled(CONFIG, 30)]:
        if outcome(cli, {"model/config.json": data}, "pull model -o pulled"):
            assert cli("check", pulled / "serve.psk").exit_code == 0
            shutil.rmtree(pulled)
        else:
            assert data != text and not any(pulled.glob("*"))


def test_a_damaged_tokenizer(tmp_path):
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2, "<s>": 3}, [("a", "b")]))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFC(), pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 3)])
    text, path = tokenizer.to_str().encode(), tmp_path / "tokenizer.json"
    path.write_bytes(text.decode().encode("utf-16"))
    assert read_tokenizer(path).encode("ab a") == [3, 2, 0]
    for data in [*cuts(text)[::5], *altered(text, 100), *misfilled(json.loads(text), 300)]:
        path.write_bytes(data)
        with suppress(PreskError):
            found = read_tokenizer(path)
            assert isinstance(found.decode(found.encode("ab a")), str)
