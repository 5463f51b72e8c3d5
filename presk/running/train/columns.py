"""An array or a pandas object as one tensor of a dataset, checked value by value."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from presk.data.elements import first_true
from presk.data.reals import FORMATS, widen
from presk.diag import Code, PreskError
from presk.diag.text import brief
from presk.running.call.arrays import Array, as_numpy, real_array, require_copy


@dataclass(frozen=True)
class Table:
    """Numbers with the samples first. A pandas object also gives names to its columns and rows."""

    what: str
    values: Array
    columns: list[Any] | None = None
    index: Any = None

    def reals(self) -> Array:
        require_copy(self.values, self.values.dtype, self.what)
        self._refuse(~np.isfinite(self.values), "is not a finite number")
        reals = real_array(self.values, self.what)
        return reals.copy() if np.may_share_memory(reals, self.values) else reals

    def indices(self, bound: int) -> Array:
        """In the narrowest type that holds them, since a corpus can be long."""
        values, narrow = self.values, np.min_scalar_type(max(bound - 1, 0))
        require_copy(values, values.dtype if values.dtype.kind == "f" else narrow, self.what)
        if values.dtype.kind == "f":
            self._refuse(values != np.floor(values), "is not a whole number")
        if values.size and not 0 <= values.min().item() <= values.max().item() < bound:
            wanted = f"an index is at least 0 and below {bound}"
            self._refuse((values < 0) | (values >= float(bound)), f"is out of range: {wanted}")
        return values.astype(narrow, order="C")

    def refusal(self, position: tuple[int, ...], value: object, fault: str) -> PreskError:
        row, *rest = position
        place = [self.what]
        if self.columns is not None:
            place.append(f"column `{self.columns[rest[0] if rest else 0]}`")
        elif rest:
            place.append(f"column {rest[0] if len(rest) == 1 else rest}")
        label = row if self.index is None else self.index[row]
        place.append(f"row {row}" + ("" if str(label) == str(row) else f" (labelled {label})"))
        shown = value.item() if isinstance(value, np.number | np.str_) else value
        return PreskError(Code.E9004, f"{', '.join(place)}: {brief(shown)} {fault}")

    def _refuse(self, faulty: Array, fault: str) -> None:
        if faulty.any():
            position = first_true(faulty)
            raise self.refusal(position, self.values[position], fault)


def read_table(value: Any, what: str) -> Table:
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(value, pandas.DataFrame | pandas.Series):
        array = as_numpy(value, what)
        if array.ndim == 0:
            message = f"{what} must be an array with the samples first, not {brief(value)}"
            raise PreskError(Code.E9005, message)
        return Table(what, _numbers(Table(what, array)))
    if isinstance(value, pandas.Series):
        names = None if value.name is None else [value.name]
        table = Table(what, value.to_numpy(), names, value.index)
        return Table(what, _numbers(table), names, value.index)
    columns = [
        _numbers(Table(what, column.to_numpy(), [name], value.index))
        for name, column in value.items()
    ]
    values = np.stack(columns, axis=1) if columns else np.empty(value.shape)
    return Table(what, values, list(value.columns), value.index)


def _numbers(table: Table) -> Array:
    """The values in a type that NumPy computes with. Text, dates and missing values are refused."""
    values = table.values
    if (format := FORMATS.get(values.dtype)) and format.is_narrow:
        require_copy(values, format.arithmetic.numpy, table.what)
        return widen(values)
    if values.dtype.kind in "fiub":
        return values
    require_copy(values, np.dtype(np.float64), table.what)
    if values.dtype.kind == "O":
        is_number = np.frompyfunc(lambda x: isinstance(x, Real | Decimal | np.bool_), 1, 1)
        odd = ~is_number(values).astype(bool)
    else:
        odd = np.ones(values.shape, bool)
    if not odd.any():
        return values.astype(np.float64)
    position = _most_telling(values, odd)
    is_text = isinstance(values[position], str | bytes)
    raise table.refusal(position, values[position], f"is {'text, ' * is_text}not a number")


def _most_telling(values: Array, odd: Array) -> tuple[int, ...]:
    """One stray word makes a whole column of a CSV file text, and that word is the one to show."""
    for position in map(tuple, np.argwhere(odd)):
        try:
            float(str(values[position]))
        except ValueError:
            return tuple(map(int, position))
    return first_true(odd)
