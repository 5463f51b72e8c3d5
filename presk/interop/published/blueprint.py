"""A program and its weight map, and the changes that fit a shipped one to a model."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

from presk.diag import Code, PreskError, Source
from presk.interop.published.generation import Decoding
from presk.language.editing import declarations, expression, find, like, substituted
from presk.language.printer import printed
from presk.language.syntax import parse, tree

_Valued = tree.Const | tree.Let | tree.Argument

_GELU_TANH = "0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x^3)))"
# The first constant of the tanh form is √(2/π).
_ACTIVATIONS = {
    "gelu": "gelu(x)",
    "gelu_new": _GELU_TANH,
    "gelu_pytorch_tanh": _GELU_TANH,
    "quick_gelu": "x * sigmoid(1.702 * x)",
    "relu": "relu(x)",
    "relu2": "relu(x)^2",
    "silu": "x * sigmoid(x)",
    "swish": "x * sigmoid(x)",
}
_GENERATOR = """
fn continuation(θ : params {m}{module}, draw : key, text : {m}Text, temperature : f64 = 0.7)
    -> idx[{m}V][batch: {m}B] uses Rand =
  sample(draw, {m}{scoring}(θ, text)[seq: -1] / temperature)
"""
_DECODER = """
fn continuation(θ : params {m}{module}, draw : key, source : {m}Source, text : {m}Text,
    temperature : f64 = 0.0) -> idx[{m}V][batch: {m}B] uses Rand =
  sample(draw, {m}{scoring}(θ, source, text)[seq: -1] / temperature)
"""
_LOOKUP = """
-- The padding token's row gets no gradient from being looked up.
fn lookup(table : ℝ[vocab: V, model: D], text : Text) -> Stream =
  let rows = embed(table, text)
  where(real(text) == {padding}, stop_grad(rows), rows)
"""
_ENDING = """
inference serve {{
  model    = {module}
  generate = continuation
{fields}}}
"""
_SERVING = """-- presk serve serve.psk --text "Once upon a time" --tokens 64

import "{program}" as lm
{generator}
inference serve {{
  model    = lm.{module}
  weights  = "{weights}"
  generate = continuation
  cache    = kv_cache(axis seq)
{fields}}}
"""


class Unsupported(PreskError):
    """A sound configuration that no shipped program follows."""


@dataclass(frozen=True)
class Blueprint:
    """`copies` maps each tensor that a checkpoint may repeat to the parameter that it repeats."""

    file: tree.File
    module: str
    names: Mapping[str, Any]
    vocabulary: int
    # The function that scores the next tokens, if it is a language model.
    scoring: str | None
    copies: Mapping[str, str] = field(default_factory=dict)
    # Whether that function also takes what an encoder reads.
    has_source: bool = False

    @staticmethod
    def shipped(stem: str, module: str, vocabulary: int) -> Blueprint:
        """Without the opening comment, which describes the defaults."""
        folder = files("presk") / "examples"
        text = re.sub(r"\A(--.*\n)*\n", "", (folder / f"{stem}.psk").read_text("utf-8"))
        names = json.loads((folder / f"{stem}.map.json").read_bytes())
        file = parse(Source(f"{stem}.psk", text))
        return Blueprint(file, module, names, vocabulary, f"{module}.apply").sized(V=vocabulary)

    @property
    def text(self) -> str:
        return printed(self.file)

    def replacing(self, old: tree.Node, *new: tree.Node) -> Blueprint:
        return replace(self, file=substituted(self.file, old, *new))

    def setting(self, kind: type[_Valued], name: str, value: object) -> Blueprint:
        """With another value for a constant, a `let` or a keyword argument."""
        return self.replacing(find(self.file, kind, name).value, expression(str(value)))

    def computing(self, old: str, new: str) -> Blueprint:
        """With one expression in place of another."""
        return self.replacing(like(self.file, old), expression(new))

    def declaring(self, text: str, before: str) -> Blueprint:
        module = find(self.file, tree.Module, before)
        return self.replacing(module, *declarations(text), module)

    def sized(self, **consts: int) -> Blueprint:
        plan = self
        for name, value in consts.items():
            plan = plan.setting(tree.Const, name, value)
        return plan

    def with_head(self, *, tied: bool) -> Blueprint:
        """A language model that scores with its token table, or with a matrix of its own."""
        if tied:
            return replace(self, copies={"lm_head.weight": "tokens"})
        table = find(self.file, tree.Param, "tokens")
        head = replace(table, names=(replace(table.names[0], text="head"),))
        body = find(find(self.file, tree.Module, self.module), tree.Function, "apply").body
        assert isinstance(body, tree.Lets)
        own = self.replacing(table, table, head).replacing(
            like(body.body, "tokens"), expression("head")
        )
        return replace(own, names={**self.names, "head": "lm_head.weight"})

    def with_padding(self, token: int | None, owner: str) -> Blueprint:
        """As `padding_idx` of PyTorch's embedding, for the token table of the module `owner`."""
        if token is None:
            return self
        if not -self.vocabulary <= token < self.vocabulary:
            supported = f"only tokens of the vocabulary, which has {self.vocabulary}"
            raise unsound("pad_token_id", token, supported)
        plan = self.computing("embed(tokens, text)", "lookup(tokens, text)")
        return plan.declaring(_LOOKUP.format(padding=token % self.vocabulary), before=owner)

    def whole(self, decoding: Decoding) -> str:
        """The program, and for a language model its generation function and what that needs."""
        if not self.scoring:
            return self.text
        fields = decoding.fields
        ending = _ENDING.format(module=self.module, fields=fields) if fields else ""
        return self.text + self._generator("") + ending

    def serving(self, program: str, weights: str, decoding: Decoding) -> str:
        """The program that serves `text`, saved under the name `program`."""
        return _SERVING.format(
            program=program,
            weights=weights,
            module=self.module,
            generator=self._generator("lm."),
            fields=decoding.fields,
        )

    def _generator(self, prefix: str) -> str:
        text = _DECODER if self.has_source else _GENERATOR
        return text.format(m=prefix, module=self.module, scoring=self.scoring)


def unsound(
    setting: str, value: object, supported: str, kind: type[PreskError] = PreskError
) -> PreskError:
    message = f"the model's `{setting}` is {json.dumps(value)}, and Presk supports {supported}"
    return kind(Code.E9005, message)


def unsupported(setting: str, value: object, supported: str) -> PreskError:
    return unsound(setting, value, f"{supported} without importing the model", Unsupported)


def one_of(setting: str, value: object, known: Collection[object]) -> None:
    if value not in list(known):
        raise unsupported(setting, value, ", ".join(map(json.dumps, known)))


def activation(setting: str, name: str) -> str:
    """The function `activation`, for transformers' name of it."""
    one_of(setting, name, _ACTIVATIONS)
    return f"\nfn activation(x : ℝ[...]) -> ℝ[...] = {_ACTIVATIONS[name]}\n"
