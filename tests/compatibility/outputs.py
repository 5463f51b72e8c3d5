"""The keys of each JSON output, from runs on the frozen files."""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner

from presk.cli.main import main
from tests.compatibility.surface import HERE, key_facts
from tests.support.compressed import COMPRESS, write_compressible

BLOCKS = "../programs/blocks.psk"
NET = "net.psk --entry Net.apply --dim B=2"
# A command writes its JSON to standard output, or to the file after `>`.
OUTPUTS = {
    "balance": "balance --small --tokens 1 --layers 1 --wait blocking --workers threads --pairs 2 "
    "--share 0.25 --json",
    "bench": "bench gemm.psk --entry matmul --dim M=4 --dim K=8 --dim N=8 --repeat 1 --json",
    "check": "check ../programs/mistaken.psk --json",
    "compress": f"{COMPRESS} --bits 4 -o out --json",
    "data export": "data export rows-v1.psk.d -o rows.json > rows.json",
    "doctor": "doctor --json",
    "dump network": f"dump {NET} --stage network --format json",
    "evaluate": f"evaluate {BLOCKS} --text letters.txt --tokenizer vocabulary.json "
    "--realize bf16 --json",
    "explain": f"explain {NET} --format json -o doc > doc/explain.json",
    "memory --entry": f"memory {NET} --symbolic --json",
    "memory --serve": f"memory {BLOCKS} --serve --dim T=4 --json",
    "memory --step": f"memory {BLOCKS} --step --json",
    "run": f"run {NET} --json",
    "serve": f"serve {BLOCKS} --prompt 1 --tokens 2 --backend kernel --json",
    "train": f"train {BLOCKS} --steps 1 --backend kernel --ckpt saved --json",
    "versus": "versus softmax --small --threads 1 --metric latency_ns",
}
# Deeper keys depend on the times measured or the packages found, or describe the compiler's stages.
DEPTHS = {"balance": 2, "doctor": 1, "explain": 2}


def copy_frozen(folder):
    """Returns the copy of `files`, in which commands may write."""
    for name in ("files", "programs"):
        shutil.copytree(HERE / name, Path(folder, name))
    return Path(folder, "files")


def keys(name):
    words, _, file = OUTPUTS[name].partition(" > ")
    with TemporaryDirectory() as folder, chdir(copy_frozen(folder)):
        Path("letters.txt").write_text("a bad cab\n", "utf-8")
        write_compressible()
        result = CliRunner().invoke(main, words.split(), catch_exceptions=False)
        assert result.exit_code == (name == "check"), result.stderr
        text = Path(file).read_text("utf-8") if file else result.stdout
    is_lines = name == "versus"
    value = [json.loads(x) for x in text.splitlines()] if is_lines else json.loads(text)
    return [fact for fact in key_facts(value) if fact.count(".") <= DEPTHS.get(name, 9)]
