"""A tokenizer.json as one of llama.cpp's tokenizers. One that none of them follows is refused."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gguf import Keys, TokenType

from presk.diag import Code, PreskError
from presk.diag.text import printable
from presk.diag.warning import warn

Json = Mapping[str, Any]

_KEYS = Keys.Tokenizer
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")

_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WORD = rf"{_ENDINGS}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+"
_CASED_WORD = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
)
_SIGNS, _BLANKS = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_OF_LLAMA_3 = rf"{_WORD}|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_BLANKS}"
# llama.cpp has its ways of splitting a text built in, and a file names one. Each is here under its
# steps, and whether a word that the vocabulary has is taken whole.
_SPLITTERS: dict[tuple[tuple[str, ...], bool], str] = {
    (("words",), False): "gpt-2",
    (("digits", "words"), False): "smollm",
    ((_OF_LLAMA_3,), True): "llama-bpe",
    ((_OF_LLAMA_3,), False): "dbrx",
    ((rf"{_WORD}|\p{{N}}|{_SIGNS}[\r\n]*|{_BLANKS}",), False): "qwen2",
    ((rf"{_CASED_WORD}|\p{{N}}|{_SIGNS}[\r\n/]*|{_BLANKS}",), True): "tekken",
}


@dataclass(frozen=True)
class Conventions:
    """What a model's other files say of its tokens."""

    first: int | None
    padding: int | None
    # The tokens that end a text or a turn, the usual one first.
    ends: Sequence[int]
    chat_template: str | None
    tools_template: str | None = None


def vocabulary(tokenizer: Any, size: int, conventions: Conventions) -> dict[str, Any]:
    """The file's entries for a `tokenizers.Tokenizer`, and a model that has `size` tokens."""
    # The library spells its own file in one way, whatever the release that wrote the original.
    stated = json.loads(tokenizer.to_str())
    model, numbers = stated["model"], tokenizer.get_vocab()
    tokens, kinds = [f"[PAD{k}]" for k in range(size)], [TokenType.UNUSED] * size
    added = {token["id"]: token["special"] for token in stated["added_tokens"]}
    for text, number in numbers.items():
        if number in added:
            kind = TokenType.CONTROL if added[number] else TokenType.USER_DEFINED
        elif number >= size:
            raise _refusal(f"has the token {number}, and the model only {size}")
        else:
            is_byte = model.get("byte_fallback") and _BYTE.fullmatch(text)
            kind = TokenType.BYTE if is_byte else TokenType.NORMAL
        if number < size:
            tokens[number], kinds[number] = text, kind
    if (unknown := numbers.get(model.get("unk_token"))) is not None and unknown < size:
        kinds[unknown] = TokenType.UNKNOWN if model.get("byte_fallback") else kinds[unknown]

    fussy = [x for x in stated["added_tokens"] if x["lstrip"] or x["rstrip"] or x["single_word"]]
    if fussy and model["type"] == "BPE":
        warn(
            f"the tokenizer looks at the spaces around `{printable(fussy[0]['content'])}`, and "
            "llama.cpp does not, so a text that has it may get other tokens"
        )

    if model["type"] == "WordPiece":
        entries = _word_pieces(stated, tokens, kinds)
    elif model["type"] != "BPE":
        raise _refusal(f"is of the type {model['type']}")
    elif model["byte_fallback"]:
        entries = _sentence_pieces(stated, tokens, kinds)
    else:
        entries = _byte_pairs(stated, tokens)
    entries |= {_KEYS.TOKEN_TYPE: list(map(int, kinds)), _KEYS.UNK_ID: unknown}
    entries |= _special(tokenizer, conventions, entries[_KEYS.MODEL] == "bert")
    return {key: x for key, x in entries.items() if x is not None and not _is_past(key, x, size)}


def _is_past(key: str, value: Any, size: int) -> bool:
    return key.endswith("_token_id") and not 0 <= value < size


def _refusal(reason: str) -> PreskError:
    return PreskError(Code.E9004, f"the tokenizer {reason}, so llama.cpp would give other tokens")


def _steps(stated: Json, part: str, plural: str) -> list[Json]:
    stage = stated[part]
    return stage.get(plural, [stage]) if stage else []


def _byte_pairs(stated: Json, tokens: list[str]) -> dict[str, Any]:
    model, splitters = stated["model"], _steps(stated, "pre_tokenizer", "pretokenizers")
    normalizers = {step["type"] for step in _steps(stated, "normalizer", "normalizers")}
    # llama.cpp takes a text as it is, and nearly every text is composed already.
    if others := sorted(normalizers - {"NFC"}):
        raise _refusal(f"normalises a text by {others[0]}")
    steps = tuple(name for step in splitters if (name := _splitting(step)))
    is_of_bytes = any(step["type"] == "ByteLevel" for step in splitters)
    has_affixes = model["continuing_subword_prefix"] or model["end_of_word_suffix"]
    if not is_of_bytes or has_affixes or (steps, model["ignore_merges"]) not in _SPLITTERS:
        raise _refusal("splits a text in its own way")
    return {
        _KEYS.MODEL: "gpt2",
        _KEYS.PRE: _SPLITTERS[steps, model["ignore_merges"]],
        _KEYS.LIST: tokens,
        # llama.cpp needs a merge. No byte is spelt with this sign, so this one never applies.
        _KEYS.MERGES: [" ".join(pair) for pair in model["merges"] or [(_SPACE, _SPACE)]],
    }


def _splitting(step: Json) -> str | None:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "words" if step["use_regex"] else None
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {
            "type": "Split",
            "behavior": "Isolated",
            "invert": False,
            "pattern": {"Regex": str()},
        }:
            return str(step["pattern"]["Regex"])
    return "unknown"


def _sentence_pieces(stated: Json, tokens: list[str], kinds: list[TokenType]) -> dict[str, Any]:
    """llama.cpp joins the pair that gives the best score, so an earlier merge scores higher."""
    steps = _steps(stated, "normalizer", "normalizers")
    has_prefix = is_replaced = False
    for step in steps + _steps(stated, "pre_tokenizer", "pretokenizers"):
        match step:
            case {"type": "Prepend", "prepend": sign} if sign == _SPACE:
                has_prefix = True
            case {"type": "Metaspace", "replacement": sign} if sign == _SPACE:
                has_prefix, is_replaced = has_prefix or step["prepend_scheme"] != "never", True
            case {"type": "Replace", "pattern": {"String": " "}, "content": sign} if sign == _SPACE:
                is_replaced = True
            case {"type": "Split", "pattern": {"String": " "}} if is_replaced:
                pass  # No space is left to split at.
            case _:
                raise _refusal(f"prepares a text by {step['type']}")
    merges = stated["model"]["merges"]
    ranks = {"".join(merges[rank]): rank for rank in reversed(range(len(merges)))}
    return {
        _KEYS.MODEL: "llama",
        _KEYS.LIST: [
            # These are looked for before the spaces are replaced.
            text.replace(_SPACE, " ") if kind is TokenType.USER_DEFINED else text
            for text, kind in zip(tokens, kinds, strict=True)
        ],
        _KEYS.SCORES: [-float(ranks.get(text, len(merges))) for text in tokens],
        _KEYS.ADD_PREFIX: has_prefix,
    }


def _word_pieces(stated: Json, tokens: list[str], kinds: list[TokenType]) -> dict[str, Any]:
    """llama.cpp marks the piece that begins a word, and the original those that go on with one."""
    normalizer, mark = stated["normalizer"] or {}, stated["model"]["continuing_subword_prefix"]
    if not normalizer.get("lowercase") or normalizer.get("strip_accents") is False:
        raise _refusal("keeps capitals or accents")
    is_berts = (stated["pre_tokenizer"] or {}).get("type") == "BertPreTokenizer"
    if not (is_berts and normalizer.get("handle_chinese_chars") and normalizer.get("clean_text")):
        raise _refusal("splits a text in its own way")

    def spelled(text: str) -> str:
        return text.removeprefix(mark) if text.startswith(mark) else _SPACE + text

    pairs = zip(tokens, kinds, strict=True)
    listed = [spelled(text) if kind is TokenType.NORMAL else text for text, kind in pairs]
    return {_KEYS.MODEL: "bert", _KEYS.LIST: listed}


def _special(tokenizer: Any, conventions: Conventions, is_bert: bool) -> dict[str, Any]:
    encoded = tokenizer.encode("a")
    own = [k for k, is_added in enumerate(encoded.special_tokens_mask) if not is_added] or [0]
    before, after = encoded.ids[: own[0]], encoded.ids[own[-1] + 1 :]
    if max(len(before), len(after)) > 1:
        raise _refusal("adds several tokens at one end of a text")
    ends = dict.fromkeys([*after, *conventions.ends])
    return {
        _KEYS.BOS_ID: before[0] if before else conventions.first,
        _KEYS.SEP_ID: after[0] if is_bert and after else None,
        _KEYS.PAD_ID: conventions.padding,
        _KEYS.ADD_BOS: bool(before),
        _KEYS.ADD_EOS: bool(after),
        _KEYS.CHAT_TEMPLATE: conventions.chat_template,
        _KEYS.CHAT_TEMPLATE_N.format(name="tool_use"): conventions.tools_template,
        **dict(zip((_KEYS.EOS_ID, _KEYS.EOT_ID, _KEYS.EOM_ID), ends, strict=False)),
    }
