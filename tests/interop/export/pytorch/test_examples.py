"""Each shipped example, through the command: its own tests pass, and so does the linter."""

import json

import pytest
import torch

from tests.support.programs import EXAMPLES
from tests.support.torch_export import assert_lints, inside, run_tests

GPT = "V=7 D=8 H=2 L=2 CTX=6", "B=2 T=3"
LLAMA = "V=7 D=8 H=4 KV=2 L=2 FFN=6", "B=2 T=3"
CASES = {
    "alibi": ("loss", "V=7 D=8 H=2 L=2 WINDOW=2", "B=2 T=4"),
    "attention": ("attend", "", "B=2 T=4"),
    "bert": ("loss", "V=7 D=4 H=2 L=2 FFN=6 CTX=4", "B=2 T=3"),
    "clipping": ("clipped_gradient", "FEATURES=4 WIDTH=3 CLASSES=3", "B=2"),
    "convnet": ("loss", "SIDE=8 W=1 CLASSES=3", "B=2"),
    "critic": ("loss", "FEATURES=4 WIDTH=3", "B=2"),
    "digits": ("loss", "FIRST=2 SECOND=3", "B=2"),
    "experts": ("loss", "D=4 WIDTH=3 EXPERTS=4", "B=2 T=3"),
    "gaussian_process": ("loss_grad", "D=2", "N=4"),
    "gemm": ("gemm", "", "N=3"),
    "gpt": ("loss_grad", *GPT),
    "gru": ("loss_grad", "V=5 D=3 N=3", "B=3 T=3"),
    "layernorm": ("LayerNorm{4}.apply", "", "batch=4 seq=4"),
    "llama": ("loss", *LLAMA),
    "maml": ("loss", "WIDTH=3 SHOTS=2", "B=2"),
    "mamba": ("loss_grad", "V=5 D=2 N=3", "B=2 T=3"),
    "messages": ("loss", "FEATURES=3 D=2", "N=4 E=7"),
    "mlp": ("mse_grad", "", "B=4 D=4"),
    "oscillator": ("loss_grad", "N=3", "B=3"),
    "resnet": ("loss", "W=1 CLASSES=3", "B=1 Y=1 X=1"),
    "serve_gpt": ("continuation", *GPT),
    "serve_llama": ("continuation", *LLAMA),
    "train_gpt": ("adamw.step", GPT[0], ""),
    "translator": ("loss", "V=5 D=4 H=2", "B=2 S=4 T=3"),
    "unet": ("loss", "SIDE=2 W=4", "B=1"),
    "vae": ("loss", "PIXELS=4 WIDTH=3 CODE=2", "B=2"),
}


def export(cli, stem, entry, consts, dims, *more, out="out"):
    flags = [f"--const={x}" for x in consts.split()] + [f"--dim={x}" for x in dims.split()]
    path = EXAMPLES / f"{stem}.psk"
    done = cli(
        "export", path, "--target=pytorch", "--conformance-entry", entry, *flags, *more, "-o", out
    )
    assert done.exit_code == 0, done.output


@pytest.mark.parametrize("stem", sorted(path.stem for path in EXAMPLES.glob("*.psk")))
def test_an_example_conforms_and_lints(stem, cli, tmp_path):
    export(cli, stem, *CASES[stem], "--shapes=check")
    has_parameters = stem not in ("attention", "gemm", "train_gpt")
    expected = ["test_conformance", *["test_drawn_parameters"] * has_parameters]
    assert run_tests(tmp_path / "out") == expected
    assert_lints(tmp_path / "out")


def test_the_drawn_parameters_show_a_fault_that_the_initial_ones_hide(cli, tmp_path):
    export(cli, "gpt", "GPT.apply", *GPT)
    path = tmp_path / "out" / "gpt.py"
    path.write_text(path.read_text().replace("self.weight + self.bias", "self.weight"))
    with inside(tmp_path / "out") as load:
        load("test_conformance").test_conformance()
        with pytest.raises(AssertionError, match="not close"):
            load("test_conformance").test_drawn_parameters()


def test_the_inputs_are_those_of_run(cli, tmp_path):
    export(cli, "mlp", "mse", "", "B=2 D=4", "--seed=3", "--opt")
    flags = "--entry=mse", "--dim=B=2", "--dim=D=4", "--seed=3", "--json", "--digits=17"
    ran = json.loads(cli("run", EXAMPLES / "mlp.psk", *flags).stdout)
    with inside(tmp_path / "out") as load:
        data = load("conformance_data")
        with data.computing_in(torch.float64):
            assert torch.equal(
                *(data.tensor(x["target"]) for x in (ran["inputs"], data.read("inputs")))
            )
            assert data.tensor(data.read("expected")).item() == pytest.approx(
                float(ran["result"]["data"]), rel=1e-15
            )


def test_the_graphs_of_gpt(cli, tmp_path):
    export(cli, "gpt", "GPT.apply", *GPT, "--mode=graph", "--stack=unroll")
    assert "self.layers[1](" in (tmp_path / "out" / "gpt.py").read_text()
    assert "test_onnx" in run_tests(tmp_path / "out")
    assert_lints(tmp_path / "out")
    with inside(tmp_path / "out") as load:
        data = load("conformance_data")
        graph = torch.export.load(tmp_path / "out" / "model.pt2").module()
        found = graph(data.tensor(data.read("inputs")["text"], torch.int64))
        data.compare(found, data.tensor(data.read("expected")), 1e-4, 1e-5)
