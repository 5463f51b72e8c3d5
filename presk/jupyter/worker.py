"""The process that answers, one JSON line for another. No text can hold up or end the server."""

from __future__ import annotations

import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import msgspec

from presk.jupyter.questions import PATIENCE_SECONDS, Question

_LONGEST_ANSWER = 1 << 30
_ENDED = f"the check took over {PATIENCE_SECONDS} seconds, or its process was ended"


class Worker:
    """It starts at the first question, and ends when the server's end closes its input."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()

    async def answer(self, question: Question) -> bytes:
        """A JSON object with the `answer`, or with the sentence of a `refusal`."""
        async with self._turn:
            if self._process is None or self._process.returncode is not None:
                self._process = await self._start()
            assert self._process.stdin and self._process.stdout
            with suppress(ConnectionError):
                self._process.stdin.write(msgspec.json.encode(question) + b"\n")
                await self._process.stdin.drain()
                if (line := await self._process.stdout.readline()).endswith(b"\n"):
                    return line
            await self._process.wait()
            return msgspec.json.encode({"refusal": _ENDED})

    async def _start(self) -> asyncio.subprocess.Process:
        # With -P, no file of the user's folder is taken for a module. In its own session, the
        # process is spared the Ctrl-C at which the server only asks whether to stop.
        words = (sys.executable, "-P", "-m", "presk.jupyter.answers", self.root)
        return await asyncio.create_subprocess_exec(
            *words, stdin=PIPE, stdout=PIPE, limit=_LONGEST_ANSWER, start_new_session=True
        )
