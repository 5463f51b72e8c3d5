"""Builds C exports without their Makefiles, so that all share one compiled runtime."""

import hashlib
import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from click.testing import CliRunner

from presk.cli.main import main
from presk.interop.export.c.project import runtime_files
from tests.support.tools import need

EXAMPLES = Path(str(files("presk") / "examples"))


@dataclass(frozen=True)
class Setting:
    cc: str = "gcc"
    level: str = "-O2"
    openmp: bool = True
    extra: tuple[str, ...] = ()

    def __str__(self):
        return " ".join([self.cc, self.level, *["-fopenmp"] * self.openmp, *self.extra])

    @property
    def command(self):
        strict = ["-std=c11", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror"]
        return [
            *str(self).split(),
            "-march=native",
            "-fno-math-errno",
            "-fno-trapping-math",
            *strict,
        ]


SANITIZE = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
QUICK = Setting()
# Optimising instrumented products takes ten times as long.
SANITIZED = Setting("clang", "-O0", openmp=False, extra=SANITIZE)
SETTINGS = [
    *(
        Setting(cc, level, x)
        for cc in ("gcc", "clang")
        for level in ("-O2", "-O3")
        for x in (True, False)
    ),
    *(Setting(cc, "-O1", False, SANITIZE) for cc in ("gcc", "clang")),
]


def run(*words, code=0, cwd=None, **variables):
    """The finished process, which must have ended with this code."""
    need(words[0])
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == code, f"{words} gave {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def presk(*words, code=0):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def runtime_objects(setting):
    """They are kept beside the cached kernels, under names that cover all they are made from."""
    sources, cache = runtime_files(), Path(os.environ["PRESK_CACHE"]) / "c-runtime"
    macros = sorted(
        run(setting.cc, "-march=native", "-dM", "-E", "-xc", os.devnull).stdout.split("\n")
    )
    cache.mkdir(parents=True, exist_ok=True)
    # The products take longest to compile, and know nothing of OpenMP.
    for name, own in {
        "presk_rt.c": setting,
        "presk_libm.c": replace(setting, openmp=False),
    }.items():
        key = repr([name, sources, own.command, macros])
        kept = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.o"
        if not kept.exists():
            with tempfile.TemporaryDirectory(dir=cache) as aside:
                for each, text in sources.items():
                    Path(aside, each).write_text(text, "utf-8")
                run(*own.command, "-fPIC", "-c", name, "-o", "made.o", cwd=aside)
                Path(aside, "made.o").replace(kept)
        yield kept


def build(folder, setting=QUICK, sources=("main.c", "model.c"), program="model", flags=()):
    """Any warning fails. `flags` are not the runtime's."""
    objects = runtime_objects(setting)
    run(*setting.command, *flags, *sources, *objects, "-o", program, "-lm", cwd=folder)
    return folder / program


def output(folder, *flags, **variables):
    """What the built `model` writes for the arguments of `conformance/`."""
    given = [folder / "conformance" / f"{name}.psk.d" for name in ("weights", "inputs")]
    run(folder / "model", *flags, *filter(Path.exists, given), folder / "out.psk.d", **variables)
    return (folder / "out.psk.d").read_bytes()


def native(folder):
    return (folder / "conformance" / "native.psk.d").read_bytes()


def _flags(text):
    """`V=3` is a constant, and `B:2` a dimension."""
    forms = (["--const", x] if "=" in x else ["--dim", x.replace(":", "=")] for x in text.split())
    return [word for form in forms for word in form]


TINY_GPT = _flags("V=19 D=16 H=2 L=2 CTX=600")
TINY_LLAMA = _flags("V=19 D=16 H=4 KV=2 L=2 FFN=24")
# The entry, the realization and the sizes with which each shipped program is exported.
CASES = {
    "alibi": ("continuation", "f32", _flags("V=11 D=16 H=2 L=2 WINDOW=3 B:2 T:7")),
    "attention": ("attend", "f32", _flags("B:2 T:130")),
    "bert": ("logits", "bf16", _flags("V=19 CTX=8 D=16 H=2 L=2 FFN=24 B:2 T:5")),
    "clipping": ("clipped_gradient", "f32", _flags("FEATURES=5 WIDTH=4 CLASSES=3 B:3")),
    "convnet": ("classify", "f32", _flags("SIDE=8 W=2 CLASSES=3 B:2")),
    "critic": ("loss", "f32", _flags("FEATURES=5 WIDTH=4 B:3")),
    "digits": ("classify", "f32", _flags("FIRST=3 SECOND=5 B:3")),
    "experts": ("loss", "bf16", _flags("D=8 WIDTH=5 EXPERTS=4 B:2 T:9")),
    "gaussian_process": ("loss_grad", "f64", _flags("D=2 N:9")),
    "gemm": ("gemm", "f64", _flags("N:101")),
    "gpt": ("loss_grad", "f32", [*TINY_GPT, *_flags("B:4 T:50")]),
    "gru": ("loss_grad", "f64", _flags("V=11 D=4 N=6 B:2 T:5")),
    "layernorm": ("LayerNorm{37}.apply", "bf16", _flags("batch:3")),
    "llama": ("logits", "int8", [*TINY_LLAMA, *_flags("B:2 T:5")]),
    "maml": ("loss", "f32", _flags("WIDTH=4 SHOTS=3 B:2")),
    "mamba": ("loss", "f32", _flags("V=11 D=4 N=3 B:2 T:5")),
    "messages": ("loss", "f32", _flags("FEATURES=3 D=4 N:5 E:12")),
    "mlp": ("mse_grad", "f64", _flags("D:4 B:2")),
    "oscillator": ("residual", "f64", _flags("N=4 B:5")),
    "resnet": ("logits", "f32", _flags("CLASSES=5 W=2 B:1 Y:1 X:1")),
    "serve_gpt": ("continuation", "int4", [*TINY_GPT, *_flags("B:1 T:6")]),
    "serve_llama": ("continuation", "f32", [*TINY_LLAMA, *_flags("B:1 T:6")]),
    "train_gpt": ("adamw.step", "f32", _flags("V=19 D=16 H=2 L=2 CTX=8")),
    "translator": ("loss", "f32", _flags("V=11 D=8 H=2 B:2 S:5 T:3")),
    "unet": ("UNet.apply", "f32", _flags("SIDE=4 W=4 B:2")),
    "vae": ("imagine", "f32", _flags("PIXELS=6 WIDTH=5 CODE=2 B:3")),
}


def export_example(name, folder, *flags, entry=None, realize=None):
    own, default, sizes = CASES[name]
    chosen = ["--entry", entry or own, "--realize", realize or default, "--threads", 3, *sizes]
    presk(
        "export",
        EXAMPLES / f"{name}.psk",
        "--target",
        "c",
        "--no-exact",
        *chosen,
        *flags,
        "-o",
        folder,
    )
    return folder
