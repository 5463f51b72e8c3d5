"""Published models as each contestant reads them, converted once and kept under build/."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
FOLDER = Path(__file__).parent.parent / "build" / "published"
CORES = len(os.sched_getaffinity(0))


def pulled(name: str) -> Path:
    folder = FOLDER / name
    if not (folder / "tokenizer.json").exists():
        command = [sys.executable, "-m", "presk", "pull", name, "-o", folder, "--force"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder


def in_transformers(name: str) -> Any:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def gguf_file(name: str, kind: str) -> Path:
    """`kind` is F32, or one of llama.cpp's formats, which its own quantiser makes."""
    path = FOLDER / name / f"{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "F32":
            _write_gguf(name, partial)
        else:
            _quantize(gguf_file(name, "F32"), partial, kind)
        partial.rename(path)
    return path


def in_llama_cpp(name: str, kind: str, **options: Any) -> Any:
    import llama_cpp

    info = llama_cpp.llama_print_system_info().decode()
    if " avx2 " in Path("/proc/cpuinfo").read_text() and "AVX2 = 1" not in info:
        raise SystemExit(f"llama.cpp was built without this machine's vector instructions: {info}")
    threads = {"n_threads": CORES, "n_threads_batch": CORES}
    path = str(gguf_file(name, kind))
    return llama_cpp.Llama(path, n_ctx=512, flash_attn=True, verbose=False, **threads, **options)


def _quantize(source: Path, target: Path, kind: str) -> None:
    import llama_cpp

    llama_cpp._logger.set_verbose(False)
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)):
        raise SystemExit(f"llama.cpp could not quantise {source}")


def _write_gguf(name: str, path: Path) -> None:
    """With no vocabulary, since every contestant is given the same token numbers."""
    import gguf

    model = in_transformers(name)
    config, is_llama = model.config, model.config.model_type == "llama"
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    if is_llama:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    else:
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)

    family = gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.GPT2
    names = gguf.get_tensor_name_map(family, config.num_hidden_layers)
    for key, tensor in model.named_parameters():
        array = tensor.detach().numpy()
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp turns neighbouring channels together, and transformers a head's two halves.
            halves = array.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            array = halves.swapaxes(1, 2).reshape(array.shape)
        elif ".c_" in key:
            array = array.T
        own = names.get_name(key, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(own, np.ascontiguousarray(array))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
