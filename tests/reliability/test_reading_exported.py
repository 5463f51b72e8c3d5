"""An exported program reads a cut or altered file, or refuses it with a message."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.awkward import write_project
from tests.support.c_export import SANITIZED, build, presk, run
from tests.support.containers import PAIR_V1, PAIR_V2, container
from tests.support.fuzzing import examples
from tests.support.torch_export import inside

NUMBERS = [b"\0" * 8, b"\xff" * 8, b"\xff" * 7 + b"\x7f", b"\0" * 7 + b"\x20", b"9" * 30, b"\2"]


def altered(data, count):
    """Cut, lengthened, or with other bytes, most of them in the header."""
    rng = random.Random(0)
    for _ in range(examples(count)):
        at = rng.randrange(min(len(data), rng.choice((24, 64, 128, len(data)))))
        new = rng.choice([rng.randbytes(1), rng.choice(NUMBERS)[: rng.choice((1, 4, 8, 30))]])
        yield data[:at] + rng.choice([b"", new + data[at:], *[new + data[at + len(new) :]] * 3])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readers")
    found = write_project(folder)
    presk("train", found.source, "--backend", "native", "--ckpt", folder)
    shutil.copy(found.data, folder / "data.psk.d")
    return found.source, folder


def assert_survives(words, good, count, cwd):
    """The words name the file as `BAD`."""
    bad, codes = cwd / "BAD", set()
    for data in altered(good.read_bytes(), count):
        bad.write_bytes(data)
        done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, timeout=300)
        said = done.stderr.decode(errors="replace")
        assert "Sanitizer" not in said and "runtime error" not in said, (data, said)
        assert done.returncode == 0 or (done.returncode == 1 and "error[E" in said), (data, said)
        codes.add(done.returncode)
    assert 1 in codes


def test_the_c_programs_under_the_sanitizers(project, tmp_path):
    source, files = project
    weights, served, trainer = files / "final.psk.d", tmp_path / "served", tmp_path / "trainer"
    flags = ["--serve", "--dim", "T=3", "--no-exact", "--realize", "int4"]
    presk("export", source, "--target", "c", *flags, "-o", served)
    model, inputs = build(served, SANITIZED), served / "conformance" / "inputs.psk.d"
    generate = build(served, SANITIZED, ["generate.c"], "generate")
    assert_survives([model, weights, "BAD", "out"], inputs, 15, tmp_path)
    assert_survives([generate, "--weights", "BAD", "--prompt", "1 2 3"], weights, 15, tmp_path)

    presk("export", source, "--target", "c", "--train", "-o", trainer)
    own = [x.name for x in trainer.glob("*.c") if not x.name.startswith(("presk_", "kernels"))]
    train = [build(trainer, SANITIZED, own, "train"), "--ckpt", "ckpt"]
    run(*train, "--resume", files / "final.psk.s", cwd=tmp_path)
    assert_survives([*train, "--data", "BAD"], files / "data.psk.d", 15, tmp_path)
    assert_survives([*train, "--resume", "BAD"], files / "final.psk.s", 15, tmp_path)
    shutil.move(trainer / "init.psk.d", tmp_path)
    (trainer / "init.psk.d").symlink_to(tmp_path / "BAD")
    assert_survives(train, tmp_path / "init.psk.d", 15, tmp_path)


@pytest.fixture(scope="module")
def scripts(project):
    source, files = project
    presk("export", source, "--target", "pytorch", "--train", "--serve", "-o", files / "torch")
    return files / "torch"


def test_the_reader_of_the_pytorch_export(scripts, tmp_path):
    path = tmp_path / "file.psk.d"
    mixed = container("(bool[a: 2], (ℝ[1], idx[70000][0]))", 1, b"\1\0\0\0\xc0\x3f", [0, 1, 0])
    huge = [container(f"ℝ[0, {'9' * n}]", 1) for n in (15, 20, 5000)]
    huge += [container("ℝ[0]", 2**63), container("bool[]", 1, b"\1", [1])]
    with inside(scripts) as load:
        pskd = load("pskd")

        def first(data):
            path.write_bytes(data)
            found = pskd.PskdDataset(path, torch.float64)
            return found[0] if len(found) else None

        for data in huge:
            with pytest.raises(pskd.PskdError):
                first(data)
        for data in (x for good in (PAIR_V1, PAIR_V2, mixed) for x in altered(good, 100)):
            try:
                first(data)
            except pskd.PskdError as error:
                assert path.name in str(error), data


def test_the_pytorch_scripts(project, scripts, tmp_path):
    _, files = project
    with inside(scripts) as load:
        train, serve = load("train"), load("serve")
        train.main(["--ckpt", str(tmp_path)])
        asked = ["--prompt", "1 2 3", "--tokens", "1", "--weights"]
        (tmp_path / "nan").write_bytes((files / "final.psk.d").read_bytes()[:-8] + b"\xff" * 8)
        with pytest.raises(SystemExit, match="is not finite"):
            serve.main([*asked, str(tmp_path / "nan")])
        for script, words, good in [
            (train, ["--ckpt", str(tmp_path / "ckpt"), "--steps", "1", "--data"], "data.psk.d"),
            (serve, asked, "final.psk.d"),
            (serve, asked, tmp_path / "final.pt"),
        ]:
            bad = tmp_path / f"bad{Path(good).suffix}"
            for data in altered((files / good).read_bytes(), 30):
                bad.write_bytes(data)
                try:
                    script.main([*words, str(bad)])
                except SystemExit as ended:
                    assert str(ended.code).startswith("error: "), data
