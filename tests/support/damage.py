"""Seeded damage to small valid files, and what a command may do with the result."""

import json
import random
import re
from pathlib import Path

from tests.support.fuzzing import examples

_SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\1\x7f\x80\xff\r\n\t \"'\\,;.-+e9([{}])"),
    *(text.encode() for text in ("\ufeff", "\u00a0", "−", "²", "٣", "\u2028", "1e999", "9" * 30)),
    *(number.to_bytes(4, "little") for number in (0, 2**16, 2**31, 2**32 - 1)),
    *(number.to_bytes(8, "little") for number in (2**48 + 1, 2**63, 2**64 - 1)),
]
_STRANGERS = [
    *(None, True, False, 0, 1, -1, 3, 2**31, 2**48, 2**63, 2**64, 10**400),
    *(0.5, 2.0, 5e-324, 1e300, float("nan"), float("inf")),
    *("", "x", ".", "..", "\0", "\ud800", "{l}", "é" * 300),
    *([], [[]], [-1], [2**62, 0], ["x"], {}, {"": {}}, {"from": 1}),
]


def cuts(data):
    return [data[:length] for length in range(len(data))]


def altered(data, usual):
    """Copies with up to three places overwritten, lengthened or shortened."""
    draws = random.Random(0)
    for _ in range(examples(usual)):
        copy = bytearray(data)
        for _ in range(draws.choice([1, 1, 2, 3])):
            at = draws.randrange(len(copy) + 1)
            new = draws.choice([draws.choice(_SPLINTERS)] * 3 + [draws.randbytes(1), b""])
            copy[at : at + (draws.choice([len(new)] * 3 + [0]) if new else 1)] = new
        yield bytes(copy)


def misfilled(value, usual):
    """The JSON texts of copies with one or two parts removed or replaced by something else."""
    draws = random.Random(0)
    for _ in range(examples(usual)):
        root = [json.loads(json.dumps(value))]
        for _ in range(draws.choice([1, 1, 2])):
            holder, key = draws.choice(list(_places(root)))
            if holder is not root and draws.random() < 0.15:
                del holder[key]
            else:
                holder[key] = json.loads(json.dumps(draws.choice(_STRANGERS)))
        yield json.dumps(root[0]).encode()


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def outcome(cli, files, command):
    """Writes the files and runs a command. Returns what it wrote to `out`, or `None` if it refused.

    A refusal has a code, exits with 1 and writes nothing.
    """
    for name, data in files.items():
        Path(name).write_bytes(data)
    out = Path("out")
    out.unlink(missing_ok=True)
    result = cli(*command.split())
    if result.exit_code == 0:
        return out.read_bytes() if out.exists() else result.stdout
    assert result.exit_code == 1 and re.search(r"\[E\d{4}\]", result.stderr), (files, result.stderr)
    assert not out.exists() and not result.stdout
    return None
