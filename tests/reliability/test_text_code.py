"""Text stays text in generated code, Makefiles and scripts, which are then built and run."""

import json
import re
import shutil
from pathlib import Path

import pytest

import presk as api
from presk.backends.cpu.native import kernels_of, text_of
from presk.interop.export.c.project import runtime_names
from presk.interop.export.c.text import Names, local_name
from tests.support.awkward import CALL, DIMS, NAME, SHOWN, assert_harmless, write_project
from tests.support.c_export import QUICK, presk, run, runtime_objects
from tests.support.markup import markdown_text
from tests.support.torch_export import assert_lints, inside, run_tests


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("awkward"))


@pytest.fixture(scope="module")
def weights(project):
    presk("train", project.source, "--backend", "native")
    return project.beside(".ckpt") / "final.psk.d"


def export(project, suffix, *flags):
    folder = project.beside(suffix)
    assert_harmless(presk("export", project.source, *flags, "-o", folder).output)
    assert "__Lm__" in markdown_text((folder / "README.md").read_text("utf-8")) or suffix == ".py"
    return folder


def make(folder, *targets):
    """With the export's own Makefile, but for the runtime, which holds no user's text."""
    for number, built in enumerate(runtime_objects(QUICK)):
        shutil.copy(built, folder / f"runtime{number}.a")
    settings = ["RUNTIME=runtime0.a runtime1.a", "OPENMP=-fopenmp", "CFLAGS=-Wall -Wextra -Werror"]
    return run("make", "-s", "-C", folder, *settings, *targets, PRESK="absent").stdout


def test_no_name_or_comment_reaches_the_native_kernels(project):
    program = api.load(project.source)
    fn = program.compile("_loss_", DIMS)
    texts = "".join(map(text_of, kernels_of(fn.pipeline.host(DIMS))))
    assert texts.isascii() and not re.search("EDOM|LENGTH|torch|script|distutils|coding", texts)
    expected = program.compile("_loss_", DIMS, backend="kernel")(**fn.inputs())
    assert fn(**fn.inputs()).tobytes() == expected.tobytes()


def test_a_c_program_checks_and_generates(project, weights):
    flags = ["--dim", "T=3", "--weights", weights]
    folder = export(project, ".serve", "--target", "c", "--serve", *flags)
    assert "byte for byte" in make(folder, "check")
    words = ["--prompt", "1 2 3", "--temperature", "0"]
    served = json.loads(presk("serve", project.source, *flags, *words, "--json").stdout)
    generate = [folder / "generate", *flags[2:], *words]
    record = json.loads(run(*generate, "--json").stdout)
    assert (record["generated"], record["weights"]) == (served["generated"], str(weights))
    for more, code in {(): 0, (NAME,): 2, ("--weights", NAME): 1}.items():
        assert_harmless(run(*generate, *more, code=code).stderr)


def test_a_c_trainer_finds_its_data_and_its_folder(project, weights, tmp_path):
    folder = export(project, ".train", "--target", "c", "--train")
    make(folder)
    done = run(folder / "train", "--telemetry", NAME, cwd=tmp_path)
    assert_harmless(done.stdout + done.stderr)
    assert (tmp_path / f"{NAME}.ckpt" / "final.psk.d").read_bytes() == weights.read_bytes()
    last = json.loads((tmp_path / NAME).read_text("utf-8").split("\n")[-2])
    assert last["weights"] == f"{NAME}.ckpt/final.psk.d"


def test_nests_build_and_keep_their_bits(project):
    folder = export(project, ".scop", "--target", "c", "--mode", "scop", *CALL)
    count = len(json.loads((folder / "nests.json").read_text())["nests"])
    assert f"{count} of {count} nests" in run("make", "-sC", folder, "CFLAGS=", "check").stdout


def test_nests_that_differ_only_in_case_get_two_files(tmp_path):
    text = "fn F(x : ℝ[2]) = exp(x)\nfn f(x : ℝ[2]) = sin(x)\nfn g(x : ℝ[2]) = (F(x), f(x))"
    api.loads(text).compile("g").export(tmp_path, mode="scop")
    assert len({path.name.lower() for path in tmp_path.glob("nests/*.c")}) == 2


def test_no_macro_of_the_headers_is_a_variable_or_a_field(project):
    def macros(folder, source):
        text = run("gcc", "-std=c11", "-dM", "-E", source, cwd=folder).stdout
        return set(re.findall(r"^#define ([A-Za-z]\w*) ", text, re.MULTILINE))

    served = export(project, ".a", "--target", "c", "--serve", "--dim", "T=3", "--no-exact")
    trainer = export(project, ".b", "--target", "c", "--train")
    every = macros(served, "generate.c") | macros(trainer, "schedule.c")
    assert {"LENGTH", "EDOM", "M_E"} <= every
    assert not every & {Names().take(local_name(name)) for name in every}
    fields = macros(served, "main.c")
    names = Names(runtime_names())
    assert not sorted(fields & set(map(names.take, fields)))


def test_a_pytorch_export_conforms_trains_and_serves(project, weights, capsys):
    flags = ["--train", "--serve", "--conformance-entry", "_loss_", "--dim", "B=2", "--dim", "T=3"]
    folder = export(project, ".py", "--target", "pytorch", *flags)
    assert SHOWN.rpartition("/")[2] in markdown_text((folder / "README.md").read_text("utf-8"))
    assert run_tests(folder)
    assert_lints(folder, rules=[])
    words = ["--weights", str(weights), "--prompt", "1 2 3", "--temperature", "0", "--dim", "T=3"]
    with inside(folder) as load:
        load("train").main([])
        capsys.readouterr()
        load("serve").main(words)
    assert capsys.readouterr().out == presk("serve", project.source, *words).stdout
    assert Path(folder, "ckpt", "final.pt").exists()
    for path in folder.glob("*.py"):
        assert_harmless(path.read_text("utf-8"))
