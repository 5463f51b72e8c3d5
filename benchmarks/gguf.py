"""Presk's GGUF files in llama.cpp: `python -m benchmarks.gguf --help`."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import gguf
import numpy as np

import presk
from benchmarks.converted import (
    CORES,
    FOLDER,
    SMOL,
    gguf_file,
    llama_of,
    llama_scores,
    llama_tool,
    pulled,
)
from benchmarks.speed import heading, row

CALIBRATION = slice(500_000, 560_000)
KINDS = ["Q4_0", "IQ4_XS", "Q4_K_M"]
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_SIZES |= {"intermediate_size": 96, "max_position_embeddings": 128}
_DECODER = _SIZES | {"num_key_value_heads": 2, "head_dim": 32}
_BANDS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
_STRETCHED = {"rope_theta": 1e4, "factor": 8.0}
ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "GPT-2": ("GPT2LMHeadModel", {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128}),
    "Llama": ("LlamaForCausalLM", _DECODER),
    "Llama with biases": (
        "LlamaForCausalLM",
        _DECODER | {"attention_bias": True, "mlp_bias": True},
    ),
    "Llama, linear positions": (
        "LlamaForCausalLM",
        _DECODER | {"rope_parameters": {"rope_type": "linear", **_STRETCHED}},
    ),
    "Llama 3": (
        "LlamaForCausalLM",
        _DECODER | {"rope_parameters": {"rope_type": "llama3", **_STRETCHED, **_BANDS}},
    ),
    "Mistral": ("MistralForCausalLM", _DECODER),
    "Qwen2": ("Qwen2ForCausalLM", _SIZES | {"num_key_value_heads": 2, "tie_word_embeddings": True}),
    "Qwen3": ("Qwen3ForCausalLM", _DECODER),
    "Gemma": ("GemmaForCausalLM", _DECODER),
    "Gemma 2": ("Gemma2ForCausalLM", _DECODER | {"query_pre_attn_scalar": 32, "sliding_window": 8}),
    "BERT": ("BertModel", _SIZES),
}


@click.group()
def main() -> None:
    """They need llama.cpp's programs on the PATH, and llama-cpp-python."""


def _pairs(text: Path, name: str, kinds: list[str]) -> Iterator[tuple[str, str, list[Path]]]:
    """Each type, the two sizes, and llama.cpp's file and Presk's, which are kept."""
    folder = pulled(name)
    (calibration := folder / "calibration.txt").write_text(text.read_text("utf-8")[CALIBRATION])
    for kind in kinds:
        theirs, ours = gguf_file(name, kind, calibration), folder / f"presk-{kind}.gguf"
        if not ours.exists():
            presk.export_gguf(folder, ours, kind, text=calibration, work=folder / "work")
        others = {name for name, _ in _types(ours).items() ^ _types(theirs).items()}
        if others - {"token_embd.weight", "output.weight"}:
            raise SystemExit(f"{ours} and {theirs} differ in the types of {sorted(others)}")
        yield (
            kind,
            "; ".join(f"{x.stat().st_size / 1e6:.1f}" for x in (theirs, ours)),
            [theirs, ours],
        )


def _comparing(command: Callable[..., None]) -> click.Command:
    command = click.option("--type", "kinds", multiple=True, default=KINDS)(command)
    command = click.option("--model", "name", default=SMOL)(command)
    return main.command()(click.argument("text", type=_FILE)(command))


@_comparing
@click.option("--chunks", default=4, help="Windows of 512, of which the second half is scored.")
def tool(text: Path, name: str, kinds: list[str], chunks: int) -> None:
    """llama-perplexity on both files, made from TEXT's characters 500,000 to 560,000."""
    original, base = gguf_file(name, "F32"), FOLDER / name / "scores.bin"
    options = ("--kl-divergence-base", base, "-c", 512, "-b", 512, "-t", CORES, "--chunks", chunks)
    # The scores that it saves are cut off below, so their own perplexity may be too low.
    said = llama_tool("perplexity", "-m", original, "-f", text, *options)
    exact = float(re.findall(r"Final estimate: PPL = (\S+)", said)[0])

    def measures(path: Path) -> dict[str, str]:
        # The program sometimes ends before it has printed all of its log.
        for _ in range(10):
            said = llama_tool("perplexity", "-m", path, "--kl-divergence", *options)
            if "KLD" in (found := dict(re.findall(r"(?m)^Mean +(\S+) *: +(\S+) ±", said))):
                return {name: f"{float(x):.4g}" for name, x in found.items()}
        raise SystemExit(f"llama-perplexity printed no summary:\n{said[-2000:]}")

    heading(name, "MB", f"Perplexity, of {exact:.2f} in F32", "KL")
    for kind, sizes, paths in _pairs(text, name, kinds):
        both = list(map(measures, paths))
        row(kind, sizes, *("; ".join(x[key] for x in both) for key in ("PPL(Q)", "KLD")))
    base.unlink()


@_comparing
@click.option("--scored", type=_FILE, help="Score this text instead.")
def native(text: Path, name: str, kinds: list[str], scored: Path | None) -> None:
    """The same files in llama.cpp built for this machine, against Presk's f32 on 2,000 tokens."""
    heading(name, "MB", "Perplexity against f32", "KL")
    for kind, sizes, paths in _pairs(text, name, kinds):
        options: Any = {"against": pulled(name), "text": scored or text, "tokens": 2000}
        both = [presk.evaluate(llama_scores(path), **options).quality.estimates for path in paths]
        rises = "; ".join(f"{x['rise'].value:+.1%}" for x in both)
        row(kind, sizes, rises, "; ".join(f"{x['kl'].value:.3f}" for x in both))


def _types(path: Path) -> dict[str, int]:
    return {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}


@main.command()
def architectures() -> None:
    """Small random models in F32, against transformers."""
    import torch
    import transformers

    tokenizer = _tiny_tokenizer()
    tokens = np.random.default_rng(0).integers(256, size=40).tolist()
    heading("Architecture", "Largest difference ÷ largest output")
    for title, (name, settings) in ARCHITECTURES.items():
        build = getattr(transformers, name)
        ends = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
        config = build.config_class(vocab_size=257, attn_implementation="eager", **ends, **settings)
        torch.manual_seed(0)
        model = build(config).eval().requires_grad_(False)
        for tensor in model.parameters():
            tensor.add_(0.15 * torch.randn(tensor.shape))
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            tokenizer.save(f"{folder}/tokenizer.json")
            presk.export_gguf(folder, path := Path(folder) / "model.gguf", "F32")
            theirs = _outputs(path, tokens, is_encoder=name == "BertModel")
        expected = model(torch.tensor([tokens]))[0][0].numpy()
        row(title, f"{np.abs(theirs - expected).max() / np.abs(expected).max():.1e}")


def _tiny_tokenizer() -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers

    letters = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    tokenizer = Tokenizer(models.BPE({text: k for k, text in enumerate(letters)}, [("a", "b")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


def _outputs(path: Path, tokens: list[int], *, is_encoder: bool) -> Any:
    options = {"embedding": True} if is_encoder else {"logits_all": True}
    model = llama_of(path, n_ctx=128, flash_attn=False, **options)
    if is_encoder:
        model.tokenize = lambda *_, **__: tokens
        return np.array(model.embed(""))
    model.eval(tokens)
    return np.array(model.scores[: len(tokens)])


if __name__ == "__main__":
    main()
