"""The server's life: it admits each message as the protocol says, and checks when none waits."""

from __future__ import annotations

import json
import logging
from typing import Any, BinaryIO

from lsprotocol import types
from pygls.exceptions import (
    JsonRpcException,
    JsonRpcInvalidParams,
    JsonRpcInvalidRequest,
    JsonRpcMethodNotFound,
    JsonRpcParseError,
    JsonRpcServerNotInitialized,
)
from pygls.io_ import StdoutWriter

from presk.cli.server.features import Server
from presk.cli.server.frames import Frames, Oversized
from presk.diag.text import brief


def serve(descriptor: int, output: BinaryIO) -> int:
    """Until `exit` or the end of the input. The exit code is 0 only after a `shutdown`."""
    # Its log would repeat, as tracebacks, what the editor is told in a line.
    logging.getLogger("pygls").addHandler(logging.NullHandler())
    session, frames = _Session(output), Frames(descriptor)
    while not session.has_exited:
        if session.server.documents.due and not frames.is_waiting:
            session.server.publish_next()
            continue
        try:
            if (body := frames.next()) is None:
                session.server.publish_all()
                break
            session.receive(body)
        except Oversized as error:
            session.refuse(None, JsonRpcInvalidRequest(str(error)))
    return int(not session.is_shut_down)


def _is_id(value: object) -> bool:
    return isinstance(value, str) or (type(value) is int and -(2**31) <= value < 2**31)


class _Session:
    def __init__(self, output: BinaryIO) -> None:
        self.server = Server()
        self._writer = StdoutWriter(output)
        self.server.protocol.set_writer(self._writer)
        self.is_shut_down = self.has_exited = False

    def refuse(self, id: int | str | None, error: JsonRpcException) -> None:
        """pygls would leave out an `id` that is null."""
        reply = {
            "jsonrpc": "2.0",
            "id": id,
            "error": {"code": error.code, "message": error.message},
        }
        body = json.dumps(reply).encode()
        self._writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def receive(self, body: bytes) -> None:
        try:
            message = json.loads(body.decode("utf-8"))
        except (ValueError, RecursionError) as error:
            cause = "it nests too deeply" if isinstance(error, RecursionError) else error
            return self.refuse(None, JsonRpcParseError(f"this is no JSON in UTF-8: {cause}"))
        fields = message if isinstance(message, dict) else {}
        if "method" not in fields and ("result" in fields or "error" in fields):
            return None  # Nothing waits for the answer to the server's one request.
        id = fields["id"] if _is_id(fields.get("id")) else None
        is_sound = fields.get("jsonrpc") == "2.0" and isinstance(fields.get("method"), str)
        if not is_sound or ("id" in fields and id is None):
            problem = 'a message is an object with "jsonrpc": "2.0", a method, and perhaps an id'
            return self.refuse(id, JsonRpcInvalidRequest(problem))
        try:
            self._dispatch(fields["method"], id, fields.get("params"))
        except JsonRpcException as error:
            if id is not None:
                self.refuse(id, error)
            elif isinstance(error, JsonRpcInvalidParams):
                self.server.log(error.message)
        return None

    def _dispatch(self, method: str, id: int | str | None, params: Any) -> None:
        server, protocol = self.server, self.server.protocol
        if method == types.EXIT and id is None:
            self.has_exited = True
            return
        if self.is_shut_down:
            raise JsonRpcInvalidRequest("the server has been shut down")
        if method != types.INITIALIZE and not server.is_initialized:
            raise JsonRpcServerNotInitialized("the first request is `initialize`")
        if method == types.INITIALIZE and server.is_initialized:
            raise JsonRpcInvalidRequest("`initialize` is sent only once")
        # Each request is answered before the next is read, so `$/cancelRequest` finds none.
        is_request = method in server.methods and protocol.get_result_type(method) is not None
        if method not in server.methods or is_request != (id is not None):
            kind = "notification" if id is None else "request"
            raise JsonRpcMethodNotFound(f"there is no {kind} {brief(method)}")
        fields: dict[str, Any] = {
            "jsonrpc": "2.0",
            "method": method,
            **({} if id is None else {"id": id}),
        }
        if method != types.SHUTDOWN:
            fields["params"] = {} if params is None else params
        try:
            message = protocol.structure_message(fields)
        except JsonRpcException:
            raise JsonRpcInvalidParams(f"the parameters of `{method}` are not its own") from None
        if is_request:
            server.publish_all()
        protocol.handle_message(message)
        self.is_shut_down = method == types.SHUTDOWN
