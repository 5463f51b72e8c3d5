"""Remakes the pictures of docs/images: `python -m tools.pictures`."""

from importlib.resources import files
from pathlib import Path

import presk
import workbench as wb

IMAGES = Path(__file__).parent.parent / "docs" / "images"
EXAMPLES = Path(str(files("presk"))) / "examples"
LLAMA_8B = {"V": 128256, "D": 4096, "H": 32, "KV": 8, "L": 32, "FFN": 14336}


def main() -> None:
    llama = presk.load(EXAMPLES / "llama.psk", LLAMA_8B)
    forward = llama.compile("Llama.apply", dims={"B": 1, "T": 2048}, realize="bf16")
    wb.network(forward, color="work", box="layers").save(IMAGES / "network.svg")

    gpt = presk.load(EXAMPLES / "gpt.psk")
    gradient = gpt.compile("loss_grad", dims={"B": 16, "T": 256}, realize="f32")
    sizes = {"B": [4, 8, 16, 32, 64], "T": [32, 64, 128, 256]}
    wb.memory(gradient, limit=1e9, **sizes).save(IMAGES / "memory.png")


if __name__ == "__main__":
    main()
