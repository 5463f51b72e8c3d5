"""ResNet-18's forward pass beside PyTorch eager, and how `scan` grows with the length."""

from __future__ import annotations

import argparse
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import presk
from benchmarks.race import REST_SECONDS, TOLERANCE, Timing, process_of, turn
from benchmarks.speed import heading, row
from presk.backends.cpu.footprint import footprint
from presk.running.call.options import make_options
from presk.running.pipeline import Pipeline

EXAMPLES = Path(presk.__file__).parent / "examples"


def _serve(contestant: str, line: Connection) -> None:
    """Weights and images are answered with the logits, and `None` with a turn's time."""
    path, width, images = line.recv()
    if contestant == "Presk":
        program = presk.load(EXAMPLES / "resnet.psk", consts={"W": width})
        params = program.read_params("ResNet", path, names=EXAMPLES / "resnet.map.json")
        forward = program.compile("logits", realize="f32").bind(params)
    else:
        import torch

        from benchmarks.resnet import random_resnet

        forward, images = torch.inference_mode()(random_resnet(width)), torch.from_numpy(images)
    line.send(np.asarray(forward(images)))
    while line.recv() is None:
        line.send(turn(lambda: forward(images)))


def resnet(turns: int, batch: int = 8, side: int = 224, width: int = 64) -> None:
    from safetensors.torch import save_file

    from benchmarks.resnet import random_resnet

    images = np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)
    with (
        tempfile.TemporaryDirectory() as folder,
        process_of("Presk", _serve) as ours,
        process_of("PyTorch", _serve) as theirs,
    ):
        state = random_resnet(width).state_dict()
        reals = {key: x for key, x in state.items() if x.is_floating_point()}
        save_file(reals, path := Path(folder) / "model.safetensors")
        times: dict[Connection, list[float]] = {ours: [], theirs: []}
        for line in times:
            line.send((path, width, images))
        found, expected = (line.recv() for line in times)
        if not (gap := np.abs(found - expected).max() / np.abs(expected).max()) <= TOLERANCE:
            raise SystemExit(f"the logits differ by {gap:.1e} of the largest")
        for _ in range(turns):
            for line, own in times.items():
                time.sleep(REST_SECONDS)
                line.send(None)
                own.append(line.recv())
    mine, peer = map(Timing.of, times.values())
    heading("Milliseconds", "Presk", "PyTorch eager", "Presk ÷ PyTorch")
    title = f"ResNet-18 forward, {batch} images of {side}×{side}, f32"
    row(title, mine, peer, f"{mine.median / peer.median:.2f}")


def scan(turns: int, length: int = 200, batch: int = 16) -> None:
    program = presk.load(EXAMPLES / "gru.psk")
    params, lengths = program.init("Speller"), (length, 10 * length)
    texts = [np.random.default_rng(0).integers(92, size=(batch, n)) for n in lengths]
    titles = [f"{what} at {n}" for what in ("ms", "MB") for n in lengths]
    heading(f"GRU, batch {batch}, f32", *titles[:2], "Ratio", *titles[2:], "Ratio")
    for entry in ("loss", "loss_grad"):
        function = program.compile(entry, realize="f32")
        bound = function.bind(params)
        calls = [lambda text=text, bound=bound: bound((text, text)) for text in texts]
        rounds = [[turn(call) for call in calls] for _ in range(turns + 1)]
        short, long = map(Timing.of, zip(*rounds[1:], strict=True))
        small, large = (_peak(program, entry, {"B": batch, "T": n}) for n in lengths)
        sizes = f"{small / 1e6:.1f}", f"{large / 1e6:.1f}", f"{large / small:.1f}"
        row(f"`{entry}`", short, long, f"{long.median / short.median:.1f}", *sizes)


def _peak(program: presk.Program, entry: str, dims: dict[str, int]) -> int:
    """The arena that a call's values lie in."""
    checked = program.checked
    host = Pipeline(checked.core, checked.entry(entry), make_options(realize="f32")).host(dims)
    return footprint(host, dims, None).arena


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--only", choices=("resnet", "scan"))
    parser.add_argument("--tiny", action="store_true", help="only to see that it runs")
    args = parser.parse_args()
    if args.only != "scan":
        resnet(args.turns, *(1, 32, 4) * args.tiny)
    if args.only != "resnet":
        scan(args.turns, *(4, 2) * args.tiny)


if __name__ == "__main__":
    main()
