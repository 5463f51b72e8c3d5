"""`presk data chars`, `encode`, `lm-windows`, `info`, `diff` and `export`."""

import json
import math
import struct
from pathlib import Path

import numpy as np
import pytest

from presk.data import corpus, dataset
from presk.data.distance import distance
from tests.support.containers import PAIR, PAIR_V1, PAIR_V2, container
from tests.support.refusals import assert_fails


@pytest.fixture
def data(cli, monkeypatch):
    """Runs `presk data` on files given by name, with slices so short that every seam is met."""
    monkeypatch.setattr(corpus, "_SLICE", 3)
    monkeypatch.setattr(dataset, "BLOCK_BYTES", 16)

    def run(*args, **files):
        for name, content in files.items():
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("data", *args)

    return run


def test_the_known_vocabulary_and_tokens(data):
    result = data("chars", "text", "-o", "vocab", text="baca")
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr == "presk data: wrote vocab (3 characters over 4 of text)\n"
    assert Path("vocab").read_bytes() == b'["a","b","c"]'
    result = data("encode", "text", "--vocab", "vocab", "-o", "tokens")
    assert result.stderr == "presk data: wrote tokens (4 tokens over a vocabulary of 3)\n"
    assert Path("tokens").read_bytes() == b"1 0 2 0"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["\n", 'a\r\nθ\ufeff*/ """ \\ </script>\0\U0001f600\r\t%$_{#&\n'])
def test_a_corpus_loses_its_byte_order_mark_and_nothing_else(data, text, encoding):
    data("chars", "text", "-o", "vocab", text=text.encode(encoding))
    data("encode", "text", "--vocab", "vocab", "-o", "tokens")
    written = Path("vocab").read_bytes().decode()
    vocabulary = json.loads(written)
    assert vocabulary == sorted(set(text))
    assert ("θ" in written) == ("θ" in text)
    assert Path("tokens").read_text() == " ".join(str(vocabulary.index(char)) for char in text)


def test_a_repeated_entry_has_its_last_position(data):
    data("encode", "text", "--vocab", "vocab", "-o", "out", text="ab", vocab='["a", "b", "a"]')
    assert Path("out").read_text() == "2 1"


@pytest.mark.parametrize(
    ("text", "vocab", "cause"),
    [
        ("aaaa\naé", '["a", "\\n"]', "text:2: the vocabulary lacks `é` (U+00E9)"),
        ("a", "[]", "U+0061"),
        ("a", '["a", "bc"]', "entry 1"),
        ("a", '["a", ""]', "entry 1"),
        ("a", '["a", 1]', "array of strings"),
        ("a", '{"a": 0}', "array of strings"),
        ("a", '["a"', "not valid JSON"),
        (b"a\n\xe9", '["a"]', "line 2"),
    ],
)
def test_a_failed_encoding_leaves_the_old_file(data, text, vocab, cause):
    result = data(
        "encode", "text", "--vocab", "vocab", "-o", "out", text=text, vocab=vocab, out="0"
    )
    assert_fails(result, "E9004", cause)
    assert Path("out").read_text() == "0"


@pytest.mark.parametrize(
    "command",
    [
        "chars none",
        "encode none --vocab none",
        "pack --type ℝ[] none",
        "pack --type ℝ[] none.csv",
        "pack --type ℝ[] none.npy",
        "lm-windows --vocab 2 --seq 1 .",
    ],
)
def test_an_unreadable_input_is_a_usage_error(data, command):
    assert_fails(data(*command.split(), "-o", "out"), None, "cannot read")


@pytest.mark.parametrize("stride", [None, 1, 2, 5, 2**70])
@pytest.mark.parametrize("n", [4, 6, 7, 11])
def test_windows(data, n, stride):
    tokens = [290 - 7 * i for i in range(n)]
    flags = ["--vocab", 300, "--seq", 3, *(["--stride", stride] if stride else [])]
    result = data("lm-windows", *flags, "in", "-o", "out", **{"in": " ".join(map(str, tokens))})
    starts = [start for start in range(0, n, stride or 3) if start + 3 < n]
    samples = [tokens[s : s + 3] + tokens[s + 1 : s + 4] for s in starts]
    ty = "(idx[300][seq: 3], idx[300][seq: 3])"
    assert Path("out").read_bytes() == container(
        ty, len(starts), np.array(samples, "<u2").tobytes()
    )
    report = f"({len(starts)} windows of type {ty} from {n} tokens)"
    assert result.stderr == f"presk data: wrote out {report}\n"


def test_tokens_may_have_any_white_space(data):
    text = "\ufeff 1\t2\r\n\r\n         +3\u00a004 \n"
    data("lm-windows", "--vocab", 5, "--seq", 3, "tokens", "-o", "out", tokens=text)
    assert Path("out").read_bytes().endswith(bytes([1, 2, 3, 2, 3, 4]))


@pytest.mark.parametrize(
    ("flags", "tokens", "cause"),
    [
        ("--vocab 5 --seq 9", "1 2\n3 4\n5", "tokens:3: the index `5` is not below 5"),
        (f"--vocab {2**64} --seq 1", f"1 {2**64 + 1}", "is not below"),
        ("--vocab 5 --seq 1", "1 -1", "`-1`"),
        ("--vocab 5 --seq 1", "1 2.0", "`2.0`"),
        ("--vocab 5 --seq 1", "1,2", "`1,2`"),
        ("--vocab 5 --seq 1", "1 ٢", "U+0662"),
        ("--vocab 5 --seq 0", "1 2", "--seq"),
        ("--vocab 5 --seq 1 --stride 0", "1 2", "--stride"),
        ("--vocab 0 --seq 1", "0 0", "--vocab"),
    ],
)
def test_bad_tokens_and_sizes(data, flags, tokens, cause):
    result = data("lm-windows", *flags.split(), "tokens", "-o", "out", tokens=tokens)
    assert_fails(result, "E9004", cause)


def test_the_known_summary(data):
    lines = [f"type    {PAIR}", "count   1", "version 2", "leaves  1 × f64, 1 × bf16"]
    lines += ["sample  6 bytes, 2 leaves", "[0] ([7, 258], -1.5)"]
    assert data("info", "file", file=PAIR_V2).stdout.splitlines() == lines
    lines[2:5] = ["version 1", "sample  12 bytes, 2 leaves"]
    assert data("info", "file", file=PAIR_V1).stdout.splitlines() == lines


def test_a_summary_has_plain_decimals_and_a_few_samples(data):
    file = container("ℝ[]", 5, struct.pack("<5d", 1e21, 1e-7, 3, 0.1, -math.inf))
    shown = ["[0] 1000000000000000000000", "[1] 0.0000001", "[2] 3", "[3] 0.1", "[4] -inf"]
    assert data("info", "file", file=file).stdout.splitlines()[4:] == shown[:3]
    assert data("info", "file", "--samples", 9).stdout.splitlines()[4:] == shown
    assert data("info", "file", "--samples", 0).stdout.splitlines()[4:] == []


def test_a_summary_of_weights_needs_no_program(data):
    result = data("info", "file", file=container("params M", 1, bytes(16), codes=[1, 1, 0]))
    assert result.exit_code == 0
    assert result.stdout.splitlines()[3] == "leaves  2 × f32, 1 × f64"
    assert result.stdout.endswith("the layout needs the program\n")


def test_a_missing_data_file(data):
    assert_fails(data("info", "none"), "E9002")


def doubles(*values):
    return struct.pack(f"<{len(values)}d", *values)


def test_the_known_distance(data):
    ty = "(idx[9][], ℝ[])"
    a = container(ty, 2, b"\1" + doubles(3) + b"\2" + doubles(4))
    b = container(ty, 2, struct.pack("<BfBf", 7, 3.25, 8, 4), codes=[0, 1])
    line = "‖a − b‖₂ 2.500000e-1   ‖a‖₂ 5.000000e0   relative 5.000000e-2   over 2 reals"
    assert data("diff", "a", "b", a=a, b=b).stdout == f"presk data: {line}\n"
    a = container("params M", 1, doubles(3, 4))
    b = container("params M", 1, struct.pack("<2f", 3.25, 4), codes=[1, 1])
    assert data("diff", "a", "b", a=a, b=b).stdout == f"presk data: {line}\n"


def test_a_distance_is_summed_in_file_order(data):
    values = np.random.default_rng(0).normal(size=300).tolist()
    Path("a").write_bytes(container("(ℝ[49], ℝ[1], ℝ[50])", 3, doubles(*values)))
    total = 0.0
    for value in values:
        total += value * value
    assert distance("a", "a").norm == math.sqrt(total)


@pytest.mark.parametrize(
    ("a", "b", "shown"),
    [(0, 0, "relative 0.000000e0"), (0, 1, "relative 4.494233e307"), (math.nan, 1, "relative nan")],
)
def test_any_distance_is_a_success(data, a, b, shown):
    files = {name: container("ℝ[]", 1, doubles(x)) for name, x in (("a", a), ("b", b))}
    result = data("diff", "a", "b", **files)
    assert result.exit_code == 0
    assert shown in result.stdout


@pytest.mark.parametrize(
    ("a", "b", "code", "cause"),
    [
        (("ℝ[1]", 0), ("ℝ[ 1]", 0), "E9005", "types"),
        (("ℝ[]", 0), ("ℝ[]", 1, bytes(8)), "E9005", "counts"),
        (("params M", 1, bytes(8)), ("params M", 1, bytes(16)), "E9005", "numbers of reals"),
        (("params M", 1, bytes(8)), ("params M", 1, bytes(6), [1, 2]), "E9005", "mixes"),
        (("params M", 1, bytes(8)), ("params M", 1, bytes(9)), "E9003", "inside an element"),
    ],
)
def test_unlike_files_have_no_distance(data, a, b, code, cause):
    assert_fails(data("diff", "a", "b", a=container(*a), b=container(*b)), code, cause)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_samples_as_json(data, count):
    ty = "(ℝ[2, 2], (idx[9][], ℝ[0]), bool[1])"
    reals = doubles(0.1, math.inf, -math.inf, math.nan)
    file = container(ty, count, b"".join(reals + bytes([i, 1]) for i in range(count)))
    assert data("export", "file", "-o", "out", file=file).stderr == "presk data: wrote out\n"
    samples = [[[[0.1, "inf"], ["-inf", "nan"]], [i, []], [1]] for i in range(count)]
    expected = {"count": count, "samples": samples, "type": ty}
    assert (
        Path("out").read_text("utf-8") == json.dumps(expected, indent=2, ensure_ascii=False) + "\n"
    )


def test_exported_reals_read_back_exactly(data):
    values = [5e-324, 1 / 3, 1e23, -0.0, 1.7976931348623157e308]
    data("export", "file", "-o", "out", file=container("ℝ[]", 5, doubles(*values)))
    assert doubles(*json.loads(Path("out").read_bytes())["samples"]) == doubles(*values)


def test_weights_are_not_exported_as_json(data):
    assert_fails(data("export", "file", "-o", "out", file=container("params M", 1)), "E9001")
    assert_fails(data("export", "file", "-o", "out.safetensors"), None, "--program")
    assert_fails(data("export", "file", "--map", "m", "-o", "out"), None, "--program")
