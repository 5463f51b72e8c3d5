"""A published model, opened: its checked program, and the way from its tensors."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from presk.data.files import StrPath
from presk.data.importing import Leftovers, import_file, import_tree
from presk.data.json_input import read_json, validate
from presk.data.listeners import Note, Progress, ignore
from presk.data.sources import Source, Tensor, open_source
from presk.data.sources.tensor import equal_reals, same_reals
from presk.diag import Code, PreskError
from presk.diag.extras import import_extra
from presk.diag.text import read_bytes
from presk.interop.published import hub
from presk.interop.published.architectures import blueprint_of
from presk.interop.published.blueprint import Blueprint, Unsupported
from presk.interop.published.generation import Decoding, read_decoding
from presk.interop.published.origin import ORIGIN, origin_text
from presk.interop.published.vetting import vetted
from presk.language import front
from presk.running.serve.chat import SETTINGS_FILE, read_template
from presk.types import TreeType
from presk.types.formats import Format

if TYPE_CHECKING:
    from presk.interop.published.converting import Converted
    from presk.interop.published.original import Original

PROGRAM, SERVING, WEIGHTS, MAP = "model.psk", "serve.psk", "weights.psk.d", "map.json"
# The files that only some models have.
OPTIONAL = (SERVING, ORIGIN, hub.TOKENIZER, SETTINGS_FILE)

# Older checkpoints store these tables, which the programs compute.
_BUFFERS = re.compile(r"(.*\.)?(rotary_emb\.inv_freq|embeddings\.position_ids)")


@dataclass(frozen=True)
class Published:
    """`names` is the weight map from `source`, spelt as that spells its tensors."""

    folder: Path
    config: Mapping[str, Any]
    blueprint: Blueprint
    decoding: Decoding
    checked: front.Checked
    names: Mapping[str, Any]
    source: Source
    # Of a model that was imported.
    original: Original | None = None
    converted: Converted | None = None

    @property
    def tree(self) -> TreeType:
        return self.checked.tree(self.blueprint.module)

    @property
    def tokenizer(self) -> Path | None:
        path = self.folder / hub.TOKENIZER
        return path if path.exists() else None

    @property
    def _complete_config(self) -> Mapping[str, Any]:
        """Of an imported model, with what its library takes for the settings that it leaves out."""
        config = self.original and getattr(self.original.module, "config", None)
        return json.loads(config.to_json_string(use_diff=False)) if config else self.config

    def read(self, note: Note) -> Any:
        value, leftovers = import_tree(self.tree, self.source, self.names)
        self._report(leftovers, note)
        return value

    def texts(self) -> dict[str, bytes]:
        """The files of `presk pull`, but for the weights."""
        texts = {PROGRAM: self.blueprint.text, MAP: json.dumps(self.names, indent=2) + "\n"}
        texts[ORIGIN] = origin_text(texts[PROGRAM], self._complete_config)
        if self.blueprint.scoring:
            weights = WEIGHTS.removesuffix(".psk.d")
            texts[SERVING] = self.blueprint.serving(PROGRAM, weights, self.decoding)
        files = {name: text.encode() for name, text in texts.items()}
        if self.blueprint.scoring and (template := read_template(self.folder)):
            files[SETTINGS_FILE] = template.as_settings()
        return files | ({hub.TOKENIZER: _of_any_length(self.tokenizer)} if self.tokenizer else {})

    def write_weights(self, path: Path, note: Note, progress: Progress = ignore) -> None:
        source = self.source
        if isinstance(source, Mapping):
            source = _as_published(source, open_source(self.folder))
        self._report(import_file(path, self.tree, source, self.names, progress=progress), note)

    def _report(self, leftovers: Leftovers, note: Note) -> None:
        unused = self.original.unused if self.original else leftovers.unused
        unknown = (name for name in unused if name not in self.blueprint.copies)
        named = Leftovers(tuple(name for name in unknown if not _BUFFERS.fullmatch(name)), ())
        for remark in (*named.remarks, *(self.converted.remarks if self.converted else ())):
            note(remark)
        if self.config.get("auto_map"):
            note("the model's own code (`auto_map`) is not run, but transformers' of the same name")
        if settings := self.decoding.unfollowed:
            listed = ", ".join(f"`{name}`" for name in settings)
            does = (
                "takes the likeliest token"
                if self.blueprint.has_source
                else "draws from the plain softmax"
            )
            note(f"`continuation` {does}, without the model's {listed}")
        reads_text = not self.converted or "input_ids" in self.converted.example.tensors
        if self.tokenizer is None and reads_text:
            note(f"the model has no {hub.TOKENIZER}, so it comes without a tokenizer")


def open_published(model: StrPath, revision: str | None = None) -> Published:
    folder = hub.description(model, revision)
    path = folder / hub.CONFIG
    config = validate(read_json(path, Code.E9005), dict[str, Any], str(path), Code.E9005)
    try:
        blueprint = blueprint_of(config)
    except Unsupported as reason:
        return _imported(model, folder, config, reason)
    decoding, checked = _checked(blueprint, folder)
    tensors = open_source(hub.with_weights(model, folder))
    names = {path: _respelled(rule, tensors) for path, rule in blueprint.names.items()}
    for copy, leaf in blueprint.copies.items():
        if copy in tensors and names[leaf] not in tensors:
            names[leaf] = copy
            continue
        pair = [tensors[name] for name in (copy, names[leaf]) if name in tensors]
        if len(pair) == 2 and not same_reals(*pair):
            message = f"`{copy}` differs from `{names[leaf]}`, though the model ties the two"
            advice = (
                f"if they are meant to differ, set `tie_word_embeddings` to false in {hub.CONFIG}"
            )
            raise PreskError(Code.E9005, message, help=advice)
    return Published(folder, config, blueprint, decoding, checked, names, folder)


def _imported(
    model: StrPath, folder: Path, config: Mapping[str, Any], reason: Unsupported
) -> Published:
    settings = vetted(config)
    library = "timm" if "model_type" not in config and "architecture" in config else "transformers"
    for needed in ("torch", library):
        import_extra(needed, library, f"{reason.found[0].message}. That")
    from presk.interop.published.converting import convert
    from presk.interop.published.original import DESCRIPTIONS

    description = DESCRIPTIONS[library](settings)
    original = description.load(open_source(hub.with_weights(model, folder)))
    path = folder / hub.PREPROCESSOR
    stated = read_json(path, Code.E9005) if path.exists() else {}
    converted = convert(original.module, validate(stated, dict[str, Any], str(path), Code.E9005))
    source, names = converted.weights()
    blueprint = converted.blueprint(names)
    if blueprint.has_source and not _decoding(blueprint, folder).start:
        blueprint = replace(blueprint, scoring=None)
    decoding, checked = _checked(blueprint, folder)
    return Published(
        folder, config, blueprint, decoding, checked, names, source, original, converted
    )


def _decoding(blueprint: Blueprint, folder: Path) -> Decoding:
    return read_decoding(folder, blueprint.vocabulary, has_source=blueprint.has_source)


def _checked(blueprint: Blueprint, folder: Path) -> tuple[Decoding, front.Checked]:
    decoding = _decoding(blueprint, folder) if blueprint.scoring else Decoding()
    return decoding, front.loads(blueprint.whole(decoding), name=PROGRAM)


def _as_published(arrays: Mapping[str, Any], checkpoint: Mapping[str, Tensor]) -> Source:
    """The module is wide. What was published in `bf16` goes back to that."""
    if not any(tensor.element == "BF16" for tensor in checkpoint.values()):
        return arrays
    narrow = ((name, x, x.astype(Format.BF16.numpy)) for name, x in arrays.items())
    return {name: small if equal_reals(small, x) else x for name, x, small in narrow}


def _of_any_length(tokenizer: Path) -> bytes:
    """The file, without its request to cut or pad every text to one length."""
    members = validate(read_json(tokenizer, Code.E9004), dict[str, Any], str(tokenizer), Code.E9004)
    if not members.get("truncation") and not members.get("padding"):
        return read_bytes(tokenizer)
    return json.dumps(members | {"truncation": None, "padding": None}).encode()


def _respelled(rule: Any, available: Collection[str]) -> Any:
    """A model saved without its head has no prefix, and the first BERTs say `gamma` and `beta`."""
    if not isinstance(rule, str):
        return {**rule, "from": _respelled(rule["from"], available)}
    old = rule.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
    spellings = (spelling for name in (rule, old) for spelling in (name, name.partition(".")[2]))
    return next((name for name in spellings if name.replace("{l}", "0") in available), rule)
