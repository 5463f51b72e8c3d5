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
from presk.running.serve.chat import SETTINGS_FILE, SPECIALS_FILE, TEMPLATE_FILE, TOOLS_FILE

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
GENERATION = "generation_config.json"
PREPROCESSOR = "preprocessor_config.json"
_OF_CHAT = (SETTINGS_FILE, SPECIALS_FILE, TEMPLATE_FILE, TOOLS_FILE)
_SMALL = (CONFIG, INDEX, TOKENIZER, GENERATION, PREPROCESSOR, *_OF_CHAT)
# Vocabularies, settings, templates, notices, and the later layers of a sentence-transformers model.
_COMPANIONS = (
    *(f"*.{suffix}" for suffix in ("json", "txt", "model", "jinja", "md", "codes", "tiktoken")),
    *("LICENSE*", "NOTICE*", "[0-9]_*/*"),
)


def description(model: StrPath, revision: str | None = None) -> Path:
    """A folder with the model's small files, so that a refusal comes before the long download."""
    if not isinstance(model, str | os.PathLike):
        raise PreskError(None, f"a model is a name or a folder, not a `{type(model).__name__}`")
    folder = Path(model)
    if not os.path.isdir(folder):
        if not isinstance(model, str) or os.path.lexists(model) or model.startswith(tuple("./~")):
            raise PreskError(Code.E9002, f"{model} is not a folder")
        folder = _download(model, _SMALL, revision)
    elif revision is not None:
        message = f"{model} is a folder, and only a model on the Hugging Face Hub has revisions"
        raise PreskError(None, message)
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
    _download(str(model), map(glob.escape, sorted(names)), revision=folder.name)
    if not is_sharded and not (folder / SINGLE).exists():
        reason = "Presk never loads a pickle such as pytorch_model.bin, which can run any code"
        raise PreskError(Code.E9002, f"{model} publishes no {SINGLE}", notes=[reason])
    return folder


def fetch_companions(model: StrPath, folder: Path) -> None:
    """Add to the folder of `description` the files that only other libraries read."""
    if not os.path.isdir(model):
        _download(str(model), _COMPANIONS, revision=folder.name)


def _download(name: str, patterns: Iterable[str], revision: str | None) -> Path:
    hub = import_extra("huggingface_hub", "models", "fetching a model by its name")
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    # The Hub's client lets through the errors of whichever HTTP library its release uses.
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        message = f"`{name}` is no folder, and fetching it from the Hugging Face Hub failed"
        advice = "check the name, the revision and the network; a gated model needs `hf auth login`"
        raise PreskError(Code.E9002, message, notes=[cause], help=advice) from None
