"""A published model as the PyTorch module that transformers or timm makes of it.

Neither library is shown the folder. It gets the configuration and the tensors of the safetensors
files, so nothing else that lies there, such as code, a pickle or an adapter, can be loaded.
"""

from __future__ import annotations

import json
import logging
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import torch

from presk.data.decimals import listed
from presk.data.sources import Tensor, open_source
from presk.data.sources.tensor import REAL_TYPES
from presk.diag import Code, PreskError
from presk.interop.published.hub import CONFIG

_INTEGERS = {"BOOL": "?", "U8": "u1", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"}


@dataclass(frozen=True)
class Original:
    """`unused` names the checkpoint's tensors that the module has no place for."""

    module: Any
    unused: tuple[str, ...] = ()

    @contextmanager
    def checkpoint(
        self, old: Mapping[str, Tensor], changed: Mapping[str, Tensor]
    ) -> Iterator[dict[str, Tensor]]:
        """The `old` checkpoint as its library would store it, with its state `changed`."""
        state = self.module.state_dict()
        changed = {name: x for name, x in changed.items() if name in state}
        if not hasattr(self.module, "save_pretrained"):
            yield {**old, **changed}
            return
        # transformers renames, splits and joins tensors on their way to a file.
        for name, tensor in changed.items():
            state[name].copy_(_in_torch(tensor, state[name].dtype))
        with tempfile.TemporaryDirectory() as folder:
            with building("save the model"):
                self.module.save_pretrained(folder)
            yield {name: old[name] for name in self.unused if name in old} | open_source(folder)


@contextmanager
def building(action: str) -> Iterator[None]:
    """A library's errors as ours, and without its reports, which ours replace."""
    logger = logging.getLogger("transformers")
    level, own = logger.level, sys.modules.get("transformers.utils.logging")
    logger.setLevel(logging.ERROR)
    if own and (has_bars := own.is_progress_bar_enabled()):
        own.disable_progress_bar()
    try:
        yield
    except (PreskError, MemoryError):
        raise
    except Exception as error:  # A configuration may make the library raise anything.
        message = f"the model's library cannot {action}: {type(error).__name__}"
        raise PreskError(Code.E9005, message, notes=[str(error).strip()]) from error
    finally:
        logger.setLevel(level)
        if own and has_bars:
            own.enable_progress_bar()


class _OfTransformers:
    def __init__(self, config: dict[str, Any]) -> None:
        library = import_module("transformers")
        kind, names = config.get("model_type"), config.get("architectures")
        note = "Presk never runs code that comes with a model"
        if not (isinstance(kind, str) and kind in library.CONFIG_MAPPING):
            message = f"the model's `model_type` is {json.dumps(kind)}, which transformers lacks"
            raise PreskError(Code.E9005, message, notes=[note])
        with building(f"read its {CONFIG}"):
            self._config = library.CONFIG_MAPPING[kind].from_dict(config)
            if names:
                self._class: Any = getattr(library, str(names[0]), None)
            else:
                self._class = library.MODEL_MAPPING[type(self._config)]
        if not (isinstance(self._class, type) and issubclass(self._class, library.PreTrainedModel)):
            message = (
                f"the model's `architectures` is {json.dumps(names)}, which transformers lacks"
            )
            raise PreskError(Code.E9005, message, notes=[note])

    def load(self, tensors: Mapping[str, Tensor]) -> Original:
        state, dtype = _state(tensors)
        options = {"config": self._config, "dtype": dtype}
        options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}

        def loaded(**more: Any) -> Any:
            return self._class.from_pretrained(None, state_dict=dict(state), **options, **more)

        with building("build the model"):
            module, report = loaded()
            missing = report["missing_keys"]
            if missing and all(name.startswith("pooler.") for name in missing):
                module, report = loaded(add_pooling_layer=False)
        _check_fit(report["missing_keys"], [entry[0] for entry in report["mismatched_keys"]])
        return Original(module.eval(), tuple(sorted(report["unexpected_keys"])))


class _OfTimm:
    def __init__(self, config: dict[str, Any]) -> None:
        self._library, self._config = import_module("timm"), config
        if not self._library.is_model(str(config["architecture"])):
            name = json.dumps(config["architecture"])
            raise PreskError(Code.E9005, f"the model's `architecture` is {name}, which timm lacks")

    def load(self, tensors: Mapping[str, Tensor]) -> Original:
        config, (state, dtype) = self._config, _state(tensors)
        with building("build the model"):
            options: dict[str, Any] = {
                key: x for key, x in config.items() if key in ("num_classes", "global_pool")
            }
            options |= config.get("model_args") or {}
            options |= {"pretrained": False, "pretrained_cfg": config.get("pretrained_cfg")}
            module = self._library.create_model(config["architecture"], **options).to(dtype)
        own = module.state_dict()
        misshapen = [name for name in own if name in state and own[name].shape != state[name].shape]
        _check_fit(own.keys() - state.keys(), misshapen)
        unused = module.load_state_dict(state, strict=False).unexpected_keys
        return Original(module.eval(), tuple(unused))


# Each refuses what it can before the weights are fetched.
DESCRIPTIONS: dict[str, type[_OfTransformers | _OfTimm]] = {
    "transformers": _OfTransformers,
    "timm": _OfTimm,
}


def _state(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Any], torch.dtype]:
    """In a type that holds them all."""
    is_wide = any(tensor.element == "F64" for tensor in tensors.values())
    dtype = torch.float64 if is_wide else torch.float32
    return {name: _in_torch(tensor, dtype) for name, tensor in tensors.items()}, dtype


def _in_torch(tensor: Tensor, dtype: torch.dtype) -> torch.Tensor:
    if tensor.element in REAL_TYPES:
        wide = np.float64 if dtype is torch.float64 else np.float32
        return torch.from_numpy(np.require(tensor.load(), wide, ["C", "W"])).reshape(tensor.shape)
    if tensor.element not in _INTEGERS:
        raise PreskError(
            Code.E9005, f"the checkpoint holds {tensor.element}, which Presk cannot read"
        )
    return torch.from_numpy(tensor.load().view(_INTEGERS[tensor.element]).reshape(tensor.shape))


def _check_fit(missing: Any, misshapen: Any) -> None:
    """The libraries would draw such tensors at random."""
    faults = [
        f"{what} {listed([f'`{name}`' for name in sorted(names)])}"
        for what, names in (("lacks the tensor", missing), ("has another shape for", misshapen))
        if names
    ]
    if faults:
        message = f"the checkpoint does not fit its {CONFIG}: it {', and '.join(faults)}"
        raise PreskError(Code.E9005, message)
