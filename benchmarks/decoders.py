"""Greedy decoding of SmolLM2 by each contestant, with the weights loaded beforehand."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.converted import SMOL, gguf_file, in_transformers, llama_of, pulled
from benchmarks.workloads import Arm, Decoding

# From prompts and a number of tokens, those that follow the first prompt.
Decoder = Callable[[list[list[int]], int], list[int]]

# Every format continues a count alike for this long, so a wrong conversion shows.
COMPARED = 3


def arm(contestant: str, work: Decoding) -> Arm:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(pulled(SMOL) / "tokenizer.json"))
    count = tokenizer.encode("1, 2, 3, 4, 5, 6, " * work.prompt).ids
    # No two begin alike, since a shared beginning would be read once.
    prompts = [count[: work.prompt]]
    prompts += ([100 + k, *count[: work.prompt + k - 1]] for k in range(1, work.prompts))
    decode = _decoder(contestant)
    return lambda: (np.array(decode(prompts, work.tokens)[:COMPARED]),)


@cache
def _decoder(contestant: str) -> Decoder:
    match contestant.split(maxsplit=2):
        case ["Presk", realize, *folder]:
            return _presk(realize, Path(*folder) if folder else pulled(SMOL))
        case ["llama.cpp", "reading", path]:
            return _llama_cpp(Path(path))
        case ["llama.cpp", kind]:
            return _llama_cpp(gguf_file(SMOL, kind))
        case ["transformers"]:
            return _transformers()
    raise ValueError(f"{contestant} does not decode")


def _presk(realize: str, folder: Path) -> Decoder:
    """As `presk serve --stdio` answers requests."""
    import presk
    from presk.api.serving import service

    answering = service(presk.load(folder / "serve.psk"), realize=realize, temperature=0, stop=[])

    def decode(prompts: list[list[int]], tokens: int) -> list[int]:
        if prompts[1:]:
            return list(answering.generate(prompts, tokens=tokens)[0]["generated"])
        return list(answering.generate(prompts[0], tokens=tokens)["generated"])

    return decode


def _llama_cpp(path: Path) -> Decoder:
    import llama_cpp

    model = llama_of(path)

    def decode(prompts: list[list[int]], tokens: int) -> list[int]:
        (prompt,) = prompts
        model.reset()
        generated: list[int] = []
        for _ in range(tokens):
            model.eval(generated[-1:] or prompt)
            logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            generated.append(int(np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax()))
        return generated

    return decode


def _transformers() -> Decoder:
    import torch

    model = in_transformers(SMOL)

    @torch.inference_mode()
    def decode(prompts: list[list[int]], tokens: int) -> list[int]:
        ids = torch.tensor(prompts)
        settings = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False}
        out = model.generate(ids, attention_mask=torch.ones_like(ids), **settings)
        return list(out[0, ids.shape[1] :].tolist())

    return decode
