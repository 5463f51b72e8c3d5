"""Every notebook of experiments/ runs under papermill with its defaults, and keeps the rules.

One that takes a published `model` is given a tiny random one.
"""

import os
import sys
from pathlib import Path

import nbformat
import papermill
import pytest

from tests.support.awkward import NAME

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "experiments").glob("*.ipynb"))
WITH_MODEL = {"07_published_model", "08_lora"}
TINY = {"10_planning": {"products": [[4, 32, 8]], "channels": 8, "length": 8, "repeat": 3}}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_reaches_its_conclusion(path, tmp_path, monkeypatch):
    cells = nbformat.read(path, as_version=4).cells
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in cells) == 1
    assert not any(cell.get("outputs") for cell in cells), "commit notebooks without outputs"
    assert any("assert " in cell.source for cell in cells)

    # The kernel must be this Python and this checkout, whatever else is installed.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    out = tmp_path / (NAME if path.stem == "00_tour" else "results")
    parameters = {"out": str(out), **TINY.get(path.stem, {})}
    if path.stem in WITH_MODEL:
        from tests.support.published import tiny_model

        tiny_model("llama", tmp_path / "model")
        parameters["model"] = str(tmp_path / "model")
    ran = papermill.execute_notebook(
        path, tmp_path / path.name, parameters, cwd=tmp_path, progress_bar=False
    )

    outputs = [output for cell in ran.cells for output in cell.get("outputs", ())]
    assert any(repr(str(out))[1:-1] in output.get("text", "") for output in outputs), (
        "print the parameters"
    )
    kinds = {kind for output in outputs for kind in output.get("data", ())}
    assert not any("widget" in kind for kind in kinds)
    assert (out / "report.html").exists()
    assert list(out.glob("*.csv"))
