"""A program and a function while they are being written."""

import random
from dataclasses import dataclass, field
from itertools import count, product
from string import ascii_lowercase

from tests.support.random_programs.shapes import (
    KEY,
    Axis,
    Length,
    Real,
    Value,
    fixed,
    symbols,
    visible,
    volume,
)

# Around the 16 lanes of a sum and the widths of the products' tiles.
SMALL_LENGTHS = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 12, 15, 15, 16, 17, 17, 33, 33)
LARGE_LENGTHS = (2, 3, 17, 33, 48, 70, 130)
# Values are scaled back beyond this size, so that nothing overflows or loses all its digits.
LARGEST_SIZE = 12
INITS = ("zeros", "ones", "xavier_uniform", "normal(std = 0.5)")
MORE_INITS = ("constant(-0.3)", "uniform(-1, 0.7)")


class Unfit(Exception):
    """The step cannot be taken from this value, so another one is drawn."""


def require(condition):
    if not condition:
        raise Unfit


class Draft:
    """What the functions of one program share. No tensor has more than `room` elements."""

    def __init__(self, seed, large, beyond, newer=False):
        self.rng = random.Random(seed)
        self.large, self.beyond, self.newer = large, beyond, newer
        self.lengths, self.room = (LARGE_LENGTHS, 66_000) if large else (SMALL_LENGTHS, 600)
        self.transforming = False
        self.declarations = []
        self.dims = {}
        self.sizes = {}  # Of the parameters, by name.
        self.heads = None
        self.jumps = False  # Whether a rounding can move a result by a whole step.
        self._numbers = count()
        # With no digits, since `ein` reads a name and digits as a copy of that name.
        self._axes = (
            "n" + "".join(x) for n in count(1) for x in product(ascii_lowercase, repeat=n)
        )

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def named(self, length):
        return Axis(next(self._axes), length)

    def axis(self, beside=(), *, least=0, value=None):
        """A new axis, which fits beside these."""
        if value is None:
            fitting = [n for n in self.lengths if least <= n <= self.room // volume(beside)]
            value = self.rng.choice(fitting or [1])
        if self.rng.random() < 0.25:
            symbol = self.name("N")
            self.dims[symbol] = value
            return self.named(Length(value, 0, symbol, 1))
        return self.named(fixed(value))


@dataclass(eq=False)
class Body:
    """One function. `members` is its module's, if it has one, and `pool` its real tensors so far.

    No choice between classes may depend on the arguments of a `differentiated` function.
    """

    draft: Draft
    differentiated: bool
    members: list[str] | None = None
    depth: int = 0
    inputs: list[Value] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    pool: list[Value] = field(default_factory=list)
    weights: list[Value] = field(default_factory=list)
    indices: list[Value] = field(default_factory=list)
    held_key: Value | None = None

    @property
    def rng(self):
        return self.draft.rng

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, options):
        require(options := list(options))
        return self.rng.choice(options)

    def input(self, ty):
        self.inputs.append(value := Value(self.draft.name("x"), ty))
        return value

    def fresh(self, shape, size=1.0):
        """A real tensor that nothing has read: a parameter of the module, or of the function."""
        ty = Real(tuple(shape), size)
        constant = ty.shape == visible(ty.shape) and not symbols([ty])
        if self.members is None or not constant or self.chance(0.3):
            return self.input(ty)
        name = self.draft.name("w")
        init = self.pick(INITS + MORE_INITS * self.draft.beyond)
        self.members.append(f"param {name} : {ty} init = {init}")
        self.draft.sizes[name] = size
        self.weights.append(value := Value(name, ty))
        return value

    def operand(self, shape, size=1.0):
        """A tensor of this shape. Taking one that was read before ties weights and shares work."""
        known = [x for x in self.pool + self.weights if x.shape == tuple(shape)]
        return self.pick(known) if known and self.chance(0.5) else self.fresh(shape, size)

    def key(self):
        self.held_key = self.held_key or self.input(KEY)
        if self.chance(0.3):
            return self.held_key
        names = [self.draft.name("k") for _ in range(2)]
        self.lines.append(f"let ({', '.join(names)}) = split_key({self.held_key})")
        used, self.held_key = (Value(name, KEY) for name in self.rng.sample(names, 2))
        return used

    def bind(self, text, ty):
        name = self.draft.name("v")
        self.lines.append(f"let {name} = {text}")
        return Value(name, ty)

    def let(self, text, shape, size=1.0):
        if size > LARGEST_SIZE:
            text, size = f"({text}) * real({1 / size:.3e})", 1.0
        self.pool.append(value := self.bind(text, Real(tuple(shape), size)))
        return value

    def named(self, text, shape, size=1.0):
        """Only a signature can give an axis its name."""
        name, ty = self.draft.name("name"), Real(tuple(shape))
        self.draft.declarations.append(f"fn {name}{dims_of([ty])}(x : {ty}) -> {ty} = x")
        return self.let(f"{name}({text})", shape, size)

    def fits(self, shape):
        """The shape, if it is small enough and its names are distinct."""
        require(volume(shape) <= self.draft.room and len(shape) <= 5)
        require(len({axis.name for axis in shape}) == len(shape))
        return tuple(shape)

    def function(self, name, result, first=(), returns=None):
        """The function's text. `first` has parameters before the inputs, as (name, text, types)."""
        parameters = [*first, *((x.text, str(x.type), [x.type]) for x in self.inputs)]
        types = [ty for _, _, each in parameters for ty in each]
        listed = ", ".join(f"{each} : {text}" for each, text, _ in parameters)
        declared = f" -> {returns}" if returns else ""
        head = f"fn {name}{dims_of(types)}({listed}){declared}{' uses Rand' * (KEY in types)} ="
        return "\n  ".join([head, *self.lines, result])

    def module(self, name, function):
        lines = "\n".join([*self.members, function]).split("\n")
        return "\n  ".join([f"module {name} {{", *lines]) + "\n}"


def dims_of(types):
    names = symbols(types)
    return f"{{{' '.join(names)} : dim}}" if names else ""


def commas(values):
    return ", ".join(map(str, values))


def grouped(values):
    """A tuple, or its only component."""
    return f"({commas(values)})" if len(values) > 1 else str(values[0])
