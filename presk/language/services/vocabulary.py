"""The language's own words and signs, with a line on each."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass

from presk.core import ops
from presk.language.front.annotations import BUILT_IN_TYPES
from presk.language.front.builtins import BUILTINS
from presk.language.front.names import BUILTIN_NAMES
from presk.language.syntax.expressions import LEVELS
from presk.language.syntax.lexer import RESERVED, SPELLINGS

# The small letters, and the capitals that look like no Latin ones.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _english(letter: str) -> str:
    word = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return word.capitalize() if letter.isupper() else word


LETTERS = {letter: _english(letter) for letter in _GREEK}
# What is typed for each sign: its spelling in the language, or its name in TeX.
SYMBOLS = {
    **SPELLINGS,
    "\\R": "ℝ",
    "\\Real": "ℝ",
    "\\bbR": "ℝ",
    "\\cdot": "·",
    "\\cdotp": "·",
    "\\otimes": "⊗",
    "\\circ": "∘",
    **{f"\\{word}": letter for letter, word in LETTERS.items()},
}
# These start a line, and are names anywhere else.
SOFT_KEYWORDS = ("buffer", "model", "update")


@dataclass(frozen=True)
class Lexicon:
    """For a highlighter. A soft keyword is one only at the start of a line, before a name."""

    keywords: tuple[str, ...]
    soft_keywords: tuple[str, ...]
    types: tuple[str, ...]
    builtins: tuple[str, ...]
    operators: tuple[str, ...]


def lexicon() -> Lexicon:
    types = ("ℝ", "Real", "idx", *BUILT_IN_TYPES)
    signs = {*LEVELS, "^", "->", "=", "..", "...", "λ"}
    signs |= {typed for typed, sign in SPELLINGS.items() if sign in signs}
    return Lexicon(
        keywords=tuple(sorted(RESERVED.difference(types))),
        soft_keywords=SOFT_KEYWORDS,
        types=types,
        builtins=tuple(sorted(BUILTIN_NAMES)),
        operators=tuple(sorted(signs, key=lambda sign: (-len(sign), sign))),
    )


def usages(builtin: str) -> list[str]:
    forms = BUILTINS[builtin].usages if builtin in BUILTINS else ["λ p. e"]
    return [f"{builtin}({form})" for form in forms]


TYPES = {
    "ℝ": "Real numbers. With axes in brackets, a tensor of them.",
    "idx": "`idx[V][…]` is a tensor of whole numbers below `V`.",
    "bool": "With axes in brackets, a mask. Without, a hyperparameter.",
    "key": "A random key.",
    "nat": "A natural number, as a hyperparameter.",
    "int": "A whole number, as a hyperparameter.",
    "rat": "An exact fraction, as a hyperparameter.",
    "f64": "A binary64 number, as a hyperparameter.",
}

KINDS = {
    "dim": "A length.",
    "axis": "Whatever name the arguments' axis has there.",
    "nat": "A constant natural number, for which a template is checked anew.",
    "f64": "A constant real number, for which a template is checked anew.",
    "init": "An initialiser, for which a template is checked anew.",
}

INITIALISERS = {
    "zeros": "zeros",
    "ones": "ones",
    "constant": "constant(c)",
    "uniform": "uniform(lo, hi)",
    "normal": "normal(std = s)",
    **{
        f"{family}_{draw}": f"{family}_{draw}({fans}, gain = g)"
        for family, fans in {
            "xavier": "fan_in = axes, fan_out = axes",
            "kaiming": "fan_in = axes",
            "lecun": "fan_in = axes",
        }.items()
        for draw in ("uniform", "normal")
    },
}

SUMMARIES = {
    **dict.fromkeys((op.name for op in ops.UNARY), "Of each element."),
    "gelu": "x·Φ(x) of each element, with the exact normal distribution function.",
    "softplus": "log(1 + eˣ) of each element.",
    "max": "The larger of two, element by element.",
    "min": "The smaller of two, element by element.",
    "atan2": "The angle of the point (x, y).",
    "clamp": "`x`, held between `lo` and `hi`.",
    "rounded": "The nearest number of an element type. Its derivative is 1.",
    "real": "A hyperparameter or a tensor of indices, as reals.",
    "sum": "The sum of all elements, or along axes.",
    "mean": "The mean of all elements, or along axes.",
    "maximum": "The largest along axes.",
    "minimum": "The smallest along axes.",
    "cumsum": "Each element plus all before it.",
    "logsumexp": "log Σ eˣ along axes, without overflow.",
    "softmax": "Shares that add up to 1 along axes, and are 0 outside the mask.",
    "log_softmax": "The logarithm of `softmax`.",
    "matmul": "The product of two matrices.",
    "cholesky": "The lower triangular l with l·lᵀ = a.",
    "solve_triangular": "The x of l·x = b, or of u·x = b.",
    "zeros": "0 at each position of these axes.",
    "ones": "1 at each position of these axes.",
    "full": "`c` at each position of these axes.",
    "rename": "`x` with its axis `a` named `b`.",
    "transpose": "The last two axes swapped, or these two.",
    "flip": "The last position first.",
    "repeat": "Each element `n` times in a row, or `x` along a new first axis.",
    "concat": "`x` and then `y` along `a`.",
    "split": "The axis `a` as two, in row-major order.",
    "merge": "Two neighbouring axes as one.",
    "split_heads": "The last axis as `heads` and `hd`, by the file's constants `H` and `HD`.",
    "merge_heads": "The inverse of `split_heads`, whose last axis is `model`.",
    "pad": "`x` with `lo` positions before it and `hi` after it, of 0 or `value`.",
    "windows": "Each run of `k` neighbours along `a`, as the new axis `w`.",
    "and": "Where both masks hold.",
    "or": "Where either mask holds.",
    "not": "Where the mask does not hold.",
    "where": "`a` where the mask holds, and `b` elsewhere.",
    "index": "⌊x⌋ as an index, clamped below `n`.",
    "take": "The elements of `x` at one index for each of its axes.",
    "positions": "The indices 0, 1, …, n − 1.",
    "causal_mask": "True where the second position is at most the first.",
    "offsets": "The first position minus the second.",
    "one_hot": "1 at each index, along a new last axis.",
    "embed": "The table's row for each index.",
    "cross_entropy": "−log softmax(scores)[labels] along the last axis, with no averaging.",
    "argmax": "The position of the largest along the last axis.",
    "gather": "`x` at the indices along `a`.",
    "scatter_add": "The sum of the slices that go to each position of `b`.",
    "scatter_mean": "The mean of the slices that go to each position of `b`.",
    "scatter_max": "The largest of the slices that go to each position of `b`.",
    "sort": "From the smallest, along `a`.",
    "argsort": "The positions that would sort `x` along `a`.",
    "top_k": "The `n` largest along `a`, and their positions.",
    "split_key": "Two independent keys.",
    "dropout": "In training, each element is 0 at this rate, and the others grow to make up.",
    "sample": "A draw from softmax(scores) along the last axis.",
    "normal": "Standard normal draws in the shape of `x`.",
    "uniform": "Uniform draws from [0, 1) in the shape of `x`.",
    "randint": "Uniform indices below `n` in the shape of `x`.",
    "grad": "The function that gives the gradient of the scalar `e` at `p`.",
    "jvp": "The value of `f` at `x`, and its derivative there along `v`.",
    "custom_grad": "`f(x)`, whose gradient is `rule(x, y, dy)`.",
    "stop_grad": "`x`, with the derivative 0.",
    "map": "`f` at each position of `a`, computed on the whole batch.",
    "scan": "Runs `λ (s, x). (s2, y)` along `a`, and gives the last state and all the `y`s.",
    "iterate": "`f` applied `N` times. An element stops where `until` holds.",
}
