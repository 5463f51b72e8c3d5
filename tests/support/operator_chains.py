"""Random chains of views and operators, on PyTorch's tensors and an import's side by side."""

import itertools
import math
import random
from functools import partial

import torch
from torch.utils import _pytree as pytree

from presk.api.importing import ImportedProgram
from presk.interop.importing import stored
from presk.interop.importing.graph import Dimension, Graph, Instance
from presk.interop.importing.imported import finished
from presk.interop.importing.ops.arithmetic import cast
from presk.interop.importing.pytorch.exporting import operator_of
from presk.interop.importing.pytorch.values import dtype_of
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import is_linear, quotient
from presk.interop.importing.tensor import DType, Tensor
from presk.types.polynomial import Polynomial, evaluate, product
from tests.support.operator_samples import compare

aten = torch.ops.aten
TYPES = torch.bool, torch.int64, torch.float64
ODD = 0, 0, 1, 1, -1, 2, 0.5, -2.5, math.inf, -math.inf, math.nan


class Chain:
    """With `is_odd`, its reals have ties, infinities and NaNs, and no gradient is compared."""

    def __init__(self, seed):
        self.rng, self.is_odd = random.Random(seed), seed % 4 == 3
        self.graph = Graph(Instance("", "Chain"))
        self.inputs, self.steps, self.values, self.examples = [], [], [], {}
        self.lengths = [1, 1, 2, 2, 3, 4, 6, *[0] * (seed % 7 == 0)]
        with self.graph.building():
            for name, example in [("B", 2), ("T", 5)][: seed % 3]:
                self.lengths += [self.graph.dimension(name, Dimension(example))] * 2
                self.given(self.lengths[-1:], DType.FLOAT)
            x = self.given(self.shape())
            for _ in range(self.rng.randint(3, 9)):
                x = self.grown(x if self.rng.random() < 0.9 else self.rng.choice(self.values))
            self.results = [x for x in self.values if all(map(is_linear, x.shape))][-3:]
            self.program = ImportedProgram(finished(self.graph, self.results))

    def check(self):
        forward = self.program.compile("forward", backend="kernel").torch()
        dims = self.graph.dims
        others = {
            name: min(max(self.rng.choice([1, 3, 7]), dim.least), dim.most or 99)
            for name, dim in dims.items()
        }
        examples = [self.examples[id(x)] for x, _ in self.inputs]
        theirs = partial(self.replayed, self.at)
        compare(partial(forward, {}), theirs, examples, not self.is_odd, 1e-9)
        if dims:
            inputs = [make(others) for _, make in self.inputs]
            compare(partial(forward, {}), partial(self.replayed, others), inputs, False, 1e-9)

    def __str__(self):
        numbers = {id(x): f"v{k}" for k, x in enumerate(self.values)}
        lines = [f"{numbers[id(x)]}: {x.dtype.name}{x.shape}" for x, _ in self.inputs]
        for y, op, given, _ in self.steps:
            shown = pytree.tree_map_only(Tensor, lambda x: numbers[id(x)], given)
            lines.append(f"{numbers[id(y)]} = {op}{shown}")
        return "\n".join(lines)

    @property
    def at(self):
        return {name: dim.example for name, dim in self.graph.dims.items()}

    def replayed(self, at, *inputs):
        values = {id(x): own for (x, _), own in zip(self.inputs, inputs, strict=True)}
        for y, op, given, k in self.steps:
            values[id(y)] = _theirs(op, given, values, at)[k]
        return [values[id(x)] for x in self.results]

    def grown(self, x):
        while True:
            try:
                return self.rng.choice(STEPS)(self, x)
            except (Refusal, _Invalid):
                continue

    def __call__(self, op, *args, **kwargs):
        try:
            theirs = _theirs(op, (args, kwargs), self.examples, self.at)
        except (RuntimeError, IndexError, ValueError):
            raise _Invalid from None
        k = self.rng.randrange(len(theirs))
        if theirs[k].numel() > 2000 or theirs[k].ndim > 5:
            raise _Invalid
        named = pytree.tree_map_only(torch.dtype, dtype_of, kwargs)
        y = pytree.tree_leaves(operator_of(op)(*args, **named))[k]
        y = cast(y, dtype_of(theirs[k].dtype))
        assert [*map(self.graph.example, y.shape)] == [*theirs[k].shape], f"{self}\n{op}{args[1:]}"
        self.values.append(y)
        self.steps.append((y, op, (args, kwargs), k))
        self.examples[id(y)] = theirs[k]
        return y

    def given(self, shape, dtype=None, below=None):
        """A new input. Indices are `below` a length."""
        if not all(map(is_linear, shape)) or below == 0 or len(shape) > 5:
            raise _Invalid
        dtype = self.rng.choice([*DType, *[DType.FLOAT] * 4]) if dtype is None else dtype
        is_signed = below is None and self.rng.random() < 0.5

        def make(at):
            own = [evaluate(n, at) for n in shape]
            draw = {
                DType.BOOL: lambda: self.rng.random() < 0.5,
                DType.INT: lambda: self.rng.randrange(-3 * is_signed, evaluate(below or 5, at)),
                DType.FLOAT: lambda: self.rng.choice(ODD) if self.is_odd else self.rng.gauss(0, 1),
            }[dtype]
            items = [draw() for _ in range(math.prod(own))]
            return torch.tensor(items, dtype=TYPES[dtype]).reshape(own)

        x = stored.given(f"x{len(self.inputs)}", shape, dtype, is_signed=is_signed)
        self.inputs.append((x, make))
        self.values.append(x)
        self.examples[id(x)] = make(self.at)
        return x

    def shape(self):
        return self.rng.choices(self.lengths, k=self.rng.choice([0, 1, 2, 2, 3, 3, 4]))

    def one(self, *choices):
        return self.rng.choice(choices)

    def flag(self):
        return self.one(False, True)

    def dim(self, x, extra=0):
        count = max(x.rank + extra, 1)
        return self.rng.randrange(-count, count)

    def dims(self, x):
        return self.rng.sample(range(x.rank), self.rng.randint(min(x.rank, 1), x.rank))

    def like(self, shape, dtype=None, below=None):
        """A tensor of this shape, which may lie in any way."""
        way = self.rng.randrange(6)
        own = [x for x in self.values if x.shape == shape and dtype in (None, x.dtype)]
        if own and way < 3 and below is None:
            return self.rng.choice(own)
        if way == 0 and shape:
            return self(aten.expand.default, self.given(self.thinned(shape), dtype, below), shape)
        if way == 1:
            order = [*range(len(shape))][::-1]
            return self(aten.permute.default, self.like(shape[::-1], dtype, below), order)
        if way == 2:
            return self(aten.view.default, self.given(self.regrouped(shape), dtype, below), shape)
        if way == 3 and shape and below is None and dtype in (None, DType.INT):
            steps = self(aten.arange.default, shape[-1])
            return self(aten.expand.default, steps, shape)
        return self.given(shape, dtype, below)

    def thinned(self, shape):
        """A shape that broadcasts into it."""
        return [self.one(1, n, n) for n in shape[self.one(0, 0, 1, 2) :]]

    def beside(self, x, dtype=None):
        wider = [self.one(1, 2, 3) if n == 1 else n for n in x.shape]
        return self.like(self.thinned([self.one(1, 2)] * self.one(0, 0, 1) + wider), dtype)

    def regrouped(self, shape):
        factors = []
        for n in shape:
            rest = quotient(n, part := self.one(1, 2, 2, 3))
            factors += [n] if rest is None else self.rng.sample([part, rest], 2)
        if self.rng.random() < 0.25:
            self.rng.shuffle(factors)
        cuts = [0, *(k for k in range(1, len(factors)) if self.flag()), len(factors)]
        return [product(factors[a:b]) for a, b in itertools.pairwise(cuts)]


class _Invalid(Exception):
    """PyTorch does not take it."""


def _theirs(op, given, values, at):
    def own(x):
        if isinstance(x, Tensor):
            return values[id(x)].contiguous()
        return evaluate(x, at) if isinstance(x, Polynomial) else x

    args, kwargs = pytree.tree_map(own, given)
    results = pytree.tree_leaves(op(*args, **kwargs))
    return [x.double() if x.is_floating_point() else x for x in results]


def _op(c, names):
    name, _, overload = c.one(*names.split()).partition(".")
    return getattr(getattr(aten, name), overload or "default")


def _with(x, d, length):
    return [length if k == d % x.rank else n for k, n in enumerate(x.shape)]


def _length(x, d):
    return x.shape[d] if x.rank else 1


def _real(c, x):
    return x if x.dtype is DType.FLOAT else c(aten._to_copy.default, x, dtype=torch.float64)


def _number(c):
    return c.one(0, 1, 2, -1, 3, 0.5, -2.0)


def _joined(c, x):
    d = c.dim(x)
    others = [c.like(_with(x, d, c.one(*c.lengths))) for _ in range(c.one(1, 1, 2))]
    return c(aten.cat.default, c.rng.sample([x, *others], 1 + len(others)), d)


def _product(c, x):
    shape = [*c.thinned(x.shape[:-2]), _length(x, -1), c.one(*c.lengths)]
    other = c.like(c.one(shape, shape, shape[-2:-1]), DType.FLOAT)
    return c(aten.matmul.default, _real(c, x), other)


def _gathered(c, x):
    d = c.dim(x)
    at = c.like(_with(x, d, c.one(*c.lengths)), DType.INT, _length(x, d))
    return c(aten.gather.default, x, d, at)


def _selected(c, x):
    d = c.dim(x)
    at = c.like(c.one([], [c.one(*c.lengths)]), DType.INT, _length(x, d))
    return c(aten.index_select.default, x, d, at)


def _indices(c, x):
    shape, dims = c.shape()[:2], c.dims(x)
    at = {d: c.like(c.thinned(shape), DType.INT, x.shape[d]) for d in dims}
    at = {d: c(aten.rsub.Scalar, own, -1) if c.rng.random() < 0.2 else own for d, own in at.items()}
    if not at:
        raise _Invalid
    return [at.get(d) for d in range(max(dims) + 1)]


def _scattered(c, x):
    d = c.dim(x)
    shape = _with(x, d, c.one(*c.lengths))
    at, values = c.like(shape, DType.INT, _length(x, d)), c.like(shape, x.dtype)
    how = c.one("sum", "mean", "amax", "amin")
    return c.one(
        partial(c, aten.scatter_reduce.two, x, d, at, values, how, include_self=c.flag()),
        partial(c, aten.scatter_add.default, x, d, at, values),
        partial(c, aten.scatter.value, x, d, at, 1),
    )()


def _put(c, x):
    at = _indices(c, x)
    shape = c(aten.index.Tensor, x, at).shape
    return c(aten.index_put.default, x, at, c.like(c.thinned(shape), x.dtype), True)


def _slice(c, x):
    ends = None, None, 0, 1, 2, -1, -2, 7, 2**63 - 1
    return c.dim(x), c.one(*ends), c.one(*ends), c.one(1, 1, 1, 2, 3)


def _overwritten(c, x):
    part = _slice(c, x)
    shape = c(aten.slice.Tensor, x, *part).shape
    return c(aten.slice_scatter.default, x, c.like(shape, x.dtype), *part)


def _padding(c, count):
    return [c.one(0, 0, 1, 2, -1) for _ in range(2 * count)]


def _bordered(c, x):
    op = _op(c, "reflection_pad1d replication_pad1d")
    return c(op, _real(c, x), [abs(n) for n in _padding(c, 1)])


def _convolved(c, x):
    if x.rank not in (3, 4) or not isinstance(channels := x.shape[1], int) or not channels:
        raise _Invalid
    groups, is_transposed, count = c.one(1, 1, channels), c.flag(), x.rank - 2
    first = [channels, 2] if is_transposed else [c.one(1, 2) * groups, channels // groups]
    w = c.like([*first, *[c.one(1, 2, 3)] * count], DType.FLOAT)
    steps = ([c.one(*own)] * count for own in ((1, 2), (0, 1), (1, 1, 2)))
    return c(aten.convolution.default, _real(c, x), w, None, *steps, is_transposed, [0], groups)


def _pooled(c, x):
    op = _op(c, "max_pool2d avg_pool2d")
    return c(op, _real(c, x), [c.one(1, 2, 3), 2], [c.one(1, 2)] * 2, [0, c.one(0, 1)])


def _of_rank(step):
    def guarded(c, x):
        if not x.rank:
            raise _Invalid
        return step(c, x)

    return guarded


_BINARY = "add.Tensor sub.Tensor mul.Tensor maximum minimum logical_and logical_or logical_xor "
_BINARY += "eq.Tensor ne.Tensor lt.Tensor ge.Tensor"
_WITH_NUMBER = "add.Scalar rsub.Scalar mul.Scalar gt.Scalar le.Scalar eq.Scalar ne.Scalar"
_VIEWS = [
    lambda c, x: c(aten.permute.default, x, c.rng.sample(range(x.rank), x.rank)),
    lambda c, x: c(aten.view.default, x, c.regrouped(x.shape)),
    lambda c, x: c(aten.view.default, x, c.regrouped(x.shape)),
    lambda c, x: c(aten.unsqueeze.default, x, c.dim(x, 1)),
    lambda c, x: c(
        aten.expand.default,
        x,
        [c.one(*c.lengths) if n == 1 else n for n in (1, *x.shape)][c.flag() :],
    ),
    lambda c, x: c(aten.slice.Tensor, x, *_slice(c, x)),
    lambda c, x: c(aten.select.int, x, c.dim(x), c.one(0, 1, -1, -2)),
]
STEPS = [
    *_VIEWS * 3,
    lambda c, x: c(aten.squeeze.dims, x, [d for d in c.dims(x) if isinstance(x.shape[d], int)]),
    lambda c, x: c(aten.repeat.default, x, [c.one(1, 1, 2) for _ in range(x.rank + c.flag())]),
    lambda c, x: c(aten.repeat_interleave.self_int, x, c.one(1, 2, 3), c.one(None, c.dim(x))),
    lambda c, x: c(aten.flip.default, x, c.dims(x)),
    lambda c, x: c(aten.unfold.default, x, c.dim(x), c.one(1, 2, 3), c.one(1, 2)),
    lambda c, x: c(aten.diagonal.default, x, c.one(0, 1, -1), c.dim(x), c.dim(x)),
    lambda c, x: c(_op(c, "triu tril"), x, c.one(0, 1, -1)),
    lambda c, x: c(aten.constant_pad_nd.default, x, _padding(c, c.one(1, 2)), c.one(0, 1)),
    lambda c, x: c(aten.stack.default, [x, c.like(x.shape)], c.dim(x, 1)),
    *[lambda c, x: c(_op(c, _BINARY), *c.rng.sample([x, c.beside(x)], 2))] * 5,
    *[lambda c, x: c(_op(c, _WITH_NUMBER), x, c.one(0, 1, 2, -1, 0.5))] * 2,
    lambda c, x: c(_op(c, "remainder.Scalar fmod.Scalar floor_divide.Scalar"), x, c.one(2, -3)),
    lambda c, x: c(_op(c, "neg abs relu sign floor ceil trunc round logical_not isnan isinf"), x),
    lambda c, x: c(_op(c, "tanh sigmoid atan asinh erf"), _real(c, x)),
    lambda c, x: c(aten.clamp.default, x, c.one(None, -1), c.one(None, 2)),
    lambda c, x: c(aten.pow.Tensor_Scalar, x, c.one(0, 1, 2, 3)),
    lambda c, x: c(aten._to_copy.default, x, dtype=c.one(*TYPES[:: 1 + c.is_odd])),
    lambda c, x: c(aten.where.self, c.beside(x, DType.BOOL), x, c.like(c.thinned(x.shape))),
    lambda c, x: c(aten.masked_fill.Scalar, x, c.like(c.thinned(x.shape), DType.BOOL), _number(c)),
    lambda c, x: c(aten.full_like.default, x, _number(c)),
    *[lambda c, x: c(_op(c, "sum.dim_IntList amax amin any.dims all.dims"), x, c.dims(x), c.flag())]
    * 3,
    lambda c, x: c(_op(c, "mean.dim logsumexp"), _real(c, x), c.dims(x), c.flag()),
    lambda c, x: c(aten.var.correction, _real(c, x), c.dims(x), correction=c.one(0, 1)),
    lambda c, x: c(_op(c, "max.dim min.dim argmax argmin prod.dim_int"), x, c.dim(x), c.flag()),
    lambda c, x: c(_op(c, "softmax.int log_softmax.int"), _real(c, x), c.dim(x)),
    lambda c, x: c(_op(c, "cumsum cumprod"), x, c.dim(x)),
    lambda c, x: c(aten.sort.stable, x, stable=True, dim=c.dim(x), descending=c.flag()),
    lambda c, x: c(aten.layer_norm.default, _real(c, x), x.shape[-c.one(1, 2) :]),
    lambda c, x: c(aten.index.Tensor, x, _indices(c, x)),
    *map(_of_rank, (_joined, _joined, _product, _product, _gathered, _scattered, _put)),
    _selected,
    _overwritten,
    _bordered,
    _convolved,
    _pooled,
]
