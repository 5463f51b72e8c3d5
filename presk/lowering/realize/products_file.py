"""The field `products` of a realization's file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from presk.data.json_input import validate
from presk.diag import PreskError, did_you_mean
from presk.lowering.realize.products import Products, Unit
from presk.types.formats import REALS, Format, format_named


class _Fields(Struct, forbid_unknown_fields=True):
    inputs: str | tuple[str, str]
    cotangents: str | None = None
    output: str | None = None
    unit: Unit = "fma"


class _Paths(Struct):
    paths: dict[str, dict[str, Any]] = {}


def read_products(
    fields: Mapping[str, Any] | None, what: str
) -> tuple[Products | None, dict[str, Products]]:
    """Those of all contractions, and those by call path."""
    if fields is None:
        return None, {}
    what = f"{what}, in `products`"
    paths = validate(fields, _Paths, what, None).paths
    own = {name: value for name, value in fields.items() if name != "paths"}
    by_path = {path: _products(stated, f"{what} of `{path}`") for path, stated in paths.items()}
    return (_products(own, what) if own or not paths else None), by_path


def _products(fields: Mapping[str, Any], what: str) -> Products:
    def format_of(name: str) -> Format:
        if not (format := format_named(name)):
            raise PreskError(
                None, f"{what}: unknown format `{name}`", help=did_you_mean(name, REALS)
            )
        return format

    read = validate(fields, _Fields, what, None)
    left, right = map(
        format_of, (read.inputs,) * 2 if isinstance(read.inputs, str) else read.inputs
    )
    cotangents = None if read.cotangents is None else format_of(read.cotangents)
    output = None if read.output is None else format_of(read.output)
    return Products(left, right, cotangents, read.unit, output)


def products_json(products: Products | None, paths: Mapping[str, Products]) -> dict[str, Any]:
    by_path = {"paths": {path: _json(paths[path]) for path in sorted(paths)}} if paths else {}
    return {**(_json(products) if products else {}), **by_path}


def _json(products: Products) -> dict[str, Any]:
    left, right = str(products.left), str(products.right)
    others = {
        "cotangents": products.cotangents,
        "output": products.output,
        "unit": None if products.unit == "fma" else products.unit,
    }
    stated = {name: str(value) for name, value in others.items() if value}
    return {"inputs": left if left == right else [left, right], **stated}
