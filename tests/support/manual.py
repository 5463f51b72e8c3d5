"""What lets the manual's long or far-reaching examples run in seconds, on one machine."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
# For each page, text of its blocks and what is run in its place.
SMALLER = {
    "benchmarks": {
        "presk balance": "presk balance --small --layers 1 --pairs 2 --wait blocking",
        **{
            f"peers.with_{name}": f"peers.with_{name} --small reduce"
            for name in ("numpy", "torch", "jax")
        },
    },
    "compressing": {
        "--size 72MB": "--size 24kB --tokens 192 --tune 1",
        "--tokens 32": "--tokens 2",
    },
    "export": {"T=512": "T=16", "464 3139 286 4881 318": "46 31 28"},
    "notebooks": {"-p steps 5000": "-p steps 5000 --prepare-only"},
    "performance": {
        "1003854": "3000",
        "+1003855": "+3001",
        "D=128": "D=16",
        "--steps 2000": "--steps 101",
    },
    "planning": {
        "mamba.psk --entry loss_grad": "mlp.psk --entry mse",
        "--dim B=4 --dim T=64": "--dim B=2 --dim D=4",
        "-n 8": "-n 2",
        "--dim B=16 --dim T=256": "--dim B=1 --dim T=2 --space small",
    },
    "serving": {"--chat --system": "--chat --backend kernel --tokens 2 --system"},
    "training": {
        "srun --mpi=pmi2 --kill-on-bad-exit --cpu-bind=none": "mpiexec -n 2",
        "train_gpt.psk": "line.psk --steps 2",
        "--batch 512 --replicas 64": "--batch 4 --replicas 2",
    },
}
# These set up or test a whole checkout, so `make` only says what it would do.
IN_CHECKOUT = {"README", "performance", "testing"}


def stand_in(kind, name):
    """A folder that has a published model's name is used in its place."""
    from tests.support.published import tiny_model

    tiny_model(kind, Path(name))


def line_of_training():
    """Writes `line.psk` and its samples, which other pages take from that of training."""
    text = (ROOT / "docs" / "training.md").read_text("utf-8")
    program = re.search(r"(?s)```psk title=line.psk\n(.*?)```", text)[1]
    Path("line.psk").write_text(program, "utf-8")
    script = re.search(r"(?m)^printf .*\npresk data pack .*", text)[0]
    presk = 'presk() { "$0" -m presk "$@"; }\n'
    subprocess.run(["bash", "-ec", presk + script, sys.executable], check=True)


def prepare(page, variables):
    """Puts what the page takes for granted in the working directory and among its variables."""
    match page:
        case "training":
            Path(".venv/bin").mkdir(parents=True)
            Path(".venv/bin/activate").touch()
        case "export":
            stand_in("gpt2", "openai-community/gpt2")
            line_of_training()
        case "compressing":
            stand_in("llama", "HuggingFaceTB/SmolLM2-135M-Instruct")
            Path("book.txt").symlink_to(ROOT / "README.md")
        case "precision":
            line_of_training()
        case "models":
            stand_in("llama", "HuggingFaceTB/SmolLM2-135M-Instruct")
            variables["images"] = np.zeros((1, 3, 32, 32), "f4")
        case "gguf" | "quality":
            stand_in("llama", "HuggingFaceTB/SmolLM2-135M-Instruct")
            Path("book.txt").write_text("It was the best of times. " * 90, "utf-8")
        case "serving":
            stand_in("llama", name := "HuggingFaceTB/SmolLM2-135M-Instruct")
            Path(name, "chat_template.jinja").write_text("{{ messages[-1].content }}", "utf-8")
        case "notebooks":
            Path("experiments").symlink_to(ROOT / "experiments")
        case "performance":
            letters = "ROMEO:" + "".join(map(chr, range(0x3B1, 0x3B1 + 60)))
            Path("input.txt").write_text(letters[:6] * 700 + letters, "utf-8")
