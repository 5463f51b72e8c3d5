"""The one door to Presk, for notebooks, the command line and the workbench.

`docs/python.md` is its manual. Importing this package loads none of its modules, so that a command
pays only for those that it uses: `presk check` must not wait for NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from presk.diag.collector import rare_collections

if TYPE_CHECKING:
    from presk.api.compressing import compress as compress
    from presk.api.evaluating import evaluate as evaluate
    from presk.api.function import Function as Function
    from presk.api.gguf import export_gguf as export_gguf
    from presk.api.importing import from_torch as from_torch
    from presk.api.importing_onnx import from_onnx as from_onnx
    from presk.api.program import Program as Program
    from presk.api.program import load as load
    from presk.api.program import loads as loads
    from presk.api.published import pretrained as pretrained
    from presk.api.published import save_pretrained as save_pretrained
    from presk.api.trees import flatten as flatten
    from presk.running.invocation import Invocation as Invocation
    from presk.running.train.trainer import Trainer as Trainer

_HOMES = {
    "Function": "presk.api.function",
    "Invocation": "presk.running.invocation",
    "Program": "presk.api.program",
    "Trainer": "presk.running.train.trainer",
    "compress": "presk.api.compressing",
    "evaluate": "presk.api.evaluating",
    "export_gguf": "presk.api.gguf",
    "flatten": "presk.api.trees",
    "from_onnx": "presk.api.importing_onnx",
    "from_torch": "presk.api.importing",
    "load": "presk.api.program",
    "loads": "presk.api.program",
    "pretrained": "presk.api.published",
    "save_pretrained": "presk.api.published",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        with rare_collections():
            return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'presk.api' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
