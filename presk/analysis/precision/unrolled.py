"""A call as a flat list of steps on single tensors, cut into segments of bounded size.

Any algebra can run a segment alone, from the values that earlier ones left. So an analysis keeps
only those between segments, and computes the others again when it comes back to them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate, count, pairwise
from typing import Any, cast

from presk.core.algebra import Algebra, Tensor
from presk.core.defined import check_defined, entry_frame
from presk.core.entry import Entry
from presk.core.evaluate import Evaluator, Frame, emitted_type
from presk.core.ir import Core, Fold, Let, Var
from presk.core.ops import Primitive
from presk.core.ops.structure import Layer, MakeStack, layer_of, stack_layers
from presk.core.totals import total
from presk.core.work import elements
from presk.data.room import require_bytes
from presk.diag.limits import deep_stack
from presk.lowering.realize.sites import computes
from presk.types import REAL, KeyType, TensorType, Type, flatten, is_real, leaves, unflatten

# The Python objects that record one operation, apart from its values.
_OPERATION_BYTES = 3000
# What the operations of a segment read and write, unless one alone has more.
SEGMENT_ELEMENTS = 48_000_000

Wanted = Callable[[Frame, Var], bool]
# The tensors that take the place of a variable's, as constants of the algebra of doubles.
Constants = Callable[[Frame, Var], Sequence[Any] | None]
_Run = Callable[[Algebra, Sequence[Tensor]], Sequence[Tensor]]


class Kind(Enum):
    ARGUMENT = auto()  # One leaf of an argument.
    COMPUTES = auto()  # A binding that belongs to a nest.
    NAMES = auto()  # A real tensor under a new variable: a field, a view, or a call's result.
    MOVES = auto()  # Elements taken apart or put together, on the way to such a variable.


@dataclass(frozen=True, eq=False, slots=True)
class Ref:
    """One tensor of the call. It has what the evaluator's folds ask of a leaf."""

    algebra: _Unroller
    elements: int
    is_real: bool

    def __getitem__(self, index: int) -> Ref:
        return self.algebra.layer(self, index)


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    number: int
    kind: Kind
    frame: Frame
    # Numbers the calls as they start. It is −1 for an argument.
    call: int
    var: Var
    # An argument has none, nor has a value that is only watched.
    let: Let | None
    operands: Sequence[Ref]
    results: Sequence[Ref]
    run: _Run
    # The fewest calls that were open since the step before.
    depth: int
    # Of an argument: its number among the leaves of all arguments, and its path.
    position: int = -1
    leaf: str = ""

    @property
    def elements(self) -> int:
        is_work = self.kind is Kind.COMPUTES
        return sum(ref.elements for ref in (*self.operands, *self.results)) if is_work else 0


@dataclass(frozen=True)
class Unrolled:
    arguments: Sequence[Step]
    segments: Sequence[Sequence[Step]]
    # The tensors of the result.
    outputs: Sequence[Ref]
    # The variables that were asked for, each with its value in one call, whose tensors are `Ref`s.
    watched: Sequence[tuple[Frame, Var, Any]]

    @property
    def steps(self) -> Iterator[Step]:
        return (step for segment in self.segments for step in segment)

    @cached_property
    def kept(self) -> set[Ref]:
        """The results, and all that one segment leaves for another."""
        kept = set(self.outputs)
        for segment in self.segments:
            made = {ref for step in segment for ref in step.results}
            kept.update(ref for step in segment for ref in step.operands if ref not in made)
        return kept

    def require_room(self, between: int, within: int) -> None:
        """For so many bytes an element: of what is kept, and of what the largest segment has."""
        made = (ref for step in self.steps if step.kind is Kind.COMPUTES for ref in step.results)
        held = sum(ref.elements for ref in made if ref in self.kept)
        largest = max(sum(step.elements for step in segment) for segment in self.segments)
        require_bytes(
            between * held + within * largest,
            "the values of one layer and those between layers, in f64,",
            "use a smaller batch or a shorter sequence",
        )


def unroll(
    core: Core,
    entry: Entry,
    args: Sequence[Any],
    dims: Mapping[str, int],
    watched: Wanted | None = None,
    constants: Constants = lambda *_: None,
) -> Unrolled:
    """Of the arguments only the hyperparameters are read."""
    check_defined(core, entry, dims)
    require_room_to_unroll(core, entry, dims)
    frame = entry_frame(core, entry, dims)
    unroller = _Unroller(core, frame, watched, constants)
    with deep_stack():
        values = unroller.arguments(args)
        first = len(unroller.steps)
        result = unroller.run(frame, values)
        outputs = [x for x in unroller.leaves(entry.result, result) if isinstance(x, Ref)]
        segments = _segments(unroller.steps[first:])
    return Unrolled(unroller.steps[:first], segments, outputs, unroller.watched)


def require_room_to_unroll(core: Core, entry: Entry, dims: Mapping[str, int]) -> int:
    """Gives the number of operations that a call runs."""
    with deep_stack():
        count = total(core, entry_frame(core, entry, dims), lambda *_: 1, 0)
    require_bytes(
        count * _OPERATION_BYTES,
        f"the records of the {count:,} operations that `{entry.name}` runs",
        "give each `scan` a shorter axis, and each `iterate` fewer steps",
    )
    return count


def _segments(steps: Sequence[Step]) -> list[Sequence[Step]]:
    """Cuts between the outermost calls that will do, so that equal layers are equal segments."""
    before = [0, *accumulate(step.elements for step in steps)]

    def ends(start: int, stop: int) -> Iterator[int]:
        if before[stop] - before[start] <= SEGMENT_ELEMENTS or stop - start == 1:
            yield stop
            return
        depth = min(step.depth for step in steps[start + 1 : stop])
        cuts = [k for k in range(start + 1, stop) if steps[k].depth == depth]
        for first, last in pairwise([start, *cuts, stop]):
            yield from ends(first, last)

    cuts = [0]
    for first, last in pairwise([0, *ends(0, len(steps))]):
        is_work = before[cuts[-1]] < before[first] < before[last]
        if is_work and before[last] - before[cuts[-1]] > SEGMENT_ELEMENTS:
            cuts.append(first)
    return [steps[first:last] for first, last in pairwise([*cuts, len(steps)])]


def _is_tensor(ty: Type) -> bool:
    return isinstance(ty, TensorType | KeyType)


def _same(m: Algebra, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    return tensors


class _Unroller(Evaluator):
    """A stack that a fold emits stays the list of its layers, until an operation reads it whole."""

    def __init__(
        self, core: Core, frame: Frame, watched: Wanted | None, constants: Constants
    ) -> None:
        super().__init__(core, self._watch if watched else None)
        self.steps: list[Step] = []
        self.watched: list[tuple[Frame, Var, Any]] = []
        self._is_watched, self._frame, self._calls = watched, frame, count()
        self._call, self._depth, self._least = -1, 0, 0
        self._constants = constants

    @property
    def algebra(self) -> Algebra:
        """Folds pass it on, and use it only for tensors, which no `Ref` is."""
        return cast(Algebra, self)

    def arguments(self, args: Sequence[Any]) -> list[Any]:
        frame, values, positions = self._frame, [], count()
        for param, arg in zip(frame.function.params, args, strict=True):
            ty = frame.binding.type(param.type)
            flat = flatten(ty, arg)
            for k, (leaf, position) in enumerate(zip(leaves(ty), positions, strict=False)):
                if _is_tensor(leaf.type):
                    flat[k] = self._ref(leaf.type)
                    place: dict[str, Any] = {"position": position, "leaf": leaf.path}
                    self._add(Kind.ARGUMENT, [], [flat[k]], _same, param, **place)
            values.append(unflatten(ty, flat))
        return values

    def run(self, frame: Frame, args: Sequence[Any]) -> Any:
        outer = self._frame, self._call, self._depth
        self._frame, self._call, self._depth = frame, next(self._calls), self._depth + 1
        result = super().run(frame, args)
        self._frame, self._call, self._depth = outer
        self._least = min(self._least, self._depth)
        return result

    def binding(self, frame: Frame, let: Let, args: Sequence[Any]) -> Any:
        value = super().binding(frame, let, args)
        is_named = isinstance(let.var.type, TensorType) and not computes(let) and value.is_real
        return self._named(value, let.var, let) if is_named else value

    def primitive(self, frame: Frame, let: Let, op: Primitive, args: Sequence[Any]) -> Any:
        use = frame.use(let)
        types = [leaf.type for leaf in leaves(use.result)]
        if isinstance(op, Layer | MakeStack) or not all(map(_is_tensor, types)):
            return op.value(self.algebra, use, *args)
        flat = [self.leaves(ty, x) for ty, x in zip(use.operands, args, strict=True)]

        def run(m: Algebra, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
            given = iter(tensors)
            filled = ([next(given) if isinstance(x, Ref) else x for x in xs] for xs in flat)
            return flatten(use.result, op.value(m, use, *map(unflatten, use.operands, filled)))

        operands = [x for xs in flat for x in xs if isinstance(x, Ref)]
        results = list(map(self._ref, types))
        self._add(Kind.COMPUTES if computes(let) else Kind.MOVES, operands, results, run, let=let)
        return unflatten(use.result, results)

    def fold(self, frame: Frame, let: Let, op: Fold, args: Sequence[Any]) -> Any:
        if op.order(frame.binding) or not op.emits:
            return super().fold(frame, let, op, args)
        ty = emitted_type(frame, let)
        flat: list[Any] = [self._ref(x.type) if _is_tensor(x.type) else [] for x in leaves(ty)]

        def run(m: Algebra, _: Sequence[Tensor]) -> Sequence[Tensor]:
            return [x for x in flatten(ty, stack_layers(m, ty, [])) if isinstance(x, Tensor)]

        self._add(Kind.MOVES, [], [x for x in flat if isinstance(x, Ref)], run)
        return args[1], unflatten(ty, flat)

    def layer(self, stack: Ref, index: int) -> Ref:
        """It counts as no elements, being a view."""
        return self._moved([stack], 0, lambda m, xs: [layer_of(m, REAL, xs[0], index)])

    def select(self, mask: Ref, chosen: Ref, other: Ref) -> Ref:
        return self._moved([mask, chosen, other], other.elements, lambda m, xs: [m.select(*xs)])

    def leaves(self, ty: Type, value: Any) -> list[Any]:
        """With one `Ref` for each tensor."""
        pairs = zip(leaves(ty), flatten(ty, value), strict=True)
        return [self._whole(x) if _is_tensor(leaf.type) else x for leaf, x in pairs]

    def _whole(self, x: Ref | list[Any]) -> Ref:
        if isinstance(x, Ref):
            return x
        layers = list(map(self._whole, x))
        size = sum(layer.elements for layer in layers)
        return self._moved(layers, size, lambda m, xs: [stack_layers(m, REAL, xs)])

    def _watch(self, frame: Frame, var: Var, value: Any) -> Any:
        if (arrays := self._constants(frame, var)) is not None:
            refs = [self._ref(leaf.type) for leaf in leaves(frame.binding.type(var.type))]
            self._add(Kind.MOVES, [], refs, lambda m, _: list(map(cast(Any, m).tensor, arrays)))
            value = unflatten(var.type, refs)
        if self._is_watched and self._is_watched(frame, var):
            flat = self.leaves(frame.binding.type(var.type), value)
            named = (self._named(x, var) if isinstance(x, Ref) and x.is_real else x for x in flat)
            value = unflatten(var.type, named)
            self.watched.append((frame, var, value))
        return value

    def _ref(self, ty: Type) -> Ref:
        return Ref(self, elements(ty), is_real(ty))

    def _named(self, x: Ref, var: Var, let: Let | None = None) -> Ref:
        ref = self._ref(self._frame.binding.type(var.type)) if let else Ref(self, x.elements, True)
        self._add(Kind.NAMES, [x], [ref], _same, var, let)
        return ref

    def _moved(self, operands: Sequence[Ref], size: int, run: _Run) -> Ref:
        ref = Ref(self, size, operands[-1].is_real)
        self._add(Kind.MOVES, operands, [ref], run)
        return ref

    def _add(
        self,
        kind: Kind,
        operands: Sequence[Ref],
        results: Sequence[Ref],
        run: _Run,
        var: Var | None = None,
        let: Let | None = None,
        **argument: Any,
    ) -> None:
        var = var or (let.var if let else self._frame.function.result)
        where = len(self.steps), kind, self._frame, self._call, var, let
        self.steps.append(Step(*where, operands, results, run, self._least, **argument))
        self._least = self._depth
