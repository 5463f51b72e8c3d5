"""One model through each way into Presk: a small one shows the overhead, and a large the work."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor, nn

import presk
from benchmarks.exported import PRESK, finished
from benchmarks.race import REST_SECONDS, Timing, turn
from benchmarks.speed import heading, row
from presk.backends.cpu.native import usable_cores

# The width and the batch.
SIZES = {"small": (16, 8), "large": (512, 256)}
BLOCKS = 4
TURN_SECONDS = 0.15
# Gives the seconds of one call.
Way = Callable[[], float]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(torch.relu(self.up(self.norm(x))))


class Loss(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width) for _ in range(BLOCKS)))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(x).square().mean()


def calls(width: int, batch: int, threads: int) -> tuple[dict[str, Callable[[], Any]], Any]:
    """Each gives the loss. The second result is the function of the first two."""
    torch.manual_seed(0)
    torch.compiler.reset()
    model, x = Loss(width), torch.randn(batch, width)
    program, weights = presk.from_torch(model, x, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    options: dict[str, Any] = {"realize": "f32", "threads": threads}
    fn, array = program.compile("forward", {"B": batch}, **options), x.numpy()
    bound, on_tensors = fn.bind(weights), fn.torch()
    leaves = {path: torch.tensor(leaf, requires_grad=True) for path, leaf in weights.items()}
    compiled, own = torch.compile(model, backend="presk", options=options), [*model.parameters()]
    trainer = program.trainer(
        objective="forward", params=weights, data=array, batch=batch, steps=10**7, **options
    )

    def backward(loss: Tensor, parameters: Any) -> Tensor:
        torch.autograd.grad(loss, list(parameters))
        return loss.detach()

    return {
        "Forward: a call": lambda: fn(weights, array),
        "Forward: after `bind`": lambda: bound(array),
        "Forward: `fn.torch()`": torch.no_grad()(lambda: on_tensors(leaves, x)),
        "Forward: `torch.compile`": torch.no_grad()(lambda: compiled(x)),
        "Forward: PyTorch alone": torch.no_grad()(lambda: model(x)),
        "Gradient: `value_and_grad`": lambda: fn.value_and_grad(weights, array)[0],
        "Gradient: the trainer, with AdamW": lambda: next(trainer)["loss"],
        "Gradient: `fn.torch()`": lambda: backward(on_tensors(leaves, x), leaves.values()),
        "Gradient: `torch.compile`": lambda: backward(compiled(x), own),
        "Gradient: PyTorch alone": lambda: backward(model(x), own),
    }, bound


def _processes(bound: Any, folder: Path, repeats: int) -> Iterator[tuple[str, Way]]:
    bound.export(folder, exact=False)
    finished("make", "-j2", "-C", folder, "check")
    files = [folder / "conformance" / f"{name}.psk.d" for name in ("weights", "inputs", "out")]
    (source := folder / "loss.psk").write_text(bound.program.source, "utf-8")
    command = [*PRESK, "run", source, "--entry", "forward", "--dim", f"B={bound.dims['B']}"]
    command += ["--backend", "native", "--realize", "f32", "--weights", files[0]]

    def exported() -> float:
        said = finished(folder / "model", "-r", repeats, *files).stderr
        return float(re.findall(r"median (\S+) ms", said)[0]) / 1e3

    yield "Forward: the C export", exported
    yield "Forward: `presk run`, the whole process", lambda: turn(lambda: finished(*command), 0)


def _times(size: str, turns: int, alone: bool) -> dict[str, Timing]:
    found, bound = calls(*SIZES[size], torch.get_num_threads())
    losses = {name: float(call()) for name, call in found.items()}
    if not np.allclose([*losses.values()], losses["Forward: PyTorch alone"], rtol=1e-4):
        raise SystemExit(f"the losses differ: {losses}")
    clock = time.thread_time if alone else time.perf_counter
    ways: dict[str, Callable[..., float]] = {
        name: lambda call=call: turn(call, TURN_SECONDS, clock) for name, call in found.items()
    }
    with TemporaryDirectory() as folder:
        ways |= () if alone else _processes(bound, Path(folder), 1000 if size == "small" else 20)
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(turns):
            for name, way in ways.items():
                time.sleep(REST_SECONDS)
                times[name].append(way())
    return {name: Timing.of(each) for name, each in times.items()}


@click.command()
@click.option("--turns", type=click.IntRange(1), default=3, help="Timed turns of each way.")
@click.option("--alone", is_flag=True, help="One thread's CPU time, and no way that is a process.")
def main(turns: int, alone: bool) -> None:
    """Time a residual network of four blocks through each way in. Their losses must agree."""
    torch.set_num_threads(1 if alone else usable_cores())
    columns = [_times(size, turns, alone) for size in SIZES]
    heading("Milliseconds", *(f"Width {width}, batch {batch}" for width, batch in SIZES.values()))
    for name in sorted(columns[0], key=lambda name: name.partition(":")[0]):
        row(name, *(column[name] for column in columns))


if __name__ == "__main__":
    main()
