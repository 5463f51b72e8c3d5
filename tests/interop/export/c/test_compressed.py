"""An export reads a compressed file where it lies."""

import json
import random
import subprocess
from itertools import product

import numpy as np
import pytest

import presk as api
from presk.data.compressed import Axes, Scheme
from tests.support.c_export import QUICK, build, native, output, presk, run
from tests.support.compressed import compressed_llama, random_leaf
from tests.support.fuzzing import examples

INT8 = "int8-activations"
# One leaf for the dots, one that a sum also reads, and one that only a loader can expand.
MIXED = """
module M {
  param first : ℝ[i: 40, o: 64]
  param shared : ℝ[p: 9, o: 64]
  param between : ℝ[h: 2, p: 9, q: 3]
  fn apply(x : ℝ[b: 5, i: 40]) =
    ein[b, h, q]((ein[b, p]((x · first) * shared) + sum(shared)) * between)
}
"""


def mixed_weights(bits):
    return {
        "first": random_leaf((40, 64), Axes(0, (0,)), [Scheme(bits, 32, 8, gains=True)]),
        "shared": random_leaf((9, 64), Axes(0, (1,)), [Scheme(7, 64, 64)]),
        "between": random_leaf((2, 9, 3), Axes(0, (1,)), [Scheme(3, gains=True)]),
    }


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The runtime with the products of compressed weights, which all these exports share."""
    folder = tmp_path_factory.mktemp("export")
    fn = api.loads(MIXED).compile("M.apply", realize=INT8)
    fn.export(folder, params=mixed_weights(4), exact=False)
    run(*QUICK.command, "-O0", "-c", "presk_libm.c", "presk_rt.c", cwd=folder)
    objects = [folder / "presk_libm.o", folder / "presk_rt.o"]
    run(*QUICK.command, "main.c", "model.c", *objects, "-o", "model", "-lm", cwd=folder)
    return folder, objects


def test_each_form_of_a_leaf_gives_the_native_bytes(library):
    folder, _ = library
    assert {"PRESK_MAPPED", "PRESK_BOTH"} <= set(
        (folder / "main.c").read_text().replace(",", " ").split()
    )
    assert output(folder) == native(folder)


def test_a_file_that_does_not_fit_is_refused_by_name(library, tmp_path):
    folder, program, path = library[0], api.loads(MIXED), tmp_path / "w.psk.d"
    whole = (folder / "conformance" / "weights.psk.d").read_bytes()
    start = whole.index(mixed_weights(4)["first"].description)
    program.write_params("M", {k: np.asarray(x) for k, x in mixed_weights(4).items()}, path)
    cases = [(path.read_bytes(), "is not compressed"), (whole[:-1], "ends early")]
    # The columns, the count, and a matrix's bits, group, rotation and start.
    for at in (start + offset for offset in (8, 64, 128, 132, 136, 152)):
        cases.append((whole[:at] + bytes([whole[at] ^ 0x12]) + whole[at + 1 :], "is damaged"))
    for content, fault in cases:
        path.write_bytes(content)
        files = path, folder / "conformance" / "inputs.psk.d", tmp_path / "out.psk.d"
        said = run(folder / "model", *files, code=1).stderr
        assert fault in str(said) and "w.psk.d" in str(said)


def is_read_in_c(folder, path):
    files = path, folder / "conformance" / "inputs.psk.d", path.with_name("out.psk.d")
    done = subprocess.run([folder / "model", *files], capture_output=True)
    assert done.returncode == 0 or (done.returncode == 1 and b"error[E9" in done.stderr), done
    return done.returncode == 0


def test_c_and_python_refuse_the_same_changed_files(library, tmp_path):
    folder, program, draws = library[0], api.loads(MIXED), random.Random(0)
    whole = (folder / "conformance" / "weights.psk.d").read_bytes()
    starts = [whole.index(x.description) for x in mixed_weights(4).values()]
    # The last leaf is only expanded, so the program expects nothing of its header.
    places = [*range(starts[-1], starts[-1] + 256)]
    others = [
        *range(starts[0] + 256),
        *range(starts[1], starts[1] + 256),
        *range(0, len(whole), 64),
    ]
    verdicts = set()
    for at in places + draws.choices(others, k=examples(150)):
        changed = whole[at] ^ draws.choice([1, 1 << draws.randrange(8), draws.randrange(1, 256)])
        (path := tmp_path / "w.psk.d").unlink(missing_ok=True)
        path.write_bytes(whole[:at] + bytes([changed]) + whole[at + 1 :])
        try:
            is_read = bool(program.read_params("M", path))
        except api.PreskError:
            is_read = False
        assert is_read_in_c(folder, path) == is_read, (at, changed, starts)
        verdicts.add(is_read)
    assert verdicts == {False, True}


def test_c_knows_every_grid_and_rotation(tmp_path, library):
    program = api.loads("module M { param w : ℝ[18, 256, 2]\n fn apply(x : ℝ[2]) = w + x }")
    every = zip(
        product(range(2, 9), ("even", "normal")), [1 << k % 9 for k in range(14)], strict=True
    )
    schemes = [Scheme(bits, 32, rotation, grid) for (bits, grid), rotation in every]
    weights = {"w": random_leaf((18, 256, 2), Axes(1, (1,)), schemes)}
    dense = {"w": np.asarray(weights["w"])}
    program.compile("M.apply", realize="f32").export(tmp_path, params=dense, exact=False)
    program.write_params("M", weights, tmp_path / "conformance" / "weights.psk.d")
    run(*QUICK.command, "-O0", "main.c", "model.c", *library[1], "-o", "model", "-lm", cwd=tmp_path)
    assert output(tmp_path) == native(tmp_path)


def test_a_leaf_of_the_same_sizes_along_another_axis_is_refused(tmp_path, library):
    text = "module M { param w : ℝ[i: 4, p: 4, q: 4]\n fn apply(x : ℝ[i: 4]) = ein[p, q](x * w) }"
    program, path = api.loads(text), tmp_path / "other.psk.d"
    own, other = ({"w": random_leaf((4, 4, 4), Axes(0, (d,)), [Scheme(4)])} for d in (0, 1))
    program.compile("M.apply", realize=INT8).export(tmp_path, params=own, exact=False)
    run(*QUICK.command, "-O0", "main.c", "model.c", *library[1], "-o", "model", "-lm", cwd=tmp_path)
    for weights in (own, other):
        program.write_params("M", weights, path)
        assert is_read_in_c(tmp_path, path) == (weights is own)


def test_an_export_for_dense_weights_expands_a_compressed_file(tmp_path):
    program, weights = api.loads(MIXED), mixed_weights(5)
    dense = {path: np.asarray(x) for path, x in weights.items()}
    program.compile("M.apply", realize="f32").export(tmp_path, params=dense, exact=False)
    program.write_params("M", weights, tmp_path / "conformance" / "weights.psk.d")
    build(tmp_path)
    assert output(tmp_path) == native(tmp_path)


@pytest.mark.parametrize("realize", ["f32", INT8])
def test_generate_prints_what_serve_prints(realize, library, tmp_path):
    compressed_llama(tmp_path / "out")
    flags = [tmp_path / "out" / "serve.psk", "--realize", realize]
    presk(
        "export", *flags, "--target", "c", "--serve", "--dim", "T=12", "--no-exact", "-o", tmp_path
    )
    assert (tmp_path / "decoder.c").read_text().count("PRESK_MAPPED") == 8
    assert "for (int64_t l" in (tmp_path / "model.c").read_text()
    run(*QUICK.command, "-O0", "generate.c", *library[1], "-o", "generate", "-lm", cwd=tmp_path)
    request = ["--prompt", "3 1 4", "--tokens", 8, "--seed", 2, "--json"]
    served = presk("serve", *flags, "--backend", "native", *request).stdout
    in_c = run(tmp_path / "generate", "--weights", tmp_path / "out" / "weights.psk.d", *request)
    assert json.loads(in_c.stdout)["generated"] == json.loads(served)["generated"]
