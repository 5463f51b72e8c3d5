"""Envelopes, profiles and sweeps: as people save them, mixed up, from the future, and damaged."""

import json
import os
import random
import re
import shutil
from itertools import permutations
from pathlib import Path

import pytest

from presk.analysis.lab.tune.journal import journal_in
from presk.analysis.lab.tune.profile import read_profile
from presk.analysis.lab.tune.sweeps import read_sweeps
from presk.analysis.precision.envelope import read_envelope
from presk.backends.cpu.layout.plan_file import read_plan
from presk.diag import PreskError
from presk.lowering.realize.file import read_realization
from tests.support.capped import capped_python
from tests.support.fuzzing import examples
from tests.support.measurements import as_lines, sweep, write_all
from tests.support.mutations import altered_bytes, altered_value

SUMMARY, LINES = "day/sweep.json", "day/matmul__2.jsonl"
SIZES = "m.psk --entry matmul --dim M=4 --dim K=8 --dim N=8"
DAYS = ["rank day day", "reprice m.psk --entry matmul --day day --profile p.json --out out"]
COMMANDS = {
    "env.json": [
        "check m.psk --precision env.json --realize f32 --model all --sites 2",
        "solve m.psk --precision env.json --sites 2",
        f"calibrate --precision {SIZES} --reference f64 --compare env.json",
    ],
    "p.json": [
        "refit p.json --recost m.psk --out out",
        f"plan {SIZES} --realize f32 --threads 1 --space small --profile p.json --cost",
        "solve m.psk --precision env.json --profile p.json",
    ],
    SUMMARY: DAYS,
    LINES: DAYS,
}
READERS = {
    "env.json": read_envelope,
    "p.json": read_profile,
    SUMMARY: lambda path: read_sweeps("day"),
    LINES: lambda path: read_sweeps("day"),
    "r.json": lambda path: read_realization(f"@{path}"),
    "plan.json": read_plan,
}
TITLES = {
    "env.json": "an envelope",
    "p.json": "a machine profile",
    SUMMARY: "the summary of a sweep",
    "r.json": "a realization",
    "plan.json": "a plan",
}
WORDS = [
    *("f64", "bf16", "int8", "exact", "step", "training", "recompute", "matmul/%1", "@p.json"),
    *("day", "m.psk", "M=0", "M", "packed", "row-wise", "sum", "tile=0x0", "form=packed"),
    *(4, 16, 64, 1e-15, 1e-300, 1e12, 10**30, {"depth": 2, "workers": 0}, [0, 0], [4, 16]),
]


@pytest.fixture(autouse=True)
def files(cli):
    write_all()
    Path("r.json").write_text('{"default": "f32"}')
    Path("plan.json").write_text('{"realization": "f32", "layout": {}}')


def run(cli, command):
    """The result, with the times that the command itself took left out of its report."""
    shutil.rmtree("out", ignore_errors=True)
    Path("out").unlink(missing_ok=True)
    result = cli(*command.split())
    return result, re.sub(r"[\d.]+ s\b", "", result.stdout)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_as_an_editor_saves_it_means_the_same(cli, name):
    text, expected = Path(name).read_text(), [run(cli, x)[1] for x in COMMANDS[name][:2]]
    assert all(expected)
    for data in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.strip().encode("utf-16"),
        f"\n{text}".replace("\n", "\n \t\n").replace('": ', '":\N{NO-BREAK SPACE}').encode(),
    ):
        Path(name).write_bytes(data)
        assert [run(cli, x)[1] for x in COMMANDS[name][:2]] == expected


def test_one_kind_of_file_given_as_another_is_named():
    contents = {name: Path(name).read_bytes() for name in TITLES}
    for wanted, given in permutations(TITLES, 2):
        Path(wanted).write_bytes(contents[given])
        with pytest.raises(PreskError, match=f"{wanted} is {TITLES[given]}, not {TITLES[wanted]}"):
            READERS[wanted](wanted)


@pytest.mark.parametrize("name", TITLES)
def test_the_version_is_one_unless_stated_and_a_later_one_is_refused(name):
    members = json.loads(Path(name).read_text())
    assert members.pop("version", None) == (None if name in ("r.json", "plan.json") else 1)
    expected = READERS[name](name)
    for version in ({}, {"version": 1}):
        Path(name).write_text(json.dumps(members | version))
        assert READERS[name](name) == expected
    newest = 3 if name == "r.json" else 1
    later = newest + 1, f"version {newest + 1}, .* up to version {newest}"
    for version, words in (later, (True, "no whole"), (0, "from 1")):
        # A later format may have none of today's members.
        Path(name).write_text(json.dumps({"version": version}))
        with pytest.raises(PreskError, match=words):
            READERS[name](name)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_cut_at_any_length_is_refused(name):
    data = Path(name).read_bytes().rstrip()
    for length in reversed(range(len(data))):
        os.truncate(name, length)
        with pytest.raises(PreskError, match=f"{name}|day is damaged"):
            READERS[name](name)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_damaged_file_gives_a_result_or_a_diagnostic(cli, name):
    draws, data = random.Random(name), Path(name).read_bytes()
    value, write = (sweep()[1], as_lines) if name == LINES else (json.loads(data), json.dumps)
    codes = set()
    for number in range(examples(40)):
        altered = write(altered_value(draws, value, WORDS)).encode()
        Path(name).write_bytes(altered if number % 5 else altered_bytes(draws, data))
        result, report = run(cli, draws.choice(COMMANDS[name]))
        assert "Error" in result.stderr if result.exit_code else not re.search(r"\bnan\b", report)
        codes.add(result.exit_code)
    assert 0 in codes and codes - {0} and codes <= {0, 1, 2}


def test_a_log_cut_at_any_length_keeps_its_whole_lines():
    lines, folder = read_sweeps("day")[0].lines, Path("killed")
    with pytest.raises(KeyboardInterrupt), journal_in(folder, "id", fresh=False) as journal:
        journal.add(lines[:2], {"wall_seconds": 1.0})
        raise KeyboardInterrupt
    data = (folder / "unfinished.log").read_bytes()
    for length in range(len(data) + 1):
        (folder / "unfinished.log").write_bytes(data[:length])
        with journal_in(folder, "id", fresh=False) as journal:
            assert tuple(journal.lines) == lines[: max(data[:length].count(b"\n") - 1, 0)]


def test_what_other_programs_leave_in_a_day_is_passed_over():
    expected = read_sweeps("day")
    Path("day/._matmul__2.jsonl").write_bytes(b"\0\5\x16\7")
    Path("day/losses.jsonl").write_text('{"step": 1}\n')
    for folder in ("day/.ipynb_checkpoints", "day/a", "day/b"):
        Path(folder).mkdir()
    shutil.copy(LINES, "day/.ipynb_checkpoints")
    for link, target in (("a/b", "../b"), ("a/c", "../b"), ("b/a", "../a"), ("b/up", "../..")):
        Path("day", link).symlink_to(target)
    assert read_sweeps("day") == expected
    with journal_in(Path("day"), "id", fresh=True):
        assert Path("day/losses.jsonl").exists() and not Path(LINES).exists()


CHILD = """
import json, os, sys
from click.testing import CliRunner
from presk.cli.main import main

for name, command in json.load(sys.stdin):
    size = os.path.getsize(name)
    os.truncate(name, 256 * 2**20 + 1)
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    os.truncate(name, size)
    print(json.dumps([result.exit_code, result.stderr]))
"""


def test_one_byte_past_the_limit_of_json_is_refused_unread(tmp_path):
    cases = [(name, command) for name, commands in COMMANDS.items() for command in commands]
    done = capped_python("-c", CHILD, cwd=tmp_path, megabytes=384, input=json.dumps(cases))
    for (name, _), line in zip(cases, done.stdout.splitlines(), strict=True):
        code, message = json.loads(line)
        assert code == (2 if name == "env.json" else 1)
        assert f"{name} has 268435457 bytes" in message and "268435456" in message
