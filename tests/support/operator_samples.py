"""The samples of PyTorch's operator database, imported and compared with PyTorch."""

import itertools
import random
import re
import traceback
import warnings

import torch
from torch.utils import _pytree as pytree

from presk.diag import PreskError
from presk.interop.importing.pytorch.model import tensors_of
from tests.support.importing import assert_close, gradients
from tests.support.recording import recorded

# PyTorch computes in f32, and the import in f64.
TOLERANCE = 2e-4
# PyTorch's gradient of these is no derivative: it goes to elements that are unread or overwritten.
_UNTRUE = {"as_strided_scatter", "cholesky_inverse", "cholesky_solve"}
_UNTRUE |= {f"nn.functional.max_unpool{count}d" for count in (1, 2, 3)}


INDICES = torch.int64, torch.int32, torch.bool


def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}


class Sample:
    """A function of its tensors."""

    def __init__(self, op, sample):
        self._op, self.name = op, op.full_name
        self._leaves, self._tree = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.inputs = [x.detach() for x in tensors_of(self._leaves)]

    def __call__(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(x) else x for x in self._leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        return self._op(first, *args, **kwargs)

    def __repr__(self):
        shown = [f"{x.dtype}{[*x.shape]}"[6:] if torch.is_tensor(x) else x for x in self._leaves]
        return str(pytree.tree_unflatten(shown, self._tree))

    def result_types(self):
        try:
            results = tensors_of(self(*(x.clone() for x in self.inputs)))
        except Exception:  # Some run only on a GPU.
            return set()
        return {x.dtype for x in results}


def drawn(op, count, types=(torch.float32,)):
    """At most so many of its samples with a result of these types, chosen with the seed 0."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        own = [Sample(op, sample) for sample in op.sample_inputs("cpu", torch.float32)]
        random.Random(0).shuffle(own)
        return [*itertools.islice((x for x in own if x.result_types() & {*types}), count)]


def is_refusal(error):
    return isinstance(error, PreskError) and "no valid program" not in str(error)


def reason(error):
    if not isinstance(error, PreskError):
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{place.name}:{place.lineno} {error}"
    first, *others = error.found
    return "; ".join([*first.notes[:1], *(x.message for x in others)]) or first.message


def check_sample(sample, importer=recorded):
    if re.search("empty|resize_", sample.name):
        # Their elements are undefined.
        return check(lambda *xs: sample(*xs).clone().fill_(1), sample.inputs, importer=importer)
    return check(sample, sample.inputs, importer=importer, by_differences=sample.name in _UNTRUE)


def check(function, inputs, *, importer=recorded, by_differences=False):
    """Raises if the import is refused, or differs from PyTorch both in f32 and in f64."""
    program, params, constants = importer(function, inputs)
    forward = program.compile("forward", backend="kernel").torch()

    def ours(*xs):
        return forward(torch_tree(params), *xs, *map(_wide, constants))

    try:
        compare(ours, function, inputs, not by_differences, TOLERANCE)
    except AssertionError as error:
        try:
            compare(ours, function, [*map(_wide, inputs)], not by_differences, TOLERANCE)
        except Exception:
            raise error from None
    if by_differences:
        _compare_slope(ours, function, [*map(_wide, inputs)])
    return program


def _compare_slope(ours, theirs, inputs, step=1e-7):
    """Along one direction, with the central difference of PyTorch's values."""
    given = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    moves = {k: torch.randn_like(x) for k, x in enumerate(given) if x.requires_grad}
    weights = torch.randn_like(theirs(*inputs))
    slopes = torch.autograd.grad((ours(*given) * weights).sum(), [given[k] for k in moves])
    ahead, behind = (
        theirs(*(x + by * moves[k] if k in moves else x for k, x in enumerate(inputs)))
        for by in (step, -step)
    )
    found = sum((slope * move).sum() for slope, move in zip(slopes, moves.values(), strict=True))
    assert_close(found, ((ahead - behind) * weights).sum() / (2 * step), 10 * TOLERANCE)


def torch_tree(params):
    return {path: _wide(torch.tensor(leaf)) for path, leaf in params.items()}


def compare(ours, theirs, inputs, differentiates, tolerance):
    given = [x.clone().requires_grad_(differentiates and x.is_floating_point()) for x in inputs]
    try:
        wanted = tensors_of(theirs(*(x.clone() for x in given)))
        by = [x for x in given if x.requires_grad]
        slopes = [x.to_dense() for x in gradients(wanted, wanted, by)] if by else []
    except RuntimeError:  # PyTorch has no derivative of it.
        wanted, slopes = tensors_of(theirs(*(x.clone() for x in inputs))), []
    found = tensors_of(ours(*map(_wide, given)))
    for pair in zip(found, wanted, strict=True):
        assert_close(pair[0].detach(), pair[1], tolerance)
    if slopes and all(x.isfinite().all() for x in (*wanted, *slopes)):
        flat = (
            torch.cat([x.reshape(-1) for x in own])
            for own in (gradients(found, wanted, by), slopes)
        )
        assert_close(*flat, 10 * tolerance)


def _wide(x):
    return x.double() if x.is_floating_point() else x
