"""Giving up on a standard stream that can no longer be written."""

import os
from typing import TextIO


def discard(stream: TextIO) -> None:
    """Python flushes the standard streams as it exits, which would fail a second time."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)
