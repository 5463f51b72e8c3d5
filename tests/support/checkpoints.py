"""The folder of a tiny published Llama, written without transformers."""

import json

import numpy as np
from safetensors.numpy import save_file

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 6,
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
    "rope_theta": 100.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 2.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 4,
    },
}
_SHAPES = {
    "embed_tokens": (6, 4),
    "norm": (4,),
    **{f"layers.0.{name}_layernorm": (4,) for name in ("input", "post_attention")},
    **{f"layers.0.self_attn.{name}_proj": (4, 4) for name in "qkvo"},
    **{f"layers.0.mlp.{name}_proj": (4, 4) for name in ("gate", "up", "down")},
}


def tiny_llama(folder, shards=1):
    """Returns its tensors."""
    draws = np.random.default_rng(0)
    tensors = {
        f"model.{name}.weight": draws.standard_normal(shape, np.float32)
        for name, shape in _SHAPES.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return tensors
    homes = {name: f"model[{i % shards}].safetensors" for i, name in enumerate(tensors)}
    for shard in set(homes.values()):
        save_file({name: x for name, x in tensors.items() if homes[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return tensors
