"""Arguments as a realization stores them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from presk.data.compressed import Compressed, expanded
from presk.data.reals import convert
from presk.lowering.graph.elements import Array
from presk.lowering.realize.parameters import Storage
from presk.lowering.realize.quantize import Quantized, quantize
from presk.lowering.realize.realization import Quant
from presk.types.formats import Format

if TYPE_CHECKING:
    from presk.backends.cpu.compressed import InPlace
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


class Resident:
    """An array of reals in a device's own memory, stored as `how` says. NumPy gets a copy."""

    # Whether a caller has lent it for one call.
    is_lent = False

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], how: Storage) -> None:
        self.shape, self.dtype, self.how = shape, dtype, how
        self.nbytes = math.prod(shape) * dtype.itemsize

    def fetch(self) -> Array:
        """The class is not abstract, since a call asks of every leaf whether it is one."""
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.fetch(), dtype)


class Forms:
    """A parameter that stays between calls, in the forms that programs have asked for.

    A form is a packing, or `None` for the plain values. The first one takes the place of the
    weights, and later ones are made from it, so weights that one program reads are held once.
    With `quant` they are stored as integers with scales. Compressed ones are never let go.
    A device with its own memory has the forms there, where `place` puts them.
    """

    def __init__(
        self,
        weights: Array | Compressed,
        quant: Quant | None = None,
        path: str = "",
        place: Callable[[Array], Any] = lambda array: array,
    ) -> None:
        self.shape, self.quant, self._path, self._place = weights.shape, quant, path, place
        self.forms: dict[Packing | InPlace | None, Any] = {}
        first = quantize(np.asarray(weights), quant, path) if quant else weights
        self.source: Callable[[], Any] = lambda: first

    def form(self, packing: Packing | InPlace | None) -> Any:
        if packing not in self.forms:
            source = self.source()
            array = self._place(packing.pack(source) if packing else _plain(source))
            if not (self.forms or isinstance(source, Compressed)):
                self.source = self._recovery(source, packing, array)
            self.forms[packing] = array
        return self.forms[packing]

    def _recovery(self, source: Any, packing: Any, array: Any) -> Callable[[], Any]:
        if packing:
            return partial(packing.unpack if self.quant else packing.reals, array, self.shape)
        if self.quant:
            return partial(_requantized, array, self.quant, self._path, source.scales)
        return self.source

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """The values that it denotes, in an array that is not kept."""
        return np.asarray(_plain(self.source()), dtype)


def _plain(source: Array | Quantized | Compressed) -> Any:
    return source.dequantize().view(AtRest) if isinstance(source, Quantized) else expanded(source)


def _requantized(values: Any, quant: Quant, path: str, scales: Array) -> Quantized:
    return quantize(np.asarray(values), quant, path, scales)


def stored(value: Any, how: Storage, path: str, packing: Packing | InPlace | None = None) -> Any:
    """One leaf as a program takes it, copied only if need be. A hyperparameter stays as it is."""
    if isinstance(value, Forms):
        return value.form(packing)
    if isinstance(value, Compressed) and how is Format.F32 and packing:
        return packing.pack(value)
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
        return Forms(array, how, path).form(packing)
    array = convert(array, how) if how else array.astype(np.int64, copy=False)
    if packing:
        return packing.pack(array)
    return np.require(array, requirements=["C", "A"])
