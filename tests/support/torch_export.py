"""PyTorch exports, imported into this process so that PyTorch is loaded once."""

import importlib
import subprocess
import sys
from contextlib import contextmanager

from presk.diag.limits import deep_stack
from presk.interop.export.pytorch import cases, conformance
from presk.interop.export.pytorch.printer import Printer
from presk.interop.export.pytorch.sources import helpers, print_sources, template
from presk.running.pipeline import Options, Pipeline
from presk.running.serve.generator import greedy_copy

# The project's own rules, beside the defaults that an export's ruff.toml leaves in force.
STRICT = ["--extend-select", "B,C4,E,F,I,PIE,RUF,SIM,UP,W", "--ignore", "RUF001,RUF002,RUF003"]


@contextmanager
def inside(folder):
    """Gives the function that imports one of the folder's files, which are forgotten after."""
    stems = [path.stem for path in folder.glob("*.py")]
    assert not set(stems) & set(sys.modules), "a file hides a module that is in use"
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield importlib.import_module
    finally:
        sys.path.remove(str(folder))
        for stem in stems:
            sys.modules.pop(stem, None)


def run_tests(folder):
    """Runs an export's own tests, and returns their names."""
    with inside(folder) as load:
        tests = {x: f for x, f in vars(load("test_conformance")).items() if x.startswith("test_")}
        for test in tests.values():
            test()
    return list(tests)


def assert_lints(folder, rules=STRICT):
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", *rules, str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def write_case(folder, checked, entry, arguments, dims, *, backend="interp", **printing):
    """An export whose conformance test compares with Presk's result on these arguments."""
    core, _ = greedy_copy(checked.core, entry)
    result = Pipeline(core, entry, Options(backend)).executable()(arguments, dims)
    with deep_stack():
        printer = Printer(checked, **printing)
        files = print_sources(printer)
        test = conformance.function_test(printer, entry, dims, drawn=False, graph=False)
    files |= {conformance.TEST: test} | helpers([*files.values(), test])
    files |= {name: template(name) for name in ("conformance_data.py", "ruff.toml")}
    (folder / "conformance").mkdir(parents=True)
    for name, text in (files | cases.case_files(entry, dims, arguments, result)).items():
        (folder / name).write_text(text, encoding="utf-8")
