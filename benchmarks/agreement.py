"""Published models in f32 against transformers: `python -m benchmarks.agreement`."""

from __future__ import annotations

import numpy as np
import torch
import transformers

import presk
from benchmarks.converted import GPT2, SMOL, in_transformers
from benchmarks.speed import heading, row
from tests.support.published import gap, greedy

BERT = "google-bert/bert-base-uncased"
TEXT = "A compiler turns a program that people can read into one that a machine can run, and"
TOLERANCE, TOKENS = 1e-4, 64


def language_model(name: str) -> tuple[float, int]:
    program, params, tokenizer = presk.pretrained(name)
    model, prompt = in_transformers(name), tokenizer.encode(TEXT).ids
    logits = program.compile("logits", realize="f32")(params, [prompt])
    ours = program.generate(params, prompt, TOKENS, temperature=0, stop=[], realize="f32")
    same = np.equal(ours, greedy(model, prompt, TOKENS))
    return gap(logits, model(torch.tensor([prompt])).logits), int(same.sum())


def encoder(name: str) -> float:
    program, params, tokenizer = presk.pretrained(name)
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch([(TEXT, "it [MASK] errors."), "Paris is in [MASK]."])
    text, segments, present = np.array(
        [(x.ids, x.type_ids, x.attention_mask) for x in rows]
    ).swapaxes(0, 1)
    logits = program.compile("logits", realize="f32")(params, text, segments, present == 1)
    model = transformers.AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32)
    given = {"input_ids": text, "token_type_ids": segments, "attention_mask": present}
    return gap(logits, model(**{key: torch.tensor(x) for key, x in given.items()}).logits)


def main() -> None:
    heading("Model", "Largest difference ÷ largest logit", f"Same greedy tokens of {TOKENS}")
    agrees = True
    for name in (GPT2, SMOL):
        difference, same = language_model(name)
        agrees &= difference <= TOLERANCE and same == TOKENS
        row(name, f"{difference:.1e}", same)
    difference = encoder(BERT)
    row(BERT, f"{difference:.1e}", "")
    if not (agrees and difference <= TOLERANCE):
        raise SystemExit("a model disagrees with transformers")


if __name__ == "__main__":
    main()
