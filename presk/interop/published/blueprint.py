"""A shipped program and its weight map, fitted to one model's configuration."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

from presk.diag import Code, PreskError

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
  sample(draw, {m}{module}.apply(θ, text)[seq: -1] / temperature)
"""
_LOOKUP = """\
-- The padding token's row gets no gradient from being looked up.
fn lookup(table : ℝ[vocab: V, model: D], text : Text) -> Stream =
  let rows = embed(table, text)
  where(real(text) == {padding}, stop_grad(rows), rows)

"""
_ENDING = """
inference serve {{
  model    = {module}
  generate = continuation
{stop}}}
"""
_SERVING = """-- presk serve serve.psk --text "Once upon a time" --tokens 64

import "{program}" as lm
{generator}
inference serve {{
  model    = lm.{module}
  weights  = "{weights}"
  generate = continuation
  cache    = kv_cache(axis seq)
{stop}}}
"""


@dataclass(frozen=True)
class Blueprint:
    """`copies` maps each tensor that a checkpoint may repeat to the parameter that it repeats."""

    text: str
    module: str
    names: Mapping[str, Any]
    vocabulary: int
    generates: bool = True
    copies: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def shipped(stem: str, module: str, vocabulary: int) -> Blueprint:
        """Without the opening comment, which describes the defaults."""
        folder = files("presk") / "examples"
        text = re.sub(r"\A(--.*\n)*\n", "", (folder / f"{stem}.psk").read_text("utf-8"))
        names = json.loads((folder / f"{stem}.map.json").read_bytes())
        return Blueprint(text, module, names, vocabulary).sized(V=vocabulary)

    def edited(self, old: str, new: str) -> Blueprint:
        assert self.text.count(old) == 1, f"the shipped program has `{old}` once"
        return replace(self, text=self.text.replace(old, new))

    def sized(self, **consts: int) -> Blueprint:
        text = self.text
        for name, value in consts.items():
            constant = re.search(rf"^const {name} += (.*?)(?= +--|$)", text, re.MULTILINE)
            assert constant, f"the shipped program has the constant `{name}`"
            text = text[: constant.start(1)] + str(value) + text[constant.end(1) :]
        return replace(self, text=text)

    def with_head(self, *, tied: bool) -> Blueprint:
        """A language model that scores with its token table, or with a matrix of its own."""
        if tied:
            return replace(self, copies={"lm_head.weight": "tokens"})
        table = "  param tokens : ℝ[vocab: V, model: D]  init = normal(std = 0.02)\n"
        own = self.edited(table, table + table.replace("tokens", "head  "))
        names = {**self.names, "head": "lm_head.weight"}
        return replace(own.edited("* tokens)", "* head)"), names=names)

    def with_padding(self, token: int | None, owner: str) -> Blueprint:
        """As `padding_idx` of PyTorch's embedding, for the token table of the module `owner`."""
        if token is None:
            return self
        if not -self.vocabulary <= token < self.vocabulary:
            supported = f"only tokens of the vocabulary, which has {self.vocabulary}"
            raise unsupported("pad_token_id", token, supported)
        lookup, opening = _LOOKUP.format(padding=token % self.vocabulary), f"module {owner} {{"
        return self.edited("embed(tokens,", "lookup(tokens,").edited(opening, lookup + opening)

    def whole(self, stop: Sequence[int]) -> str:
        """The program, and for a language model its generation function, which ends at `stop`."""
        if not self.generates:
            return self.text
        ending = _ENDING.format(module=self.module, stop=_stop_field(stop)) if stop else ""
        return self.text + _GENERATOR.format(m="", module=self.module) + ending

    def serving(self, program: str, weights: str, stop: Sequence[int]) -> str:
        """The program that serves `text`, saved under the name `program`."""
        generator = _GENERATOR.format(m="lm.", module=self.module)
        return _SERVING.format(
            program=program,
            weights=weights,
            module=self.module,
            generator=generator,
            stop=_stop_field(stop),
        )


def _stop_field(tokens: Sequence[int]) -> str:
    listed = ", ".join(map(str, tokens))
    return f"  stop     = {f'({listed})' if len(tokens) > 1 else listed}\n" if tokens else ""


def unsupported(setting: str, value: object, supported: str) -> PreskError:
    message = f"the model's `{setting}` is {json.dumps(value)}, and Presk supports {supported}"
    advice = "write the program, starting from `presk examples`, and use `presk data import`"
    return PreskError(Code.E9005, message, help=advice)


def one_of(setting: str, value: object, known: Collection[object]) -> None:
    if value not in list(known):
        raise unsupported(setting, value, ", ".join(map(json.dumps, known)))


def activation(setting: str, name: str) -> str:
    """The function `activation`, for transformers' name of it."""
    one_of(setting, name, _ACTIVATIONS)
    return f"fn activation(x : ℝ[...]) -> ℝ[...] = {_ACTIVATIONS[name]}\n"
