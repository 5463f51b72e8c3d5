r"""Users' text in LaTeX's mathematics mode. The output is ASCII, so that any engine compiles it.

Two macros appear in it: `\code` is typewriter text, and `\den` is double brackets.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from itertools import groupby

MACROS = r"""\providecommand{\code}[1]{\ensuremath{\mathtt{#1}}}
\providecommand{\den}[1]{[\![#1]\!]}
"""

_COMMANDS = (
    "α alpha β beta γ gamma δ delta ϵ epsilon ε varepsilon ζ zeta η eta θ theta ϑ vartheta ι iota "
    "κ kappa λ lambda μ mu ν nu ξ xi π pi ρ rho σ sigma ς varsigma τ tau υ upsilon ϕ phi φ varphi "
    "χ chi ψ psi ω omega Γ Gamma Δ Delta Θ Theta Λ Lambda Ξ Xi Π Pi Σ Sigma Υ Upsilon Φ Phi Ψ Psi "
    "Ω Omega ℓ ell × times · cdot … ldots ≤ leq ≥ geq → to ↦ mapsto ∇ nabla ∘ circ \\ backslash "
    "∂ partial ~ sim ^ wedge | vert"
)
_SIGNS = {sign: rf"{{\{name}}}" for sign, name in re.findall(r"(\S) (\w+)", _COMMANDS)} | {
    "ℝ": r"\mathbb{R}",
    "<": "{<}",
    ">": "{>}",
    "-": "{-}",
    "−": "{-}",
    "=": "{=}",
    "+": "{+}",
    ":": "{:}",
    "'": "{}'{}",
}
_ACCENTS = {
    "\u0300": "grave",
    "\u0301": "acute",
    "\u0302": "hat",
    "\u0303": "tilde",
    "\u0304": "bar",
    "\u0307": "dot",
    "\u0308": "ddot",
    "\u030c": "check",
}
# These mean the same in text and in mathematics, whichever of them a document's `\code` uses.
_ESCAPED = " #$%&_{}"
_PLAIN = re.compile(r"[A-Za-z0-9.,;!?()\[\]/*@]")

_DENOTATION = re.compile(r"\\den\{((?:\\.|[^\\{}]|\{(?:\\.|[^\\{}]|\{[^{}]*\})*\})*)\}")
_CODE = re.compile(r"\\code\{((?:\\.|[^\\{}])*)\}")
_CODE_POINT = re.compile(r"\\code\{U\+([0-9A-F]{4,6})\}")


def code(text: str) -> str:
    """The text in typewriter type."""
    return _styled(text, "code")


def variable(name: str) -> str:
    """A name in italics, with its final digits as a subscript and its primes."""
    match = re.fullmatch(r"(.+?)([0-9]*)('*)", name, re.DOTALL)
    assert match
    stem, digits, primes = match.groups()
    if len(stem) == 1 and stem.isascii() and stem.isalpha():
        letters = stem
    else:
        letters = re.sub(r"^\{(\\[A-Za-z]+)\}$", r"\1", _styled(stem, "mathit"))
    return letters + primes + (f"_{{{digits}}}" if digits else "")


def expanded(
    tex: str,
    brackets: tuple[str, str] = (r"[\![", r"]\!]"),
    typewriter: Callable[[str], str] | None = None,
) -> str:
    """The formula for a browser, which has no macros and does have every letter.

    `typewriter` is given each piece of typewriter text, without its escapes, and replaces it.
    """
    tex = _DENOTATION.sub(lambda match: f"{brackets[0]}{match[1]}{brackets[1]}", tex)
    tex = _CODE_POINT.sub(_letter, tex)
    if typewriter is None:
        return tex.replace(r"\code{", r"\mathtt{")
    return _CODE.sub(lambda match: typewriter(match[1].replace("\\", "")), tex)


def _letter(match: re.Match[str]) -> str:
    letter = chr(int(match[1], 16))
    return rf"\text{{{letter}}}" if letter.isprintable() and not letter.isascii() else match[0]


def _styled(text: str, macro: str) -> str:
    parts = []
    for is_plain, run in groupby(text, lambda char: char in _ESCAPED or bool(_PLAIN.match(char))):
        if is_plain:
            escaped = "".join(f"\\{char}" if char in _ESCAPED else char for char in run)
            parts.append(f"\\{macro}{{{escaped}}}")
        else:
            parts.extend(map(_sign, run))
    return "".join(parts)


def _sign(char: str) -> str:
    if char in _SIGNS:
        return _SIGNS[char]
    parts = unicodedata.normalize("NFD", char)
    base, mark = parts[0], parts[1:]
    if mark in _ACCENTS and (base.isascii() or base in _SIGNS):
        return f"\\{_ACCENTS[mark]}{{{_SIGNS.get(base, base)}}}"
    return rf"\code{{U+{ord(char):04X}}}"
