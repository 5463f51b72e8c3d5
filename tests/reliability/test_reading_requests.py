"""What `presk serve` is asked: lists of tokens, and the lines of `--stdio`."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest

import presk
from presk.running.serve import protocol
from tests.support.capped import capped
from tests.support.fuzzing import examples
from tests.support.mutations import altered_bytes, altered_value

# Token n is followed by n + 1. The bound keeps a damaged count of tokens short.
COUNTER = """
dim B
dim T <= 16
module Counter {
  param table : ℝ[before: 5, after: 5]
  fn apply(text : idx[5][batch: B, seq: T]) -> ℝ[batch: B, seq: T, after: 5] = embed(table, text)
}
fn next(θ : params Counter, text : idx[5][batch: B, seq: T]) -> idx[5][batch: B] =
  argmax(Counter.apply(θ, text)[seq: -1])
inference serve {
  model   = Counter
  weights = "counter"
}
"""
SERVE = ("serve", "counter.psk", "--backend", "kernel", "--tokens", "2")
REQUESTS = '{"id": "θ", "prompt": [0, 1]}\n\n{"id": 2, "prompt": [4], "tokens": 3}\n'


@pytest.fixture(autouse=True)
def counter(tmp_path):
    (tmp_path / "counter.psk").write_text(COUNTER, "utf-8")
    (tmp_path / "letters.json").write_text(json.dumps(list("abcde")))
    table = np.roll(np.eye(5), 1, axis=1)
    presk.loads(COUNTER).write_params("Counter", {"table": table}, tmp_path / "counter.psk.d")


def answers(result):
    """The last line for each request."""
    assert result.exit_code == 0, result.stderr
    lines = [json.loads(x, parse_constant=pytest.fail) for x in result.stdout.split("\n")[1:-1]]
    return [line for line in lines if "token" not in line]


@pytest.mark.parametrize(
    "prompt",
    ["3 1", "3,1", "[3, 1]", "[3 1]\n", "\ufeff3\r\n1\r", "3\t1", " 3\u00a001 "],
    ids=ascii,
)
def test_a_list_of_tokens_as_people_have_it(cli, prompt):
    record = json.loads(cli(*SERVE, "--prompt", prompt, "--json").stdout)
    assert (record["prompt"], record["generated"]) == ([3, 1], [2, 3])


@pytest.mark.parametrize(
    "prompt",
    ["3.0", "1_0", "[3", "[[3], [1]]", "٣", "\udcff", "9" * 5000],
    ids=lambda x: ascii(x[:9]),
)
def test_a_word_that_is_no_token_is_named(cli, prompt):
    result = cli(*SERVE, "--prompt", prompt)
    assert result.exit_code == 2
    assert "is not a token's number" in result.stderr


SAVED = {
    "plain": REQUESTS.encode(),
    "mark and CRLF": REQUESTS.replace("\n", "\r\n").encode("utf-8-sig"),
    "mark, then a blank line": f"\n{REQUESTS}".encode("utf-8-sig"),
    "CR": REQUESTS.replace("\n", "\r").encode(),
    "UTF-16": REQUESTS.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": f"\ufeff{REQUESTS}".encode("utf-16-be"),
    "no-break spaces": f"{REQUESTS} \n".replace(" ", "\u00a0").encode(),
    "no last newline": REQUESTS.strip().encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_requests_as_people_save_them(cli, form):
    found = answers(cli(*SERVE, "--stdio", input=SAVED[form]))
    assert [(x["id"], x["result"]["generated"]) for x in found] == [("θ", [2, 3]), (2, [0, 1, 2])]


def test_a_line_past_the_limit_is_refused_and_the_next_is_answered(cli, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_JSON_BYTES", 100)
    lines = "".join('{"prompt": [0]}'.rjust(length) + "\n" for length in (100, 101, 50_000, 20))
    found = [x.get("error") for x in answers(cli(*SERVE, "--stdio", input=lines))]
    error = {"code": "E7001", "message": "the request is longer than the limit of 100 bytes"}
    assert found == [None, error, error, None]


def test_the_limit_of_a_line_is_that_of_any_json(tmp_path):
    line = " " * (2**28 + 1)
    done = capped(*SERVE, "--stdio", cwd=tmp_path, input=line, megabytes=1536, seconds=20)
    assert "longer than the limit of 268,435,456 bytes" in done.stdout


def test_an_answer_comes_while_the_input_is_still_open(tmp_path):
    command = ["timeout", "120", sys.executable, "-m", "presk", *SERVE, "--stdio"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, bufsize=0, **pipes) as server:
        assert json.loads(server.stdout.readline())["ready"]
        for first in (0, 2):
            server.stdin.write(b'{"prompt": [%d], "tokens": 1}\n' % first)
            assert json.loads(server.stdout.readline())["token"] == first + 1
            assert "result" in json.loads(server.stdout.readline())
    assert server.returncode == 0


def test_each_damaged_line_gets_one_answer_and_spoils_no_other(cli):
    rng = random.Random(0)
    settings = {"id": 1, "tokens": 2, "temperature": 0, "seed": 3, "stop": [4]}
    whole = json.dumps(settings | {"prompt": [0, 1]}).encode()
    lines = [whole[:length] for length in range(1, len(whole))] + [b"[" * 100_000]
    for _ in range(examples(300)):
        request = settings | rng.choice([{"prompt": [0, 1]}, {"text": "ab"}])
        line = json.dumps(altered_value(rng, request, ["text", "prompt", float("nan")])).encode()
        line = line if rng.random() < 0.8 else altered_bytes(rng, line)
        lines += [line.replace(b"\n", b"").replace(b"\r", b"")] * line.startswith(b"{")
    given = b"\n".join([*lines, whole])
    found = answers(cli(*SERVE, "--stdio", "--tokenizer", "letters.json", input=given))
    assert len(found) == len(lines) + 1
    assert found[-1]["result"]["generated"] == [2, 3]
    for line, answer in zip(lines, found, strict=False):
        if result := answer.get("result"):
            following = [(result["prompt"][-1] + k) % 5 for k in range(1, 17)]
            assert result["generated"] == following[: len(result["generated"])], line
        else:
            assert answer["error"]["code"].startswith("E") and answer["error"]["message"], line
