"""Runs a release's own manual and notebooks, with its own tests of them, on this checkout's code.

    python -m tests.compatibility.released COMMIT [arguments of pytest]

The changelog's upgrade steps are applied first, so a failure is a break that it does not list.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = ["tests/test_docs.py::test_the_blocks_of_a_page", "tests/experiments"]
RELEASED = ["README.md", "docs", "experiments", "tests/experiments"]
RELEASED += ["tests/test_docs.py", "tests/support/manual.py"]
CURRENT = ["presk", "workbench", "cython_kernels", "benchmarks", "experiments/peers"]
CURRENT += ["pyproject.toml", "setup.py", "Makefile"]
NOW_VALID = {"E2009": "fn f(ids", "E2013": "module Dense", "E5001": "const N", "E6001": "fn slope"}
# For a file of a release, its text and what to write in its place.
UPGRADES = {
    "docs/diagnostics.md": {f" error={code}\n{x}": f"\n{x}" for code, x in NOW_VALID.items()},
    "experiments/07_published_model.ipynb": {
        "presk.realize.quantize import quantize": "presk.api.errors import dequantized",
        "quantize(θ[path], how, path).dequantize()": "dequantized(rounded, θ)[path]",
    },
}


def main(commit, *options):
    archive = subprocess.check_output(["git", "archive", commit, *RELEASED], cwd=ROOT)
    with tempfile.TemporaryDirectory(prefix="presk-released-") as name:
        folder = Path(name)
        shutil.copytree(ROOT / "tests", folder / "tests")
        shutil.rmtree(folder / "tests" / "experiments")
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(folder)
        shutil.rmtree(folder / "experiments" / "peers")
        for each in CURRENT:
            (folder / each).symlink_to(ROOT / each)
        for file, steps in UPGRADES.items():
            text = (folder / file).read_text("utf-8")
            for old, new in steps.items():
                text = text.replace(old, new)
            (folder / file).write_text(text, "utf-8")
        return subprocess.call([sys.executable, "-m", "pytest", *TESTS, *options], cwd=folder)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
