"""The field `products` of a realization's file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from presk.data.json_input import validate
from presk.diag import PreskError, did_you_mean
from presk.lowering.realize.products import OperandFormat, Products, Unit
from presk.types.formats import ELEMENTS, LISTED, Format, format_named
from presk.types.scaled import SCALED


class _Fields(Struct, forbid_unknown_fields=True):
    inputs: str | tuple[str, str]
    cotangents: str | None = None
    output: str | None = None
    unit: Unit = "fma"
    batched: dict[str, Any] | None = None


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
    def element(name: str, known: Sequence[str] = ()) -> Format:
        if (format := format_named(name)) is None:
            message = f"{what}: unknown format `{name}`; it is {', '.join([LISTED, *known])}"
            raise PreskError(None, message, help=did_you_mean(name, [*ELEMENTS, *known]))
        return format

    def operand(name: str) -> OperandFormat:
        return SCALED.get(name.lower()) or element(name, list(SCALED))

    read = validate(fields, _Fields, what, None)
    left, right = map(operand, (read.inputs,) * 2 if isinstance(read.inputs, str) else read.inputs)
    cotangents = None if read.cotangents is None else operand(read.cotangents)
    output = None if read.output is None else element(read.output)
    batched = None if read.batched is None else _products(read.batched, f"{what}, in `batched`")
    if batched and batched.batched:
        raise PreskError(None, f"{what}: `batched` has no `batched` of its own")
    return Products(left, right, cotangents, read.unit, output, batched)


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
    batched = {"batched": _json(products.batched)} if products.batched else {}
    return {"inputs": left if left == right else [left, right], **stated, **batched}
