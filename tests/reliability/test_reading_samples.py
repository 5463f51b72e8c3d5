"""Corpora, vocabularies, tokens, sample text, tables and arrays give their values or a refusal."""

import csv
import io
import json
import random
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.support.containers import container
from tests.support.damage import altered, cuts, misfilled, outcome
from tests.support.fuzzing import examples

TYPE = "(Real[2],idx[300][])"
SAMPLE = np.dtype([("x", "<f8", 2), ("label", "<u2")])


def packed(rows):
    samples = np.array([(row[:2], row[2]) for row in rows], SAMPLE)
    return container(TYPE, len(rows), samples.tobytes())


def pack(cli, name, data, flags=""):
    return outcome(cli, {name: data}, f"data pack --type {TYPE} {name} -o out {flags}")


def saved_as_text(draws, text):
    text = text.replace("\n", draws.choice(["\n", "\r\n", "\r"]))
    return text.encode(draws.choice(["utf-8", "utf-8-sig", "utf-16"]))


def lines_of(data):
    return re.split("\r\n|\r|\n", data.decode("utf-8-sig"))


def test_a_corpus_that_has_a_vocabulary_is_encoded_with_it(cli):
    text = "\ufeffaé\r\n😀\u00a0b".encode()
    for data in [*cuts(text), *altered(text, 50)]:
        if vocabulary := outcome(cli, {"in": data}, "data chars in -o out"):
            tokens = outcome(cli, {"vocab": vocabulary}, "data encode in --vocab vocab -o out")
            spelled = "".join(json.loads(vocabulary)[int(token)] for token in tokens.split())
            assert spelled == data.decode("utf-16" if data[:1] > b"\xfd" else "utf-8-sig")


def test_a_damaged_vocabulary(cli):
    entries = ["a", "é", "\n", "b"]
    text, command = json.dumps(entries).encode(), "data encode in --vocab vocab -o out"
    assert outcome(cli, {"in": "aé".encode(), "vocab": text}, command) == b"0 1"
    for data in [*cuts(text), *altered(text, 50), *misfilled(entries, 50)]:
        if tokens := outcome(cli, {"vocab": data}, command):
            found = json.loads(data.replace("\u00a0".encode(), b" "))
            assert [found[int(token)] for token in tokens.split()] == ["a", "é"]


def test_damaged_tokens(cli):
    text = b"1 20 +3\r\n\r\n4\t255 0\n"
    for data in [*cuts(text), *altered(text, 100)]:
        if windows := outcome(cli, {"in": data}, "data lm-windows --vocab 256 --seq 1 in -o out"):
            words = " ".join(lines_of(data)).split()
            assert all(re.fullmatch(r"\+?[0-9]+", word) for word in words)
            pairs = bytes(int(word) for i in range(1, len(words)) for word in words[i - 1 : i + 1])
            assert windows == container(
                "(idx[256][seq: 1], idx[256][seq: 1])", len(pairs) // 2, pairs
            )


def test_damaged_sample_text(cli):
    text = b"-- x y\n+1.5 -.25 7\r\n\n5. 1E-3\t299\n"
    for data in [*cuts(text), *altered(text, 150)]:
        if file := pack(cli, "in.txt", data):
            lines = (line.strip() for line in lines_of(data) if not line.strip().startswith("--"))
            rows = [line.replace("−", "-").split() for line in lines if line]
            assert all(re.fullmatch("[-+.eE0-9]+", word) for row in rows for word in row)
            assert file == packed([(float(x), float(y), int(label)) for x, y, label in rows])


def test_a_table_in_any_dialect_gives_its_values_or_asks_for_a_flag(cli):
    draws, asked = random.Random(0), 0
    for _ in range(trials := examples(200)):
        mark, group = draws.choice([(".", ""), (",", ""), (".", ","), (",", "."), (",", "\u202f")])
        digits, scale = draws.choice([0, 1, 2, 3, 5]), draws.choice([3, 900, 5e6])
        rows = [
            (*(round(draws.uniform(-scale, scale), digits) for _ in "xy"), draws.randrange(300))
            for _ in range(draws.randint(1, 4))
        ]
        spelling = str.maketrans({".": mark, ",": group})
        cells = [[*(f"{x:,.{digits}f}".translate(spelling) for x in r[:2]), r[2]] for r in rows]
        header, flags = draws.choice([[], [["x", "y, in m", "kind; 0 to 299"]]]), ""
        if draws.random() < 0.3:
            notes = ["a", "", 'say "b"', "c;d,e|f", "two\nlines", "1,5"]
            cells = [[draws.choice(notes), *row] for row in cells]
            header, flags = [["note", "x", "y", "z"]], "--columns x..z"
        for _ in range(draws.randrange(3)):
            flags += " --skip-empty"
            cells.insert(draws.randint(0, len(cells)), draws.choice([[], [""] * 3]))
        margin, title = [""] * draws.randrange(2), draws.choice([[], [["Größen"], []]])
        # Between commas, `1.234` is a fraction by convention.
        delimiters = ";\t|" if group == "." and not digits else ",;\t|"
        quoting = draws.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.writer(
            text := io.StringIO(),
            delimiter=draws.choice(delimiters),
            quoting=quoting,
            lineterminator="\n",
        )
        writer.writerows(margin + row for row in title + header + cells)
        data = saved_as_text(draws, text.getvalue())

        Path("in.csv").write_bytes(data)
        result = cli("data", "pack", "--type", TYPE, "in.csv", "-o", "out", *flags.split())
        if "--decimal point" in result.stderr:
            asked += 1
            pack(cli, "in.csv", data, f"{flags} --decimal {'point' if mark == '.' else 'comma'}")
        elif "--skip-rows" in result.stderr and rows[0] in [(n, n + 1, n + 2) for n in range(298)]:
            continue
        else:
            assert result.exit_code == 0, (text.getvalue(), result.stderr)
        assert Path("out").read_bytes() == packed(rows), text.getvalue()
    assert 0 < asked < trials / 4


@pytest.mark.parametrize("flags", ["", "--columns x..z"])
def test_a_damaged_table(cli, flags):
    text = b'Title\nx;y;z\n1,5;"-2.000,25";7\n;;\n0,125;4;299\n3;5;1\n'
    assert pack(cli, "in.csv", text, flags) == packed(
        [(1.5, -2000.25, 7), (0.125, 4, 299), (3, 5, 1)]
    )
    for data in [*cuts(text), *altered(text, 100)]:
        Path("in.csv").write_bytes(data)
        result = cli("data", "pack", "--type", TYPE, "in.csv", "-o", "out", *flags.split())
        assert result.exit_code == 0 or re.search(r"E9004|no samples|--columns", result.stderr)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_damaged_arrays_are_read_as_numpy_reads_them(cli, save):
    name = "in.npy" if save is np.save else "in.npz"
    save(name, np.array([[1, 2, 7], [3, 4, 255]], np.uint8))
    whole = Path(name).read_bytes()
    for data in cuts(whole)[::7]:
        assert pack(cli, name, data) is None
    for data in [whole, *altered(whole, 100)]:
        if file := pack(cli, name, data):
            with warnings.catch_warnings(action="ignore"):
                loaded = np.load(io.BytesIO(data))
                [matrix] = [loaded] if save is np.save else loaded.values()
            assert file == packed(matrix.tolist())
        assert file or data != whole


@pytest.mark.parametrize(
    "header",
    [
        "-" * 9000 + "1",
        "(" * 4000,
        "{'descr': ('<f8', (2,)), 'fortran_order': False, 'shape': (3,)}",
        "{'descr': 'V0', 'fortran_order': False, 'shape': (99999999999, 3)}",
        "{'descr': '<f8', 'fortran_order': False, 'shape': (True, 6)}",
        "{'descr': '<f8', 'fortran_order': False, 'shape': (-2, -3)}",
        "{'descr': [('a', '<f8')], 'fortran_order': False, 'shape': (2, 3)}",
    ],
    ids=range(7),
)
def test_a_strange_array_header(cli, header):
    data = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode()
    assert pack(cli, "in.npy", data) is None
    assert pack(cli, "in.npy", data + bytes(48)) is None
