"""The lengths of a model's inputs. ONNX names those that vary, and does not say how they may."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto

from presk.diag import Code, PreskError, did_you_mean, limits
from presk.interop.importing.graph import Dimension, Graph
from presk.interop.importing.names import unused
from presk.interop.importing.onnx.reading import shown
from presk.interop.importing.onnx.values import dtype_of
from presk.interop.importing.refusal import Indivisible, Refusal, Unequal
from presk.interop.importing.sizes import is_linear
from presk.interop.importing.stored import dimension_name
from presk.types.polynomial import Size, evaluate, terms_of, variable, variables

_TERM = re.compile(r"\s*(?:(?:([0-9]{1,9})\s*\*\s*)?([^\W\d]\w*)|([0-9]{1,9}))\s*")
# The lengths of an example that nobody gave: of a batch, of others, and of one that has a factor.
_BATCH, _OTHERS, _SCALED = 3, (13, 11, 17), 7


class Lengths:
    """`shapes` has each input's, in the dimensions whose values at the example `examples` has."""

    def __init__(
        self,
        inputs: Sequence[ValueInfoProto],
        dims: Mapping[str, int | str],
        example: Mapping[str, Sequence[int]] | None,
    ) -> None:
        self.examples: dict[str, int] = {}
        self._dims, self._is_given = dims, example is not None
        self._names: dict[str, Size] = {}
        self._labels: set[str] = set()
        self._others = itertools.cycle(_OTHERS)
        self.shapes = {x.name: self._shape(x, example[x.name] if example else None) for x in inputs}
        for name in (x for x in dims if x not in self._labels):
            hint = did_you_mean(name, self._labels)
            listed = ", ".join(f"`{shown(x)}`" for x in sorted(self._labels)) or "none"
            raise PreskError(None, f"the model has no length `{name}`: it has {listed}", help=hint)
        if example is not None:
            self._fit(example)

    def declare(self, graph: Graph) -> None:
        for name, example in self.examples.items():
            graph.dimension(name, Dimension(example))

    def learn(self, refusal: Refusal) -> bool:
        """Narrow the dimensions so that the refusal does not come again, if that can be done."""
        if isinstance(refusal, Indivisible) and is_linear(refusal.size):
            for (name,), k in (term for term in terms_of(refusal.size) if term[0]):
                if (by := refusal.by // math.gcd(int(k), refusal.by)) > 1:
                    count, rest = (
                        divmod(self.examples[name], by) if self._is_given else (_SCALED, 0)
                    )
                    self._replace(name, variable(name) * by + rest if count else rest)
                    self.examples |= {name: count} if count else {}
            return True
        if not (isinstance(refusal, Unequal) and is_linear(refusal.difference)):
            return False
        if self._is_given and evaluate(refusal.difference, self.examples):
            return False
        factors = dict(terms_of(refusal.difference))
        for name in reversed(self.examples):
            if abs(k := factors.get((name,), 0)) == 1:
                solved = variable(name) - refusal.difference * int(k)
                if all(n > 0 for _, n in terms_of(solved)):
                    self._replace(name, solved)
                    return True
        return False

    def _replace(self, name: str, by: Size) -> None:
        for shape in self.shapes.values():
            for d, size in enumerate(shape):
                shape[d] = size + (by - variable(name)) * int(dict(terms_of(size)).get((name,), 0))
        if name not in variables(by):
            del self.examples[name]

    def _shape(self, own: ValueInfoProto, example: Sequence[int] | None) -> list[Size]:
        declared, name = own.type.tensor_type, shown(own.name)
        if not declared.HasField("shape") and example is None:
            message = f"the model does not say how many axes its input `{name}` has"
            raise PreskError(Code.E9006, message, help="give `from_onnx` an example")
        if not declared.HasField("shape"):
            return [*(example or ())]
        if (rank := len(declared.shape.dim)) > limits.AXES:
            message = f"the input `{name}` has {rank:,} axes; the limit is {limits.AXES}"
            raise PreskError(Code.E9006, message)
        shape: list[Size] = []
        for d, dim in enumerate(declared.shape.dim):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                shape.append(dim.dim_value)
            else:
                label = dim.dim_param if dim.dim_param not in ("", "?") else f"{own.name}:{d}"
                wish = dimension_name(rank, d, dtype_of(declared.elem_type))
                shape.append(self._size(label, wish, ()))
        return shape

    def _size(self, label: str, wish: str, within: Sequence[str]) -> Size:
        """A label is a name, or a sum of multiples of names, as `2*half + 1`."""
        self._labels.add(label)
        meaning = label if label in within else self._dims.get(label, label)
        if isinstance(meaning, int):
            return meaning
        terms = [own for text in meaning.split("+") if (own := _TERM.fullmatch(text))]
        is_sum = len(terms) == meaning.count("+") + 1 and len(terms) <= limits.AXES
        if not is_sum and meaning != label:
            message = (
                f"the length `{label}` is a number or a sum like `2*half + 1`, not `{meaning}`"
            )
            raise PreskError(None, message)
        if is_sum and (meaning != label or terms[0][2] != label):
            inner = [*within, label]
            each = (
                int(x[3]) if x[3] else self._size(x[2], wish, inner) * int(x[1] or 1) for x in terms
            )
            return sum(each, 0)
        if label not in self._names:
            name = unused(wish, self.examples)
            self.examples[name] = _BATCH if wish == "B" else next(self._others)
            self._names[label] = variable(name)
        return self._names[label]

    def _fit(self, example: Mapping[str, Sequence[int]]) -> None:
        pairs = [x for name in example for x in zip(self.shapes[name], example[name], strict=False)]
        found: dict[str, int] = {}
        for size, length in sorted(pairs, key=lambda pair: len(variables(pair[0]))):
            if len(unknown := variables(size) - found.keys()) == 1:
                (name,) = unknown
                rest = evaluate(size, found | {name: 0})
                found[name] = max((length - rest) // (evaluate(size, found | {name: 1}) - rest), 1)
        self.examples |= found
        for name, shape in self.shapes.items():
            if [evaluate(n, self.examples) for n in shape] != list(example[name]):
                message = f"the example's `{shown(name)}` has the shape {list(example[name])}"
                at = ", ".join(f"{dim}={n}" for dim, n in self.examples.items())
                raise PreskError(
                    None, f"{message}, and the model takes {shape}" + f" at {at}" * bool(at)
                )
