"""Published models as each contestant reads them, converted once and kept under build/."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import presk

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
FOLDER = Path(__file__).parent.parent / "build" / "published"
CORES = len(os.sched_getaffinity(0))


def pulled(name: str) -> Path:
    folder = FOLDER / name
    if not (folder / "tokenizer.json").exists():
        command = [sys.executable, "-m", "presk", "pull", name, "-o", folder, "--force"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder


def in_transformers(name: str) -> Any:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def gguf_file(name: str, kind: str, calibration: Path | None = None) -> Path:
    """`kind` is F32, or one of llama.cpp's formats, which its own quantiser makes.

    With a text, that takes an importance matrix, and needs llama.cpp's programs.
    """
    stem = kind if calibration is None else f"{kind}-{_digest(calibration)}"
    path = FOLDER / name / f"{stem}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "F32":
            presk.export_gguf(name, partial, kind)
        elif calibration is None:
            _quantize(gguf_file(name, "F32"), partial, kind)
        else:
            importance, source = _importance(name, calibration), gguf_file(name, "F32")
            llama_tool("quantize", "--imatrix", importance, source, partial, kind, CORES)
        partial.rename(path)
    return path


def llama_tool(name: str, *arguments: object) -> str:
    """Runs one of llama.cpp's programs, and gives what it prints."""
    if not shutil.which(program := f"llama-{name}"):
        raise SystemExit(f"{program} is not on the PATH; conda-forge's llama.cpp has it")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, errors="replace")
    if done.returncode:
        raise SystemExit(f"{program} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def _digest(text: Path) -> str:
    return hashlib.sha256(text.read_bytes()).hexdigest()[:8]


def _importance(name: str, text: Path) -> Path:
    if not (path := FOLDER / name / f"imatrix-{_digest(text)}.gguf").exists():
        partial = path.with_suffix(".partial.gguf")
        options = ("--no-ppl", "-c", 512, "-b", 512, "-t", CORES)
        llama_tool("imatrix", "-m", gguf_file(name, "F32"), "-f", text, "-o", partial, *options)
        partial.rename(path)
    return path


def in_llama_cpp(name: str, kind: str, calibration: Path | None = None, **options: Any) -> Any:
    return llama_of(gguf_file(name, kind, calibration), **options)


def llama_of(path: Path, **options: Any) -> Any:
    import llama_cpp

    info = llama_cpp.llama_print_system_info().decode()
    if " avx2 " in Path("/proc/cpuinfo").read_text() and "AVX2 = 1" not in info:
        raise SystemExit(f"llama.cpp was built without this machine's vector instructions: {info}")
    threads = {"n_threads": CORES, "n_threads_batch": CORES}
    usual = {"n_ctx": 512, "flash_attn": True, "verbose": False, **threads}
    return llama_cpp.Llama(str(path), **usual | options)


def llama_scores(path: Path) -> Callable[[Any], Any]:
    """A file as a model for `presk.evaluate`."""
    model = llama_of(path, logits_all=True)

    def scores(text: Any) -> Any:
        model.reset()
        model.eval(text[0].tolist())
        return model.scores[None, : text.size]

    return scores


def _quantize(source: Path, target: Path, kind: str) -> None:
    import llama_cpp

    llama_cpp._logger.set_verbose(False)
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)):
        raise SystemExit(f"llama.cpp could not quantise {source}")
