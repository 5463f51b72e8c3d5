"""Published models, in and out."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from presk.api.folders import write_model
from presk.api.program import Program
from presk.data.files import StrPath
from presk.data.listeners import Progress, ignore
from presk.diag.reads import task
from presk.diag.warning import warn
from presk.running.call.arrays import Array
from presk.running.call.settings import name_of, path_of, switch
from presk.running.call.values import writer
from presk.running.call.weights import Weights, load_weights
from presk.running.serve.text import read_tokenizer_json

if TYPE_CHECKING:
    from presk.interop.published.model import Published


class Pretrained(NamedTuple):
    """`tokenizer` is a `tokenizers.Tokenizer`, or `None` if the model has no tokenizer.json."""

    program: Program
    params: dict[str, Array]
    tokenizer: Any

    def __repr__(self) -> str:
        count = sum(leaf.size for leaf in self.params.values())
        return f"<Pretrained: {self.program!r}, {count:,} parameters>"


def pretrained(model: StrPath, *, revision: str | None = None, check: bool = True) -> Pretrained:
    """A model of transformers or timm, from its name on the Hugging Face Hub or from its folder.

    `revision` is a branch, a tag or a commit on the Hub. With `check`, a model that has to be
    imported is compared with its original. A folder may also be `presk pull`'s or `compress`'s.
    """
    from presk.api.model_folders import is_model_folder, read_folder
    from presk.interop.published.hub import CONFIG, TOKENIZER

    check, folder = switch(check, "`check`"), Path(path_of(model, "`model`"))
    if revision is None and is_model_folder(folder) and not (folder / CONFIG).exists():
        path = folder / TOKENIZER
        return Pretrained(
            *read_folder(folder), read_tokenizer_json(path) if path.exists() else None
        )
    return pretrained_of(_opened(model, revision), check=check)


def pretrained_of(published: Published, *, check: bool) -> Pretrained:
    tokenizer = read_tokenizer_json(published.tokenizer) if published.tokenizer else None
    params = dict(writer(published.tree)(published.read(warn)))
    return Pretrained(_program(published, params if check else None), params, tokenizer)


@task()
def save_pretrained(
    model: StrPath, params: Weights, folder: StrPath, *, revision: str | None = None
) -> None:
    """Write a folder that transformers loads: the published `model`, with these parameters."""
    from presk.interop.published.hub import fetch_companions
    from presk.interop.published.saving import save

    target, original = Path(path_of(folder, "`folder`")), _opened(model, revision)
    value = load_weights(original.tree, params, {}, "params")
    fetch_companions(model, original.folder)
    save(original, value, target)


@task()
def pull(
    model: StrPath,
    folder: StrPath,
    *,
    revision: str | None = None,
    force: bool = False,
    check: bool = True,
    progress: Progress = ignore,
) -> list[Path]:
    """Write a published model as programs, weights and a tokenizer, and give their paths.

    Only `force` replaces or removes the files of an earlier pull. `check` is `pretrained`'s.
    """
    target, force = Path(path_of(folder, "`folder`")), switch(force, "`force`")
    check, published = switch(check, "`check`"), _opened(model, revision)
    if check and published.converted:
        _program(published, dict(writer(published.tree)(published.read(ignore))))
    write_weights = partial(published.write_weights, note=warn, progress=progress)
    return write_model(target, published.texts(), write_weights, force=force)


def _program(published: Published, params: Weights | None) -> Program:
    """An imported one is compared with its original, if the parameters are given."""
    if not (converted := published.converted):
        return Program(published.checked, published.folder)
    from presk.api.importing import ImportedProgram

    program = ImportedProgram(replace(converted.imported, checked=published.checked))
    program.folder = published.folder
    if params is not None:
        inputs = [x.numpy() for x in converted.example.tensors.values()]
        outputs = list(converted.outputs.values())
        width = min((x.itemsize for x in outputs if x.dtype.kind == "f"), default=4)
        program.compare(params, inputs, outputs, width)
    return program


def _opened(model: StrPath, revision: str | None) -> Published:
    """Only text can be a name on the Hub, so a `Path` stays one."""
    from presk.interop.published.model import open_published

    path = path_of(model, "`model`")
    revision = None if revision is None else name_of(revision, "`revision`")
    return open_published(path if isinstance(model, str) else Path(path), revision)
