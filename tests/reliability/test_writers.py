"""A file is whole or absent, whichever write, sync or rename fails or is the process's last."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner

import presk
import workbench as wb
from presk.analysis.lab.tune.sweeps import read_sweeps
from presk.api.model_folders import UNFINISHED
from presk.backends.cpu import cache, toolchain
from presk.cli.main import main
from presk.interop.export.directory import write_export
from tests.support import onnx_models
from tests.support.checkpoints import write_gpt2
from tests.support.compressed import COMPRESS, write_compressible
from tests.support.faults import FAULTS, OUT, Disk, Writer, contents, litter, try_every_fault
from tests.support.models import DROPPING, write_program

ROOT = Path(__file__).parents[2]
FROZEN = ROOT / "tests" / "compatibility" / "files"
SMALL = """
dim B
const N = 2
module Net {
  param w : ℝ[N, N]  init = normal(std = 0.5)
  fn apply(x : ℝ[batch: B, N]) -> ℝ[batch: B, N] = x · w
}
fn f(θ : params Net, x : ℝ[batch: B, N]) -> ℝ[batch: B, N] = Net.apply(θ, x)
"""
PRODUCT = "gemm.psk --entry matmul --dim M=4 --dim K=8 --realize f32 --threads 1"
CALL = "small.psk --entry f --dim B=2"


def command(*lines):
    """`{}` is 2 in the old run and 3 in the new, or else each run has a line of its own."""

    def write(version):
        words = lines[version % len(lines)].replace("{}", str(2 + version)).split()
        result = CliRunner().invoke(main, words, catch_exceptions=False, prog_name="presk")
        return result.exit_code, result.stderr

    return write


def checkpoints():
    """One that has been moved aside stands for itself until another takes its place."""
    files = contents()
    kept = {name: data for name, data in files.items() if "/earlier-" not in name}
    for name in (x for x in files if "/earlier-1/" in x):
        state = name[:-1] + "s"
        old_state, place = files.get(state), state.replace("earlier-1/", "")
        if old_state is None or files.get(place, old_state) == old_state:
            kept.setdefault(name.replace("earlier-1/", ""), files[name])
    return kept


def call(function):
    def write(version):
        try:
            function(2 + version)
        except presk.PreskError as error:
            return 1, str(error)
        except KeyboardInterrupt:
            return 130, ""
        return 0, ""

    return write


def saved(make, save):
    """What is saved is made once, since only saving it is on trial."""
    views = {}
    return call(lambda n: save(views.get(n) or views.setdefault(n, make(n))))


def exported(line):
    def files(n):
        with mock.patch("presk.api.exporting.write_export") as write:
            assert command(f"export {line} -o out")(n - 2)[0] == 0
        return write.call_args.args[1]

    return saved(files, lambda files: write_export(OUT, files))


def small(n):
    return presk.load("small.psk", {"N": n})


def network(n):
    return wb.network(small(n).compile("f", {"B": 2}, backend="kernel"))


def explanation(n):
    return wb.explain(small(n).compile("f", {"B": 2}, backend="kernel"))


def undated():
    return {name: re.sub(rb"\d{4}-\d\d-\d\d", b"", x) for name, x in contents().items()}


def timed_kernels():
    return {x: [k["work"] for k in json.loads(text)["kernels"]] for x, text in contents().items()}


def repriced():
    return {name: re.sub(rb'seconds": ?[-+.e\d]+', b"", x) for name, x in contents().items()}


def swept():
    """An unfinished sweep is refused, so it counts as absent."""
    try:
        (found,) = read_sweeps(OUT)
    except presk.PreskError as error:
        assert re.search("is unfinished|holds no sweep|is not a folder", str(error))
        return {}
    return {"sweep": (found.sweep.config, [line.key for line in found.lines])}


def finished():
    """The saved work of a compression is no part of its model."""
    return {name: data for name, data in contents().items() if UNFINISHED not in Path(name).parts}


def tiny_export(n):
    files = {
        "a.c": f"{n}",
        f"only/{n}.c": "",
        "run.sh": f"#!/bin/sh\n{n}",
        "copy": Path(f"{n}.txt"),
    }
    weights = {
        "deep/w.psk.d": lambda path: small(n).write_params("Net", small(n).init("Net"), path)
    }
    write_export(OUT, files | weights)


def examples(version):
    if version:
        return command("examples out --force")(version)
    result = command("examples out")(version)
    for path in OUT.iterdir():
        path.write_text("edited")
    return result


def laid_out(version):
    if version:
        return command("fmt out")(version)
    OUT.mkdir()
    (OUT / "a.psk").write_text("dim  A")
    return 0, ""


def grammar(version):
    result = command("lsp --grammar out")(version)
    for path in () if version else OUT.iterdir():
        path.write_text(path.read_text("utf-8") + " ", "utf-8")
    return result


def save_pretrained(n):
    with pytest.warns(UserWarning, match="no tokenizer"):
        params = presk.pretrained(f"gpt{n}").params
    presk.save_pretrained(f"gpt{n}", params, OUT)


WRITERS = {
    "data chars": Writer(command("data chars {}.txt -o out/v.json")),
    "data encode": Writer(command("data encode {}.txt --vocab v.json -o out/t.txt")),
    "data lm-windows": Writer(command("data lm-windows {}.txt --vocab 9 --seq 2 -o out/w.psk.d")),
    "data pack": Writer(command("data pack {}.txt --type ℝ[4] -o out/x.psk.d")),
    "data import": Writer(
        command("data import {}.npz --program small.psk --model Net --const N={} -o out/w.psk.d")
    ),
    "data export json": Writer(command("data export x{}.psk.d -o out/x.json")),
    "data export safetensors": Writer(
        command(
            "data export w{}.psk.d --program small.psk --model Net --const N={} "
            "-o out/w.safetensors"
        )
    ),
    "write_params": Writer(
        call(lambda n: small(n).write_params("Net", small(n).init("Net"), "out/w.psk.d"))
    ),
    "Trainer.save": Writer(
        saved(
            lambda n: presk.load("model.psk").trainer(2, seed=n, backend="kernel"),
            lambda trainer: trainer.save("out/at"),
        )
    ),
    "train": Writer(
        command("train model.psk --steps 2 --seed {} --backend kernel --ckpt out"),
        checkpoints,
        group=lambda name: name.removesuffix(".d").removesuffix(".s"),
        faults=("error", "full", "kill"),
        points=4,
    ),
    "calibrate": Writer(
        command(f"calibrate --precision {CALL} --seed {{}} --out out/e.json"), undated
    ),
    "solve": Writer(
        command(
            *(
                f"solve small.psk --precision e.json --budget {x} --out out/r.json"
                for x in (1e-9, 1)
            )
        )
    ),
    "plan": Writer(
        command(f"plan {PRODUCT} --dim N=8 --space small --profile p{{}}.json --out out/plan.json")
    ),
    "refit": Writer(
        command(*(f"refit p2.json --combine {x} --out out/p.json" for x in ("max", "sum"))),
        points=1,
    ),
    "bench --calibrate": Writer(
        command(f"bench {PRODUCT} --dim N={{}} --repeat 1 --calibrate out/p.json"),
        timed_kernels,
        points=1,
    ),
    "autotune": Writer(
        command(
            f"autotune {PRODUCT} --dim N={{}} --space small --random 1 --repeat 0 "
            "--out out/a --fresh"
        ),
        swept,
        lossy=True,
        points=4,
    ),
    "reprice": Writer(
        command("reprice gemm.psk --entry matmul --day day --profile p{}.json --out out"), repriced
    ),
    "rank": Writer(command(*(f"rank {x} {x} --out out/rank.md" for x in ("day", "cheaper")))),
    "write_export": Writer(call(tiny_export)),
    "export c": Writer(command(f"export {CALL} --const N={{}} --target c -o out"), points=1),
    "export c, its files": Writer(exported(f"{CALL} --const N={{}} --target c"), points=6),
    "export scop": Writer(exported(f"{CALL} --const N={{}} --target c --mode scop"), points=6),
    "export trainer": Writer(exported("model.psk --target c --train --seed {}"), points=6),
    "export pytorch": Writer(exported("small.psk --target pytorch --const N={}"), points=6),
    "export gguf": Writer(command("export worded{} --target gguf -o out/m.gguf"), points=12),
    "explain": Writer(command(f"explain {CALL} --const N={{}} --no-exact -o out"), points=2),
    "examples": Writer(examples, points=10),
    "fmt": Writer(laid_out),
    "lsp --grammar": Writer(grammar, points=4),
    "pull": Writer(command("pull gpt{} -o out --force"), points=8),
    "compress": Writer(command(f"{COMPRESS} --bits {{}} --force -o out"), finished, points=8),
    "import": Writer(command("import {}.onnx -o out --force --no-check"), points=4),
    "save_pretrained": Writer(call(save_pretrained), points=4),
    "View.save": Writer(saved(network, lambda view: view.save("out/view.csv"))),
    "network.save": Writer(saved(network, lambda view: view.save("out/view.svg"))),
    "explain.save": Writer(saved(explanation, lambda view: view.save("out/view.html"))),
    "report": Writer(call(lambda n: wb.report("out/report.html", f"{n}"))),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_program(folder, DROPPING)
        Path("small.psk").write_text(SMALL, "utf-8")
        write_compressible()
        Path("v.json").write_text(json.dumps(list(" 0123")))
        for name in ("gemm.psk", "day"):
            Path(name).symlink_to(FROZEN / name)
        profile = json.loads((FROZEN / "profile.json").read_text())
        for n in (2, 3):
            Path(f"{n}.txt").write_text(f"0 1 {n} {n}")
            np.savez(f"{n}.npz", w=np.eye(n))
            small(n).write_params("Net", {"w": np.eye(n)}, f"w{n}.psk.d")
            profile["layout"]["u"] = n / 10
            Path(f"p{n}.json").write_text(json.dumps(profile))
            write_gpt2(Path(f"gpt{n}"), n)
            write_gpt2(Path(f"worded{n}"), n, has_tokenizer=True)
            graph = f"g (float[{n}] x) => (y) {{ y = Mul(x, w) }}"
            onnx_models.saved(f"{n}.onnx", graph, weights={"w": (n,)})
            assert command("data pack {}.txt --type ℝ[4] -o x{}.psk.d")(n - 2)[0] == 0
        for line in (
            f"calibrate --precision {CALL} --out e.json",
            "reprice gemm.psk --entry matmul --day day --profile p3.json --out cheaper",
        ):
            status, message = command(line)(0)
            assert status == 0, message
    return folder


@pytest.fixture
def among_inputs(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in inputs.iterdir():
        Path(path.name).symlink_to(path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_fault_leaves_the_old_files_or_the_new(among_inputs, name):
    try_every_fault(WRITERS[name], over_old=True)


@pytest.mark.parametrize("name", ["data pack", "Trainer.save", "write_export"])
def test_a_fault_in_a_first_run_leaves_nothing_or_the_new_files(among_inputs, name):
    try_every_fault(WRITERS[name], over_old=False)


def test_files_are_replaced_together_where_there_are_no_hard_links(among_inputs, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    writer = Writer(WRITERS["Trainer.save"].write, faults=("error", "interrupt"))
    try_every_fault(writer, over_old=True)


def in_place(n):
    OUT.mkdir(exist_ok=True)
    (OUT / "a").write_text(f"{n}" * 8)
    tiny = small(n)
    tiny.write_params("Net", tiny.init("Net"), "elsewhere.psk.d")


def one_by_one(n):
    for name in "ab":
        small(n).write_params("Net", small(n).init("Net"), OUT / name)


def unsynced(n):
    OUT.mkdir(exist_ok=True)
    Path("a").write_text(f"{n}")
    os.replace("a", OUT / "a")


@pytest.mark.parametrize("careless", [in_place, one_by_one, unsynced])
def test_a_careless_writer_is_caught(among_inputs, careless):
    with pytest.raises(AssertionError):
        try_every_fault(Writer(call(careless), faults=("kill",)), over_old=True)


def test_every_command_with_an_output_flag_has_a_row():
    from tests.compatibility.surface import commands

    writing = {
        name
        for name, each in commands()
        if any({"--out", "--output", "--ckpt"} & {*flag.opts} for flag in each.params)
    }
    assert len(writing) > 10
    assert [x for x in writing if not any(f"{row} ".startswith(f"{x} ") for row in WRITERS)] == []


def test_a_fault_in_the_kernel_cache_is_only_a_miss(tmp_path, monkeypatch):
    """The compiler runs once, and its module then stands for each later build."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRESK_CACHE", str(OUT.absolute()))
    real, built = toolchain.Toolchain.build, tmp_path / "module"

    def build(tools, source, *rest):
        if not built.exists():
            os.symlink(tmp_path / "first", built)
            (tmp_path / "first").write_bytes(real(tools, source, *rest).read_bytes())
        return built

    def run(_=None):
        monkeypatch.setattr(cache, "_loaded", {})
        double = presk.loads("fn f(x : ℝ[2]) = x + x").compile("f", backend="native")
        assert double([1, 2]).tolist() == [2, 4]

    def empty():
        for path in filter(Path.is_file, OUT.rglob("*")):
            path.unlink()

    monkeypatch.setattr(toolchain.Toolchain, "build", build)
    run()
    whole = contents()
    empty()
    with Disk().mounted() as disk:
        run()
    for fault in FAULTS:
        for at in range(1, len(disk.calls) + 1):
            empty()
            status, message = Writer(call(run)).attempt(fault, at)
            assert status in {"kill": [-9], "interrupt": [130]}.get(fault, [0, 1])
            assert status != 1 or "PRESK_CACHE" in message, message
            assert contents().items() <= whole.items()
            assert fault == "kill" or litter() == []
            run()


@pytest.mark.parametrize(
    "words",
    [
        "--version",
        "run --help",
        "check small.psk --summary",
        f"run {CALL} --json",
        "data export x2.psk.d -o /dev/stdout",
    ],
)
def test_a_full_standard_output_is_one_message(among_inputs, words):
    settings = {name: x for name, x in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "presk", *words.split()],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=settings | {"PYTHONPATH": str(ROOT)},
        )
    assert done.returncode == 1, done.stderr
    assert done.stderr.lower().count("no space left") == 1 and "Traceback" not in done.stderr


# The only files that write by themselves.
OWN_WRITES = {
    "presk/data/files.py": "the shared writers",
    "presk/interop/export/directory.py": "folders, from the shared writers",
    "presk/analysis/compress/saved.py": "into a shared writer, tried as `compress`",
    "presk/analysis/lab/tune/journal.py": "a log that grows, tried as `autotune`",
    "presk/running/train/logs.py": "a log that grows, whose torn end a resumed run drops",
    "presk/backends/cpu/cache.py": "the compiler's input, and entries whose loss is only a miss",
    "presk/cli/lsp.py": "standard output, under another descriptor",
    "presk/analysis/lab/versus/compiling.py": "a temporary copy of the cache",
}
WRITING = re.compile(
    r"\.(write_text|write_bytes|tofile|touch|symlink_to|hardlink_to)\("
    r"|^os\.(write|replace|rename|renames|link|symlink|truncate)\("
    r"|^shutil\.(copy|copy2|copyfile|copytree|move)\("
    r"|^(np|numpy|torch|pickle)\.(save\w*|dump)\("
    r"|\b(new_file|save_file|open_memmap)\("
    r"|\b(open|fdopen|FileIO|ZipFile|memmap|NamedTemporaryFile)\((.*[ =])?'(\w?[wax]|r\w?\+)[bt+]*'"
    r"|^os\.open\((?!os\.devnull).*O_(WRONLY|RDWR)"
    r"|\.(savefig|to_csv|to_json|to_parquet|to_pickle)\((?!buffer|\)|index=)"
)
# Only to save parsing the other files.
SUSPECT = re.compile(r"write_|open|save|dump|touch|link|\b(os|shutil)\.|[fF]ile\w*\(|memmap|\.to_")


def writes(source):
    if not SUSPECT.search(source):
        return []
    calls = (ast.unparse(x) for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Call))
    return [text for text in calls if WRITING.search(text)]


def test_files_are_written_only_by_the_shared_writers():
    paths = [path for top in ("presk", "workbench") for path in (ROOT / top).rglob("*.py")]
    found = {str(x.relative_to(ROOT)): writes(x.read_text("utf-8")) for x in paths}
    assert {name: calls for name, calls in found.items() if calls and name not in OWN_WRITES} == {}


@pytest.mark.parametrize(
    "line",
    [
        'open(path, "w")',
        'open(path, mode="r+b")',
        'path.open("ab")',
        "(a / b).write_text(x)",
        "np.savez(path, x=x)",
        "shutil.copy(a, b)",
        "figure.savefig(path)",
        "frame.to_csv(path)",
        "os.open(path, os.O_CREAT | os.O_WRONLY)",
    ],
)
def test_the_guard_sees_a_write(line):
    assert writes(line)
