"""`.psk.d` and `.psk.s` files of any type are read rightly, and damaged ones get a diagnostic."""

import hashlib
import json
import math
import random
import struct
from contextlib import suppress

import numpy as np
import pytest

from presk.data.state import Run, State, read_state, write_state
from presk.diag import PreskError
from presk.types.formats import Format
from tests.support.containers import container
from tests.support.damage import altered, cuts, outcome
from tests.support.fuzzing import examples
from tests.support.types import module, real

TYPE = "(idx[300][2], (ℝ[a: 1], bool[]))"
FILES = {
    "version 1": container(TYPE, 2, struct.pack("<2HdB", 7, 258, -1.5, 1) * 2),
    "version 2": container(TYPE, 2, struct.pack("<2HfB", 7, 258, -1.5, 1) * 2, [0, 1, 0]),
    "weights": container("params M", 1, struct.pack("<3f", 1, 2, 3), [1, 1]),
}
PROGRAM = b"module M { param a : Real[2]\nparam b : Real[] }"


def random_type(draws, codes, depth=0):
    """A type's text, and a function that draws one value of it with its bytes."""
    if depth < 2 and draws.random() < 0.5:
        parts = [random_type(draws, codes, depth + 1) for _ in range(draws.randint(2, 3))]

        def draw_all():
            values, data = zip(*(draw() for _, draw in parts), strict=True)
            return list(values), b"".join(data)

        return f"({', '.join(text for text, _ in parts)})", draw_all
    shape = [draws.randrange(4) for _ in range(draws.randrange(3))]
    bound, width = draws.choice([(None, 0)] * 4 + [(256, 1), (257, 2), (2**32, 4), (2**64, 8)])
    codes.append(code := 0 if bound else draws.randrange(3))

    def draw():
        count = math.prod(shape)
        if bound:
            values = [draws.choice([0, bound - 1, draws.randrange(bound)]) for _ in range(count)]
            data = [value.to_bytes(width, "little") for value in values]
        else:
            values = [
                draws.randint(-128, 128) * 2.0 ** draws.randint(-99, 99) for _ in range(count)
            ]
            data = [struct.pack("<f" if code else "<d", x)[-(8 >> code) :] for x in values]
        return np.array(values, object).reshape(shape).tolist(), b"".join(data)

    return f"{f'idx[{bound}]' if bound else 'ℝ'}{shape}", draw


def test_a_file_of_any_type_is_exported_as_it_was_made(cli):
    draws = random.Random(0)
    for _ in range(examples(60)):
        text, draw = random_type(draws, codes := [])
        samples = [draw() for _ in range(draws.randrange(4))]
        payload = b"".join(data for _, data in samples)
        file = container(text, len(samples), payload, codes if any(codes) else None)
        exported = json.loads(outcome(cli, {"in": file}, "data export in -o out"))
        values = [value for value, _ in samples]
        assert exported == {"count": len(samples), "samples": values, "type": text}


@pytest.mark.parametrize("kind", ["version 1", "version 2"])
def test_a_damaged_dataset(cli, kind):
    for data in cuts(FILES[kind]):
        assert outcome(cli, {"in": data}, "data info in") is None
    for data in altered(FILES[kind], 100):
        summary = outcome(cli, {"in": data, "good": FILES[kind]}, "data info in")
        outcome(cli, {}, "data diff good in")
        if exported := outcome(cli, {}, "data export in -o out"):
            assert f"\ncount   {len(json.loads(exported)['samples'])}\n" in summary


def test_damaged_weights(cli):
    export = "data export in --program m.psk --model M -o out"
    assert outcome(cli, {"in": FILES["weights"], "m.psk": PROGRAM}, export)
    for data in cuts(FILES["weights"]):
        assert outcome(cli, {"in": data}, export) is None
    for data in altered(FILES["weights"], 60):
        outcome(cli, {"in": data}, "data info in")
        outcome(cli, {}, "data diff in in")
        if exported := outcome(cli, {}, export):
            assert len(exported) - 8 - int.from_bytes(exported[:8], "little") in (6, 8, 10, 12, 16)


def test_a_damaged_state_is_refused_unless_its_checksum_is_made_right(tmp_path):
    path, planes = tmp_path / "state", [[np.float32([k, k + 1])] for k in (0, 2, 4)]
    run = Run(
        module("M", w=real(2)),
        Format.F32,
        total=6,
        seed=5,
        samples=10,
        learning={},
        kept={"a:": (2,), "b:": (2,)},
    )
    write_state(path, run, State(4, planes[0], {"a:": planes[1][0], "b:": planes[2][0]}))
    whole = path.read_bytes()
    for data in {*cuts(whole), *altered(whole, 200)} - {whole}:
        path.write_bytes(data)
        with pytest.raises(PreskError):
            read_state(path, run)
    for body in altered(whole[:-32], 200):
        path.write_bytes(body + hashlib.sha256(body).digest())
        with suppress(PreskError):
            state = read_state(path, run)
            assert body[:8] + body[16:128] == whole[:8] + whole[16:128] and state.updates <= 6
            assert np.array([*state.weights, *state.kept.values()]).tobytes() == body[142:]
