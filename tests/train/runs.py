"""What a run leaves behind."""

from pathlib import Path


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.psk.?")}


def logged(result):
    return [line for line in result.stderr.splitlines() if line.startswith("step")]
