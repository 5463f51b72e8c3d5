"""A program's entry `f` against a model in PyTorch, on the reference and in the exports."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

import presk
from tests.support.torch_export import assert_lints, run_tests, write_case


def tensors(value):
    return tree_map(lambda x: torch.as_tensor(np.array(x)), value)


def assert_close(actual, expected):
    ours = tree_leaves(tree_map(lambda _, x: np.asarray(x, float), expected, actual))
    for x, wanted in zip(ours, tree_leaves(expected), strict=True):
        # Both sides compute in f64, in their own orders.
        np.testing.assert_allclose(x, wanted.detach().numpy(), rtol=1e-10, atol=1e-12, strict=True)


def judge(text, model, folder=None, **dims):
    """With a folder, the export to PyTorch is written there and runs its own test."""
    program = presk.loads(text)
    fn = program.compile("f", backend="kernel", realize="f64", dims=dims)
    random = np.random.default_rng(1)
    args = tree_map(
        lambda x: random.normal(size=x.shape) if x.dtype.kind == "f" else x,
        list(fn.inputs().values()),
    )
    expected = model(*tensors(args))
    assert_close(fn(*args), expected)
    assert_close(program.compile("f", backend="interp", dims=dims)(*args), expected)
    if folder:
        write_case(folder, program.checked, fn.entry, fn.check(*tree_map(_single, args))[0], dims)
        assert run_tests(folder)
        assert_lints(folder)
    return fn, args


def _single(x):
    return x.astype(np.float32) if x.dtype.kind == "f" else x
