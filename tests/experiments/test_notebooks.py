"""Every notebook of experiments/ runs under papermill with its defaults, and keeps the rules.

One that takes a published `model` is given a tiny random one, and one that needs a GPU a
simulated one.
"""

import os
import sys
from pathlib import Path

import nbformat
import papermill
import pytest

from tests.support.awkward import NAME
from tests.support.tools import need

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "experiments").glob("*.ipynb"))
WITH_MODEL = {"07_published_model", "08_lora", "18_compressing"}
TINY = {
    "00_tour": {"steps": 3000},
    "10_planning": {"products": [[4, 32, 8]], "channels": 8, "length": 8, "repeat": 3},
    "13_two_devices": {"width": 16, "depth": 1, "context": 8, "steps": 6},
    "14_muon": {"width": 16, "depth": 1, "context": 16, "steps": 120, "rates": [0.02]},
    "15_diffusion": {"width": 96, "depth": 1, "steps": 1500, "sampling_steps": 20},
    "17_formats": {"tokens": 24, "backend": "kernel"},
    "18_compressing": {"tokens": 384},
    "19_patching": {"template": "{} to {}"},
}
INTERRUPTING = """
import signal
find_spec = lambda name: None
class Interrupting(list):
    def append(self, record):
        super().append(record)
        if record["step"] == 100:
            signal.raise_signal(signal.SIGINT)
trainer.log = Interrupting()
"""
SIMULATING = """
from presk.backends.cuda import modules
from tests.support.gpu import driver
_, modules.cubin_of = driver.installed(), driver.image_of
"""


@pytest.fixture(autouse=True)
def own_kernel(tmp_path, monkeypatch):
    """The kernel must be this Python and this checkout, whatever else is installed."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


def stand_in(kind, folder):
    from tests.support.published import tiny_model

    tiny_model(kind, folder / kind)
    return str(folder / kind)


def test_without_a_gpu_its_notebook_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    path = ROOT / "experiments" / "13_two_devices.ipynb"
    ran = papermill.execute_notebook(path, None, cwd=tmp_path, progress_bar=False)
    last = [output["text"] for cell in ran.cells for output in cell.get("outputs", ())][-1]
    assert "stops here: there is no CUDA device" in last and not (tmp_path / "out").exists()


def test_the_tour_goes_on_after_an_interrupt_and_without_pytorch(tmp_path):
    """And a refusal, which is only a sentence, still fails the run."""
    tour = nbformat.read(NOTEBOOKS[0], as_version=4)
    (place,) = (k for k, cell in enumerate(tour.cells) if cell.source == "wb.watch(trainer)")
    tour.cells[place].metadata["tags"] = ["raises-exception"]
    tour.cells.insert(place, nbformat.v4.new_code_cell(INTERRUPTING))
    (export,) = (cell for cell in tour.cells if ".export(" in cell.source)
    export.source = "check = subprocess.CompletedProcess('the other test builds the export', 0)"
    tour.cells.append(nbformat.v4.new_code_cell("wb.errors(net)"))
    with pytest.raises(papermill.PapermillExecutionError, match="`errors` takes the result"):
        papermill.execute_notebook(
            tour, tmp_path / "ran.ipynb", TINY["00_tour"], cwd=tmp_path, progress_bar=False
        )

    cells = nbformat.read(tmp_path / "ran.ipynb", as_version=4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    interrupt, refusal = (x.traceback for x in outputs if x.output_type == "error")
    assert interrupt == ["Interrupted."] and len(refusal) == 1
    assert "Step 100 of 3,000" in str(outputs) and "PyTorch is not installed" in str(outputs)
    assert "Step 3,000 of 3,000" in (tmp_path / "out/tour/report.html").read_text("utf-8")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_reaches_its_conclusion(path, tmp_path):
    cells = nbformat.read(path, as_version=4).cells
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in cells) == 1
    assert not any(cell.get("outputs") for cell in cells), "commit notebooks without outputs"
    assert any("assert " in cell.source for cell in cells)

    if path.stem == "13_two_devices":
        need("g++")
        (startup := tmp_path / "ipython" / "profile_default" / "startup").mkdir(parents=True)
        (startup / "gpu.py").write_text(SIMULATING, "utf-8")
    out = tmp_path / (NAME if path.stem == "00_tour" else "results")
    parameters = {"out": str(out), **TINY.get(path.stem, {})}
    if path.stem in WITH_MODEL:
        parameters["model"] = stand_in("llama", tmp_path)
    if path.stem == "19_patching":
        parameters["model"] = stand_in("gpt2", tmp_path)
    if path.stem == "17_formats":
        parameters["models"] = [stand_in(kind, tmp_path) for kind in ("gpt2", "llama")]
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
