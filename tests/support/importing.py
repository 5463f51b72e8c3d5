"""An import against its original: the values, and in f64 the gradients."""

import numpy as np
import torch

import presk
from presk.interop.importing.pytorch.model import tensors_of


class Of(torch.nn.Module):
    """A function as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def assert_close(ours, theirs, tolerance):
    theirs = np.asarray(theirs.detach() if torch.is_tensor(theirs) else theirs, float)
    largest = np.max(np.abs(theirs), initial=1e-3, where=np.isfinite(theirs))
    np.testing.assert_allclose(np.asarray(ours, float), theirs, 0, tolerance * largest, strict=True)


def agreeing(module, args, kwargs=None, dynamic_shapes=None, *, others=(), tolerance=1e-10):
    """The import of `module` in f64, tried on the example and on the `others`' arguments."""
    module = module.double().eval()
    program, params = presk.from_torch(module, args, kwargs, dynamic_shapes, check=False)
    forward = program.compile("forward", backend="kernel").torch()
    for given in [(args, kwargs or {}), *((own, {}) for own in others)]:
        given = torch.utils._pytree.tree_map_only(torch.Tensor, _tracked, given)
        leaves = {path: torch.tensor(leaf, requires_grad=True) for path, leaf in params.items()}
        ours = tensors_of(forward(leaves, *tensors_of(given)))
        theirs = tensors_of(module(*given[0], **given[1]))
        for pair in zip(ours, theirs, strict=True):
            assert_close(pair[0].detach(), pair[1], tolerance)

        inputs = [x for x in tensors_of(given) if x.requires_grad]
        named = dict(module.named_parameters())
        wanted = gradients(theirs, theirs, [*inputs, *named.values()])
        found = gradients(ours, theirs, [*inputs, *leaves.values()])
        state = program.state_dict(dict(zip(leaves, found[len(inputs) :], strict=True)))
        found = [*found[: len(inputs)], *(state[name] for name in named)]
        if wanted:
            flat = (torch.cat([x.reshape(-1) for x in own]) for own in (found, wanted))
            assert_close(*flat, tolerance)
    return program, params


def _tracked(x):
    return x.detach().requires_grad_(x.is_floating_point())


def gradients(outputs, like, by):
    draws = torch.Generator().manual_seed(0)
    pairs = [(y, x) for y, x in zip(outputs, like, strict=True) if x.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in by]
    seeds = [torch.randn(x.shape, generator=draws, dtype=x.dtype) for _, x in pairs]
    return torch.autograd.grad([y for y, _ in pairs], by, seeds, materialize_grads=True)
