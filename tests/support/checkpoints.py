"""The folder of a tiny published Llama, written without transformers."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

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


def write_gpt2(folder, n, *, has_tokenizer=False):
    shapes = {"wte.weight": (5, n), "wpe.weight": (4, n), "ln_f.weight": n, "ln_f.bias": n}
    shapes |= {f"h.0.ln_{k}.{leaf}": n for k in (1, 2) for leaf in ("weight", "bias")}
    dense = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for name, (rows, columns) in dense.items():
        shapes |= {f"h.0.{name}.weight": (rows * n, columns * n), f"h.0.{name}.bias": columns * n}
    folder.mkdir()
    tensors = {name: np.full(shape, n, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {"vocab_size": 5, "n_positions": 4, "n_embd": n, "n_layer": 1, "n_head": 1}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "gpt2"}))
    if has_tokenizer:
        tokenizer = Tokenizer(
            models.BPE({x: k for k, x in enumerate([*"abcd", "ab"])}, [("a", "b")])
        )
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.save(str(folder / "tokenizer.json"))
