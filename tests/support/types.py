"""Short ways to build types by hand, for tests of the stages that need no program."""

from presk.types import Axis, Dim, DimVar, Element, Init, Shape, StackType, TensorType, TreeType


def dim(value):
    return Dim.of(DimVar(value) if isinstance(value, str) else value)


def _shape(axes):
    named = (axis if isinstance(axis, tuple) else (None, axis) for axis in axes)
    return Shape(tuple(Axis(dim(length), name) for name, length in named))


def real(*axes):
    """An axis is a length or `(name, length)`, and a length a number, a name or a `Dim`."""
    return TensorType(Element.REAL, _shape(axes))


def idx(bound, *axes):
    return TensorType(Element.INDEX, _shape(axes), dim(bound))


def mask(*axes):
    return TensorType(Element.BOOL, _shape(axes))


def module(name, **fields):
    """A field is a type, or a tensor type and its `Init`."""
    types = tuple((key, x[0] if isinstance(x, tuple) else x) for key, x in fields.items())
    inits = tuple((key, x[1]) for key, x in fields.items() if isinstance(x, tuple))
    return TreeType(name, (), types, inits)


XAVIER = Init("xavier_uniform")
_LAYER = module("Layer", w=(real(4, 4), XAVIER), gate=module("Gate", g=(real(4), Init("ones"))))
# Its leaves are out [4, 2], layers.w [3, 4, 4] and layers.gate.g [3, 4].
NET = module("Net", out=real(4, 2), layers=StackType(3, _LAYER))
