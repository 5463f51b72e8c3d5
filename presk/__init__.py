"""Presk: neural networks as mathematics over the reals, compiled to reproducible native code.

>>> prog = presk.load("mlp.psk")
>>> fn = prog.compile("mse", dims={"B": 2, "D": 4})
>>> fn(**fn.inputs())
"""

from typing import TYPE_CHECKING, Any

from presk.diag import NoDeviceError, PreskError
from presk.diag import forks as forks
from presk.diag.notebooks import shorten_interrupts as _shorten_interrupts

if TYPE_CHECKING:
    from presk.api import (
        Function,
        Program,
        Trainer,
        compress,
        evaluate,
        export_gguf,
        flatten,
        from_onnx,
        from_torch,
        load,
        loads,
        pretrained,
        save_pretrained,
    )

__version__ = "0.2.0"
__all__ = [
    "Function",
    "NoDeviceError",
    "PreskError",
    "Program",
    "Trainer",
    "compress",
    "evaluate",
    "export_gguf",
    "flatten",
    "from_onnx",
    "from_torch",
    "load",
    "loads",
    "pretrained",
    "save_pretrained",
]

_shorten_interrupts()


def __getattr__(name: str) -> Any:
    # The API loads NumPy, which `presk check` must not wait for.
    if name in __all__:
        from presk import api

        return getattr(api, name)
    raise AttributeError(f"module 'presk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
