"""Derives the polynomials and the digits of π in `cython_kernels/include/elementary_fits.h`.

Run it from the repository's root. A change of its output changes results, so run `make ulp` after.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mpmath import mp

HEADER = Path("cython_kernels/include/elementary_fits.h")
POINTS = 600
LAWSON_ROUNDS = 200

Real = Any
mp.prec = 1500


@dataclass(frozen=True)
class Fit:
    """The polynomial P of so many terms that minimises the largest `weight·|target − P|`."""

    name: str
    meaning: str
    c_type: str
    terms: int
    interval: tuple[float, float]
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]


def odd_tail(f: Callable[[Real], Real]) -> tuple[Callable[[Real], Real], Callable[[Real], Real]]:
    """The target and the weight for f(x) = x + x³ P(x²), to a relative error."""
    return (
        lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / f(mp.sqrt(z)),
    )


def erf_fits(suffix: str, c_type: str, near: int, far: int, end: float) -> Iterator[Fit]:
    yield Fit(
        f"erf{suffix}_near", "erf x = x + x P(x^2)", c_type, near, (0, 1),
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1,
    )  # fmt: skip
    # The floor under the weight keeps P near its target where erfc has almost vanished.
    yield Fit(
        f"erf{suffix}_far", "erfc(1 + u) = exp P(u)", c_type, far, (0, end - 1),
        lambda u: mp.log(mp.erfc(1 + u)), lambda u: mp.erfc(1 + u) + 100 * mp.erfc(end),
    )  # fmt: skip


def fits() -> Iterator[Fit]:
    # An ULP of exp r is twice as large above 1 as below.
    yield Fit(
        "expf", "exp r = 1 + r P(r)", "float", 5, (-0.3466, 0.3466),
        lambda r: mp.expm1(r) / r, lambda r: abs(r) if r < 0 else r / 2,
    )  # fmt: skip
    yield Fit(
        "exp", "exp r = 1 + r P(r)", "double", 11, (-0.3466, 0.3466),
        lambda r: mp.expm1(r) / r, lambda r: abs(r) / mp.exp(r),
    )  # fmt: skip
    yield Fit(
        "tanhf_far", "2^f = 1 + f P(f)", "float", 5, (-0.5, 0.5),
        lambda f: (2**f - 1) / f, lambda f: abs(f) / 2**f,
    )  # fmt: skip
    for name, c_type, terms in (("tanhf_near", "float", 5), ("tanh_near", "double", 12)):
        yield Fit(name, "tanh x = x + x^3 P(x^2)", c_type, terms, (0, 0.5625), *odd_tail(mp.tanh))
    for name, c_type, terms in (("logf", "float", 8), ("log", "double", 20)):
        yield Fit(
            name, "log(1 + f) = f + f^2 P(f)", c_type, terms, (-0.2929, 0.4143),
            lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / abs(mp.log1p(f)),
        )  # fmt: skip
    yield from erf_fits("f", "float", 7, 7, 4)
    yield from erf_fits("", "double", 12, 17, 6)
    yield Fit(
        "sinf", "sin(pi r) = r P(r^2), to the accuracy of a float", "double", 5, (0, 0.2581),
        lambda z: mp.sinpi(mp.sqrt(z)) / mp.sqrt(z), lambda z: mp.sqrt(z) / mp.sinpi(mp.sqrt(z)),
    )  # fmt: skip
    yield Fit("sin", "sin x = x + x^3 P(x^2)", "double", 6, (0, 0.617), *odd_tail(mp.sin))
    yield Fit(
        "cos", "cos x = 1 + x^2 P(x^2)", "double", 7, (0, 0.617),
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z,
    )  # fmt: skip


def minimax(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Lawson's iteration: least squares, with ever more emphasis on the worst points."""
    orthogonal, triangle = np.linalg.qr(basis)
    emphasis = np.ones(len(values))
    for _ in range(LAWSON_ROUNDS):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(orthogonal * root[:, None], values * root)[0]
        emphasis *= np.abs(values - orthogonal @ solution)
        emphasis = emphasis / emphasis.max() + 1e-12
    return np.linalg.solve(triangle, solution)


def solve(fit: Fit) -> tuple[list[float], float]:
    """The coefficients, lowest first, and the largest weighted error that they leave."""
    low, high = fit.interval
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
    samples = [(x, fit.target(x), fit.weight(x)) for x in map(mp.mpf, nodes)]
    basis = np.array([[float(w * x**k) for k in range(fit.terms)] for x, _, w in samples])
    coefficients = [mp.zero] * fit.terms

    def errors() -> np.ndarray:
        return np.array([float(w * (y - mp.polyval(coefficients[::-1], x))) for x, y, w in samples])

    # Only corrections are solved in binary64. The first pass of term 0 starts from nothing, so it
    # is repeated. Each term is then rounded, and the higher ones make up for its rounding.
    for attempt, first in enumerate([0, *range(fit.terms)]):
        for k, change in enumerate(minimax(basis[:, first:], errors()), first):
            coefficients[k] += float(change)
        if attempt:
            rounded = np.float32 if fit.c_type == "float" else np.float64
            coefficients[first] = mp.mpf(float(rounded(float(coefficients[first]))))
    return [float(c) for c in coefficients], float(np.abs(errors()).max())


def literal(value: float, suffix: str = "") -> str:
    digits, exponent = value.hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{suffix}"


def polynomial(fit: Fit) -> str:
    with mp.workprec(200):
        coefficients, error = solve(fit)
    suffix = "f" if fit.c_type == "float" else ""
    highest, *others = (literal(c, suffix) for c in reversed(coefficients))
    low, high = fit.interval
    lines = [
        f"/* {fit.meaning}. On [{low}, {high}] the weighted error is {error:.1e}. */",
        f"PRESK_INLINE {fit.c_type} presk_fit_{fit.name}({fit.c_type} x) {{",
        f"    {fit.c_type} p = {highest};",
        *(f"    p = __builtin_fma{suffix}(p, x, {c});" for c in others),
        "    return p;",
        "}",
    ]
    return "\n".join(lines)


def table(comment: str, declaration: str, items: list[str]) -> str:
    rows = [f"    {', '.join(items[k : k + 3])}," for k in range(0, len(items), 3)]
    return "\n".join([f"/* {comment} */", f"static const {declaration} = {{", *rows, "};"])


def tables() -> Iterator[str]:
    # A float from 2^e up is a multiple of 2^(e − 23).
    tails = [mp.fmod(1 / mp.pi, mp.ldexp(2, 23 - e)) for e in (0, 43, 64, 85, 106)]
    yield table(
        "1/pi, then less the digits that give whole turns from 2^43, 2^64, 2^85 and 2^106 up.",
        "double presk_inverse_pi_high[5]",
        [literal(float(tail)) for tail in tails],
    )
    yield table(
        "What rounding took from each of those entries.",
        "double presk_inverse_pi_low[5]",
        [literal(float(tail - float(tail))) for tail in tails],
    )
    yield table(
        "The binary digits of 2/pi, with the point after the first word.",
        "uint64_t presk_two_over_pi[20]",
        [f"0x{int(mp.ldexp(2 / mp.pi, 64 * k)) % 2**64:016x}u" for k in range(20)],
    )


def main() -> None:
    opening = (
        "/* Written by tools/fit_elementary.py. Each polynomial is a weighted minimax fit to\n"
        "   values from mpmath, by Lawson's iteration, with one coefficient rounded at a time. */\n"
        "#ifndef PRESK_ELEMENTARY_FITS_H\n#define PRESK_ELEMENTARY_FITS_H\n\n"
        '#include "elementary_bits.h"'
    )
    parts = [opening, *map(polynomial, fits()), *tables(), "#endif\n"]
    HEADER.write_text("\n\n".join(parts))


if __name__ == "__main__":
    main()
