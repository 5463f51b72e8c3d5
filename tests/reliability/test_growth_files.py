"""`presk data` at ten times the size takes at most ten times the work and the memory."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from presk.data.importing import import_file
from tests.support.containers import container
from tests.support.growth import assert_proportional, cost
from tests.support.types import module, real

PACK = "pack --type (Real[8],idx[9][])"
MODEL = "--program m.psk --model M --map map.json"


def text(n):
    Path("text").write_text("to be, or not to bé\n" * 20 * n, "utf-8")
    Path("vocab").write_text(json.dumps(list("to be,rné\n")))
    Path("tokens").write_text("1 20 300 4\n" * 20 * n)


def rows(n):
    Path("in.txt").write_text("1.5 -2 0.25 4 5 6 7 8e3 1\n" * n)
    Path("in.csv").write_text("a;b;c;d;e;f;g;h;y\n" + "1,5;-2;0,25;4;5;6;7;8.000;1\n" * n)
    np.savez("in.npz", np.ones((20 * n, 8), np.float32), np.ones(20 * n, int))


def columns(n):
    lines = [[f"c{i}" for i in range(n)], *[["1.5"] * n] * 3]
    Path("in.csv").write_text("\n".join(map(",".join, lines)))


def samples(n):
    Path("in").write_bytes(container("(Real[8], idx[9][])", n, bytes(65 * n)))


def layers(n):
    Path("m.psk").write_text(f"module M {{ param w : Real[{n}, 8, 8] }}")
    Path("map.json").write_text('{"w": {"from": "h.{l}.w", "transpose": true}}')
    Path("weights").write_bytes(container("params M", 1, bytes(512 * n)))
    names = [f"{kind}.{layer}.w" for layer in range(n) for kind in ("h", "unused")]
    save_file({name: np.ones((8, 8), np.float32) for name in names}, "in")


COMMANDS = {
    "chars text -o out": text,
    "encode text --vocab vocab -o out": text,
    "lm-windows --vocab 301 --seq 16 tokens -o out": text,
    f"{PACK} in.txt -o out": rows,
    f"{PACK} in.csv -o out": rows,
    f"{PACK} in.npz -o out": rows,
    "pack --type Real[{n}] in.csv --columns {all} -o out": columns,
    "info in --samples {n}": samples,
    "diff in in": samples,
    "export in -o out": samples,
    f"import in {MODEL} -o out": layers,
    f"export weights {MODEL} -o out": layers,
}


def working(cli, command):
    def work():
        assert cli("data", *command.split()).exit_code == 0

    return work


@pytest.mark.parametrize("command", COMMANDS)
def test_work_is_proportional(cli, command):
    def prepare(n):
        COMMANDS[command](n)
        return working(cli, command.format(n=n, all=",".join(f"c{i}" for i in range(n))))

    assert_proportional(prepare, 60)


def test_a_table_is_not_held_as_cells(cli):
    """A string for each of these cells would take 20 times the file."""
    Path("in.csv").write_text(("12,0," * 200 + "7\n") * 1500)
    work = working(cli, "pack --type Real[401] in.csv -o out")
    assert cost(work)[1] < 10 * Path("in.csv").stat().st_size


def test_an_import_holds_one_tensor_at_a_time(tmp_path):
    source, tree = tmp_path / "in", module("M", w=real(40, 256, 256))
    save_file({f"h.{layer}": np.ones((256, 256), np.float32) for layer in range(40)}, source)
    _, peak = cost(lambda: import_file(tmp_path / "out", tree, source, {"w": "h.{l}"}))
    assert peak < source.stat().st_size / 10
