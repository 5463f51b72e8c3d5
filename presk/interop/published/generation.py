"""What a model's files say about generating with it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from presk.data.json_input import read_json, validate
from presk.diag import Code
from presk.interop.published import hub

# The settings with which transformers chooses other tokens, and the values that change nothing.
_NEUTRAL: dict[str, object] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "min_p": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "penalty_alpha": 0,
    "repetition_penalty": 1,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "temperature": 1,
    "top_k": 0,
    "top_p": 1,
    "typical_p": 1,
}


class _Ending(Struct):
    eos_token_id: int | list[int] | None = None


@dataclass(frozen=True)
class Decoding:
    # The tokens that end a text.
    stop: tuple[int, ...] = ()
    # The settings that ask for another way of choosing tokens than the program's.
    unfollowed: tuple[str, ...] = ()


def read_decoding(folder: Path, vocabulary: int) -> Decoding:
    """As in transformers, config.json counts only where there is no generation_config.json."""
    path = folder / (hub.GENERATION if (folder / hub.GENERATION).exists() else hub.CONFIG)
    settings = validate(read_json(path, Code.E9005), dict[str, Any], str(path), Code.E9005)
    stated = validate(settings, _Ending, str(path), Code.E9005).eos_token_id
    tokens = [stated] if isinstance(stated, int) else stated or []
    return Decoding(
        # A resized model often keeps an end token that it can no longer produce.
        stop=tuple(dict.fromkeys(token for token in tokens if 0 <= token < vocabulary)),
        unfollowed=tuple(x for x in _NEUTRAL if settings.get(x) not in (None, _NEUTRAL[x])),
    )
