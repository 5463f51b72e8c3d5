"""A model's chat template, which is a stranger's code and so runs in jinja2's sandbox."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from msgspec import Struct

from presk.data.json_input import read_json, validate
from presk.diag import Code, PreskError
from presk.diag.extras import import_extra
from presk.diag.text import brief, read_text

SETTINGS_FILE, TEMPLATE_FILE = "tokenizer_config.json", "chat_template.jinja"
# Older tokenizers name their special tokens only in the first. The second is for tools.
SPECIALS_FILE = "special_tokens_map.json"
TOOLS_FILE = "additional_chat_templates/tool_use.jinja"
Messages = str | Sequence[Mapping[str, Any]]

# These tags mark the assistant's part for training, and print nothing.
_MARKS = re.compile(r"\{%([-+]?)\s*(end)?generation\s*([-+]?)%\}")


class _Named(Struct):
    name: str
    template: str


class _Settings(Struct):
    chat_template: str | list[_Named] | None = None


def named_templates(members: object, what: str) -> dict[str, str]:
    """Those of a tokenizer_config.json. One without a name is the `default`."""
    own = validate(members, _Settings, what, Code.E9004).chat_template or []
    return {"default": own} if isinstance(own, str) else {x.name: x.template for x in own}


@dataclass(frozen=True)
class Template:
    text: str
    # The texts of the special tokens, under such names as `bos_token`.
    specials: Mapping[str, str]
    # The text for a conversation that has `tools`, if that is another.
    for_tools: str | None = None

    def as_settings(self) -> bytes:
        """A tokenizer_config.json that has no more than this."""
        both = {"default": self.text, "tool_use": self.for_tools}
        listed = [{"name": name, "template": text} for name, text in both.items()]
        members = {**self.specials, "chat_template": listed if self.for_tools else self.text}
        return (json.dumps(members, indent=2) + "\n").encode()

    def prompt(self, messages: Messages, variables: Mapping[str, Any] | None = None) -> str:
        """The conversation, up to where the assistant's reply begins."""
        if not isinstance(variables, Mapping | None):
            raise PreskError(None, f"`variables` is a dict, not {brief(variables)}")
        fixed = {"messages": _checked(messages), "add_generation_prompt": True}
        given = {**self.specials, "tools": None, "documents": None, **fixed, **(variables or {})}
        for name in (x for x in fixed if given[x] is not fixed[x]):
            raise PreskError(None, f"`variables` cannot set `{name}`")
        compiled = _compiled((given["tools"] is not None and self.for_tools) or self.text)
        with _template_fault():
            return str(compiled.render(given))


@lru_cache(maxsize=8)
def _compiled(text: str) -> Any:
    sandbox = import_extra("jinja2.sandbox", "models", "a chat template")
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _as_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": _now}
    with _template_fault():
        return environment.from_string(_MARKS.sub(r"{%\1 \2with \3%}", text))


@contextmanager
def _template_fault() -> Iterator[None]:
    """A template computes with Python's own operators, which raise whatever they raise."""
    try:
        yield
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise PreskError(Code.E7001, f"the chat template fails: {cause}") from None


def read_template(folder: Path) -> Template | None:
    """As in transformers, a chat_template.jinja comes before the tokenizer's settings."""
    members = _members(folder / SETTINGS_FILE)
    named = named_templates(members, str(folder / SETTINGS_FILE))
    paths = {"default": folder / TEMPLATE_FILE, "tool_use": folder / TOOLS_FILE}
    named = {k: read_text(x, code=Code.E9004) for k, x in paths.items() if x.exists()} or named
    if not named.get("default"):
        return None
    if "added_tokens_decoder" not in members:
        members |= _members(folder / SPECIALS_FILE)
    tokens = {name: x for name, x in members.items() if name.endswith("_token")}
    texts = {name: x.get("content") if isinstance(x, dict) else x for name, x in tokens.items()}
    specials = {name: x for name, x in texts.items() if isinstance(x, str)}
    return Template(named["default"], specials, named.get("tool_use"))


def _members(path: Path) -> dict[str, Any]:
    value = read_json(path, Code.E9004) if path.exists() else {}
    return validate(value, dict[str, Any], str(path), Code.E9004)


def _checked(messages: object) -> list[Mapping[str, Any]]:
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    form = 'such as {"role": "user", "content": "Hello"}'
    if not isinstance(messages, Sequence) or not messages:
        raise PreskError(Code.E7001, f"`messages` is a text, or a list of messages {form}")
    for message in messages:
        has_role = isinstance(message, Mapping) and isinstance(message.get("role"), str)
        if not has_role or not ("content" in message or "tool_calls" in message):
            raise PreskError(Code.E7001, f"a message is a dict {form}, not {brief(message)}")
    return list(messages)


def _as_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """jinja2's own filter escapes for HTML."""
    known = {name: layout[name] for name in ("indent", "separators", "sort_keys") if name in layout}
    return json.dumps(value, ensure_ascii=ensure_ascii, **known)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _now(form: str) -> str:
    return datetime.now().strftime(form)
