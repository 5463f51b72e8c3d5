"""Short names for the usual ways to compute products in low precision, such as `autocast-bf16`."""

from __future__ import annotations

from dataclasses import replace

from presk.lowering.realize.products import UNITS, Products, Unit
from presk.lowering.realize.realization import Realization
from presk.types.formats import Format, format_named
from presk.types.scaled import FLOATING, SCALED

PREFIX = "autocast-"
_BF16 = Products(Format.BF16, Format.BF16, output=Format.BF16)
_PRODUCTS = {
    "f16": Products(Format.F16, Format.F16, output=Format.F16),
    "bf16": _BF16,
    "tf32": Products(Format.TF32, Format.TF32),
    # Libraries apply these to linear layers inside an autocast to bf16, which attention keeps.
    **{
        name: Products(row, row, output=Format.BF16, batched=_BF16)
        for name, row in FLOATING.items()
        if row.element not in (Format.F8E5M2, Format.F6E3M2)
    },
}
_PRODUCTS["fp8"] = replace(_PRODUCTS["fp8"], cotangents=SCALED["fp8/e5m2"])
RECIPES = tuple(PREFIX + name for name in _PRODUCTS)


def recipe_named(name: str) -> Realization | None:
    """A name may end in a unit, as `autocast-fp8/h100` does."""
    if not name.startswith(PREFIX):
        return None
    stem = name.removeprefix(PREFIX)
    unit = next((unit for unit in UNITS if stem.endswith(f"/{unit}")), UNITS[0])
    stem = stem.removesuffix(f"/{unit}")
    products = _PRODUCTS.get(format_named(stem) or stem)
    return Realization(Format.F32, products=_on(unit, products)) if products else None


def recipe_name(realization: Realization) -> str | None:
    if (products := realization.products) is None:
        return None
    suffix = f"/{products.unit}" * (products.unit != "fma")
    names = (PREFIX + x + suffix for x, own in _PRODUCTS.items() if own.left == products.left)
    return next((name for name in names if recipe_named(name) == realization), None)


def _on(unit: Unit, products: Products) -> Products:
    batched = products.batched and replace(products.batched, unit=unit)
    return replace(products, unit=unit, batched=batched)
