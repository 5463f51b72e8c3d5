"""Small models of transformers as PyTorch runs them, in a format and perhaps with a planted bug."""

import copy
from contextlib import nullcontext
from functools import cache

import numpy as np
import torch

import presk
from presk.api.verdict import recording, verdict
from tests.support.architectures import V, tiny

# What PyTorch does, and what `verdict` is told.
FORMATS = {
    "f32": (torch.float32, None, "f32"),
    "autocast bf16": (torch.float32, torch.bfloat16, "autocast-bf16"),
    "autocast f16": (torch.float32, torch.float16, "autocast-f16"),
    "bf16": (torch.bfloat16, None, "bf16"),
    "f16": (torch.float16, None, "f16"),
}
# For the models that get bugs: a norm, and the attention of a layer.
PLACES = {
    "GPT2LMHeadModel": ("transformer.h.1.ln_2", "transformer.h.1.attn"),
    "LlamaForCausalLM": ("model.layers.1.input_layernorm", "model.layers.1.self_attn"),
    "GPTNeoXForCausalLM": ("gpt_neox.layers.0.input_layernorm", "gpt_neox.layers.1.attention"),
    "Qwen3ForCausalLM": ("model.layers.1.self_attn.k_norm", "model.layers.0.self_attn"),
}
LENGTH = 12


def inputs_of(model, seed):
    draws = torch.Generator().manual_seed(seed)
    if model.main_input_name == "pixel_values":
        side = getattr(model.config, "image_size", 64)
        return {"pixel_values": torch.randn(2, 3, side, side, generator=draws)}
    names = ["input_ids", *["decoder_input_ids"] * model.config.is_encoder_decoder]
    return {name: torch.randint(V, (2, LENGTH), generator=draws) for name in names}


@cache
def imported(name):
    model = tiny(name, use_cache=False)
    model.set_attn_implementation("sdpa" if model._supports_sdpa else "eager")
    prog, θ = presk.from_torch(model, (), inputs_of(model, 0), check=False)
    return model, prog, θ


def wrong_epsilon(model, name):
    norm = model.get_submodule(path := PLACES[name][0])
    setattr(norm, "eps" if hasattr(norm, "eps") else "variance_epsilon", 1e-2)
    return path


def missing_scale(model, name):
    attention = model.get_submodule(path := PLACES[name][1])
    attention.scaling, attention.scale_attn_weights = 1.0, False
    return path


def shifted_mask(model, name):
    """Each position sees the next one too."""
    attention = model.get_submodule(path := PLACES[name][1])
    forward, mask = attention.forward, torch.ones(1, 1, LENGTH, LENGTH, dtype=bool).tril(1)
    attention.forward = lambda *args, **named: forward(*args, **named | {"attention_mask": mask})
    return path


BUGS = (wrong_epsilon, missing_scale, shifted_mask)


def trial(name, format, seed=0, bug=None):
    """The verdicts with the layers and without them, and the module that has the bug."""
    original, prog, θ = imported(name)
    draws = np.random.default_rng(seed)
    # A buffer that the module does not save, such as the rotary speeds, could not be handed back.
    saved = {k: x for k, x in θ.items() if k.endswith(("weight", "bias"))}
    own = θ | {k: x * draws.uniform(0.5, 1.5, x.shape).astype(x.dtype) for k, x in saved.items()}
    model = copy.deepcopy(original)
    model.load_state_dict(prog.state_dict(own))
    dtype, autocast, told = FORMATS[format]
    inputs, faulty = inputs_of(model, seed), bug and bug(model, name)
    given = {k: x.to(dtype) if x.is_floating_point() else x for k, x in inputs.items()}
    casting = torch.autocast("cpu", autocast) if autocast else nullcontext()
    with torch.no_grad(), casting, recording(model.to(dtype)) as layers:
        output = model(**given)
    call = prog.compile("forward", backend="kernel").invocation(own, *inputs.values())
    return [verdict(call, output=output, layers=x, format=told) for x in (layers, None)], faulty
