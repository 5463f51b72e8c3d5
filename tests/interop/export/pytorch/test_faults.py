"""The exported scripts' files, when the n-th write, sync or rename fails or is their last."""

from pathlib import Path

import pytest
import torch

from tests.support.faults import OUT, Writer, try_every_fault
from tests.support.models import LINE_RUN, write_program
from tests.support.torch_export import inside


@pytest.fixture
def export(cli, tmp_path):
    def exported(*flags):
        source = write_program(tmp_path, LINE_RUN)
        result = cli("export", source, "--target", "pytorch", *flags, "-o", "export")
        assert result.exit_code == 0, result.stderr
        return inside(tmp_path / "export")

    return exported


def ending(main):
    def write(version):
        try:
            main(version)
        except SystemExit as end:
            return (1, end.code) if isinstance(end.code, str) else (end.code, "")
        except KeyboardInterrupt:
            return 130, ""
        return 0, ""

    return write


def test_the_training_script(export, monkeypatch):
    with export("--train") as load:
        script = load("train")
        models = [torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)]

        def only_save(args):
            args.ckpt.mkdir(exist_ok=True)
            script.save(models[args.seed], args.ckpt / "final.pt")

        monkeypatch.setattr(script, "train", only_save)
        write = ending(lambda version: script.main(["--ckpt", str(OUT), "--seed", str(version)]))
        try_every_fault(Writer(write), over_old=True)


def test_the_graph_script(export, monkeypatch):
    with export("--mode", "graph", "--conformance-entry", "Line.apply", "--dim", "B=2") as load:
        script = load("export")
        monkeypatch.setattr(script, "HERE", Path(OUT))
        OUT.mkdir()
        write = ending(lambda n: script.save({OUT / x: b"%d" % n * 8 for x in ("a.pt2", "a.onnx")}))
        try_every_fault(Writer(write, lossy=True), over_old=True)
