"""What a model's configuration may not ask of the library that builds it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from presk.diag import Code, PreskError

_OTHER_WEIGHTS = "it names weights besides the model's own"
_REFUSED = {
    "quantization_config": "Presk reads no quantised checkpoint",
    "backbone": "it names another model; `backbone_config` describes one",
    "transformers_weights": _OTHER_WEIGHTS,
    "checkpoint_path": _OTHER_WEIGHTS,
    "pretrained": _OTHER_WEIGHTS,
    "pretrained_backbone": _OTHER_WEIGHTS,
}
# These choose code, which transformers may fetch from the Hub.
_DROPPED = ("auto_map", "attn_implementation", "experts_implementation", "custom_pipelines")


def vetted(config: Mapping[str, Any]) -> dict[str, Any]:
    """The configuration, at any depth, without what could make a library fetch or run more."""

    def inside(value: Any) -> Any:
        if isinstance(value, dict):
            return vetted(value)
        return [*map(inside, value)] if isinstance(value, list) else value

    for name, value in config.items():
        # timm takes `hf-hub:NAME` and `local-dir:PATH` for an architecture.
        is_elsewhere = name == "architecture" and ":" in str(value)
        is_described = name == "backbone" and config.get("backbone_config")
        if value and (is_elsewhere or name in _REFUSED) and not is_described:
            reason = _REFUSED.get(name, "it names another model")
            raise PreskError(Code.E9005, f"the model's `{name}` is {json.dumps(value)}: {reason}")
    return {key: inside(x) for key, x in config.items() if not key.lstrip("_").startswith(_DROPPED)}
