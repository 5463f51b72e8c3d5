"""An ONNX, GGUF or compressed model, or a state, one past a limit is refused before the work.

The child has less memory than the contents would take, and the large files are sparse.
"""

import struct

import numpy as np
import onnx
import pytest
from onnx import helper

import presk
from presk.data.compressed import Axes, Scheme
from tests.support.capped import capped_commands, sparse
from tests.support.checkpoints import write_gpt2
from tests.support.compressed import random_leaf
from tests.support.containers import container
from tests.support.models import DROPPING, write_program
from tests.support.onnx_models import saved

FUNCTION = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'
EVALUATE = "--against gpt --text text --tokens 4 --window 2"


def loop(steps):
    body = "<body = b (k, go, s) => (go, s) {}>"
    return f'<int64 n = {{{steps}}}> {{ y = Loop(n, "", x) {body} }}'


def nest(depth):
    calls = [*(f"my.F{k}" for k in range(1, depth)), "Relu"]
    return "{ y = my.F0(x) }" + "".join(
        f"{FUNCTION} F{k} (x) => (y) {{ y = {call}(x) }}" for k, call in enumerate(calls)
    )


def calls(more):
    """A call counts as its nodes and one more, so a hundred of the first are the limit."""
    unread = " ".join(f"u{k} = Relu(x)" for k in range(998))
    chain = " ".join(f"x{k + 1} = my.F(x{k})" for k in range(100))
    last = "my.G" if more else "Relu"
    return (
        f"{{ x0 = Relu(x) {chain} y = {last}(x100) }}"
        f"{FUNCTION} F (x) => (y) {{ {unread} y = Identity(x) }} {FUNCTION} G (x) => (x) {{}}"
    )


def expanded(count):
    return f"<int64[1] n = {{{count}}}> {{ y = Expand(x, n) }}"


GRAPHS = {
    "steps": loop(257),
    "depth": nest(33),
    "operations": calls(more=True),
    "elements": expanded(2**48 + 1),
    "check": expanded(2**30 + 1),
    "most_steps": loop(256),
    "most_depth": nest(32),
    "most_operations": calls(more=False),
    "most_elements": expanded(2**48),
}
REFUSALS = {
    "import bytes.onnx -o out": ("E9003", "2,147,483,648", "2,147,483,647"),
    "import nodes.onnx -o out": ("E9003", "100,001", "100,000"),
    "import axes.onnx -o out": ("E9006", "33", "32"),
    "import external.onnx -o out": ("E9003", "1,099,511,627,775", "1,099,511,627,776"),
    "import steps.onnx -o out": ("E9006", "256"),
    "import depth.onnx -o out": ("E9006", "32"),
    "import operations.onnx -o out": ("E9006", "100,000"),
    "import elements.onnx -o out": ("E9006", str(2**48 + 1), "2⁴⁸"),
    "import check.onnx -o out": ("E9006", "1,073,741,825", "1,073,741,824"),
    f"evaluate tensors.gguf {EVALUATE}": ("E9005", "65,537", "65,536"),
    f"evaluate entries.gguf {EVALUATE}": ("E9005", "4,194,305", "4,194,304"),
    "data export matrices.psk.d --program m.psk --model M -o out": ("E9005", "65537", "65536"),
    "train model.psk --backend kernel --resume table.psk.s": ("E9002", str(2**28 + 1), str(2**28)),
}
ACCEPTED = [f"import {x}.onnx -o {x} --no-check" for x in GRAPHS if x.startswith("most_")]


def lay_out_onnx(folder):
    for name, body in GRAPHS.items():
        saved(folder / f"{name}.onnx", f"g (float[1] x) => (y) {body}")
    sparse(folder / "bytes.onnx", b"\x08", 2**31)
    saved(folder / "axes.onnx", f"g (float{[1] * 33} x) => (y) {{ y = Relu(x) }}")
    model = onnx.load(folder / "check.onnx")
    model.graph.node.extend([helper.make_node("Relu", ["x"], ["z"])] * 100_000)
    onnx.save(model, folder / "nodes.onnx")
    model = onnx.load(folder / "check.onnx")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[2**38], data_location=1)
    weight.external_data.add(key="location", value="data")
    (folder / "external.onnx").write_bytes(model.SerializeToString())
    sparse(folder / "data", b"", 2**40 - 1)


def lay_out_others(folder):
    write_gpt2(folder / "gpt", 2, has_tokenizer=True)
    (folder / "text").write_text("abcd" * 9)
    sparse(folder / "tensors.gguf", b"GGUF" + struct.pack("<I2Q", 3, 2**16 + 1, 0), 2**24)
    array = struct.pack("<I3Qs2IQ", 3, 0, 1, 1, b"a", 9, 0, 2**22 + 1)
    sparse(folder / "entries.gguf", b"GGUF" + array, 2**24)

    (folder / "m.psk").write_text("module M { param w : Real[65537, 1, 1] }")
    size, leaf = 2**24, random_leaf((1, 1, 1), Axes(1, (2,)), [Scheme(4)])
    head = container("params M", 1, struct.pack("<Q", size), [64], b"w 65537,1,1\n")
    head += bytes(-len(head) % 64)
    sparse(folder / "matrices.psk.d", head + leaf.description, len(head) + size)

    trainer = presk.load(write_program(folder, DROPPING)).trainer(1, backend="kernel")
    header = bytearray(trainer.save(folder / "table").with_suffix(".s").read_bytes()[:128])
    payload = int(np.frombuffer(header, "<u8")[5])
    header[112:120] = struct.pack("<Q", 2**28 + 1)
    sparse(folder / "table.psk.s", header, 128 + 2**28 + 1 + payload + 32)


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    lay_out_onnx(folder := tmp_path_factory.mktemp("limits"))
    lay_out_others(folder)
    found = capped_commands([*REFUSALS, *ACCEPTED], cwd=folder, megabytes=1024, seconds=30)
    assert not (folder / "out").exists()
    for path in filter(lambda x: x.is_file(), folder.iterdir()):
        path.unlink()
    return found


@pytest.mark.parametrize("command", REFUSALS)
def test_the_refusal_names_the_limit(ends, command):
    status, message = ends[command]
    assert status == 1 and all(word in message for word in REFUSALS[command]), message


@pytest.mark.parametrize("command", ACCEPTED)
def test_a_model_at_a_limit_imports(ends, command):
    assert ends[command][0] == 0, ends[command][1]
