"""Compressed weights as values, and in files."""

import pickle

import numpy as np
import pytest

import presk
from presk.api.model_folders import written_bytes
from presk.data.compressed import Axes, Compressed, Matrix, Scheme, rotated
from presk.diag import PreskError
from tests.support.compressed import compressed_llama, denoted, random_leaf, random_matrix, turn

SCHEMES = [
    Scheme(bits, group, rotation, grid, gains)
    for bits in range(2, 9)
    for group, rotation, grid, gains in [(64, 8, "normal", True), (32, 1, "even", False)]
]


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_a_ragged_matrix_keeps_its_integers_and_denotes_the_formula(scheme):
    matrix = random_matrix(np.random.default_rng(1), scheme, 37, 104)
    leaf = Compressed.of((104, 37), Axes(0, (0,)), [matrix])
    assert np.array_equal(leaf.matrix(0).integers, matrix.integers)
    assert np.array_equal(leaf.matrix(0).scales, matrix.scales)
    # A few roundings in f32, of values below 1.
    np.testing.assert_allclose(np.asarray(leaf).T, denoted(matrix), rtol=0, atol=1e-7)


@pytest.mark.parametrize("bits", range(2, 9))
def test_the_integers_take_their_true_size(bits):
    leaf = random_leaf((2, 64, 128), Axes(1, (2,)), [Scheme(bits)])
    assert leaf.nbytes == leaf.size * bits // 8 + leaf.size // 64 * 2 + 3 * 128


def test_the_contracted_axes_may_lie_between_the_others():
    leaf = random_leaf((2, 3, 8, 5, 4), Axes(1, (2, 4)), SCHEMES[:2])
    for layer in range(2):
        expected = leaf.matrix(layer).dense().reshape(3, 5, 8, 4).transpose(0, 2, 1, 3)
        assert np.array_equal(leaf[layer], expected)


def test_rotated_is_the_formula_s_rotation():
    x = np.random.default_rng(0).normal(size=(3, 32))
    np.testing.assert_allclose(rotated(x, 16), x @ turn(Scheme(4, rotation=16), 32), atol=1e-14)


def test_it_acts_as_a_read_only_array():
    leaf = random_leaf((5, 32), Axes(0, (1,)), SCHEMES)
    dense = np.asarray(leaf)
    assert np.array_equal(2 * leaf + leaf, 2 * dense + dense)
    assert np.array_equal(leaf.T, dense.T) and np.abs(leaf).max() == np.abs(dense).max()
    assert np.array_equal(pickle.loads(pickle.dumps(leaf)), dense)
    with pytest.raises(ValueError, match="read-only"):
        leaf[0][0] = 1


def test_what_no_file_can_hold_is_refused():
    one = np.ones((1, 1), np.float16)
    with pytest.raises(PreskError, match="`bits` is from 2 to 8"):
        Scheme(9)
    with pytest.raises(PreskError, match="does not divide"):
        Matrix(Scheme(4, rotation=16), np.zeros((1, 24), np.int8), one)
    with pytest.raises(PreskError, match="0 is no level"):
        Compressed.of((1, 8), Axes(0, (1,)), [Matrix(Scheme(4), np.zeros((1, 8), np.int8), one)])


@pytest.fixture
def model(tmp_path):
    program, params = compressed_llama(tmp_path / "out")
    return program, program.checked.serving.tree, params, tmp_path / "out"


def test_a_folder_gives_back_the_model(model):
    program, tree, params, folder = model
    read, theta, _ = presk.pretrained(folder)
    assert (folder / "weights.psk.d").stat().st_size == written_bytes(tree, params, {})
    assert theta["tokens"].stored.ctypes.data % 64 == 0
    assert all(np.array_equal(theta[path], params[path]) for path in params)
    dense = {path: np.asarray(x) for path, x in params.items()}
    options = {"tokens": 3, "realize": "f32", "backend": "kernel"}
    assert read.generate(theta, [1, 2], **options) == program.generate(dense, [1, 2], **options)


def test_a_cut_or_damaged_file_is_refused_by_name(model):
    path = model[-1] / "weights.psk.d"
    whole, leaf = path.read_bytes(), model[2]["layers.mlp.down"]
    start = whole.index(leaf.description)
    damaged = [whole[:end] for end in (3, 40, start + 9, len(whole) - 1)]
    damaged += [b"GGUF" + whole[4:], whole + b"\0"]
    for at in range(start, start + 256, 4):
        damaged.append(whole[:at] + bytes([whole[at] ^ 0x12]) + whole[at + 1 :])
    for content in damaged:
        path.unlink()
        path.write_bytes(content)
        with pytest.raises(PreskError, match=r"weights\.psk\.d"):
            model[0].read_params(model[0].checked.serving.model, path)
