"""What a model's files say about generating with it."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from presk.data.json_input import read_json, validate
from presk.diag import Code, PreskError
from presk.diag.extras import import_extra
from presk.interop.published import hub

# The settings with which transformers chooses other tokens, and the values that change nothing.
_NEUTRAL: dict[str, object] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "constraints": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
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
    "return_timestamps": False,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "temperature": 1,
    "token_healing": False,
    "top_h": None,
    "top_k": 0,
    "top_p": 1,
    "typical_p": 1,
    "watermarking_config": None,
}


# Those of them that the block of an encoder and a decoder states.
_OF_DECODERS = ("begin_suppress_tokens", "forced_bos_token_id", "suppress_tokens")


class _Tokens(Struct):
    eos_token_id: int | list[int] | None = None


class _Opening(Struct):
    decoder_start_token_id: int | None = None
    bos_token_id: int | None = None
    forced_bos_token_id: int | None = None
    suppress_tokens: list[int] | None = None
    begin_suppress_tokens: list[int] | None = None
    # Whisper's: the tokens at the next positions, of which `None` is the language.
    forced_decoder_ids: list[tuple[int, int | None]] | None = None
    lang_to_id: dict[str, int] | None = None
    no_timestamps_token_id: int | None = None
    # Either of these, which a fine-tuned Whisper often has, replaces the forced tokens.
    language: str | None = None
    task: str | None = None
    task_to_id: dict[str, int] | None = None


@dataclass(frozen=True)
class Decoding:
    """The first fields are those of an `inference serve`."""

    stop: tuple[int, ...] = ()
    start: tuple[range, ...] = ()
    suppress: tuple[int, ...] = ()
    suppress_first: tuple[int, ...] = ()
    # The settings that ask for another way of choosing tokens than the program's.
    unfollowed: tuple[str, ...] = ()

    @property
    def fields(self) -> str:
        """As lines of the block."""
        start = [
            f"likeliest(first = {x[0]}, last = {x[-1]})" if len(x) > 1 else x[0] for x in self.start
        ]
        return (
            _field("stop", self.stop)
            + _field("start", start)
            + _field("suppress", self.suppress)
            + _field("suppress_first", self.suppress_first)
        )


def _field(name: str, items: Sequence[object]) -> str:
    listed = ", ".join(map(str, items))
    line = f"  {name:8} = {f'({listed})' if len(items) > 1 else listed}"
    return textwrap.fill(line, 100, subsequent_indent="    ") + "\n" if items else ""


def read_decoding(folder: Path, vocabulary: int, *, has_source: bool = False) -> Decoding:
    """As in transformers, config.json counts only where there is no generation_config.json."""
    path = folder / (hub.GENERATION if (folder / hub.GENERATION).exists() else hub.CONFIG)
    settings = validate(read_json(path, Code.E9005), dict[str, Any], str(path), Code.E9005)

    def known(tokens: Iterable[int] | None) -> tuple[int, ...]:
        """A resized model often keeps a token that it can no longer produce."""
        return tuple(dict.fromkeys(token for token in tokens or () if 0 <= token < vocabulary))

    stated = validate(settings, _Tokens, str(path), Code.E9005).eos_token_id
    stop = known([stated] if isinstance(stated, int) else stated)
    unfollowed = tuple(x for x in _NEUTRAL if settings.get(x) not in (None, _NEUTRAL[x]))
    if not has_source:
        return Decoding(stop, unfollowed=unfollowed)
    opening = validate(settings, _Opening, str(path), Code.E9005)
    start = _start(opening)
    return Decoding(
        stop,
        start if all(x[0] >= 0 and x[-1] < vocabulary for x in start) else (),
        known(opening.suppress_tokens),
        known(opening.begin_suppress_tokens),
        tuple(x for x in unfollowed if x not in _OF_DECODERS),
    )


def _start(opening: _Opening) -> tuple[range, ...]:
    """Nothing, if the files do not say."""
    first = opening.decoder_start_token_id
    if (first := opening.bos_token_id if first is None else first) is None:
        return ()
    languages = sorted((opening.lang_to_id or {}).values())
    forced = [token for _, token in opening.forced_decoder_ids or [(1, None)] * bool(languages)]
    if languages and (opening.language or opening.task):
        forced = _language_and_task(opening)
    tokens = [first, *(forced or [opening.forced_bos_token_id])]
    if opening.no_timestamps_token_id not in (None, tokens[-1]):
        tokens.append(opening.no_timestamps_token_id)
    language = range(languages[0], languages[-1] + 1) if languages else None
    ranges = (language if token is None else range(token, token + 1) for token in tokens)
    return tuple(filter(None, ranges))


def _language_and_task(opening: _Opening) -> list[int | None]:
    """A language is its token's text, its code or its name."""
    languages, tasks, token = opening.lang_to_id or {}, opening.task_to_id or {}, None
    if name := (opening.language or "").lower():
        whisper = "transformers.models.whisper.tokenization_whisper"
        codes = import_extra(whisper, "transformers", "Whisper").TO_LANGUAGE_CODE
        if (token := languages.get(name, languages.get(f"<|{codes.get(name, name)}|>"))) is None:
            raise _unlisted("language", opening.language, "lang_to_id")
    if opening.task and opening.task not in tasks:
        raise _unlisted("task", opening.task, "task_to_id")
    return [token, *(tasks[x] for x in [opening.task or "transcribe"] if x in tasks)]


def _unlisted(setting: str, value: object, table: str) -> PreskError:
    message = f"the model's `{setting}` is {json.dumps(value)}, which its `{table}` lacks"
    return PreskError(Code.E9005, message)
