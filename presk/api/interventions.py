"""The `set` of `fn.trace`: a caller's values and functions, in place of values inside a call."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.precision.addresses import Addresses, Target
from presk.analysis.precision.taps import New, Replaced, Tapped
from presk.core.evaluate import Frame
from presk.core.ir import FunctionRole, Var
from presk.data.reals import FORMATS, convert
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.running.call.caller import check_range, index_bound
from presk.running.call.values import Writer, reader, writer
from presk.running.pipeline import Pipeline
from presk.types import Binding, Element, ScalarType, TensorType, Type, flatten, leaves, unflatten
from presk.types.formats import Format

# Under any other role a derivative is taken, whose way back would not know of a change.
_UNDIFFERENTIATED = {
    None,
    FunctionRole.LAMBDA,
    FunctionRole.STACK,
    FunctionRole.MAP,
    FunctionRole.EACH,
    FunctionRole.BATCH,
}


@dataclass(frozen=True)
class _Setting:
    address: str
    # What the `[*]`s of the address stand for at this target.
    layers: tuple[int, ...]
    value: Any

    @property
    def name(self) -> str:
        return f'set["{self.address}"]'


class Interventions:
    """Those of one call. It `remembers` the new values for a second run, in float64."""

    def __init__(
        self,
        pipeline: Pipeline,
        dims: Mapping[str, int],
        known: Addresses,
        new: object,
        write_real: Writer,
        *,
        remembers: bool,
    ) -> None:
        new = {} if new is None else new
        if not isinstance(new, Mapping) or not all(isinstance(x, str) for x in new):
            raise PreskError(
                None, '`set` maps addresses to values, as `{"layers[0].attn": 0}` does'
            )
        if new and pipeline.options.opt:
            message = f"{option('opt')} may merge or bypass the values that `set` replaces"
            raise PreskError(None, message, help="compile without it")
        self._bits, self._dims = pipeline.options.device.exact_bits, dims
        self._known, self._write_real, self._remembers = known, write_real, remembers
        self._settings: dict[Target, _Setting] = {}
        for address, value in new.items():
            for layers, target in known[address].items():
                if earlier := self._settings.get(target):
                    message = f"`set` names one value twice: as `{earlier.address}` and `{address}`"
                    raise PreskError(Code.E7001, message)
                self._settings[target] = _Setting(address, layers, value)
        self.kinds = {
            target: New.DERIVED if callable(setting.value) else New.GIVEN
            for target, setting in self._settings.items()
        }
        self._runs = Counter[Target]()
        # For an address with an array, the last layer and step, and the shapes that were given.
        self._last: dict[str, tuple[int, ...]] = {}
        self._leading: dict[str, set[tuple[int, ...]]] = {}
        self._read: dict[str, list[Any]] = {}
        self._made: dict[Target, deque[list[Any]]] = {}

    def replaced(self) -> Replaced:
        """It outlives the call, and so holds none of the caller's values."""
        kinds, addresses = self.kinds, {x: each.address for x, each in self._settings.items()}

        def replaced(frame: Frame, var: Var) -> New | None:
            if kind := kinds.get(target := Target.of(frame, var)):
                _require_replaceable(addresses[target], frame, var)
            return kind

        return replaced

    def change(self, old: Tapped) -> Any:
        setting = self._settings[target := Target.of(old.frame, old.var)]
        ty = Binding.numbers(self._dims).type(old.type)
        place: tuple[int, ...] = ()
        if callable(setting.value):
            if (result := setting.value(writer(ty, self._write_real)(old.value))) is None:
                message = f"the function of `{setting.name}` returns `None`"
                raise PreskError(Code.E7001, message, help="return the new value")
            flat = self._leaves(ty, setting, result)
        else:
            if setting.address not in self._read:
                self._read[setting.address] = self._leaves(ty, setting, setting.value)
            flat = self._read[setting.address]
            place = (*setting.layers, *[self._runs[target]] * self._known.has_steps(target))
            self._last[setting.address] = max(place, self._last.get(setting.address, ()))
        self._runs[target] += 1
        pairs = zip(leaves(ty), flat, strict=True)
        new = [self._fitted(leaf.type, x, setting, place) for leaf, x in pairs]
        if self._remembers:
            self._made.setdefault(target, deque()).append(list(map(_in_doubles, new)))
        return unflatten(ty, new)

    def require_all_made(self) -> None:
        """The number of a scan's steps is known only now."""
        for target, setting in self._settings.items():
            if not self._runs[target]:
                raise PreskError(Code.E7001, f"`{setting.address}` is not computed in this call")
            last = self._last.get(setting.address, ())
            for lengths in self._leading.get(setting.address, ()):
                if any(
                    n not in (1, k + 1) for n, k in zip(lengths[::-1], last[::-1], strict=False)
                ):
                    raise _wrong_count(setting, lengths)

    def again(self, target: Target, *, is_crossed: bool) -> Sequence[Any] | None:
        """The next new value of a target. If it `is_crossed`, a cotangent before it is wanted."""
        if target not in self._settings:
            return None
        if is_crossed and self.kinds[target] is New.DERIVED:
            name = self._settings[target].name
            message = (
                f"no gradient passes the function of `{name}`, and `at` names a value before it"
            )
            raise PreskError(Code.E7001, message, help="set an array, which counts as a constant")
        return self._made[target].popleft()

    def _leaves(self, ty: Type, setting: _Setting, value: Any) -> list[Any]:
        return flatten(ty, reader(ty, setting.name, self._bits)(value, []))

    def _fitted(self, ty: Type, given: Any, setting: _Setting, place: tuple[int, ...]) -> Any:
        """The leaf at one layer and step, of an array that broadcasts to what `at` would show."""
        if not isinstance(ty, TensorType):
            return given
        shape, array = tuple(map(int, ty.lengths)), np.asarray(given)
        if 0 < (extra := array.ndim - len(shape)) <= len(place):
            lengths = array.shape[:extra]
            self._leading.setdefault(setting.address, set()).add(lengths)
            index = [k * (n != 1) for n, k in zip(lengths, place[-extra:], strict=True)]
            if any(k >= n for n, k in zip(lengths, index, strict=True)):
                raise _wrong_count(setting, lengths)
            array = array[(*index, ...)]
        try:
            array = np.broadcast_to(array, shape)
        except ValueError:
            message = f"`{setting.name}` has the shape {given.shape}, and the value there is `{ty}`"
            raise PreskError(Code.E7001, message) from None
        if ty.element is Element.INDEX:
            check_range(array, index_bound(ty, self._dims), f"`{setting.name}`")
        return np.array(array, order="C")


def _wrong_count(setting: _Setting, lengths: tuple[int, ...]) -> PreskError:
    message = (
        f"`{setting.name}` begins with the lengths {lengths}, which are not those of its layers"
    )
    return PreskError(Code.E7001, f"{message} and steps", help="`at` shows the value's whole shape")


def _require_replaceable(address: str, frame: Frame, var: Var) -> None:
    if any(isinstance(leaf.type, ScalarType) for leaf in leaves(frame.binding.type(var.type))):
        message = f"`{address}` has the type `{var.type}`, and `set` replaces only tensors and keys"
        raise PreskError(Code.E7001, message)
    if not _UNDIFFERENTIATED.issuperset(each.function.role for each in _calls(frame)):
        message = f"`{address}` lies under a derivative, whose way back `set` cannot change"
        raise PreskError(Code.E7001, message, help="trace the loss itself, with `grads=True`")


def _calls(frame: Frame) -> Iterator[Frame]:
    yield frame
    while frame.caller:
        yield (frame := frame.caller[0])


def _in_doubles(leaf: Any) -> Any:
    if isinstance(leaf, bytes):
        return np.frombuffer(leaf, np.uint64)
    return convert(leaf, Format.F64) if leaf.dtype in FORMATS or leaf.dtype == object else leaf
