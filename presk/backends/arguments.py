"""Arguments as a realization stores them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from presk.data.compressed import Compressed
from presk.data.reals import convert
from presk.lowering.graph.elements import Array
from presk.lowering.realize.parameters import Storage
from presk.lowering.realize.quantize import Quantized, quantize
from presk.lowering.realize.realization import Quant
from presk.types.formats import Format

if TYPE_CHECKING:
    from presk.backends.cpu.packing import Packing


class AtRest(np.ndarray[Any, Any]):
    """Weights that are not converted again: packed ones, or the values that integers denote."""


class Rounded(np.ndarray[Any, Any]):
    """Values of an emulated type, which their dtype does not show. A view of them forgets it."""

    format: Format | None = None


def marked(array: Array, how: Storage) -> Array:
    """A private copy of a stored leaf, which no later call has to round again."""
    if not (isinstance(how, Format) and how.is_emulated):
        return array
    rounded = array.view(Rounded)
    rounded.format = how
    return rounded


class Resident(ABC):
    """An array of reals in a device's own memory, stored as `how` says. NumPy gets a copy."""

    # Whether a caller has lent it for one call.
    is_lent = False

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], how: Storage) -> None:
        self.shape, self.dtype, self.how = shape, dtype, how
        self.nbytes = math.prod(shape) * dtype.itemsize

    @abstractmethod
    def fetch(self) -> Array: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.fetch(), dtype)


class Integers:
    """A parameter stored as integers with scales, in the forms that programs have asked for.

    A form is a packing, or `None` for the values in f32. The first one takes the place of the plain
    integers, and later ones are made from it, so weights that one program reads are held once.
    A device with its own memory has the forms there, where `place` puts them.
    """

    def __init__(
        self,
        weights: Array,
        quant: Quant,
        path: str,
        place: Callable[[Array], Any] = lambda array: array,
    ) -> None:
        self.shape, self._quant, self._path, self._place = weights.shape, quant, path, place
        self.forms: dict[Packing | None, Any] = {}
        self._source: Quantized | Callable[[], Quantized] = quantize(weights, quant, path)

    def _quantized(self) -> Quantized:
        source = self._source
        return source if isinstance(source, Quantized) else source()

    def form(self, packing: Packing | None) -> Any:
        if packing not in self.forms:
            quantized = self._quantized()
            array = packing.pack(quantized) if packing else quantized.dequantize().view(AtRest)
            array, scales = self._place(array), quantized.scales
            if packing:
                self._source = partial(packing.unpack, array, self.shape)
            elif not self.forms:
                self._source = partial(_requantized, array, self._quant, self._path, scales)
            self.forms[packing] = array
        return self.forms[packing]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """The values that the integers denote, in an array that is not kept."""
        return np.asarray(self._quantized().dequantize(), dtype)


class Reals:
    """A bound parameter, in the forms that programs have asked for, as `Integers` has them."""

    def __init__(self, weights: Array) -> None:
        self.shape = weights.shape
        self.forms: dict[Packing | None, Array] = {}
        self._source: Callable[[], Array] = lambda: weights

    def form(self, packing: Packing | None) -> Array:
        if packing not in self.forms:
            array = packing.pack(self._source()) if packing else self._source()
            if not self.forms and packing:
                self._source = partial(packing.reals, array, self.shape)
            self.forms[packing] = array
        return self.forms[packing]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._source(), dtype)


def _requantized(values: Any, quant: Quant, path: str, scales: Array) -> Quantized:
    return quantize(np.asarray(values), quant, path, scales)


def stored(value: Any, how: Storage, path: str, packing: Packing | None = None) -> Any:
    """One leaf as a program takes it, copied only if need be. A hyperparameter stays as it is."""
    if isinstance(value, Integers | Reals):
        return value.form(packing)
    if isinstance(value, Resident):
        if how and value.how == how:
            return value
        value = value.fetch()
    if isinstance(value, bytes):
        return np.frombuffer(value, np.int64).copy()
    if not isinstance(value, np.ndarray | np.generic | Compressed) or isinstance(value, AtRest):
        return value
    if isinstance(value, Rounded) and value.format is how and not packing:
        return value
    array: Array = np.asarray(value)
    if isinstance(how, Quant):
        return Integers(array, how, path).form(packing)
    array = convert(array, how) if how else array.astype(np.int64, copy=False)
    if packing:
        return packing.pack(array)
    return np.require(array, requirements=["C", "A"])
