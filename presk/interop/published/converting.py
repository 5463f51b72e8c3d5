"""A module of transformers or timm as a program, by way of the importer."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from presk.data.weight_maps import rule_of
from presk.diag import PreskError, Source
from presk.interop.importing.imported import Imported
from presk.interop.importing.pytorch.exportable import without_cache
from presk.interop.importing.pytorch.model import import_module, tensors_of
from presk.interop.importing.pytorch.values import array_of
from presk.interop.importing.source import ENTRY
from presk.interop.published.blueprint import Blueprint
from presk.interop.published.examples import Example, example_of
from presk.interop.published.original import building
from presk.language.editing import declarations
from presk.language.printer import printed
from presk.language.syntax import parse, tree

# A refusal that fixed lengths would not lift.
_LACKING = re.compile(r"`aten\..*: Presk has no such operator")
_TEXT = r"idx\[{vocabulary}\]\[batch: B, seq: [A-Z]\w*\]"
_DECODER = """
const V = {vocabulary}

type Source = {source}
type Text = {text}

fn logits(θ : params {module}, source : Source, text : Text) -> {scores} =
  {body}
"""
_LANGUAGE_MODEL = """
const V = {vocabulary}

type Text = idx[V][batch: B, seq: T]

fn logits(θ : params {module}, text : Text) -> {scores} =
  {body}

-- A batch is a text and the same text one token later.
fn loss(θ : params {module}, batch : (Text, Text)) -> ℝ[] =
  let (text, following) = batch
  mean(cross_entropy(logits(θ, text), following))
"""


@dataclass(frozen=True)
class Converted:
    imported: Imported
    example: Example
    # What the original gives on the example, by name.
    outputs: Mapping[str, Any]
    # The lengths that could not vary, and why.
    remarks: Sequence[str]

    def weights(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The tensors under their names in the module, and the weight map to them."""
        tensors, names = {}, {}
        for path, shape in self.imported.shapes().items():
            layers = self.imported.source.leaves[path]
            own = [
                leaf.sources[0] if leaf.sources else f"{path}#{k}" for k, leaf in enumerate(layers)
            ]
            for name, leaf in zip(own, layers, strict=True):
                array = leaf.read()
                tensors[name] = array if array.dtype.kind == "f" else array.astype("float32")
            names[path] = rule_of(own, shape[: len(shape) - tensors[own[0]].ndim])
        return tensors, names

    def blueprint(self, names: Mapping[str, Any]) -> Blueprint:
        source, vocabulary = self.imported.source, self.example.vocabulary or 0
        text = f"-- `{ENTRY}` gives {', '.join(self.outputs)}.\n\n{source.text}"
        file = parse(Source("<imported>", text))
        entry = file.declarations[-1]
        assert isinstance(entry, tree.Function)
        results = entry.result.items if isinstance(entry.result, tree.TupleType) else [entry.result]
        pairs = zip(self.example.tensors, entry.parameters[1:], strict=False)
        types = {name: printed(parameter.type) for name, parameter in pairs if parameter.type}
        text_name = "decoder_input_ids" if "decoder_input_ids" in types else "input_ids"
        plan = Blueprint(file, source.module, names, vocabulary, None)
        # Generating needs texts of any length, and a score for each token that may follow.
        fits = next(iter(self.outputs.values())).shape[2:] == (vocabulary,)
        is_text = re.fullmatch(_TEXT.format(vocabulary=vocabulary), types.get(text_name, ""))
        sources = [name for name in types if name not in (text_name, "attention_mask")]
        if not fits or not is_text or len(sources) != (text_name != "input_ids"):
            return plan
        arguments = {text_name: "text", **dict.fromkeys(sources, "source")}
        if mask := re.match(r"idx\[(\d+)\]", types.get("attention_mask", "")):
            arguments["attention_mask"] = f"index(mask: {mask[1]}, ones(like = source))"
        body = f"{ENTRY}(θ, {', '.join(arguments[name] for name in types)})"
        if len(results) > 1:
            body = f"let (scores{', _' * (len(results) - 1)}) = {body}\nscores"
        assert results[0]
        entries = (_DECODER if sources else _LANGUAGE_MODEL).format(
            vocabulary=vocabulary,
            source=types[sources[0]] if sources else None,
            text=types[text_name],
            scores=printed(results[0]),
            module=source.module,
            body=body,
        )
        plan = plan.replacing(entry, entry, *declarations(entries))
        return replace(plan, scoring="logits", has_source=bool(sources))


def convert(module: Any, preprocessor: Mapping[str, Any] | None = None) -> Converted:
    """With as many lengths free as the module and the importer allow."""
    with building("run the model"), without_cache(module):
        example = example_of(module, preprocessor or {})
        with torch.no_grad():
            result = module(**example.tensors)
    named = result.items() if isinstance(result, Mapping) else [("the result", result)]
    outputs = {
        name + f"[{k}]" * (len(tensors_of(value)) > 1): array_of(tensor)
        for name, value in named
        for k, tensor in enumerate(tensors_of(value))
    }
    cause = None
    for fixed, shapes in example.dynamic_shapes():
        try:
            with building("trace the model"):
                imported = import_module(module, (), example.tensors, shapes)
        except PreskError as error:
            cause = error.found[0]
            if shapes is None or any(map(_LACKING.fullmatch, cause.notes)):
                raise
            continue
        remarks = []
        if cause:
            # PyTorch lists the lengths that it could not leave free under a heading.
            lines = (*cause.notes, cause.message)[0].strip().splitlines()
            reason = next((x for x in lines if x.startswith("  - ")), lines[0]).removeprefix("  - ")
            remarks = [f"the model imports only with {' and '.join(fixed)}: {reason}"]
        return Converted(imported, example, outputs, remarks)
    raise AssertionError("the last attempt has no dynamic shapes")
