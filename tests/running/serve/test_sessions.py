"""Streams, sessions that step and fork, and a block's `batching` on `--stdio`."""

import json
import os
import queue
import threading

import pytest

import presk
from presk.api.serving import service
from presk.running.serve.decoder import Decoder
from tests.running.serve import test_endings
from tests.running.serve.test_together import PROMPTS, SIZES, model
from tests.support.models import EXAMPLES

HOW = {"realize": "f32", "temperature": 2}


def test_a_stream_and_a_sessions_steps_are_the_tokens_of_generate(monkeypatch):
    monkeypatch.setattr("presk.running.serve.session.FIRST_ROOM", 2)
    program, weights = model("llama")
    how = HOW | {"seed": 5, "top_k": 9}
    expected = program.generate(weights, [1, 2], 12, **how)
    session, stream = (
        program.session(weights, [1, 2], **how),
        program.stream(weights, [1, 2], 12, **how),
    )
    assert [next(stream), *stream] == [session.step() for _ in range(12)] == expected
    assert session.tokens == [1, 2, *expected]


def test_a_fork_goes_its_own_way_and_a_session_can_go_back():
    program, weights = model("llama")

    def afresh(tokens):
        return program.session(weights, tokens, **HOW).logits.tobytes()

    first = program.session(weights, [1, 2, 3], **HOW)
    second, third = first.fork(), first.fork(seed=1)
    drawn = [first.step() for _ in range(8)]
    assert [third.step() for _ in range(8)] == program.generate(
        weights, [1, 2, 3], 8, seed=1, **HOW
    )
    second.step(9)
    second.extend([8, 7])
    assert second.logits.tobytes() == afresh([1, 2, 3, 9, 8, 7])
    assert first.logits.tobytes() == afresh([1, 2, 3, *drawn])
    second.rewind(3)
    assert [second.step() for _ in range(8)] == drawn
    with pytest.raises(presk.PreskError, match="at most 8"):
        second.rewind(9)
    with pytest.raises(presk.PreskError, match="below 37"):
        second.step(37)


def test_a_session_ends_at_the_models_bound():
    program = presk.loads(test_endings.CHAIN.replace("dim T", "dim T <= 2"))
    session = program.session(test_endings.weights(), [4], backend="kernel")
    assert (session.step(), session.has_stopped, session.step(), session.has_stopped) == (
        5,
        False,
        6,
        True,
    )
    with pytest.raises(presk.PreskError, match="reads at most 2"):
        session.step()


def with_batching(field):
    text = (EXAMPLES / "serve_llama.psk").read_text("utf-8").replace("\n}", f"\n{field}\n}}")
    return presk.loads(text, SIZES["llama"], EXAMPLES)


@pytest.mark.parametrize("field", ["static(batch = 3)", "dynamic(max_batch = 3, timeout = 60s)"])
def test_batching_shares_the_steps_and_changes_no_token(field, cli, tmp_path, monkeypatch):
    program, weights = model("llama")
    requests = [
        {"id": k, "prompt": x, "tokens": 3 + k, "seed": k, "temperature": k}
        for k, x in enumerate(PROMPTS)
    ]
    requests[1:1] = [{"id": "bad", "prompt": [99]}, {"id": "beams", "prompt": [1], "beams": 2}]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, requests)))
    sizes, step, lines = [], Decoder.step_due, []
    monkeypatch.setattr(
        Decoder, "step_due", lambda own, asks: sizes.append(len(asks)) or step(own, asks)
    )
    with (tmp_path / "in").open("rb") as stream:
        service(with_batching(f"batching = {field}"), weights, realize="f32").answer(
            stream, lines.append
        )
    assert max(sizes) == 3 and [x["id"] for x in lines if "error" in x] == ["bad"]
    for request in requests[:1] + requests[2:]:
        own = [x for x in lines if x.get("id") == request["id"]]
        settings = {name: x for name, x in request.items() if name != "id"}
        alone = program.generate(weights, **settings, realize="f32")
        assert [x["token"] for x in own[:-1]] == own[-1]["result"]["generated"] == alone


def test_a_lone_request_waits_no_longer_than_the_timeout():
    program = with_batching("batching = dynamic(max_batch = 4, timeout = 5ms)")
    own, lines = service(program, model("llama")[1], realize="f32"), queue.Queue()
    ends = os.pipe()
    with open(ends[0], "rb") as reading, open(ends[1], "wb", buffering=0) as writing:
        thread = threading.Thread(target=own.answer, args=(reading, lines.put), daemon=True)
        thread.start()
        writing.write(b'{"prompt": [1], "tokens": 1}\n')
        assert [list(lines.get(timeout=120))[-1] for _ in range(3)] == ["window", "token", "result"]
        writing.close()
        thread.join()


def test_unusable_logits_end_only_their_own_request(cli, tmp_path):
    text = test_endings.CHAIN.replace("stop =", "batching = static(batch = 2)\nstop =")
    (tmp_path / "chain.psk").write_text(text, "utf-8")
    faulty = test_endings.weights(*test_endings.FAULTS["nan"])
    presk.loads(text).write_params("Chain", faulty, "chain.psk.d")
    requests = '{"id": 1, "prompt": [2]}\n{"id": 2, "prompt": [7, 4], "stop": [], "tokens": 4}\n'
    result = cli("serve", "chain.psk", "--stdio", "--backend", "kernel", input=requests)
    ends = [x for x in map(json.loads, result.stdout.splitlines()[1:]) if "token" not in x]
    assert "step 2" in ends[0]["error"]["message"] and not result.stderr
    assert ends[1]["result"]["generated"] == [5, 6, 7, 0]
