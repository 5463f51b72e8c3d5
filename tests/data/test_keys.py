import math
import struct
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import cython_kernels
from cython_kernels import elementary
from presk.data.keys import child, expand, normal, seed_key, shuffled, split, uniform
from presk.data.synthesize import initial_leaves, initialize, synthesize
from presk.types import KEY, FunctionType, Init, ScalarType, StackType, TupleType
from tests.support.refusals import refused
from tests.support.tools import need
from tests.support.types import NET, XAVIER, idx, mask, module, real

K = seed_key(0)


def chacha_block(key, counter):
    """One block of the stream, word by word."""
    start = [
        *struct.unpack("<12I", b"expand 32-byte k" + key),
        counter % 2**32,
        counter >> 32,
        0,
        0,
    ]
    x = list(start)
    columns = [(i, 4 + i, 8 + i, 12 + i) for i in range(4)]
    diagonals = [(i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4) for i in range(4)]
    for a, b, c, d in (columns + diagonals) * 10:
        for p, q, r, turn in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            x[p] = (x[p] + x[q]) % 2**32
            mixed = x[r] ^ x[p]
            x[r] = (mixed << turn | mixed >> (32 - turn)) % 2**32
    return struct.pack("<16I", *((u + v) % 2**32 for u, v in zip(x, start, strict=True)))


def words(key, first, n):
    stream = b"".join(chacha_block(key, b) for b in range(first // 8, (first + n) // 8 + 1))
    return struct.unpack_from(f"<{n}Q", stream, first % 8 * 8)


def draws(key, first, n):
    return [(word >> 11) / 2**53 for word in words(key, first, n)]


def test_known_keys():
    assert split(bytes(32), 0).hex().startswith("76b8e0ada0f13d90405d6ae55386bd28")
    known = {
        expand(0): "ecf273f981b5cd4587f0467306ad6cadd0d0a3e33317e767f29bea72d78a7dfe",
        K: "b2f7f581d6de3c06a822fd6e7e8265fbc00f8401696a5bdc34f5a6d2ff3f922f",
        seed_key(42): "7848b5d711bc9883996317a3f9c90269d56771005d540a19184939c9e8d0db2a",
        split(K, 0): "d98214723a39a3665af778ec99012fdbc6ab0230b945adfa0ea5d0a323c3d68e",
        split(K, 1): "3a7d7002d4578167bba9b135c9d7af977df565d4b59e2a60ae430344b6baad21",
        child(K, 1): "043ab63948cb34f87e436e70b73e3332cfcc29951e3b0f9622dacb5f1daf4e64",
    }
    assert [key.hex() for key in known] == list(known.values())


def test_known_draws():
    assert words(K, 0, 2) == (0x66A3393A721482D9, 0xDB2F0199EC78F75A)
    assert uniform(K, 3).tolist() == [0.40092809368987226, 0.8561860085287412, 0.9792064263456363]
    expected = [0.8365977502390313, -0.1915551075951124, -1.1246837354397372]
    assert normal(K, 3).tolist() == expected
    assert synthesize(idx(10, 8), K).tolist() == [4, 8, 9, 5, 4, 5, 3, 1]
    assert (uniform(K, 8) < 0.5).tolist() == [1, 0, 0, 0, 1, 0, 1, 1]
    assert shuffled(10, 5, 1).tolist() == [8, 6, 0, 7, 3, 9, 4, 1, 5, 2]
    assert shuffled(10, 5, 2).tolist() == [1, 5, 0, 7, 8, 9, 4, 2, 3, 6]


def test_normal_draws_use_our_own_elementary_functions():
    a, b = uniform(K, 200_000).reshape(-1, 2).T
    ours = np.sqrt(-2 * elementary.log(a)) * elementary.cos(2 * np.pi * b)
    assert normal(K, 100_000).tobytes() == ours.tobytes()
    assert np.allclose(ours, np.sqrt(-2 * np.log(a)) * np.cos(2 * np.pi * b), rtol=1e-14, atol=0)


def test_known_xavier_draws():
    # A tree gives its first member `split(k, 0)`, and K is that of `expand(0)`.
    w = initialize(module("M", w=(real(2, 3), XAVIER)), expand(0))["w"]
    assert w[0].tolist() == [-0.21705567160438147, 0.780364446155676, 1.0498886776437715]


def test_known_loss_of_a_synthesized_model():
    def affine(rows, columns):
        return module("Affine", w=(real(rows, columns), XAVIER), b=real(columns))

    types = [module("Mlp", l1=affine(4, 16), l2=affine(16, 4)), real(2, 4), real(2, 4)]
    θ, x, y = (synthesize(ty, split(K, i)) for i, ty in enumerate(types))
    h = x @ θ["l1"]["w"] + θ["l1"]["b"]
    h = h * (1 + np.vectorize(math.erf)(h / math.sqrt(2))) / 2
    assert f"{np.mean((h @ θ['l2']['w'] + θ['l2']['b'] - y) ** 2):.12f}" == "0.935893833554"


def test_known_samples_of_equal_logits():
    assert (uniform(split(K, 1), 2) * 64).astype(int).tolist() == [14, 24]
    tokens = [int(uniform(child(K, i), 1)[0] * 64) for i in range(1, 9)]
    assert tokens == [6, 7, 23, 37, 52, 34, 57, 19]


# The last slice crosses from the counter's low word into its high one.
SLICES = [(0, 0), (0, 64), (3, 1), (5, 300), (64, 129), (2**35 - 21, 150)]


@pytest.mark.parametrize(("first", "n"), SLICES)
def test_any_slice_of_the_stream_can_be_drawn(first, n):
    assert uniform(K, n, first).tolist() == draws(K, first, n)


@pytest.mark.parametrize("i", [2, 17, 2**33 + 1, 2**64 - 1])
def test_split_reads_the_stream(i):
    assert split(K, i) == chacha_block(K, i // 2)[i % 2 * 32 :][:32]


def test_long_draws_continue_one_stream():
    n = 2**18 + 40
    u = uniform(K, 2 * n)
    assert u[-80:].tolist() == draws(K, 2 * n - 80, 80)
    a, b = u.reshape(n, 2)[-80:].T
    expected = np.sqrt(-2 * elementary.log(a)) * elementary.cos(2 * math.pi * b)
    assert normal(K, n)[-80:].tobytes() == expected.tobytes()


@pytest.mark.parametrize("n", [0, 1, 2, 1100])
def test_shuffling_follows_the_words(n):
    order = list(range(n))
    for i, word in zip(range(n - 1, 0, -1), words(split(expand(7), 2), 0, n), strict=False):
        j = word % (i + 1)
        order[i], order[j] = order[j], order[i]
    assert shuffled(n, 7, 3).tolist() == order


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, True])
def test_a_seed_is_a_64_bit_natural(seed):
    with refused(None, "seed"):
        seed_key(seed)


def test_members_and_layers_take_their_numbers():
    θ = initialize(NET, K)
    assert not θ["out"].any()
    assert (θ["layers"]["gate"]["g"] == np.ones((3, 4))).all()
    for layer in range(3):
        u = np.array(draws(split(split(split(K, 1), layer), 0), 0, 16))
        assert θ["layers"]["w"][layer].tobytes() == ((2 * u - 1) * math.sqrt(6 / 8)).tobytes()
    only = initial_leaves(NET, K, ["layers.w"])
    assert list(only) == ["layers.w"]
    assert only["layers.w"].tobytes() == θ["layers"]["w"].tobytes()


def test_scalars_vectors_and_nested_stacks_are_initialised():
    layer = module(
        "L",
        s=(real(), XAVIER),
        v=(real(5), XAVIER),
        n=(real(2), Init("normal", (0.5,))),
        empty=(real(0), XAVIER),
    )
    θ = initialize(StackType(2, StackType(3, layer)), K)
    key = split(split(K, 1), 2)
    assert θ["s"][1, 2] == (2 * draws(split(key, 0), 0, 1)[0] - 1) * math.sqrt(3)
    assert θ["v"][1, 2, 4] == (2 * draws(split(key, 1), 4, 1)[0] - 1) * math.sqrt(6 / 10)
    assert θ["n"][1, 2].tolist() == (normal(split(key, 2), 2) * 0.5).tolist()
    assert θ["empty"].shape == (2, 3, 0)


def test_arguments_of_each_type():
    x, key, allowed = synthesize(TupleType((real(), KEY, mask(2))), K)
    assert (x.shape, x, key) == ((), normal(split(K, 0), 1)[0], split(K, 1))
    assert (allowed.dtype, allowed.tolist()) == (np.int64, [1, 1])
    plain = [synthesize(ty, K) for ty in ScalarType]
    assert list(map(repr, plain)) == ["1", "0", "Fraction(1, 1)", "1.0", "False"]
    assert synthesize(ScalarType.F64, K, Fraction(1, 4)) == 0.25
    assert synthesize(ScalarType.NAT, K, 0) == 0
    for impossible in (FunctionType((real(),), real()), idx(0, 1)):
        with refused("E7001"):
            synthesize(impossible, K)


PROGRAM = """
#include "random.h"
#include <stdio.h>
int main(void) {
    static double out[300];
    uint8_t key[32] = {0};
    presk_key_split(key, 3, key);
    presk_uniform(key, 5, 300, out);
    fwrite(out, sizeof(double), 300, stdout);
    presk_normal(key, 100, out);
    fwrite(out, sizeof(double), 100, stdout);
}
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_header_alone_gives_the_same_draws_with_this_machines_vectors(tmp_path, compiler):
    need(compiler)
    include = Path(cython_kernels.__file__).parent / "include"
    flags = ["-std=c11", "-O2", "-march=native", "-Wall", "-Wextra", "-Werror", f"-I{include}"]
    command = [compiler, *flags, "-ffp-contract=off", "-xc", "-", "-lm", "-o", tmp_path / "draw"]
    subprocess.run(command, input=PROGRAM.encode(), check=True)
    key = split(bytes(32), 3)
    expected = np.array([*draws(key, 5, 300), *normal(key, 100)])
    assert subprocess.check_output([tmp_path / "draw"]) == expected.tobytes()
