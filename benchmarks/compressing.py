"""What compression loses: `python -m benchmarks.compressing text|vit`."""

from __future__ import annotations

import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

import presk
from benchmarks.converted import SMOL, gguf_file, llama_scores
from benchmarks.speed import heading, row
from presk.analysis.quality.measures import Estimate, Quality
from presk.analysis.quality.rows import compare
from presk.analysis.quality.windows import windows
from presk.api.compressing import TUNING_STEPS
from presk.data.listeners import Progress, ignore

CALIBRATION, SCORED, WINDOW = slice(500_000, 560_000), 2000, 500
SIDE = 224
# By package: the photographs whose crops calibrate, and those whose crops are scored.
SEEN = {
    "sklearn.datasets.images": ["china.jpg", "flower.jpg"],
    "skimage.data": ["astronaut.png", "rocket.jpg"],
}
UNSEEN = {
    "skimage.data": ["chelsea.png", "coffee.png", "motorcycle_left.png", "camera.png", "coins.png"],
    "matplotlib": ["mpl-data/sample_data/grace_hopper.jpg"],
}


@contextmanager
def _timed(title: str) -> Iterator[Progress]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield ignore
    times = f"{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    click.echo(f"{title}: {times}, {peak:.2f} GB so far", err=True)


def _shown(x: Estimate, form: str) -> str:
    return f"{x.value:{form}} ± {x.error or 0:{form.lstrip('+')}}"


@click.group()
def main() -> None:
    """Each stage's time goes to standard error."""


@main.command()
@click.argument("texts", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", default=SMOL)
@click.option("--size", "sizes", multiple=True, default=["89MB", "72MB"])
@click.option("--peer", "peers", multiple=True, help="Also this type of llama.cpp's, as IQ4_XS.")
@click.option("--out", type=click.Path(path_type=Path), help="Keep each model in a folder here.")
@click.option("--work", type=click.Path(), help="Where the sizes share their calibration.")
@click.option("--tune", default=TUNING_STEPS)
@click.option("--threads", type=int)
def text(
    texts: Sequence[Path],
    model: str,
    sizes: Sequence[str],
    peers: Sequence[str],
    out: Path | None,
    **flags: Any,
) -> None:
    """Calibrate on characters 500,000 to 560,000 of the first text, and score the start of each."""
    contents = [path.read_text("utf-8") for path in texts]
    rivals, seen = {}, contents[0][CALIBRATION]
    for size in sizes:
        with _timed("All of it"):
            result = presk.compress(model, text=seen, size=size, stages=_timed, **flags)
        click.echo(result, err=True)
        rivals[f"{result.bytes / 1e6:.1f} MB"] = result.params
        if out:
            result.save(out / size, force=True)
    program, params, tokenizer = presk.pretrained(model)
    logits = program.compile("logits", realize="f32", threads=flags["threads"])
    runs: dict[str, Any] = {
        f"{name}, {realize}": program.compile(
            "logits", realize=realize, threads=flags["threads"]
        ).bind(θ)
        for name, θ in rivals.items()
        for realize in ("f32", "int8-activations")
    }
    with TemporaryDirectory() as folder:
        (calibration := Path(folder, "calibration.txt")).write_text(seen, "utf-8")
        for kind in peers:
            file = gguf_file(model, kind, calibration)
            runs[f"{file.stat().st_size / 1e6:.1f} MB, llama.cpp {kind}"] = llama_scores(file)
    heading(model, "Text", "KL", "Changed", "Perplexity")
    for path, content in zip(texts, contents, strict=True):
        compared = []
        for ids, labels in windows(content, lambda s: tokenizer.encode(s).ids, SCORED, WINDOW):
            expected = logits(params, ids)
            compared.append([compare(run(ids), expected, labels) for run in runs.values()])
        for name, quality in zip(runs, map(Quality, zip(*compared, strict=True)), strict=True):
            assert quality.rise
            figures = (quality.kl, ".4f"), (quality.changed, ".1%"), (quality.rise, "+.1%")
            row(name, path.name, *(_shown(*figure) for figure in figures))


def _crops(photographs: dict[str, list[str]], count: int) -> list[Any]:
    """Squares of 60 to 100 % of the shorter side, half of them mirrored, as ViT takes them."""
    from PIL import Image, ImageOps

    paths = [files(package) / name for package, names in photographs.items() for name in names]
    images, random = [Image.open(str(x)).convert("RGB") for x in paths], np.random.default_rng(0)
    crops = []
    for image in (images[k % len(images)] for k in range(count)):
        side = min(image.size) * random.uniform(0.6, 1)
        left, top = (random.uniform(0, length - side) for length in image.size)
        crop = image.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
        pixels = np.asarray(ImageOps.mirror(crop) if random.random() < 0.5 else crop, np.float32)
        crops.append(pixels.transpose(2, 0, 1)[None] / 127.5 - 1)
    return crops


@main.command()
@click.option("--model", default="google/vit-base-patch16-224")
@click.option("--seen", default=24, help="Crops to calibrate and check on.")
@click.option("--unseen", default=60, help="Crops of other photographs, to score.")
@click.option("--work", type=click.Path())
@click.option("--tune", default=TUNING_STEPS)
@click.option("--threads", type=int)
def vit(model: str, seen: int, unseen: int, **flags: Any) -> None:
    """Top-1 agreement at a mean of 4 bits."""
    program, params, _ = presk.pretrained(model, check=False)
    samples, others = _crops(SEEN, seen), _crops(UNSEEN, unseen)
    flags |= {"held_out": others, "logits": True, "stages": _timed}
    result = presk.compress(program, params, samples, bits=4, **flags)
    click.echo(result)
    agreeing = round(unseen * (1 - result.quality.changed.value))
    heading(model, "MB", "KL", "Same top class")
    figures = f"{result.bytes / 1e6:.1f}", _shown(result.quality.kl, ".4f")
    row("4 bits", *figures, f"{agreeing} of {unseen}")


if __name__ == "__main__":
    main()
