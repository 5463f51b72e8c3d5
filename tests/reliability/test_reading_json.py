"""The reader that every JSON file goes through."""

import json
import os
import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from presk.data.json_input import parse_json, read_json
from presk.diag import PreskError
from tests.support.damage import altered, cuts, misfilled
from tests.support.fuzzing import examples
from tests.support.refusals import refused

TEXTS = st.text('a"\\−\u00a0\ufeff\r\n😀', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=examples(60))
@given(
    value=VALUES,
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
    space=st.sampled_from([" ", "\t", "\u00a0", "\u202f"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_value_comes_back_however_it_was_saved(tmp_path_factory, value, encoding, space, end):
    text = json.dumps(value, ensure_ascii=False, indent=space, separators=(",", f":{space}"))
    path = tmp_path_factory.getbasetemp() / "value.json"
    path.write_bytes(f"\ufeff{text}\n".replace("-", "−").replace("\n", end).encode(encoding))
    assert read_json(path, "E9004") == value


def test_what_is_accepted_can_be_written_again(tmp_path):
    value, path = {"a": [1, -2.5e10, None], "é": {"b": "😀\n"}}, tmp_path / "value.json"
    text = json.dumps(value).encode()
    for data in [*cuts(text), *altered(text, 300), *misfilled(value, 200)]:
        path.write_bytes(data)
        with suppress(PreskError):
            json.dumps(read_json(path, "E9004"), ensure_ascii=False, allow_nan=False).encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "empty"),
        (b'{"a": 1,\r\n}', "trailing comma in object at line 2, column 1"),
        (b"// mine\n{}", "near `/`; JSON has no comments"),
        (b"{'a': 1}", "keys must be strings"),
        ("[\u200b]".encode(), "U+200B"),
        (b'{"a": {"b": 1, "b": 1}}', '"b" twice'),
        (b'{"a": [0, NaN]}', "column 11, near `N`; JSON has no comments, NaN"),
        (b'{"a": -1e999}', "a number that is not a finite"),
        (b'{"a": 1%s}' % (b"0" * 309), "a number that is not a finite"),
        (b'["\\ud83d alone"]', "surrogate pair"),
        ("[]".encode("utf-16-le"), "byte-order mark"),
        (b'[\n"\xe9"]', "line 2"),
        (b"<!DOCTYPE html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ],
    ids=range(14),
)
def test_a_fault_is_named(tmp_path, data, cause):
    (tmp_path / "value.json").write_bytes(data)
    with refused("E9004", "value.json", cause):
        read_json(tmp_path / "value.json", "E9004")


def test_256_levels_are_the_most():
    assert str(parse_json("[" * 256 + "]" * 256, "it", None)).count("[") == 256
    for levels in (257, 100_000):
        with refused(None, "256"):
            parse_json('{"a":' * levels + "0" + "}" * levels, "it", None)


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["[1]"], daemon=True).start()
    assert read_json(pipe, None) == [1]
