"""Greedy decoding of SmolLM2 by each contestant, with the weights loaded beforehand."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from benchmarks.converted import SMOL, in_llama_cpp, in_transformers, pulled
from benchmarks.workloads import Arm, Decoding

Decoder = Callable[[list[int], int], list[int]]

# Every format continues a count alike for this long, so a wrong conversion shows.
COMPARED = 3


def arm(contestant: str, work: Decoding) -> Arm:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(pulled(SMOL) / "tokenizer.json"))
    prompt = tokenizer.encode("1, 2, 3, 4, 5, 6, " * work.prompt).ids[: work.prompt]
    decode = _decoder(contestant)
    return lambda: (np.array(decode(prompt, work.tokens)[:COMPARED]),)


@cache
def _decoder(contestant: str) -> Decoder:
    match contestant.split():
        case ["Presk", realize]:
            return _presk(realize)
        case ["llama.cpp", kind]:
            return _llama_cpp(kind)
        case ["transformers"]:
            return _transformers()
    raise ValueError(f"{contestant} does not decode")


def _presk(realize: str) -> Decoder:
    """As `presk serve --stdio` answers a request."""
    import presk
    from presk.running.call.options import make_options
    from presk.running.serve.loop import Request, Server

    folder, options = pulled(SMOL), make_options(realize=realize)
    compiler = presk.load(folder / "serve.psk").compiler

    def server(prompt: list[int], tokens: int) -> Server:
        weights = folder / "weights.psk.d"
        request = Request(weights=weights, prompt=prompt, tokens=tokens, temperature=0, stop=[])
        return Server(compiler, request, options, print)

    loaded = server([0], 1).load()
    return lambda prompt, tokens: server(prompt, tokens).run(loaded=loaded).generated


def _llama_cpp(kind: str) -> Decoder:
    import llama_cpp

    model = in_llama_cpp(SMOL, kind)

    def decode(prompt: list[int], tokens: int) -> list[int]:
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
    def decode(prompt: list[int], tokens: int) -> list[int]:
        ids = torch.tensor([prompt])
        settings = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False}
        out = model.generate(ids, attention_mask=torch.ones_like(ids), **settings)
        return list(out[0, len(prompt) :].tolist())

    return decode
