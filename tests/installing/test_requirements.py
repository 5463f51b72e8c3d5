"""pyproject.toml declares what the packages import, and no library that they do not."""

import ast
import re
import sys
from importlib.metadata import packages_distributions

from tests.installing.packages import PACKAGES, PROJECT, ROOT


def declared(requirements):
    return {re.match(r"[\w-]+", each)[0].lower().replace("_", "-") for each in requirements}


def imported(*packages):
    """The distributions that give the modules of every import statement."""
    modules = set()
    for path in (path for package in packages for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.split(".")[0])
    # These are namespaces of several distributions.
    owners = packages_distributions() | {"cuda": ["cuda-bindings"], "google": ["protobuf"]}
    foreign = modules - sys.stdlib_module_names - set(PACKAGES)
    return declared(owners[module][0] for module in foreign)


def test_imports_and_requirements_agree():
    base = declared(PROJECT["dependencies"])
    # `fn.torch()` is for those who already have PyTorch.
    extras = PROJECT["optional-dependencies"]
    optional = {"torch", "cuda-bindings"} | declared([*extras["onnx"], *extras["gguf"]])
    # Only Jupyter's server loads the extension's handlers.
    served = imported("presk/jupyter") - base
    assert served <= declared(extras["lab"])
    assert imported("presk", "cython_kernels") - optional - served == base
    assert "cuda-bindings" in declared(PROJECT["optional-dependencies"]["cuda"])
    assert imported("workbench") <= base | declared(PROJECT["optional-dependencies"]["lab"])


def test_every_extra_that_a_message_names_exists():
    sources = (path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    extras = PROJECT["optional-dependencies"]
    assert set(re.findall(r"presk\[(\w+)\]", text)) <= set(extras)
    for module, extra in re.findall(r'import_extra\(\s*"(\w+)[\w.]*",\s*"(\w+)"', text):
        assert declared([module]) <= declared(extras[extra])
