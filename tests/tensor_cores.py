"""`python -m tests.tensor_cores FOLDER` holds the emulation to measurements of real chips.

The folder has a file such as `h100_bf16.npz` for each row of the table, with the arrays `a`, `b`,
`c` and `d` of cases of d = c + Σ a·b.
"""

import os
from pathlib import Path

import click
import numpy as np

import presk
from cython_kernels.host import VARIANTS
from presk.backends.numpy.units import added
from presk.types.formats import Format
from presk.types.units import ROWS, TensorCore

# Two columns, since one output alone would not reach the vectors.
SOURCE = "dim N\ndim K\nfn f(a : ℝ[n: N, k: K], b : ℝ[n: N, j: 2, k: K]) = ein[n, j](a * b)"


def as_block(unit, c):
    """The terms of a block whose sum is c, since a product of a program starts from zero."""
    a, b = np.zeros((2, len(c), unit.length))
    rest, format = c.astype(np.float64), unit.left
    for k in range(unit.length):
        exponent = np.frexp(rest)[1] - 1
        digits = np.trunc(np.ldexp(rest, format.fraction_bits - exponent))
        term = np.ldexp(digits, exponent - format.fraction_bits)
        b[:, k] = np.ldexp(1.0, exponent - np.maximum(exponent // 2, format.least_exponent))
        a[:, k], rest = term / b[:, k], rest - term
    return a, b


def compiled(unit, a, b, c, variant):
    os.environ["PRESK_ISA"] = variant
    realize = {"default": "f32", "products": {"inputs": str(unit.left), "unit": unit.chip}}
    a, b = (np.hstack(x) for x in zip(as_block(unit, c), (a, b), strict=True))
    return presk.loads(SOURCE).compile("f", realize=realize)(a, np.stack([b, b], 1))[:, 1]


def agreeing(unit, file):
    """The file's cases, and how many of them each executor gives bit for bit."""
    try:
        with np.load(file) as arrays:
            a, b, c, d = (arrays[name].astype(np.float32) for name in "abcd")
    except (OSError, KeyError, ValueError) as error:
        raise click.ClickException(f"cannot read the measurements of {file}: {error}") from None
    cases = {(c.size, terms) for terms in range(1, unit.length + 1)}
    if not (a.shape == b.shape and a.shape in cases and c.shape == d.shape == (c.size,)):
        raise click.ClickException(f"{file} does not have one block of terms in each case")
    results = [added(unit, a.T, b.T, c), *(compiled(unit, a, b, c, name) for name in VARIANTS)]
    return len(d), *(int(np.sum(x.view(np.uint32) == d.view(np.uint32))) for x in results)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder):
    """Print how many measurements each executor gives, and fail unless that is all."""

    def show(title, cells):
        print(f"{title:<12}", *(f"{cell:>9}" for cell in cells))

    show("", ["cases", "NumPy", *VARIANTS])
    counts = []
    for chip, rows in ROWS.items():
        for format in (Format(name) for names in rows for name in names):
            unit = TensorCore.of(chip, format, format)
            counts.append(agreeing(unit, folder / f"{chip}_{format}.npz"))
            show(f"{chip} {format}", counts[-1])
    show("all", totals := np.sum(counts, axis=0))
    if not totals[0] or len(set(totals)) > 1:
        raise click.ClickException("the emulation does not give every measurement")


if __name__ == "__main__":
    main()
