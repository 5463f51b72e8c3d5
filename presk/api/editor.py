"""What an editor asks about a text, in no protocol. It loads neither NumPy nor a compiler."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from presk.api.formatting import formatted
from presk.diag import PreskError
from presk.diag.text import read_bytes
from presk.language.front.checked import constant_values
from presk.language.services.analysis import Analysis, Hover, Place, Problem
from presk.language.services.completing import Completion
from presk.language.services.survey import Surroundings
from presk.language.services.vocabulary import SYMBOLS, Lexicon, lexicon
from presk.running.call.numbers import constants_by_name
from presk.running.call.settings import name_of, path_of

if TYPE_CHECKING:
    from presk.data.files import StrPath

__all__ = [
    "SYMBOLS",
    "Analysis",
    "Completion",
    "Hover",
    "Lexicon",
    "Place",
    "Problem",
    "analyze",
    "copy_grammar",
    "formatted",
    "lexicon",
]

GRAMMAR = Path(__file__).parents[1] / "language" / "textmate"


def analyze(
    text: str,
    *,
    name: str = "<text>",
    base: StrPath = ".",
    imports: Mapping[str, str] | None = None,
    consts: Mapping[str, float] | None = None,
    unsaved: Mapping[str, str] | None = None,
) -> Analysis:
    """Check a text, however broken, for its `problems`, `hover`, `definition` and `completions`.

    `base`, `imports` and `consts` are as in `loads`. `unsaved` has the texts that take the place
    of files, by their paths.
    """
    if not isinstance(text, str):
        raise PreskError(None, f"`analyze` takes a program's text, not a `{type(text).__name__}`")
    buffers = _texts(unsaved, "`unsaved`")
    around = Surroundings(
        path_of(name_of(name, "`name`"), "`name`"),
        Path(path_of(base or ".", "`base`")),
        _texts(imports, "`imports`"),
        constant_values(constants_by_name(consts)),
        {os.path.realpath(path_of(path, "a key of `unsaved`")): x for path, x in buffers.items()},
    )
    return Analysis(text, around)


def _texts(given: Mapping[str, str] | None, what: str) -> dict[str, str]:
    texts = {} if given is None else given
    if not isinstance(texts, Mapping) or not all(isinstance(x, str) for x in texts.values()):
        raise PreskError(None, f"{what} is a dict from files' names to their texts")
    return dict(texts)


def copy_grammar(folder: StrPath) -> list[Path]:
    """Write the TextMate grammar into a folder, with what makes that an extension for VS Code."""
    from presk.api.examples import write_texts
    from presk.data.files import together
    from presk.data.inputs import release

    target = Path(path_of(folder, "`folder`"))
    texts = {target / path.name: path.read_bytes() for path in sorted(GRAMMAR.glob("*.json"))}
    manifest = target / "package.json"
    if manifest.is_file() and b'"publisher": "presk"' not in read_bytes(manifest):
        message = f"`{manifest}` belongs to something else, and would be replaced"
        raise PreskError(None, message, help="choose a folder of its own")
    release(manifest)
    with together(target):
        write_texts(texts)
    return list(texts)
