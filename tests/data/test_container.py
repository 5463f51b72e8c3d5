import contextlib
import struct
from pathlib import Path

import numpy as np
import pytest

from presk.data.container import read_header
from presk.data.dataset import Dataset, write_dataset
from presk.data.distance import distance
from presk.data.inspection import export_json, summarize
from presk.data.keys import seed_key
from presk.data.matching import match_batch
from presk.data.reals import widen
from presk.data.synthesize import initialize
from presk.data.weights import read_weights, write_weights
from presk.diag import Code, PreskError
from presk.language.front import loads
from presk.types import TupleType, flatten
from presk.types.formats import Format
from tests.support.containers import PAIR, PAIR_V1, PAIR_V2, container
from tests.support.refusals import refused
from tests.support.types import NET, dim, idx, mask, module, real

BATCH = ("batch", "B")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.psk.d"


def holding(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("encodings", "expected"), [(None, PAIR_V1), ([Format.F64, Format.BF16], PAIR_V2)]
)
def test_the_known_file_is_written_and_read(path, encodings, expected):
    write_dataset(path, PAIR, 1, [[np.array([[7, 258]]), np.array([-1.5])]], encodings)
    assert path.read_bytes() == expected
    indices, reals = Dataset(path).read([0])
    assert (indices.tolist(), widen(reals).tolist()) == ([[7, 258]], [-1.5])


@pytest.mark.parametrize(
    ("bound", "width"),
    [(1, 1), (256, 1), (257, 2), (2**16, 2), (2**16 + 1, 4), (2**32, 4), (2**32 + 1, 8)],
)
def test_an_index_takes_the_bytes_that_its_bound_needs(path, bound, width):
    text = f"idx[{bound}][]"
    write_dataset(path, text, 1, [[np.array([bound - 1])]])
    assert path.read_bytes() == container(text, 1, (bound - 1).to_bytes(width, "little"))


@pytest.mark.parametrize(
    ("text", "leaves", "encodings", "code"),
    [
        ("ℝ[]", [[0.1]], [Format.F32], "E9004"),
        ("ℝ[]", [[1 + 2**-8]], [Format.BF16], "E9004"),
        ("ℝ[]", [[1e300]], [Format.F32], "E9004"),
        ("idx[3][]", [[3]], None, "E9004"),
        ("idx[3][]", [[-1]], None, "E9004"),
        ("bool[]", [[2]], None, "E9004"),
        ("idx[3][]", [[1.0]], None, "E9005"),
        ("ℝ[2]", [[[1.0]]], None, "E9005"),
        ("(ℝ[], ℝ[])", [[1.0]], None, "E9005"),
    ],
)
def test_a_writer_never_rounds_or_bends_a_value(path, text, leaves, encodings, code):
    with refused(code):
        write_dataset(path, text, 1, [list(map(np.array, leaves))], encodings)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize(
    "text",
    [
        *("ℝ", "Real [ 2 , 03, ]", "param ℝ[x\u0302 : 2]", "(bool[], (idx[ 7 ],),)", "(ℝ)"),
        "(idx[5][seq: 4, θ: 0], -- tokens ]\n\u00a0bool\n[1])",
    ],
)
def test_a_file_and_a_program_read_a_closed_type_alike(path, text):
    [parameter] = loads(f"fn f(x : {text}) -> ℝ[] = real(0)").entry("f").parameters
    assert read_header(holding(path, container(text, 0))).type == parameter.type


def test_values_that_are_not_finite_fit_every_encoding(path):
    write_dataset(path, "ℝ[3]", 1, [[np.array([[np.nan, np.inf, -0.0]])]], [Format.BF16])
    assert summarize(path, 1).samples == ("[nan, inf, -0]",)


@pytest.mark.parametrize(
    "text",
    [
        *("ℝ[T]", "ℝ[2*2]", "ℝ[..., 2]", "Image", "nat", "key", "idx[0][]", "idx[V][]", "ℝ[", ""),
        *("(ℝ[], params M)", "ℝ[-1]", "ℝ[1.5]", "()", f"ℝ[{2**48 + 1}]", f"ℝ[{2**48}, 2, 0]"),
        *("ℝ[2] ℝ[3]", "bool", "ℝ[,]", "ℝ[1 a: 2]", "(ℝ,,)", "(ℝ", "Reals", "params", "ℝ[２]"),
        pytest.param(f"ℝ[{'1, ' * 33}]", id="33 axes"),
        pytest.param("(" * 5000, id="deep"),
        pytest.param("ℝ[]" + " " * 2**20, id="long"),
    ],
)
def test_a_type_that_is_not_closed_is_refused(path, text):
    with refused("E9001"):
        read_header(holding(path, container(text, 0)))


def test_the_deepest_type_can_be_used(path):
    text = "(bool[], " * 250 + "ℝ[]" + ")" * 250
    holding(path, container(text, 1, bytes(258)))
    assert summarize(path, 1).samples == ("(0, " * 250 + "0" + ")" * 250,)
    export_json(path, path.with_suffix(".json"))
    with refused("E9005"):
        match_batch(read_header(path), real(BATCH))


def test_the_type_is_kept_as_it_was_given(path):
    text = "( param Real[ rows:2 ],bool[0] )"
    header = read_header(holding(path, container(text, 0)))
    assert (header.type_text, header.sample) == (text, TupleType((real(("rows", 2)), mask(0))))


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        (b"PSKX" + PAIR_V1[4:], "E9002", "not a .psk.d"),
        (b"PSKS" + PAIR_V1[4:], "E9002", "training state"),
        (b"version https://git-lfs.github.com/spec/v1\n", "E9002", "Git LFS"),
        ("\ufeffGröße;b\r\n1;2".encode(), "E9002", "text that starts with `Größe;b 1;2`"),
        ("x\ty\r\n".encode("utf-16"), "E9002", "text that starts with `x y`"),
        (("a" + "é" * 40).encode(), "E9002", "text that starts with `aéé"),
        (b"\1\2\3\4", "E9002", "something that starts with"),
        (b"PSKD\x04\x00" + PAIR_V1[6:], "E9002", "version 4"),
        (PAIR_V1.replace(b"idx", b"\xffdx"), "E9002", "UTF-8"),
        (container("ℝ[]", 1, bytes(8), codes=[31]), "E9002", "code 31"),
        (container("idx[3][]", 1, bytes(8), codes=[1]), "E9005", "f32"),
        (container("ℝ[]", 1, bytes(8), codes=[0, 0]), "E9005", "2 leaves"),
        (container("ℝ[2]", 2**64 - 1, bytes(16)), "E9003", "ends early"),
        (b"PSKD\x01\x00\xff\xff\xff\xff", "E9003", "inside its type"),
    ],
)
def test_a_bad_header_names_its_fault(path, data, code, cause):
    with refused(code, cause):
        read_header(holding(path, data))


def test_a_file_that_cannot_be_opened(path):
    for unusable in (path, path.parent, "/dev/null", "a\0b"):
        with refused("E9002", "cannot open"):
            read_header(unusable)


@pytest.mark.parametrize("data", [PAIR_V1, PAIR_V2])
def test_a_file_cut_at_any_length_is_refused(path, data):
    for length in range(len(data)):
        with refused("E9003"):
            Dataset(holding(path, data[:length]))


@pytest.mark.parametrize("data", [PAIR_V1, PAIR_V2, container("params M", 1, bytes(8), codes=[1])])
def test_an_altered_byte_gives_a_diagnostic_or_a_file_of_the_size_it_states(path, data):
    for position in range(len(data)):
        for byte in (0, 1, 0x39, 0xFF):
            holding(path, data[:position] + bytes([byte]) + data[position + 1 :])
            with contextlib.suppress(PreskError):
                summary = summarize(path, 3)
                assert summary.header.count * (summary.sample_bytes or 0) <= len(data)
                distance(path, path)
                read_weights(path, module("M", w=real(2)))


def test_bytes_after_the_last_sample_are_ignored(path):
    assert summarize(holding(path, PAIR_V1 + b"more"), 5).samples == ("([7, 258], -1.5)",)


def test_empty_samples_cannot_make_endless_output(path):
    holding(path, container("ℝ[0]", 2**64 - 1))
    assert summarize(path, 2).samples == ("[]", "[]")
    assert distance(path, path).reals == 0
    with refused("E9004", "limit"):
        export_json(path, path.with_suffix(".json"))


def test_a_batch_has_its_samples_along_the_batch_axis(path):
    x = np.arange(60.0).reshape(10, 2, 3)
    labels, flags = np.arange(10), np.arange(20).reshape(10, 2) % 3 == 0
    write_dataset(path, "(idx[10][], (ℝ[2, 3], bool[2]))", 10, [[labels, x, flags]])
    ty = TupleType((idx(10, BATCH), TupleType((real(2, BATCH, 3), mask(2, BATCH)))))
    numbers = [7, 8, 9, 2, 2, 0]
    got_labels, (got_x, got_flags) = Dataset(path).batch(numbers, ty)
    assert (got_labels.dtype, got_flags.dtype) == (np.int64, np.int64)
    assert got_labels.tolist() == numbers
    assert got_x.flags.c_contiguous and got_x.flags.aligned
    assert np.array_equal(got_x, x[numbers].transpose(1, 0, 2))
    assert np.array_equal(got_flags, flags[numbers].T)


def test_reading_checks_sample_numbers_and_indices(path):
    dataset = Dataset(holding(path, container("idx[3][]", 2, b"\x02\x03")))
    assert dataset.read([0])[0].tolist() == [2]
    with refused("E9004", "sample 1", "index 3"):
        dataset.read([0, 1])
    for number in (2, -1, 2**70):
        with refused("E9003", f"no sample {number}"):
            dataset.read([number])
    with refused("E9004", "64-bit"):
        text = f"idx[{2**64}][]"
        Dataset(holding(path, container(text, 1, b"\xff" * 8))).batch([0], idx("V", BATCH))


def test_a_dataset_survives_replacement_and_notices_truncation(path):
    dataset = Dataset(holding(path, container("idx[9][]", 1, b"\x05")))
    write_dataset(path, "idx[9][]", 1, [[np.array([6])]])
    assert dataset.read([0])[0].tolist() == [5]
    dataset = Dataset(path)
    path.write_bytes(b"")
    with refused("E9003", "shorter"):
        dataset.read([0])


def matched(path, text, batch, dims=None):
    return match_batch(read_header(holding(path, container(text, 0))), batch, dims)


@pytest.mark.parametrize(
    ("text", "batch", "given", "expected"),
    [
        ("idx[65][other: 8]", idx("V", BATCH, ("seq", "T")), {}, {"V": 65, "T": 8}),
        ("idx[65][]", idx(100, BATCH), {}, {}),
        ("idx[65][]", idx("V", BATCH), {"V": 100}, {"V": 100}),
        ("idx[2][3]", mask(3, BATCH), {}, {}),
        ("ℝ[9, 4]", real(dim("M") + dim("N"), BATCH, dim("N") * 2), {}, {"N": 2, "M": 7}),
    ],
)
def test_a_file_binds_dimensions(path, text, batch, given, expected):
    assert matched(path, text, batch, given) == expected


@pytest.mark.parametrize(
    ("text", "batch", "cause"),
    [
        ("idx[65][]", idx(64, BATCH), "bound"),
        ("(idx[5][], idx[4][])", TupleType((idx("V", BATCH),) * 2), "`V` = 5"),
        ("(ℝ[3], ℝ[4])", TupleType((real(BATCH, "T"),) * 2), "`T` = 3"),
        ("ℝ[3]", real(BATCH, dim("T") * 2), "no natural `T`"),
        ("ℝ[3]", real(BATCH, dim("T") + 4), "no natural `T`"),
        ("ℝ[3]", real(BATCH, dim("T") + dim("U")), "does not fix"),
        ("ℝ[3]", real(BATCH, 4), "is 3"),
        ("ℝ[3]", real(BATCH), "axes"),
        ("ℝ[3]", real(3), "no axis named `batch`"),
        ("idx[3][]", mask(BATCH), "idx[3]"),
        ("idx[3][]", real(BATCH), "idx[3]"),
        ("(ℝ[], ℝ[], ℝ[])", TupleType((real(BATCH),) * 2), "the sample is"),
    ],
)
def test_a_misfit_says_where(path, text, batch, cause):
    with refused("E9005", cause):
        matched(path, text, batch)


def test_a_misfit_takes_the_callers_code_and_weights_are_no_samples(path):
    with refused("E2010"):
        match_batch(read_header(holding(path, PAIR_V1)), real(BATCH), code=Code.E2010)
    with refused("E9001", "params M"):
        matched(path, "params M", real(BATCH))


WEIGHTS = np.arange(68.0)


def test_leaves_lie_at_their_known_offsets(path):
    θ = read_weights(holding(path, container("params Net", 1, WEIGHTS.tobytes())), NET)
    leaves = θ["out"], θ["layers"]["w"], θ["layers"]["gate"]["g"]
    assert [leaf.shape for leaf in leaves] == [(4, 2), (3, 4, 4), (3, 4)]
    assert [8 * leaf.flat[0] for leaf in leaves] == [0, 64, 448]
    write_weights(path, NET, θ)
    table = b"out 4,2\nlayers.w 3,4,4\nlayers.gate.g 3,4\n"
    assert path.read_bytes() == container("params Net", 1, WEIGHTS.tobytes(), [0, 0, 0], table)


def test_narrow_weights_are_widened_unless_encodings_are_given(path):
    tree = module("lib.M", a=real(), b=real(1))
    θ = {"a": np.array(1.5, Format.BF16.numpy), "b": np.array([0.1], np.float32)}
    write_weights(path, tree, θ)
    wide, table = struct.pack("<2d", 1.5, θ["b"][0]), b"a \nb 1\n"
    assert path.read_bytes() == container("params M", 1, wide, [0, 0], table)
    write_weights(path, tree, θ, [Format.BF16, Format.F32])
    payload = b"\xc0\x3f" + struct.pack("<f", 0.1)
    assert path.read_bytes() == container("params M", 1, payload, [2, 1], table)
    assert [leaf.dtype for leaf in flatten(tree, read_weights(path, tree))] == [
        Format.BF16.numpy,
        np.float32,
    ]


def test_weights_of_any_other_length_are_refused(path):
    payload = WEIGHTS.tobytes() + bytes(9)
    for length in set(range(len(payload))) - {544}:
        code = "E9003" if length < 544 and length % 8 else "E9005"
        with refused(code, f"{length} bytes", "544", "T=4"):
            read_weights(holding(path, container("params Net", 1, payload[:length])), NET, {"T": 4})


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (container("ℝ[68]", 1, WEIGHTS.tobytes()), "E9005"),
        (container("params Net", 0), "E9003"),
        (container("params Net", 2, WEIGHTS.tobytes()), "E9005"),
        (container("params Net", 1, WEIGHTS.tobytes(), codes=[0, 0]), "E9005"),
    ],
    ids=["dataset", "no sample", "two samples", "two leaves"],
)
def test_other_files_are_not_weights(path, data, code):
    with refused(code):
        read_weights(holding(path, data), NET)


def test_weights_survive_the_renaming_of_their_module(path):
    notes = []
    read_weights(
        holding(path, container("params Old", 1, WEIGHTS.tobytes())), NET, note=notes.append
    )
    assert len(notes) == 1 and "`Old`" in notes[0] and "`Net`" in notes[0]


def test_a_leaf_of_another_shape_is_not_written(path):
    θ = initialize(NET, seed_key(0))
    for wrong in (θ["out"].T, θ["out"][0]):
        with refused("E9005", "out"):
            write_weights(path, NET, {**θ, "out": wrong})
    assert not Path(path).exists()
