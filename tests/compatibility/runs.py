"""Whole runs, each reduced to a digest of the bits of its results."""

import hashlib
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import presk
from tests.compatibility.surface import HERE

SMALL = {"V": 19, "CTX": 24, "D": 16, "H": 2, "L": 2}
MODELS = {"gpt": SMALL, "llama": SMALL | {"KV": 1, "FFN": 20}, "bert": SMALL | {"FFN": 20}}
ENTRIES = {
    "builtins": "elementwise reductions contractions movement choices indices draws derivatives "
    "recurrences",
    "additions": "elementwise reductions views matrices indices draws transformations",
    "formats": "roundings",
    "declarations": "deep deep_grad instance calls inferred hyperparameters precedence broadcasts "
    "slope Deep.init Pair.init",
}


@cache
def program(name):
    return presk.load(HERE / "programs" / f"{name}.psk", MODELS.get(name))


def as_bytes(value):
    if isinstance(value, dict | tuple | list):
        return b"".join(map(as_bytes, value.values() if isinstance(value, dict) else value))
    if isinstance(value, bytes):
        return value
    array = np.asarray(value)
    if array.dtype == object:
        return repr([tuple(map(int, x._mpf_)) for x in array.flat]).encode()
    return array.tobytes()


def gradient(model, realize, backend):
    loss = program(model).compile("loss", {"B": 2, "T": 21}, realize, backend)
    return loss.value_and_grad(*loss.inputs(seed=1).values())


def entries(name, realize, backend):
    found = []
    for entry in ENTRIES[name].split():
        dims = {"T": 2} if name == "declarations" and entry != "slope" else {}
        dims |= {"ROWS": 3} if entry.startswith(("deep", "slope")) else {}
        fn = program(name).compile(entry, dims, realize, backend, mode="training")
        found.append(fn(*fn.inputs(seed=2).values()))
    return found


def training(backend, **options):
    """With shuffling, dropout, clipping and a warm-up, over two epochs."""
    with TemporaryDirectory() as folder:
        trainer = program("blocks").trainer(seed=5, ckpt=folder, backend=backend, **options)
        log = [[record[key] for key in ("loss", "lr", "grad_norm")] for record in trainer]
        return log, [contents(path) for path in sorted(Path(folder).iterdir())]


def contents(path):
    """Of a state, what all versions of its format have alike: the counts, run and payload."""
    data = path.read_bytes()
    if path.suffix != ".s":
        return data
    return data[8:48] + data[80:112] + data[-32 - int.from_bytes(data[40:48], "little") : -32]


def sampling(realize, backend):
    blocks = program("blocks")
    params = blocks.read_params("Model", HERE / "files" / "final.psk.d")
    chosen = {"seed": 7, "realize": realize, "backend": backend}
    logits = blocks.compile("Model.apply", realize=realize, backend=backend)
    tokens = blocks.generate(params, [2, 1], 10, cache=False, **chosen)
    return tokens, logits(params, 0, [tokens])


def exact(_):
    loss = program("blocks").exact("loss", {"B": 2, "T": 3}, bits=200, mp=True)
    return loss.value_and_grad(*program("blocks").compile("loss", loss.dims).inputs(3).values())


TYPES = ("f64", "f32", "bf16")
# Each takes a machine backend.
RUNS = {
    **{f"{x} gradient {ty}": partial(gradient, x, ty) for x in MODELS for ty in TYPES},
    **{f"{x} {ty}": partial(entries, x, ty) for x in ENTRIES for ty in TYPES},
    **{f"{x} exact": lambda _, x=x: entries(x, "f64", "interp") for x in ENTRIES},
    **{f"train {x}": partial(training, realize=x) for x in (*TYPES, "mixed")},
    "train folded32, 2 replicas": partial(training, realize="f32", adamw="folded32", replicas=2),
    **{f"generate {x}": partial(sampling, x) for x in ("f32", "int8", "int4")},
    "exact gradient": exact,
}


def digest(name, backend="kernel"):
    return hashlib.sha256(as_bytes(RUNS[name](backend))).hexdigest()[:24]
