"""Programs as they are while someone types them."""

import re

from tests.support.programs import EXAMPLES

FROZEN = EXAMPLES.parents[1] / "tests" / "compatibility" / "programs"
LIBRARY = sorted((EXAMPLES.parent / "language" / "std").glob("*.psk"))
# Between them they hold every form of the language.
SAMPLES = [
    *(EXAMPLES / f"{name}.psk" for name in ("gpt", "mamba", "train_gpt", "serve_gpt", "resnet")),
    *(FROZEN / f"{name}.psk" for name in ("additions", "blocks", "builtins", "declarations")),
]
_PIECE = re.compile(r"\w+|\S")
_STRAYS = [
    *'()[]{},.:="\\@$\n\t\r\f\0\ud800😀',
    "\n  ",
    "let ",
    "fn ",
    "λ ",
    "--",
    "module ",
    "...",
]


def mistyped(rng, text):
    """With a few pieces dropped, doubled or replaced, or lines cut short. Also the last place."""
    for _ in range(rng.choice([1, 1, 2, 5])):
        pieces = list(_PIECE.finditer(text)) or list(_PIECE.finditer(text := "x"))
        start, end = rng.choice(pieces).span()
        match rng.randrange(5):
            case 0:
                new, end = "", (text + "\n").index("\n", start)
            case 1:
                new, end = rng.choice(_STRAYS), rng.choice([start, end])
            case 2:
                new = ""
            case _:
                new = rng.choice(pieces)[0]
        text = text[:start] + new + text[end:]
    return text, start + len(new)
