"""Realizations as users write them: a type's name, `@FILE` or a JSON object."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from presk.data.files import StrPath
from presk.data.json_input import read_json, validate
from presk.diag import Code, PreskError, did_you_mean
from presk.lowering.realize.documents import REALIZATION, opened, write_json
from presk.lowering.realize.products_file import products_json, read_products
from presk.lowering.realize.realization import Order, Quant, Realization
from presk.lowering.realize.recipes import RECIPES, recipe_name, recipe_named
from presk.types.formats import ELEMENTS, LISTED, Format, format_named
from presk.types.scaled import FLOATING, Scaled

T = TypeVar("T")

_Count = Annotated[int, Meta(ge=1, le=2**48)]
_MATRICES: dict[str, int | Scaled] = {"int8": 8, "int4": 4, **FLOATING}
INT8_ACTIVATIONS = "int8-activations"
_SIZE_FIELDS = {"blocked": "width", "interleaved": "partials"}


class _Order(Struct, forbid_unknown_fields=True):
    kind: Literal["tree", "sequential", "blocked", "interleaved"]
    width: _Count | None = None
    partials: _Count | None = None


class _Quant(Struct, forbid_unknown_fields=True):
    bits: int
    over: int | str
    scheme: Literal["absmax", "pow2"] = "absmax"
    group: _Count | None = None


class _ScaledQuant(Struct, forbid_unknown_fields=True):
    format: str
    over: int | str


class _Record(Struct, forbid_unknown_fields=True):
    """Types and integer formats are read afterwards, so that a message can name their key."""

    default: str
    functions: dict[str, str] = {}
    storage: dict[str, str] = {}
    paths: dict[str, str] = {}
    accum: dict[str, str] = {}
    order: _Order | None = None
    params: dict[str, str] = {}
    quant: dict[str, dict[str, Any]] = {}
    matrices: str | None = None
    products: dict[str, Any] | None = None
    activations: Literal["int8"] | None = None
    envelope: str | None = None
    dims: dict[str, Annotated[int, Meta(ge=0)]] = {}


def read_realization(spec: str | os.PathLike[str] | Mapping[str, Any] | Realization) -> Realization:
    """The realization that `--realize` names, with every check that needs no program."""
    match spec:
        case Realization():
            realization = spec
        case str() if spec.lower() in _MATRICES:
            realization = Realization(Format.F32, matrices=_MATRICES[spec.lower()])
        case str() if spec == INT8_ACTIVATIONS:
            realization = Realization(Format.F32, activations="int8")
        case str() if not spec.startswith("@"):
            realization = recipe_named(spec) or Realization(_shorthand(spec))
        case str() | os.PathLike():
            path = spec[1:] if isinstance(spec, str) else os.fspath(spec)
            realization = _from_json(read_json(path, None), path, f"the realization in {path}")
        case _:
            realization = _from_json(spec, "the value given", "the realization")
    _check_parameters(realization)
    return realization


def short_name(realization: Realization) -> str | None:
    """That of a recipe or of a format for matrices, if it stands for all of the realization."""
    name = INT8_ACTIVATIONS if realization.activations else realization.matrices_name
    return name if name and realization == read_realization(name) else recipe_name(realization)


def _shorthand(name: str) -> Format:
    if (format := format_named(name)) is None:
        is_file = name.endswith(".json") or os.path.isfile(name)
        raise PreskError(
            None,
            f"unknown realization `{name}`: it is {LISTED}, int8, int4 or @FILE",
            notes=[
                f"matrices may also rest in {', '.join(FLOATING)}",
                f"the recipes for products are {', '.join(RECIPES)}",
                f"compressed weights are fastest under {INT8_ACTIVATIONS}",
            ],
            help=f"write `@{name}` to read a file"
            if is_file
            else did_you_mean(name, [*ELEMENTS, *_MATRICES, *RECIPES, INT8_ACTIVATIONS]),
        )
    return format


def _from_json(value: Any, name: str, what: str) -> Realization:
    record = validate(opened(value, REALIZATION, name, None), _Record, what, None)

    def format_at(name: str, place: str) -> Format:
        if (format := format_named(name)) is None:
            raise PreskError(
                None, f"{what}: unknown type `{name}` for {place}; the types are {LISTED}"
            )
        return format

    def formats(names: dict[str, str]) -> dict[str, Format]:
        return {key: format_at(name, f"`{key}`") for key, name in names.items()}

    def quant(path: str, fields: dict[str, Any]) -> Quant:
        place = f"{what}, in `quant` of `{path}`"
        if "format" in fields:
            scaled = validate(fields, _ScaledQuant, place, None)
            return Quant.of(_row(FLOATING, scaled.format, place), scaled.over)
        read = validate(fields, _Quant, place, None)
        return Quant(read.bits, read.over, read.scheme, read.group)

    products, product_paths = read_products(record.products, what)
    return Realization(
        default=format_at(record.default, "`default`"),
        functions=formats(record.functions),
        storage=formats(record.storage),
        paths=formats(record.paths),
        accum=formats(record.accum),
        order=Order() if record.order is None else _order(record.order, what),
        params=formats(record.params),
        quant={path: quant(path, fields) for path, fields in record.quant.items()},
        matrices=None
        if record.matrices is None
        else _row(_MATRICES, record.matrices, f"{what}, in `matrices`"),
        envelope=record.envelope,
        dims=record.dims,
        products=products,
        product_paths=product_paths,
        activations=record.activations,
    )


def _row(table: Mapping[str, T], name: str, place: str) -> T:
    if name.lower() not in table:
        message = f"{place}: unknown format `{name}`; it is {', '.join(table)}"
        raise PreskError(None, message, help=did_you_mean(name, table))
    return table[name.lower()]


def _order(order: _Order, what: str) -> Order:
    for kind, field in _SIZE_FIELDS.items():
        is_given = getattr(order, field) is not None
        if is_given != (kind == order.kind):
            verb = "takes no" if is_given else "needs the field"
            raise PreskError(None, f"{what}: the order `{order.kind}` {verb} `{field}`")
    return Order(order.kind, order.width or order.partials)


def _check_parameters(realization: Realization) -> None:
    if realization.activations and (realization.default is not Format.F32 or realization.matrices):
        message = "`activations` needs the `default` f32, and no `matrices`"
        raise PreskError(
            Code.E7001, message, notes=["it multiplies compressed weights as they are"]
        )
    for path, format in realization.params.items():
        if format is Format.F64:
            raise PreskError(
                Code.E7001, f"`params` gives f64 to `{path}`; it takes f32 or a narrower type"
            )
        if path in realization.quant:
            raise PreskError(Code.E7001, f"`{path}` is in both `params` and `quant`")
    for path, quant in realization.quant.items():
        if quant.bits not in (8, 4):
            raise PreskError(
                Code.E7001, f"`quant` gives {quant.bits} bits to `{path}`; `bits` is 8 or 4"
            )


def write_realization(realization: Realization, path: StrPath) -> None:
    write_json(as_json(realization), path)


def _quant_fields(quant: Quant) -> dict[str, Any]:
    if quant.scaled:
        return {"format": quant.name, "over": quant.over}
    return {"bits": quant.bits, "over": quant.over, "scheme": quant.scheme, "group": quant.group}


def _version(realization: Realization) -> int | None:
    """The first that has all its fields. Version 1 is written without its number."""
    formats = [realization.matrices, *(quant.scaled for quant in realization.quant.values())]
    is_scaled = any(isinstance(x, Scaled) for x in formats)
    if realization.all_products or realization.activations or is_scaled:
        return 3
    return 2 if realization.dims else None


def as_json(realization: Realization) -> dict[str, Any]:
    """The object that a file holds, with the keys of each map sorted and empty maps left out."""

    def names(formats: Mapping[str, Format]) -> dict[str, str]:
        return {key: formats[key].value for key in sorted(formats)}

    def stated(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if value not in (None, {})}

    order = realization.order
    size = {_SIZE_FIELDS[order.kind]: order.size} if order.kind in _SIZE_FIELDS else {}
    quant = realization.quant
    return stated(
        {
            "version": _version(realization),
            "default": realization.default.value,
            "functions": names(realization.functions),
            "storage": names(realization.storage),
            "paths": names(realization.paths),
            "accum": names(realization.accum),
            "order": {"kind": order.kind, **size},
            "params": names(realization.params),
            "quant": {path: stated(_quant_fields(quant[path])) for path in sorted(quant)},
            "matrices": realization.matrices_name,
            "products": products_json(realization.products, realization.product_paths),
            "activations": realization.activations,
            "envelope": realization.envelope,
            "dims": dict(sorted(realization.dims.items())),
        }
    )
