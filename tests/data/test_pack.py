import io
import struct
from pathlib import Path

import numpy as np
import pytest

from presk.data import dataset
from tests.support.containers import PAIR, PAIR_V1, container
from tests.support.refusals import assert_fails

TYPE = "(ℝ[2], idx[3][])"
REALS, LABELS = np.array([[1.5, -2000.25], [0.125, 4.0]]), np.array([2, 0])
PACKED = container(TYPE, 2, struct.pack("<2dB2dB", 1.5, -2000.25, 2, 0.125, 4, 0))


@pytest.fixture
def pack(cli):
    def run(name, content, *flags, type=TYPE):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("data", "pack", "--type", type, name, "-o", "out", *flags)

    return run


def packed(result):
    assert result.exit_code == 0, result.stderr
    return Path("out").read_bytes()


def test_the_known_file(pack):
    result = pack("in.txt", "7 258 -1.5\n", type=PAIR)
    assert packed(result) == PAIR_V1
    assert result.stderr == f"presk data: wrote out (1 samples of type {PAIR})\n"


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2000.25 2\n0.125 4 0",
        "\ufeff-- x y label\r\n\r\n +1.5\t−2.00025E3\u00a0+2 \r\n  -- more\r\n.125 4. 00\r\n",
        "1.5 -2000.25 2\n125e-3 4 0\n".encode("utf-16"),
    ],
)
def test_ordinary_text(pack, text):
    assert packed(pack("in.txt", text)) == PACKED


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,5 2 0", "`1,5`"),
        ("1_0 2 0", "`1_0`"),
        ("0x10 2 0", "`0x10`"),
        ("nan 2 0", "finite"),
        ("-inf 2 0", "finite"),
        ("1e999 2 0", "too large"),
        ("–1 2 0", "U+2013"),
        ("１ 2 0", "U+FF11"),
        ("1e 2 0", "`1e`"),
        ("x y label", "`x`"),
        ("\x1b[2J 2 0", "\\x1b"),
        ("1 2 3", "not below 3"),
        ("1 2 -0", "natural"),
        ("1 2 1.0", "natural"),
        pytest.param("1 2 " + "9" * 5000, "not below 3", id="long"),
        ("1 2", "too few"),
        ("1 2 0 0", "too many"),
    ],
)
def test_a_bad_line_is_named(pack, line, cause):
    assert_fails(pack("in.txt", f"1 2 0\n\n{line}\nbad"), "E9004", "Error: in.txt:3: ", cause)
    assert not Path("out").exists()


def test_the_limits_of_types(pack):
    assert_fails(pack("in.txt", "-- nothing"), "E9003", "no samples")
    widest = f"idx[{2**64}][]"
    assert packed(pack("in.txt", str(2**64 - 1), type=widest)) == container(widest, 1, b"\xff" * 8)
    assert_fails(pack("in.txt", str(2**64), type=f"idx[{2**70}][]"), "E9004")
    assert_fails(pack("in.txt", "1", type=f"ℝ[{2**48}]"), "E9004", "too few")
    for open_type in ("ℝ[T]", "params M"):
        assert_fails(pack("in.txt", "1", type=open_type), "E9001")


TABLES = {
    "plain": "1.5,-2000.25,2\n0.125,4,0\n",
    "header": '\ufeffx,"y, m",label\r\n1.5, -2000.25 ,2.0\r\n"0.125",4,0',
    "semicolons": "Größen; 2024 bis heute\n;;\nx;y;z\n1,5;-2.000,25;2;\n;;\n0,125;4;0;\n".encode(
        "cp1252"
    ),
    "quoted commas": 'x,y,z\n"1,5","−2\u00a0000,25",2\n"0,125",4,0\n',
    "thousands": '1.5,"-2,000.25",2\n0.125,4,0\n',
    "stated": "sep=|\nx|y|z\n1.5|-2000.25|2\n0.125|4|0\n",
    "tabs": "x\ty\tz\n1,5\t-2000,25\t2\n0,125\t4\t0\n".encode("utf-16"),
    "margin": ",x,y,z\n,1.5,-2000.25,2\n,0.125,4,FALSE\n",
    "spacer": "x,,y,z\n1.5,,-2000.25,2\n0.125,,4,0\n",
    "sodium": "Na,Inf,None of it\n1.5,-2000.25,2\n0.125,4,0\n",
    "title": "2024 results\nx,y,z\n1.5,-2000.25,2\n0.125,4,0\n,,\n",
    "index": ",x,y,z\n7,1.5,-2000.25,2\n3,0.125,4,0\n",
    "index and numbers": ",0,1,0\n0,1.5,-2000.25,2\n1,0.125,4,0\n",
    "savetxt": "# x,y,z\n1.50e+00,-2.00025e+03,2.00e+00\n1.25e-01,4.00e+00,0.00e+00\n",
    "comments": "# 1.5, 2\n1.5 -2000.25  2\n0.125 4 0\n",
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_tables_as_spreadsheets_save_them(pack, table):
    assert packed(pack("in.CSV", table)) == PACKED


def test_a_skipped_header_is_reported(pack):
    assert "up to line 3" in pack("in.csv", TABLES["semicolons"]).stderr


@pytest.mark.parametrize(
    ("table", "line", "cause"),
    [
        ("x,y,z\n1,,2\n", 2, "missing"),
        ("x,y,z\n1,2,\n", 2, "missing"),
        ("x,y,z\nNA,NA,NA\n1,2,0", 2, "`NA`"),
        ("x,y,z\n#DIV/0!,2,0\n1,2,0", 2, "#DIV/0!"),
        ("1,2,0\n--,2,0\n", 2, "`--`"),
        ("1,2,oops\n1,2,0\n", 1, "`oops`"),
        ("1,2,0\nTotal,3,0\n", 2, "`Total`"),
        ("x,y,z\n1 2,3,0\n", 2, "`1 2`"),
        ("1,2,0\n5%,2,0\n", 2, "`5%`"),
        ("1,2,0.5\n", 1, "natural"),
        ("1,5;2;0\n1.5;2;0\n", 2, "decimal mark"),
        ("a,b,c\nd,e,f\n", 2, "`d`"),
        ('1,2,0\n"1,2,0\n1,2,0\n', 2, "quote"),
        ("x,y,z\n?,?,?\n1,2,0\n", 2, "`?`"),
        ("$1,$2,#N/A\n1,2,0\n", 1, "`$1`"),
        ("–1,–2,\u200b0\n1,2,0\n", 1, "U+2013"),
        (",1,2,0\n1,2,0\n", 2, "empty above"),
        ("x,y,z,w\n1,,2,0\n", 2, "missing"),
        ("Survey,2024\nx,y,z\n1,2,0\n", 1, "--skip-rows 1"),
        ("x,y,z\nyes,no,no\n1,2,0\n", 2, "`yes`"),
        ("x,y,z\n<NA>,NaT,<NA>\n1,2,0\n", 2, "`<NA>`"),
        ("NaN,nan,-inf\n1,2,0\n", 1, "`NaN`"),
        ("1,2\x005,0\n", 1, "not a number"),
        ("1,2,1.25e+01\n", 1, "natural"),
    ],
)
def test_a_bad_cell_is_never_skipped(pack, table, line, cause):
    assert_fails(pack("in.csv", table), "E9004", f"in.csv:{line}: ", cause)


@pytest.mark.parametrize(
    ("table", "width", "flags", "values"),
    [
        ("1.234;5\n", 2, "--decimal point", [1.234, 5]),
        ("1.234;5\n", 2, "--decimal comma", [1234, 5]),
        ('"1,234",5\n', 2, "--decimal point", [1234, 5]),
        ('"1,234",5\n', 2, "--decimal comma", [1.234, 5]),
        ("x\n1,5\n2,5\n", 1, "--decimal comma", [1.5, 2.5]),
        ("0,1\n0.5,2.0\n", 2, "--skip-rows 1", [0.5, 2]),
        ("0,1,2\n7,0,255\n", 3, "--skip-rows 1", [7, 0, 255]),
        ("Sales\n2021,2022,2023\n0.5,2,3\n", 3, "--skip-rows 2", [0.5, 2, 3]),
        ("0,1\n0.5,2.0\n", 2, "--skip-rows 0", [0, 1, 0.5, 2]),
        ("0,1,0\n0.5,1.5,1\n", 3, "--skip-rows 1", [0.5, 1.5, 1]),
        ("0,1\n5,7\n3,0\n", 2, "--skip-rows 1", [5, 7, 3, 0]),
        ("0,1\n1,2\n0,1\n", 2, "--skip-rows 1", [1, 2, 0, 1]),
        ("0,0\n0,1\n1,0\n0,0\n", 2, "--skip-rows 1", [0, 1, 1, 0, 0, 0]),
        ("0\n5\n7\n", 1, "--skip-rows 1", [5, 7]),
        ("2021,2022\n5,7\n9,3\n", 2, "--skip-rows 1", [5, 7, 9, 3]),
        ("X,X,y\n0,1,0\n0.5,1.5,1\n", 3, "--skip-rows 2", [0.5, 1.5, 1]),
        ("x,y\ncm,m/s\n1,2\n", 2, "--skip-rows 2", [1, 2]),
        ("x,y\n1,2\n,\n4,3\n", 2, "--skip-empty", [1, 2, 4, 3]),
        ('x\n""\n4\n', 1, "--skip-empty", [4]),
        (",a\n4,0.5\n2,1.5\n", 2, "--index keep", [4, 0.5, 2, 1.5]),
        ("Unnamed: 0,a\n4,0.5\n", 1, "--index skip", [0.5]),
        ('"a","b"\n"1",0.5,3\n', 2, "--index skip", [0.5, 3]),
        ("0,0.5,7\n1,1.5,3\n2,1,5\n", 2, "--index skip", [0.5, 7, 1.5, 3, 1, 5]),
        ("t,a,b\n0,0.5,7\n1,1.5,3\n2,1,5\n", 3, "--index keep", [0, 0.5, 7, 1, 1.5, 3, 2, 1, 5]),
        ("1,2\n0.5,7.0\n1.5,3.0\n9.0,5.5\n", 2, "--skip-rows 1", [0.5, 7, 1.5, 3, 9, 5.5]),
        ("4,0\n0.5,7.0\n1.5,3.0\n9.0,5.5\n", 2, "--skip-rows 1", [0.5, 7, 1.5, 3, 9, 5.5]),
        ("x,y\n1.5,2\n4,4.5\n5.5,6.5\n", 2, "--totals skip", [1.5, 2, 4, 4.5]),
        ("x,y\n1.5,2\n4,4.5\n5.5,6.5\n", 2, "--totals keep", [1.5, 2, 4, 4.5, 5.5, 6.5]),
    ],
)
def test_what_is_ambiguous_needs_a_flag(pack, table, width, flags, values):
    ty = f"ℝ[{width}]"
    assert_fails(pack("in.csv", table, type=ty), "E9004", flags)
    expected = container(ty, len(values) // width, np.array(values, float).tobytes())
    assert packed(pack("in.csv", table, *flags.split(), type=ty)) == expected


def test_columns_are_picked_by_their_headings(pack):
    table = 'Survey,2024\n,label,y,note,x\n#1,2,-2000.25,"a, b\nc",1.5\n#2,0,4,,0.125\n'
    assert packed(pack("in.csv", table, "--columns", "x, y,label")) == PACKED
    assert_fails(pack("in.csv", table, "--columns", "x,z,label"), "E9004", "in.csv:2: ", "`z`")
    shifted = table + "#3,1,1,000,,2\n"
    assert_fails(
        pack("in.csv", shifted, "--columns", "x,y,label"), "E9004", "in.csv:6: ", "6 cells"
    )
    assert_fails(pack("in.csv", table, "--columns", "x,y"), None, "a sample has 3")


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("label,x,y\n2,1.5,-2000.25\n0,0.125,4\n", "x..y,label"),
        ("label,y,x\n2,-2000.25,1.5\n0,4,0.125\n", "x .. label"),
        ("a..b,X,x,a\n1.5,9,-2000.25,2\n0.125,9,4,0\n", "a..b,x,a"),
        ('GRO\u0308SSE;"y, m";a\u00a0b\n1,5;-2000,25;2\n0,125;4;0', 'größe, "y, m",a b'),
        ("name,x,y,z\nA &amp; B;,1.5,-2000.25,2\nC,0.125,4,0\n# the end\n", "x..z"),
    ],
)
def test_headings_as_people_type_them(pack, table, columns):
    assert packed(pack("in.csv", table, "--columns", columns)) == PACKED


@pytest.mark.parametrize(
    ("rows", "line", "cause"),
    [
        ('1,2,0,"5 inch\n3,4,1,ok\n', 2, "quote"),
        ('1,2,0,"5 inch\n3,4,1,"6 inch\n', 2, "quote"),
        ("NA,NA,NA,first\n1,2,0,a\n", 2, "`NA`"),
    ],
)
def test_no_row_is_lost_behind_a_column_that_is_left_out(pack, rows, line, cause):
    result = pack("in.csv", f"x,y,z,note\n{rows}", "--columns", "x..z")
    assert_fails(result, "E9004", f"in.csv:{line}: ", cause)


def test_between_commas_a_point_starts_a_fraction_unless_a_number_has_two(pack):
    assert packed(pack("in.csv", "1.250,2", type="ℝ[2]")).endswith(struct.pack("<2d", 1.25, 2))
    result = pack("in.csv", "1.250,2.000.000", type="ℝ[2]")
    assert packed(result).endswith(struct.pack("<2d", 1250, 2e6))


@pytest.mark.parametrize("table", ["x\n1,5\n", 'y,x\n7,"1,5"\n'])
def test_one_named_column_of_decimal_commas(pack, table):
    result = pack("in.csv", table, "--columns", "x", "--decimal", "comma", type="ℝ[]")
    assert packed(result) == container("ℝ[]", 1, struct.pack("<d", 1.5))


@pytest.mark.parametrize(
    ("rows", "totals"),
    [
        ("a,1,2 b,1,2 Total,2,4", [2]),
        ("a,1,2 Total,1,2", [1]),
        ("合計,9,7.5 a,1,2 b,3,5 c,5,0.5", [0]),
        ("a,33.3,1 b,33.3,5 c,33.3,2 All,100,8", [3]),
        ("a,1,2 b,4,3 c,2,8 Ø,2.33,4.33", [3]),
        ("a,1,2 b,4,3 c,2,8 Σ,7,13 Ø,2.33,4.33", [3, 4]),
        ("a,1,2 A,1,2 b,3,4 c,5,1 B,8,5 All,9,7", [1, 4, 5]),
        ("a,1,2 b,3,5 A,4,7 c,5,1", [2]),
        ("a,33,12 b,33,7 c,33,20 Total,100,38", [3]),
        ("a,1.2,0.4 b,2.1,0.7 c,0.6,1.3 Total,4.0,2.3", [3]),
        ("a,1200,300 b,4500,800 c,700,900 Total,6300,2100", [3]),
        ("a,21,40 b,35,17 A,57,56 c,5,1", [2]),
        ("a,1,2 b,4,3 c,2,8 Ø,2.3,4.3", [3]),
        ("a,1.5,2 b,3,4.5 c,2,2.5 Gesamt,6.5,3", [3]),
    ],
)
def test_totals_are_known_by_their_values(pack, rows, totals):
    table, flags = "\n".join(["name,x,y", *rows.split()]), ["--columns", "x,y"]
    result = pack("in.csv", table, *flags, type="ℝ[2]")
    assert_fails(result, "E9004", f"in.csv:{totals[0] + 2}: ", "--totals skip")
    samples = np.delete(np.array([row.split(",")[1:] for row in rows.split()], float), totals, 0)
    result = pack("in.csv", table, *flags, "--totals", "skip", type="ℝ[2]")
    assert packed(result) == container("ℝ[2]", len(samples), samples.tobytes())


@pytest.mark.parametrize(
    "rows",
    ["0,0,0 0,1,1 1,0,1 1,1,0", "1,2 2,4 3,6", "1,2,3 4,5,6", "x,y 0,1 1,3 2,5", "5,5 5,5 5,5"],
)
def test_plain_tables_raise_no_doubt(pack, rows):
    samples = np.array([row.split(",") for row in rows.split() if row != "x,y"], float)
    ty = f"ℝ[{samples.shape[1]}]"
    result = pack("in.csv", rows.replace(" ", "\n"), type=ty)
    assert packed(result) == container(ty, len(samples), samples.tobytes())


@pytest.mark.parametrize("table", ["", "x,y,z\n", "x,y,z\n,,\n", "\n\n", "yes,no,no"])
def test_a_table_without_samples_is_refused(pack, table):
    assert_fails(pack("in.csv", table), "E9003", "no samples")


def test_a_separator_can_be_stated(pack):
    result = pack("in.csv", "1 000\n2 500\n", "--separator", "semicolon", type="ℝ[]")
    assert packed(result) == container("ℝ[]", 2, struct.pack("<2d", 1000, 2500))


def test_units_are_skipped_below_chosen_columns(pack):
    table = "x,y,z\nm,s,-\n1.5,-2000.25,2\n0.125,4,0\n"
    assert_fails(pack("in.csv", table, "--columns", "x..z"), "E9004", "--skip-rows 2")
    assert packed(pack("in.csv", table, "--columns", "x..z", "--skip-rows", 2)) == PACKED


@pytest.mark.parametrize(
    ("table", "line", "cause"),
    [
        ("name,x,y\na,1,2\nTotal,1,2\n# the end", 3, "sum up"),
        ("name,x,y\na,yes,no\nb,1,2", 2, "`a`"),
        ("id,x,y\n1,1,2\n# 2,9,9\n3,4,5", 3, "may be a comment"),
        ("id,x,y\n# 1,1,2\n2,9,9", 2, "may be a comment"),
        ("x y z\n1 2 3\n  5 6", 3, "has 2 cells"),
        ("# x y z\n1 2 3\n4 5 6", 2, "no columns named `x`"),
    ],
)
def test_a_doubtful_row_does_not_pass_by_its_chosen_columns(pack, table, line, cause):
    result = pack("in.csv", table, "--columns", "x,y", type="ℝ[2]")
    assert_fails(result, "E9004", f"in.csv:{line}: ", cause)


def test_labels_that_only_look_like_comments_or_totals(pack):
    for table in ("id,x\n# 1,1\n# 2,2", "grade,x\naverage,1\ngood,2", "id , x\n-- , 1\nb , 2"):
        result = pack("in.csv", table, "--columns", "x", type="ℝ[]")
        assert packed(result) == container("ℝ[]", 2, struct.pack("<2d", 1, 2))


def test_a_padded_cell_with_no_value_starts_no_comment(pack):
    assert_fails(pack("in.csv", "1 , 2\n-- , 3\n4 , 5", type="ℝ[2]"), "E9004", "in.csv:2: ", "`--`")


def test_truth_values_are_reals_too_and_a_shortened_number_is_no_index(pack):
    assert packed(pack("in.csv", "True,FALSE", type="ℝ[2]")).endswith(struct.pack("<2d", 1, 0))
    assert packed(pack("in.csv", "1.20e+02", type="idx[200][]")).endswith(bytes([120]))
    assert_fails(pack("in.csv", "1.23457E+11", type=f"idx[{2**40}][]"), "E9004", "natural")


def test_a_table_in_a_text_file_is_pointed_to_its_extension(pack):
    assert_fails(pack("in.txt", "x\ty\tz\n1\t2\t0"), "E9004", "in.txt:1: ", ".tsv")
    assert_fails(pack("in.txt", "1 2 0".encode("utf-16-le")), "E9004", "byte-order mark")


def test_flags_that_cannot_apply_are_refused(pack):
    assert_fails(pack("in.csv", "", "--columns", "x,y,z", "--index", "skip"), None, "--index")
    assert_fails(pack("in.txt", "1 2 0", "--skip-rows", 0), None, ".csv")


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.npz", saved(np.savez, x=REALS, label=LABELS)),
        ("in.npz", saved(np.savez_compressed, REALS.astype(">f4"), LABELS[:, None] * 1.0)),
        ("in.npy", saved(np.save, np.asfortranarray(np.column_stack([REALS, LABELS])))),
    ],
    ids=["named", "compressed", "matrix"],
)
def test_numpy_files(pack, name, content):
    assert packed(pack(name, content)) == PACKED


@pytest.mark.parametrize(
    ("arrays", "code", "cause"),
    [
        ((LABELS, REALS), "E9005", "shape"),
        ((REALS, LABELS[:1]), "E9005", "arr_1 has 1"),
        ((REALS, LABELS, LABELS), "E9005", "3 arrays"),
        ((REALS,), "E9005", "[samples, 3]"),
        ((REALS * np.array([[1], [np.nan]]), LABELS), "E9004", "sample 1 has nan"),
        ((REALS, LABELS - 1), "E9004", "sample 1 has -1"),
        ((REALS, LABELS + 0.5), "E9004", "sample 0 has 2.5"),
        ((REALS + 0j, LABELS), "E9004", "complex"),
        ((REALS.astype(object), LABELS), "E9002", "object array"),
    ],
)
def test_arrays_that_do_not_fit(pack, arrays, code, cause):
    assert_fails(pack("in.npz", saved(np.savez, *arrays)), code, cause)


def test_a_file_of_another_kind_is_named(pack):
    assert_fails(pack("in.txt", saved(np.save, REALS)), "E9004", ".npy file")
    assert_fails(pack("in.npy", "1 2 0"), "E9002", "not an .npy file")


def test_arrays_are_picked_by_name(pack):
    archive = saved(np.savez, y=LABELS, other=REALS * 2, x=REALS)
    assert_fails(pack("in.npz", archive), "E9005", "--columns")
    assert packed(pack("in.npz", archive, "--columns", "x,y")) == PACKED
    assert_fails(pack("in.npz", archive, "--columns", "x,z"), "E9005", "`z`", "y, other, x")
    assert_fails(pack("in.npy", saved(np.save, REALS), "--columns", "x"), None, ".npz")


def test_a_fault_in_a_later_block_has_its_own_number(pack, monkeypatch):
    monkeypatch.setattr(dataset, "BLOCK_BYTES", 16)
    result = pack("in.npy", saved(np.save, [0, 1, 2, 3, 4, np.inf]), type="ℝ[]")
    assert_fails(result, "E9004", "sample 5 has inf")


def test_arrays_saved_one_after_another_are_not_taken_for_the_first(pack):
    assert_fails(pack("in.npy", saved(np.save, REALS) * 2, type="ℝ[2]"), "E9002", "after its array")


def test_a_type_that_utf_8_cannot_hold(pack):
    assert_fails(pack("in.txt", "1", type="ℝ[] -- \udcff"), "E9001")
