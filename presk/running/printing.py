"""An executable's values as text and as JSON."""

from __future__ import annotations

from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from presk.data.reals import widen
from presk.diag.limits import DIGITS
from presk.types import Element, KeyType, ScalarType, TensorType, Type, leaves, unflatten

KEY_BYTES_SHOWN = 4
SMALLEST_POSITIONAL_EXPONENT = -5


def decimal(x: Any, digits: int) -> str:
    """A float or an `mpfr` to so many significant digits, without trailing zeros."""
    mantissa, _, power = format(x, f".{digits - 1}e").partition("e")
    if not power:
        return mantissa
    sign, exponent = "-" * mantissa.startswith("-"), int(power)
    figures = mantissa.lstrip("-").replace(".", "").rstrip("0") or "0"
    if not SMALLEST_POSITIONAL_EXPONENT <= exponent < digits:
        return f"{sign}{figures[0]}.{figures[1:]}".rstrip(".") + f"e{exponent}"
    if exponent < 0:
        return f"{sign}0.{'0' * (-exponent - 1)}{figures}"
    whole, fraction = figures[: exponent + 1], figures[exponent + 1 :]
    return f"{sign}{whole.ljust(exponent + 1, '0')}.{fraction}".rstrip(".")


def as_text(ty: Type, value: Any, digits: int) -> str:
    """A value of a closed type."""

    def nested(data: Any) -> str:
        if isinstance(data, list):
            return "[" + ", ".join(map(nested, data)) + "]"
        return str(data).lower() if isinstance(data, bool) else str(data)

    def show(ty: Any, value: Any) -> str:
        match ty:
            case TensorType():
                data = nested(_elements(ty, value, digits))
                return f"{ty.shape} {data}" if ty.axes else data
            case tuple():
                return "(" + ", ".join(map(show, ty, value)) + ")"
            case dict():
                fields = ", ".join(f"{name} = {show(ty[name], value[name])}" for name in ty)
                return f"{{ {fields} }}" if fields else "{}"
            case KeyType():
                return f"{_key(value)}…"
        return nested(_scalar(ty, value, digits))

    return show(_skeleton(ty), value)


def as_json(ty: Type, value: Any, digits: int) -> Any:
    """A value of a closed type, with reals as decimal strings."""

    def show(ty: Any, value: Any) -> Any:
        match ty:
            case TensorType():
                axes = [{"name": axis.name, "length": int(axis.length)} for axis in ty.axes]
                bound = {} if ty.bound is None else {"bound": int(ty.bound)}
                return {"axes": axes, **bound, "data": _elements(ty, value, digits)}
            case tuple():
                return list(map(show, ty, value))
            case dict():
                return {name: show(ty[name], value[name]) for name in ty}
            case KeyType():
                return _key(value)
        return _scalar(ty, value, digits)

    return show(_skeleton(ty), value)


def _skeleton(ty: Type) -> Any:
    """The structure of a value, with each leaf's type, stacks included, in its place."""
    return unflatten(ty, [leaf.type for leaf in leaves(ty)])


def _elements(ty: TensorType, value: Any, digits: int) -> Any:
    def decimals(data: Any) -> Any:
        return list(map(decimals, data)) if isinstance(data, list) else decimal(data, digits)

    array = np.asarray(value)
    if ty.element is Element.REAL:
        return decimals(widen(array).tolist())
    return (array.astype(bool) if ty.element is Element.BOOL else array).tolist()


def _key(key: bytes) -> str:
    return f"key {key[:KEY_BYTES_SHOWN].hex()}"


def _scalar(ty: Type, value: Any, digits: int) -> Any:
    if ty is ScalarType.F64:
        return decimal(float(value), digits)
    # `Decimal` writes a whole number of any length, which `str` and JSON's readers refuse.
    if ty is ScalarType.RAT:
        top, bottom = map(Decimal, Fraction(value).as_integer_ratio())
        return f"{top}/{bottom}".removesuffix("/1")
    return value if abs(value) < 10**DIGITS else str(Decimal(value))
