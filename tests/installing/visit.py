"""What a new user tries, run by the Python of an installation, in an empty folder.

The arguments name the parts. Each checks itself, and the output is what they found, as JSON.
It imports nothing from the checkout.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import presk

TINY = {"V": 11, "CTX": 8, "D": 16, "H": 2, "L": 1}
CONSTS = " ".join(f"--const {name}={value}" for name, value in TINY.items())
MSE = "mlp.psk --entry mse_grad --dim D=4 --dim B=2"


def run(*words, status=0):
    done = subprocess.run(words, capture_output=True, encoding="utf-8")
    assert done.returncode == status, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout if status == 0 else done.stderr


def command(line, status=0):
    return run(Path(sys.executable).with_name("presk"), *line.split(), status=status)


def doctor():
    return json.loads(command("doctor --json"))


def demo():
    assert "of the exact ones" in command("demo --steps 20")


def api():
    """A digest of gradients, from inputs that no library's release can change."""
    program = presk.load("mlp.psk")
    found = set()
    for backend in ("native", "kernel"):
        fn = program.compile("mse_grad", {"B": 19, "D": 21}, "f32", backend)
        leaves = fn(**fn.inputs()).values()
        found.add(hashlib.sha256(b"".join(leaf.tobytes() for leaf in leaves)).hexdigest())
    assert len(found) == 1
    return found.pop()


def view():
    import workbench

    drawn = workbench.network(presk.load("mlp.psk").compile("mse", {"B": 2, "D": 4}), level=2)
    drawn.save("network.png")
    workbench.report("report.html", "# A view", drawn)
    assert Path("network.png").read_bytes().startswith(b"\x89PNG")
    assert "widen" in Path("report.html").read_text(encoding="utf-8")


def editor():
    """The folder in which JupyterLab finds the extension, whose server part is on and answers."""
    from jupyter_core.paths import jupyter_config_path, jupyter_path
    from jupyter_server.extension.config import ExtensionConfigManager
    from jupyterlab_server.config import get_federated_extensions

    assert ExtensionConfigManager(read_config_path=jupyter_config_path()).enabled("presk.jupyter")
    extension = get_federated_extensions(jupyter_path("labextensions"))["presk"]
    assert extension["version"] == presk.__version__
    assert Path(extension["ext_path"], extension["jupyterlab"]["_build"]["load"]).is_file()

    import_module("presk.jupyter.handlers")
    question = {"ask": "problems", "path": "a.psk", "text": 'import "mlp.psk" as m\nconst A = B'}
    worker = (sys.executable, "-P", "-m", "presk.jupyter.answers", Path.cwd())
    [problem] = json.loads(subprocess.check_output(worker, input=json.dumps(question).encode()))[
        "answer"
    ]
    assert "`B`" in problem["message"]
    return extension["ext_path"]


def export():
    command(f"export {MSE} --target c --realize f32 -o mse")
    zig = [f"CC={sys.executable} -m ziglang cc", "OPENMP="]
    zig += [f"ZIG_GLOBAL_CACHE_DIR={os.environ.get('PRESK_CACHE')}/zig"]  # There is no home.
    run("make", "-C", "mse", "check", *([] if shutil.which("cc") else zig))


def commands():
    """The commands that load a library or a data file of their own."""
    Path("tokens.txt").write_text(" ".join(map(str, np.arange(200) % 11)))
    for line in (
        "explain mlp.psk --entry mse --dim D=4 --dim B=2 --budget 1e-3 --out doc",
        "dump mlp.psk --stage elab --format latex",
        "dump mlp.psk --stage network --entry mse --dim D=4 --dim B=2 --format svg",
        f"memory {MSE} --symbolic",
        f"export {MSE} --target c --mode scop -o nests",
        "export mlp.psk --target pytorch -o mlp_torch",
        "data lm-windows --vocab 11 --seq 8 tokens.txt -o data/windows.psk.d",
        f"train train_gpt.psk {CONSTS} --steps 2 --backend kernel",
        f"export train_gpt.psk {CONSTS} --target c --train --steps 1 -o trainer",
        f"serve serve_gpt.psk {CONSTS} --prompt 5 --tokens 2 --backend kernel",
        "versus softmax --small --metric latency_ns",
        "completion bash",
    ):
        command(line)


def without_extras():
    assert not any(map(find_spec, ("IPython", "huggingface_hub", "mpi4py")))
    views = run(sys.executable, "-c", "import workbench", status=1).splitlines()[-1]
    assert "presk[lab]" in views
    for line, extra in (
        ("pull nobody/nothing -o model", "models"),
        (f"train train_gpt.psk {CONSTS} --processes 2 --backend kernel", "mpi"),
    ):
        [message] = command(line, status=2).splitlines()
        assert f"presk[{extra}]" in message


def with_models():
    """`PULLED` is a folder that `presk pull` wrote."""
    assert command(f"serve {os.environ['PULLED']}/serve.psk --text ab --tokens 2")
    assert presk.pretrained(os.environ["PULLED"])[2].encode("ab").ids


def with_gguf():
    command(f"export {os.environ['PULLED']} --target gguf --type F32 -o tiny.gguf")
    Path("text.txt").write_text("to be or not to be " * 9)
    given = f"tiny.gguf --against {os.environ['PULLED']} --text text.txt --json"
    assert '"kl"' in command(f"evaluate {given}")


def train(flags):
    Path("tokens.txt").write_text(" ".join(map(str, np.arange(200) % 11)))
    command("data lm-windows --vocab 11 --seq 8 tokens.txt -o data/windows.psk.d")
    command(f"train train_gpt.psk {CONSTS} --steps 2 --backend kernel {flags}")


def with_mpi():
    train("--processes 2 --replicas 2")


def with_tensorboard():
    train("--log events")
    assert list(Path("events").glob("*tfevents*"))


def with_onnx():
    import onnx.parser

    text = """<ir_version: 9, opset_import: ["": 18]>
    net (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
      h = MatMul(x, w)
      y = Softmax(h)
    }"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    assert presk.from_onnx("net.onnx")[0].gap < 1e-6


def with_cuda():
    """It builds kernels, which needs no GPU."""
    train("")
    command(f"export train_gpt.psk {CONSTS} --target c --train --device cuda -o trainer")


def with_lab():
    view()


def with_ziglang():
    os.environ |= {"CC": f"{sys.executable} -m ziglang cc", "PRESK_CACHE": str(Path.cwd() / "zig")}
    api()


def with_torch():
    import torch

    layer = torch.nn.TransformerEncoderLayer(8, 2, 16).eval()
    assert presk.from_torch(layer, torch.randn(3, 8))[0].gap < 1e-5


def with_transformers():
    from transformers import DistilBertConfig, DistilBertModel

    sizes = {"vocab_size": 32, "dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 8}
    DistilBertModel(DistilBertConfig(**sizes)).save_pretrained("distilbert")
    assert "forward" in presk.pretrained("distilbert")[0].entries


def with_timm():
    import timm

    model = timm.create_model("mobilenetv3_small_050")
    timm.models._hub.save_for_hf(model, "mobilenet", safe_serialization=True)
    assert "forward" in presk.pretrained("mobilenet")[0].entries


def instruction_sets():
    from cython_kernels.host import VARIANTS

    return VARIANTS


if __name__ == "__main__":
    command("examples .")
    print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
