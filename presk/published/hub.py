"""Finding a model's files: in a folder, or on the Hugging Face Hub and then in its local cache."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from presk.data.files import StrPath
from presk.data.sources import INDEX, SINGLE
from presk.data.sources.safetensors import shard_homes
from presk.diag import Code, PreskError
from presk.diag.extras import import_extra

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
# What transformers needs beside the weights, to tokenize and generate as the original does.
COMPANIONS = (
    TOKENIZER,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
)


def description(model: StrPath) -> Path:
    """A folder with the model's small files, so that a refusal comes before the long download."""
    if not isinstance(model, str | os.PathLike):
        raise PreskError(None, f"a model is a name or a folder, not a `{type(model).__name__}`")
    folder = Path(model)
    if not os.path.isdir(folder):
        if not isinstance(model, str) or os.path.lexists(model) or model.startswith(tuple("./~")):
            raise PreskError(Code.E9002, f"{model} is not a folder")
        folder = _download(model, [CONFIG, INDEX, *COMPANIONS])
    if not (folder / CONFIG).exists():
        raise PreskError(Code.E9002, f"{model} has no {CONFIG}")
    return folder


def with_weights(model: StrPath, folder: Path) -> Path:
    """The folder of `description`, once it has the weights too."""
    if os.path.isdir(model):
        return folder
    is_sharded = (folder / INDEX).exists()
    names = set(shard_homes(folder / INDEX).values()) if is_sharded else {SINGLE}
    # A snapshot's folder is named for its commit.
    _download(str(model), sorted(names), revision=folder.name)
    if not is_sharded and not (folder / SINGLE).exists():
        reason = "Presk never loads a pickle such as pytorch_model.bin, which can run any code"
        raise PreskError(Code.E9002, f"{model} publishes no {SINGLE}", notes=[reason])
    return folder


def _download(name: str, files: Iterable[str], revision: str | None = None) -> Path:
    hub = import_extra("huggingface_hub", "models", "fetching a model by its name")
    patterns = [glob.escape(each) for each in files]
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
    # The Hub's client lets through the errors of whichever HTTP library its release uses.
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        message = f"`{name}` is no folder, and fetching it from the Hugging Face Hub failed"
        advice = "check the name and the network; a gated model needs `hf auth login`"
        raise PreskError(Code.E9002, message, notes=[cause], help=advice) from None
