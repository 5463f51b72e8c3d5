"""The standalone trainer scales its loss as `presk train` does."""

from tests.running.train.runs import SCALING, files
from tests.support.models import DROPPING, write_program


def test_it_has_pythons_bytes_from_the_start_and_from_a_state(build, tmp_path):
    trainer = build(write_program(tmp_path, DROPPING), *SCALING, "--adamw", "folded32")
    trainer.in_python("--ckpt", "python", backend="kernel")
    assert "|g| inf  loss_scale 131072" in trainer.run("--updates", 5, "--ckpt", "part").stderr
    trainer.run("--resume", "part/final.psk.s", "--ckpt", "rest")
    assert files("rest")["final.psk.s"] == files("python")["final.psk.s"]
