"""`presk lsp` as an editor meets it: through its standard streams."""

import io
import json
import random
import re
from urllib.parse import quote

import pytest

from presk.cli.server import frames
from presk.cli.server.session import serve
from presk.diag import PreskError
from tests.support.fuzzing import examples
from tests.support.lsp import Client, framed, place, read_message
from tests.support.mutations import altered_bytes, altered_value
from tests.support.programs import EXAMPLES

ABLE = {
    "textDocument": {"hover": {"contentFormat": ["markdown", "plaintext"]}},
    "workspace": {"didChangeWatchedFiles": {"dynamicRegistration": True}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("my θ; 100%")


@pytest.fixture(scope="module")
def client(folder):
    """One session serves most tests, and must end well after all that they do to it."""
    with Client(folder.parent) as client:
        assert client.request("shutdown")["error"]["code"] == -32002
        client.open("untitled:early", "$")
        capabilities = client.initialize(ABLE, folder.as_uri())["capabilities"]
        assert capabilities["positionEncoding"] == "utf-16"
        assert capabilities["textDocumentSync"]["change"] == 2
        registration = client.receive()
        assert registration["method"] == "client/registerCapability"
        client.write(framed({"jsonrpc": "2.0", "id": registration["id"], "result": None}))
        yield client
        assert client.request("initialize", {"capabilities": {}})["error"]["code"] == -32600
        assert client.request("shutdown")["result"] is None
        assert client.request("shutdown")["error"]["code"] == -32600
        client.notify("exit")
        assert client.process.wait(60) == 0 and client.end() == (0, "")
        assert "untitled:early" not in client.diagnostics


def between(line, start, end):
    return {"start": place(line, start), "end": place(line, end)}


def test_an_error_comes_and_goes_with_a_keystroke(client):
    path = EXAMPLES / "gpt.psk"
    uri, text = path.as_uri(), path.read_text("utf-8")
    line = text[: text.index("    mixed + contract")].count("\n")
    client.open(uri, text)
    assert client.published(uri, 1) == []
    client.change(uri, 2, {"range": between(line, 9, 9), "text": "x"})
    (error,) = client.published(uri, 2)
    assert (error["range"], error["code"], error["severity"]) == (between(line, 4, 10), "E2001", 1)
    assert "did you mean `mixed`?" in error["message"]
    assert "wide : ℝ[batch: B, seq: T, 1536]" in str(client.ask("hover", uri, line, 29))
    target = client.ask("definition", uri, line, 23)
    assert target["uri"] == (EXAMPLES.parent / "language/std/nn.psk").as_uri()
    client.change(uri, 3, {"range": between(line, 9, 10), "text": ""})
    assert client.published(uri, 3) == []
    client.change(uri, 4, {"text": "$"})
    assert client.published(uri, 4)
    client.close(uri)
    assert client.published(uri, None) == []


def test_a_changed_import_is_checked_in_its_importers(client, folder):
    library = folder / "lib é.psk"
    # Editors differ in what they escape.
    spelled = "file://localhost" + quote(str(library), safe="/;").replace("%C3%A9", "%c3%a9")
    main = "untitled:Untitled-1"

    def codes():
        return [x["code"] for x in client.published(main, 1)]

    client.open(main, 'import "lib é.psk" as lib\nconst A = lib.B')
    assert codes() == ["E1002"]
    library.write_text("const B = 1")
    client.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": spelled, "type": 1}]})
    assert codes() == []
    assert client.ask("definition", main, 1, 14)["uri"] == library.as_uri()
    client.open(spelled, "const C = 1")
    assert codes() == ["E1001"]
    client.change(spelled, 2, {"text": "-- 😀\nconst 𝑥 = 1\nconst B = 2 - 𝑥 - y"})
    (error,) = client.published(main, 1)
    assert error["relatedInformation"][0]["location"] == {
        "uri": spelled,
        "range": between(2, 19, 20),
    }
    client.close(spelled)
    assert codes() == []
    library.unlink()
    client.notify("textDocument/didSave", {"textDocument": {"uri": main}})
    assert codes() == ["E1002"]


def test_completion_hover_and_formatting(client):
    uri = "untitled:answers"
    client.open(uri, "dim B\n-- *Not* <b>bold</b>, `a_b`\nfn f(𝑥:Real)=𝑥\ndim C\n")
    (item,) = client.ask("completion", uri, 2, 12)["items"]
    assert item["textEdit"] == {"range": between(2, 8, 12), "newText": "ℝ"}
    assert item["filterText"] == "Real"
    assert client.ask("hover", uri, 2, 3)["contents"] == {
        "kind": "markdown",
        "value": "```presk\nfn f(𝑥 : ℝ[]) -> ℝ[]\n```\n\n\\*Not\\* \\<b\\>bold\\<\\/b\\>\\, `a_b`",
    }
    assert client.ask("hover", uri, 99, 99) is None
    params = {"textDocument": {"uri": uri}, "options": {"tabSize": 4, "insertSpaces": True}}
    lines = {"start": place(2, 0), "end": place(3, 0)}
    edits = client.request("textDocument/formatting", params)["result"]
    assert edits == [{"range": lines, "newText": "fn f(𝑥 : ℝ) = 𝑥\n"}]
    client.change(uri, 2, {"text": "fn"})
    assert client.request("textDocument/formatting", params)["error"]["code"] == -32803


@pytest.mark.parametrize(
    ("body", "id", "code"),
    [
        (b"", None, -32700),
        (b"{", None, -32700),
        (b'"\xff"', None, -32700),
        (b"[" * 100_000, None, -32700),
        (b"9" * 5000, None, -32700),
        ([], None, -32600),
        ({"jsonrpc": "1.0", "id": 1, "method": "shutdown"}, 1, -32600),
        ({"jsonrpc": "2.0", "id": [], "method": "shutdown"}, None, -32600),
        ({"jsonrpc": "2.0", "id": "a", "method": 3}, "a", -32600),
        ({"jsonrpc": "2.0", "id": 0, "method": "$/nothing"}, 0, -32601),
        ({"jsonrpc": "2.0", "id": 1, "method": "textDocument/rename"}, 1, -32601),
        ({"jsonrpc": "2.0", "id": 1, "method": "textDocument/didOpen"}, 1, -32601),
        ({"jsonrpc": "2.0", "id": 1, "method": "textDocument/hover", "params": []}, 1, -32602),
    ],
    ids=range(13),
)
def test_a_malformed_message_gets_its_error(client, body, id, code):
    client.write(framed(body))
    response = client.reply()
    assert (response["id"], response["error"]["code"]) == (id, code)


def test_a_document_that_is_not_open(client):
    client.change("file:///nowhere.psk", 2, {"text": ""})
    params = {"textDocument": {"uri": "file:///nowhere.psk"}, "position": place(0, 0)}
    assert client.request("textDocument/hover", params)["error"]["code"] == -32602
    assert "is not open" in client.told[-1]["params"]["message"]


def test_a_message_of_the_largest_size_and_one_byte_more(client):
    for size, code in {frames.MESSAGE_BYTES: -32601, frames.MESSAGE_BYTES + 1: -32600}.items():
        client.write(framed(b'{"jsonrpc": "2.0", "id": 1, "method": "none"}'.ljust(size)))
        assert client.reply()["error"]["code"] == code


def test_a_stream_that_cannot_be_followed_ends_the_server_with_one_line(tmp_path):
    with Client(tmp_path) as client:
        client.write(b"Content-Length: many\r\n\r\n")
        status, said = client.end()
    assert status == 2 and said.count("\n") == 1 and "Content-Length" in said


# The rest runs the same loop in this process, on a file of messages.


def request(method, params=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method, params=None):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def greeting(encoding="utf-16"):
    return request("initialize", {"capabilities": {"general": {"positionEncodings": [encoding]}}})


def opening(text):
    item = {"uri": "untitled:a", "languageId": "presk", "version": 1, "text": text}
    return notification("textDocument/didOpen", {"textDocument": item})


@pytest.fixture
def session(tmp_path):
    def run(*messages):
        (tmp_path / "in").write_bytes(
            b"".join(x if type(x) is bytes else framed(x) for x in messages)
        )
        with open(tmp_path / "in", "rb") as stream:
            status = serve(stream.fileno(), output := io.BytesIO())
        output.seek(0)
        return status, list(iter(lambda: read_message(output), None))

    return run


def test_exit_codes(session):
    assert session(notification("exit"), greeting()) == (1, [])
    assert session(greeting())[0] == 1
    assert session(greeting(), request("shutdown"))[0] == 0


def test_headers(session):
    def padded(size):
        return b"content-length:2\r\nX: ".ljust(size - 4, b"x") + b"\r\n\r\n{}"

    assert session(padded(frames.HEADER_BYTES))[1][0]["error"]["code"] == -32600
    for data, problem in {
        padded(frames.HEADER_BYTES + 1): "8,192 bytes",
        b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n{}": "one `Content-Length`",
        b"Content-Length: -2\r\n\r\n{}": "one `Content-Length`",
        b"Content-Length: 99999999999\r\n\r\n{}": "before the end",
        b"Content-Le": "inside a header",
    }.items():
        with pytest.raises(PreskError, match=problem):
            session(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_edits_in_each_encoding(session, encoding):
    """Edits at random offsets build comments. An error and the layout then show the text."""
    rng, text, changes = random.Random(encoding), "", []

    def position(offset):
        *above, last = re.split(r"\r\n|\r|\n", text[:offset])
        unit = {"utf-8": 1, "utf-16": 2, "utf-32": 4}[encoding]
        return place(len(above), (len(last.encode(encoding)) - len("".encode(encoding))) // unit)

    def edit(start, end, new):
        nonlocal text
        changes.append({"range": {"start": position(start), "end": position(end)}, "text": new})
        text = text[:start] + new + text[end:]

    edit(0, 0, "--")
    for _ in range(examples(100)):
        places = [x.end() for x in re.finditer(r"--|[^-\r\n]", text)]
        start, end = (
            sorted(rng.choices(places, k=2)) if rng.random() < 0.1 else [rng.choice(places)] * 2
        )
        edit(start, end, rng.choice([*"aθℝ😀\f\u2028\x85", "\n--", "\r\n--", "\r--"]) + "z")
    edit(len(text), len(text), "\r\nconst 𝑥θ = y")
    # A character beyond the line's end is that end, before the line break.
    changes.append({"range": between(0, 9999, 9999), "text": "!"})
    text = re.sub(r"(?=[\r\n])", "!", text, count=1)
    named = {"uri": "untitled:a", "version": 2}
    change = {"textDocument": named, "contentChanges": changes}
    layout = {"textDocument": named, "options": {"tabSize": 2, "insertSpaces": True}}
    _, (started, published, laid_out) = session(
        greeting(encoding),
        opening(""),
        notification("textDocument/didChange", change),
        request("textDocument/formatting", layout),
    )
    assert started["result"]["capabilities"]["positionEncoding"] == encoding
    (error,) = published["params"]["diagnostics"]
    assert error["range"] == {"start": position(len(text) - 1), "end": position(len(text))}
    (replaced,) = laid_out["result"]
    kept = re.split(r"\r\n|\r|\n", text)[replaced["range"]["start"]["line"] :]
    assert replaced["newText"].replace("\r", "").split("\n") == [*kept, ""]


def test_damaged_messages_are_answered_and_the_next_is_served(session):
    where = {"textDocument": {"uri": "untitled:a"}, "position": place(0, 14)}
    change = {"range": between(0, 3, 4), "text": "g"}
    sound = [
        opening("fn f(x : ℝ) = x"),
        *(request(f"textDocument/{x}", where) for x in ("hover", "definition", "completion")),
        notification(
            "textDocument/didChange",
            {"textDocument": {"uri": "untitled:a", "version": 2}, "contentChanges": [change]},
        ),
        notification("workspace/didChangeWatchedFiles", {"changes": [{"uri": "a", "type": 2}]}),
        notification("$/cancelRequest", {"id": 1}),
    ]
    rng, uris = random.Random(0), ["file://[", "file:///a%00b", "file:///%ff", "file:///\ud800"]
    damaged = [
        altered_value(rng, x, uris)
        if rng.random() < 0.8
        else framed(altered_bytes(rng, json.dumps(x).encode()))
        for x in rng.choices(sound, k=examples(300))
    ]
    last = request("textDocument/hover", where, "last")
    _, said = session(greeting(), sound[0], *damaged, sound[0], last)
    assert said[-1]["result"]["contents"] == {"kind": "plaintext", "value": "x : ℝ[]"}
    assert [x for x in said if x.get("error", {}).get("code") == -32603] == []
    assert not re.search("Traceback|cannot check|Error", json.dumps(said))
