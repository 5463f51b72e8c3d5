"""Messages as they arrive on a stream: a header with their length, and then their bytes.

pygls's own reader has no limits, and cannot tell whether a further keystroke is already waiting.
"""

from __future__ import annotations

import os
import re
import select

from presk.diag import PreskError

HEADER_BYTES = 8192
# JSON may spend six bytes on each of a source's 16 MiB.
MESSAGE_BYTES = 128 * 2**20
_CHUNK = 2**16
_END_OF_HEADER = re.compile(rb"\r?\n\r?\n")
_LENGTH = re.compile(rb"^content-length:[ \t]*([0-9]{1,18})[ \t]*\r?$", re.I | re.M)


class Oversized(Exception):
    """A message was passed over. The next one can be read."""


def _lost(problem: str) -> PreskError:
    """Nothing tells where the next message starts."""
    return PreskError(None, f"cannot read the editor's messages: {problem}")


class Frames:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unread = bytearray()

    @property
    def is_waiting(self) -> bool:
        """Whether more has arrived, or the stream has ended."""
        return bool(self._unread.strip() or select.select([self._descriptor], [], [], 0)[0])

    def next(self) -> bytes | None:
        """The body of a message, or `None` at the end of the stream."""
        while not (end := _END_OF_HEADER.search(self._unread, 0, HEADER_BYTES)):
            if len(self._unread) >= HEADER_BYTES:
                raise _lost(f"a header may have {HEADER_BYTES:,} bytes, and this one has more")
            if not self._read_more():
                if self._unread.strip():
                    raise _lost("they end inside a header")
                return None
        lengths = set(map(int, _LENGTH.findall(self._unread[: end.start()])))
        if len(lengths) != 1:
            raise _lost("a header needs one `Content-Length`, in bytes")
        del self._unread[: end.end()]
        left = length = lengths.pop()
        body = bytearray()
        while left:
            if not self._unread and not self._read_more():
                raise _lost(f"they end {left:,} bytes before the end of the last one")
            piece = self._unread[:left]
            del self._unread[:left]
            left -= len(piece)
            body += piece if length <= MESSAGE_BYTES else b""
        if length > MESSAGE_BYTES:
            raise Oversized(f"a message may have 128 MiB, and this one has {length:,} bytes")
        return bytes(body)

    def _read_more(self) -> bool:
        # The editor may have left the stream non-blocking.
        select.select([self._descriptor], [], [])
        chunk = os.read(self._descriptor, _CHUNK)
        self._unread += chunk
        return bool(chunk)
