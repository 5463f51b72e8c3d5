"""An editor's side of `presk lsp`, over the standard streams. It shares no code with the server."""

import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Only a hang takes this long.
PATIENCE = 300


def framed(message):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def read_message(stream):
    """Anything but a message fails."""
    headers = {}
    while (line := stream.readline()) not in (b"\r\n", b""):
        name, value = line.decode("ascii").removesuffix("\r\n").split(": ")
        headers[name] = value
    assert set(headers) <= {"Content-Length", "Content-Type"}
    return json.loads(stream.read(int(headers["Content-Length"]))) if headers else None


def place(line, character):
    return {"line": line, "character": character}


class Client:
    def __init__(self, cwd):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "presk", "lsp"],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        # What the server has said of its own accord, and the last diagnostics of each document.
        self.told, self.diagnostics = [], {}
        self._arrived, self._count = queue.Queue(), 0
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _listen(self):
        try:
            while message := read_message(self.process.stdout):
                self._arrived.put(message)
        finally:
            self._arrived.put(None)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive(self):
        message = self._arrived.get(timeout=PATIENCE)
        assert message, "the server has ended, or has written something that is no message"
        if message.get("method") == "textDocument/publishDiagnostics":
            self.diagnostics[message["params"]["uri"]] = message["params"]["diagnostics"]
        elif "method" in message:
            self.told.append(message)
        return message

    def reply(self):
        while "method" in (message := self.receive()):
            pass
        return message

    def notify(self, method, params=None):
        self.write(framed({"jsonrpc": "2.0", "method": method, "params": params}))

    def request(self, method, params=None):
        """The whole response."""
        self._count += 1
        message = {"jsonrpc": "2.0", "id": self._count, "method": method, "params": params}
        self.write(framed(message))
        response = self.reply()
        assert response["id"] == self._count
        return response

    def initialize(self, capabilities=None, root=None):
        params = {"processId": None, "rootUri": root, "capabilities": capabilities or {}}
        result = self.request("initialize", params)["result"]
        self.notify("initialized", {})
        return result

    def open(self, uri, text):
        item = {"uri": uri, "languageId": "presk", "version": 1, "text": text}
        self.notify("textDocument/didOpen", {"textDocument": item})

    def change(self, uri, version, *changes):
        named = {"uri": uri, "version": version}
        self.notify("textDocument/didChange", {"textDocument": named, "contentChanges": changes})

    def close(self, uri):
        self.notify("textDocument/didClose", {"textDocument": {"uri": uri}})

    def published(self, uri, version):
        """Waits for the diagnostics of this version."""
        while True:
            params = self.receive().get("params", {})
            if (params.get("uri"), params.get("version")) == (uri, version):
                return params["diagnostics"]

    def ask(self, what, uri, line, character):
        params = {"textDocument": {"uri": uri}, "position": place(line, character)}
        return self.request(f"textDocument/{what}", params)["result"]

    def end(self):
        """Closes the server's input, and gives its exit code and its standard error."""
        self.process.stdin.close()
        return self.process.wait(PATIENCE), self.process.stderr.read().decode()
