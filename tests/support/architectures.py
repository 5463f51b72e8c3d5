"""Any architecture of transformers or timm, shrunk, and its import against it."""

import re

import numpy as np
import torch
import transformers
from torch import nn

from presk.api.program import Program
from presk.interop.importing.imported import gap
from presk.interop.importing.pytorch.model import tensors_of

V = 101
# The first pattern that a setting's name fits gives its size.
_SIZES = {
    r".*vocab_size.*": V,
    r"(num|n)_.*(shared|dense).*|first_k_dense_replace|n_group|topk_group": 1,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts": 2,
    r"(num|n|moe_num)_(\w+_)?experts": 4,
    r".*(key_value|kv)_heads": 4,
    r".*(attention_heads|num_heads)|n_heads?": 4,
    r".*head_(dim|size)|d_kv|d_head|kv_channels|rotary_dim|.*lora_rank": 8,
    r".*(intermediate_size|ffn_dim|ffn_hidden_size|intermediate_size_mlp)|d_ff|d_inner|n_inner": 48,
    r".*(hidden_size|embed_dim|embedding_size|projection_dim|hidden_dim)": 32,
    r"d_model|n_embd|dim|emb_dim|d_embed|word_embed_proj_dim": 32,
    r".*(hidden|encoder|decoder|num)_layers|n_layers?|depth": 2,
    r"sliding_window|attention_chunk_size": 4,
    r"max_source_positions": 12,
    r"max_position_embeddings|n_positions|max_target_positions|max_seq_len": 64,
}
_DERIVED = ("out_features", "out_indices", "per_layer_config")


def _shrunk(settings):
    small = dict(settings)
    for name, value in settings.items():
        size = next((n for pattern, n in _SIZES.items() if re.fullmatch(pattern, name)), None)
        if isinstance(value, dict) and name.endswith(("config", "encoder", "decoder")):
            small[name] = _shrunk(value)
        elif name.endswith(("token_id", "token_index")) and value is not None:
            small[name] = int(np.ravel(value)[0]) % V
        elif type(value) is int and size and "hidden_sizes" not in settings:
            small[name] = min(value, size)
        elif value is None and name in ("vocab_size", "num_experts_per_tok"):
            small[name] = size
        elif name == "depths" and isinstance(value, list | tuple):
            small[name] = [min(n, 2) for n in value]
    before, after = (x.get("num_hidden_layers") for x in (settings, small))
    for name, value in settings.items():
        if isinstance(value, list | tuple) and len(value) == before != after:
            # One layer of each of two kinds, if there are two.
            small[name] = [value[0], next((x for x in value if x != value[0]), value[0])]
    heads, keys = (settings.get(f"num_{x}_heads") for x in ("attention", "key_value"))
    if isinstance(keys, int) and isinstance(heads, int) and keys < heads:
        small["num_key_value_heads"] = min(keys, 2)
    if type(settings.get("image_size")) is int and "window_size" not in settings:
        patch = settings.get("patch_size")
        small["image_size"] = 3 * patch if type(patch) is int and "depths" not in settings else 64
    return {name: x for name, x in small.items() if name not in _DERIVED}


def tiny_config(name, **settings):
    """For the class of this name: its default configuration, with small sizes."""
    kind = getattr(transformers, name).config_class
    return kind.from_dict(_shrunk(kind().to_dict()) | settings)


def randomized(module):
    """No gain stays 1 and no bias or branch 0, so that a misplaced tensor changes the output."""
    draws = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for tensor in module.parameters():
            scale = 0.1 if tensor.ndim < 2 else 0.5 * max(tensor[0].numel(), 4) ** -0.5
            tensor += scale * torch.randn(tensor.shape, generator=draws)
    return module.eval()


def tiny(name, **settings):
    torch.manual_seed(0)
    return randomized(getattr(transformers, name)(tiny_config(name, **settings)))


class UNet(nn.Module):
    """Down by pooling and by a stride, up by a transposed convolution and by interpolation."""

    def __init__(self):
        super().__init__()

        def block(inner, outer, stride=1):
            layers = nn.Conv2d(inner, outer, 3, stride, 1), nn.GroupNorm(2, outer), nn.SiLU()
            return nn.Sequential(*layers, nn.Conv2d(outer, outer, 3, 1, 1), nn.BatchNorm2d(outer))

        self.first, self.second, self.third = block(3, 4), block(4, 8), block(8, 8, 2)
        self.up, self.fourth, self.fifth = nn.ConvTranspose2d(8, 8, 2, 2), block(16, 4), block(8, 2)

    def forward(self, x):
        near = self.first(x)
        far = self.second(nn.functional.max_pool2d(near, 2))
        y = self.fourth(torch.cat([far, self.up(self.third(far))], 1))
        y = nn.functional.interpolate(y, scale_factor=2, mode="bilinear")
        return self.fifth(torch.cat([near, y], 1))


def other_lengths(converted):
    """The example, with other lengths wherever the import lets them vary."""
    free = converted.imported.checked.entry("forward").dims
    tensors = dict(converted.example.tensors)
    for name, lengths in converted.example.lengths.items():
        for d, length in enumerate(lengths if name in tensors else ()):
            if length in "BN" and free:
                tensors[name] = tensors[name][:1]
            elif "T" in free:
                tensors[name] = torch.cat([tensors[name]] * 2, d)[:, 2:]
    return tensors


def gap_of(module, converted, **options):
    """The larger of the gaps on the example and at other lengths, in f32."""
    forward = Program(converted.imported.checked).compile("forward", realize="f32", **options)
    params, tensors = converted.imported.params(), other_lengths(converted)
    with torch.no_grad():
        cases = [(tensors, tensors_of(module(**tensors)))]
    cases.append((converted.example.tensors, converted.outputs.values()))
    gaps = []
    for given, theirs in cases:
        ours = forward(params, *given.values())
        gaps.append(gap(ours if isinstance(ours, tuple) else [ours], list(theirs)))
    return max(gaps)


class _Wide(torch.overrides.TorchFunctionMode):
    """Models that cast to f32 for the sake of narrower types would spoil a comparison in f64."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widened(x):
            return torch.float64 if x is torch.float32 else x

        function = torch.Tensor.double if function is torch.Tensor.float else function
        named = {name: widened(x) for name, x in (kwargs or {}).items()}
        return function(*map(widened, args), **named)


def gradient_gap(module, imported, tensors, **options):
    """In f64, by all the parameters, relative to the largest element. It widens `module`."""
    tensors = {name: x.double() if x.is_floating_point() else x for name, x in tensors.items()}
    leaves = {
        path: torch.tensor(x).double().requires_grad_() for path, x in imported.params().items()
    }
    forward = Program(imported.checked).compile("forward", realize="f64", **options).torch()
    named = dict(module.double().named_parameters())

    def gradients(result, by):
        draws = torch.Generator().manual_seed(0)
        reals = [y for y in tensors_of(result) if y.is_floating_point()]
        loss = sum((y * torch.randn(y.shape, generator=draws)).sum() for y in reals)
        return dict(
            zip(by, torch.autograd.grad(loss, [*by.values()], materialize_grads=True), strict=True)
        )

    ours = dict(imported.tensors(gradients(forward(leaves, *tensors.values()), leaves)))
    with _Wide():
        result = module(**tensors)
    theirs = {name: x.reshape(-1).numpy() for name, x in gradients(result, named).items()}
    largest = max(np.abs(x).max() for x in theirs.values())
    return max(np.abs(ours[name] - x).max() for name, x in theirs.items()) / largest
