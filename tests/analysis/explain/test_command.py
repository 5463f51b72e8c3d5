"""`presk explain`: its files, the commands that it quotes, and what it refuses."""

import hashlib
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest

import presk
from presk.analysis.explain.memory import call_memory
from presk.analysis.lab.tune.machine import machine_name
from tests.support.models import EXAMPLES, LINE_RUN

MSE = ["mlp.psk", "--entry", "mse", "--dim", "B=4", "--dim", "D=8"]
GRADIENT = ["mlp.psk", "--entry", "mse_grad", "--dim", "B=4", "--dim", "D=8"]
TITLES = [
    *("Summary", "The source", "Elaboration", "PSK-Core", "Differentiation"),
    *("The e-graph optimizer", "Precision", "Rounding groups", "The machine and the layout plan"),
    *("The kernels and the host", "Targets", "Measured", "Sites through every stage", "Memory"),
]
RATES = {"lambda": 1e-6, "spawn": 1e-6, "beta_l2": 5e10, "beta_l3": 2e10, "beta_mem": 1e10}
PROFILE = {
    "version": 1,
    "dtype": "f32",
    "machine": machine_name(),
    "kernels": [],
    "pi": 1e10,
    "beta": 1e10,
    "lambda": 1e-6,
    "spearman": {"counts": 1, "work": 1, "roofline": 1},
    "layout": RATES
    | {
        "pi": {
            f"f32+{x}+w1": rate for x, rate in [("lanes1", 1e9), ("lanes4", 9e9), ("packed", 1e9)]
        },
        "u": 0.05,
        "spearman": 1,
    },
}
PLAN = {"realization": "f32", "layout": {"Dense.apply/%3": {"tile": [2, 4], "lanes": 1}}}
FLAGS = {
    "plain": MSE,
    "solved": [*MSE, "--budget", "0.1", "--menu", "f32,bf16,int8", "--seed", "3", "--bits", "96"],
    "against f64": [
        *MSE,
        "--budget",
        "1e-3",
        "--no-exact",
        "--profile",
        "profile.json",
        "--threads=1",
    ],
    "rewritten": [*GRADIENT, "--opt", "--remat", "recompute", "--realize", "bf16"],
    "planned": [*GRADIENT, "--realize", "f32", "--profile", "profile.json", "--threads", "1"],
    "exported": [*MSE, "--plan", "@plan.json", "--target", "native,c,pytorch", "--no-exact"],
    "optimizer": ["line.psk", "--entry", "adamw.step", "--no-exact"],
    "objective": ["line.psk", "--entry", "loss", "--dim", "B=4", "--realize", "f32"],
}


@pytest.fixture
def explain(cli, tmp_path):
    shutil.copy(EXAMPLES / "mlp.psk", tmp_path)
    (tmp_path / "line.psk").write_text(LINE_RUN, "utf-8")
    (tmp_path / "profile.json").write_text(json.dumps(PROFILE))
    (tmp_path / "plan.json").write_text(json.dumps(PLAN))

    def run(*flags, out="doc"):
        result = cli("explain", *flags, "--format", "json", "--out", out)
        assert result.exit_code == 0, result.stderr
        return json.loads(Path(out, "explain.json").read_text("utf-8"))

    return run


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def sections(parent):
    for section in parent["sections"]:
        yield section
        yield from sections(section)


def stage(record, name):
    return next((x["elements"] for x in record["stages"] if x["stage"] == name), [])


@pytest.mark.parametrize("case", FLAGS)
def test_each_command_prints_what_is_quoted_and_writes_the_same_artifact(explain, cli, case):
    record = explain(*FLAGS[case])
    written, markdown = contents("doc"), Path("doc/explain.md").read_text("utf-8")
    assert re.findall(r"^## (\d+) (.*)", markdown, re.M) == [
        *zip(map(str, range(14)), TITLES, strict=True)
    ]
    for name, data in written.items():
        assert b"presk-explain-" not in data and os.getcwd().encode() not in data, name

    quotes = 0
    for section in sections(record["document"]):
        quoted = {x["command"]: x for x in section["blocks"] if x.get("command")}
        assert set(quoted) <= set(section["commands"])
        for command in section["commands"]:
            result = cli(*shlex.split(command.replace("$DOC", "./doc"))[1:])
            assert result.exit_code == 0, (command, result.stderr)
            if block := quoted.get(command):
                text = block.get("text") or written[block["path"]].decode()
                assert result.stdout.replace("./doc", "$DOC") == text, command
                assert (block.get("path") or text) in markdown
                quotes += 1
    assert quotes >= 7

    for name, data in contents("doc").items():
        undated = re.sub(rb'"measured": "[\d-]+"', b'"measured": ""', data)
        assert undated.replace(b"./doc", b"$DOC") == written[name], name


def test_two_processes_write_the_same_bytes(explain):
    flags = [*GRADIENT, "--realize", "f32", "--profile", "profile.json", "--target", "pytorch"]
    for seed in ("1", "2"):
        command = [sys.executable, "-m", "presk", "explain", *flags, "--threads=1", "--format=html"]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([*command, "--out", seed], env=environment, check=True, capture_output=True)
    assert contents("1") == contents("2")


def test_each_format_has_its_files_and_a_later_run_leaves_none_behind(explain, cli):
    for format, names in [
        ("html", {"explain.html", "explain.json", "network.svg"}),
        ("md", set()),
    ]:
        assert cli("explain", *MSE, "--no-exact", "--format", format, "--out", "doc").exit_code == 0
        Path("doc/mine.txt").write_text("kept")
        assert {*os.listdir("doc")} == names | {"explain.md", "artifacts", "listings", "mine.txt"}
    lines = Path("doc/artifacts/SHA256SUMS").read_text().splitlines()
    assert len(lines) == len(contents("doc")) - 2
    for digest, name in map(str.split, lines):
        assert hashlib.sha256(Path("doc/artifacts", name).read_bytes()).hexdigest() == digest


def test_a_plan_and_an_export_continue_the_trace(explain):
    record = explain(*FLAGS["exported"], "--site", "Dense.apply/%3")
    (layout,) = stage(record, "layout")
    assert layout["key"] == "Dense.apply/%3" and "tile=2x4" in layout["label"]
    source = Path("doc/artifacts/c/kernels.c").read_text("utf-8")
    assert stage(record, "c") and all(f"void {x['key']}(" in source for x in stage(record, "c"))
    (traced,) = record["document"]["sections"][12]["sections"]
    assert {"Source", "Types", "Layouts", "Kernels", "C"} <= {
        x[0] for x in traced["blocks"][0]["rows"]
    }


def test_the_rewritten_program_is_exported_as_c(explain):
    record = explain(*MSE, "--opt", "--target", "c")
    source = Path("doc/artifacts/c/kernels.c").read_text("utf-8")
    assert stage(record, "c") and all(f"void {x['key']}(" in source for x in stage(record, "c"))
    subprocess.run(["make", "-s", "check"], cwd="doc/artifacts/c", check=True, capture_output=True)


def test_a_solve_ranks_by_terms_alone_and_the_summary_counts_the_listed_groups(explain):
    # The sum has a bound, but no term: the gradient does not read it.
    slope = "fn slope(x : ℝ[3]) -> ℝ[3] = grad(λ p. sum(p * p * p) + real(1e9))(exp(x))"
    Path("slope.psk").write_text(slope, "utf-8")
    record = explain("slope.psk", "--entry", "slope", "--budget", "1e-2")
    terms = {x["key"]: x["facts"].get("term", 0) for x in stage(record, "precision")}
    largest = sorted(terms.values(), reverse=True)[:3]
    assert any(
        "term" not in x["facts"] and x["facts"].get("bound", 0) > largest[-1]
        for x in stage(record, "precision")
    )
    assert [terms[site] for site in record["traced"][:3]] == largest
    parts = record["document"]["sections"]
    (fused,) = (row[1] for row in parts[0]["blocks"][0]["rows"] if row[0] == "Rounding groups")
    assert f" {len(parts[7]['blocks'][1]['rows'])} element-wise groups" in fused
    assert fused.startswith(f"{len(stage(record, 'fusion'))} nests")


def test_measuring_times_each_step_beside_its_prediction(explain):
    flags = ["--realize", "f32", "--profile", "profile.json", "--threads", "1", "--measure"]
    record = explain(*MSE, *flags)
    assert all(x["facts"]["measured_us"] >= 0 for x in stage(record, "launch"))
    assert all(x["facts"]["predicted_us"] > 0 for x in stage(record, "layout"))
    overall, nests, _ = record["document"]["sections"][11]["blocks"]
    # One f32 rounding is 6e-8 relative, and the loss is near 1.
    assert 0 < float(overall["rows"][0][1].split()[0]) < 1e-5
    assert next(row for row in nests["rows"] if "Dense.apply/%3" in row[0])[-1].endswith("s")


def test_an_envelope_supplies_the_inputs(explain, cli):
    assert cli("calibrate", "--precision", *MSE, "--seed", "5", "--out", "e.json").exit_code == 0
    record = explain("mlp.psk", "--entry", "mse", "--envelope", "e.json", "--budget", "1e-3")
    magnitudes = json.loads(Path("e.json").read_text())["sites"]
    assert all(x["facts"]["magnitude"] == magnitudes[x["key"]] for x in stage(record, "precision"))
    assert record["precision"]["measured"] <= record["precision"]["budget"]
    refused = cli("explain", *MSE, "--envelope", "e.json", "--seed", "1", "--out", "other")
    assert refused.exit_code == 2 and "--seed 5" in refused.stderr


def test_weights_are_read_and_their_digest_is_stated(explain):
    program = presk.load("line.psk")
    program.write_params("Line", {"w": [[3.0], [-7.0]], "b": [0.0]}, "w.psk.d")
    record = explain(*FLAGS["objective"], "--weights", Path("w.psk.d").resolve())
    assert {x["key"]: x for x in stage(record, "precision")}["loss/%0.w"]["facts"]["magnitude"] == 7
    digest = hashlib.sha256(Path("w.psk.d").read_bytes()).hexdigest()
    assert f"| `w.psk.d` | `{digest}` |" in Path("doc/explain.md").read_text("utf-8")
    for step in record["memory"]["step"].values():
        assert sum(size for _, size in step["terms"]) == step["peak"]
        assert step["params"] == step["gradients"] == 3 * 4


def test_the_polynomials_count_what_the_compiler_counts_at_other_dimensions(explain):
    symbolic = explain(*GRADIENT, "--no-exact")["memory"]["symbolic"]
    dims = {"B": 96, "D": 3}
    pipeline = presk.load("mlp.psk").compile("mse_grad", dims).pipeline

    def value(poly):
        powers = (zip(symbolic["names"], exponents, strict=True) for exponents, _ in poly)
        terms = [math.prod(dims[name] ** n for name, n in each) for each in powers]
        return sum(Fraction(k) * term for (_, k), term in zip(poly, terms, strict=True))

    expected = call_memory(pipeline, dims)
    assert max(value(peak["poly"]) for peak in symbolic["peaks"]) == expected.peak
    assert value(symbolic["inputs"]) == expected.inputs


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--budget", "1e-3", "--realize", "f32"], 2, "--budget and --realize"),
        (["--plan", "@plan.json", "--realize", "f32"], 2, "--realize and --plan"),
        (["--opt", "--budget", "1e-3"], 2, "--opt renumbers"),
        (["--opt", "--profile", "profile.json"], 2, "--opt renumbers"),
        (["--opt", "--plan", "@plan.json"], 2, "--opt renumbers"),
        (["--opt", "--realize", "@sites.json"], 1, "E7002"),
        (["--menu", "f32"], 2, "needs that"),
        (["--budget", "0"], 2, "above 0"),
        (["--target", "cuda"], 2, "cuda"),
        (["--site", "mse/mis"], 1, "mse/miss"),
        (["--weights", "absent.psk.d"], 2, "absent.psk.d"),
        (["--envelope", "plan.json"], 2, "not an envelope"),
        (["--out", "mlp.psk/doc"], 2, "needs a folder"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(explain, cli, flags, code, message):
    Path("sites.json").write_text('{"default": "f64", "storage": {"mse/%5": "f32"}}')
    result = cli("explain", *MSE, "--out", "doc", *flags)
    assert (result.exit_code, message in result.stderr) == (code, True), result.stderr
    assert not Path("doc").exists()
