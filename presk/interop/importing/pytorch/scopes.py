"""The user's modules and statements behind the operators of an exported graph."""

from __future__ import annotations

import ast
import linecache
import re
from functools import cache
from pathlib import PurePath

import torch
from torch import nn

from presk.interop.importing.graph import Frame, Instance, Label

_LISTS = (nn.ModuleList, nn.Sequential)
_CONTAINERS = (*_LISTS, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_FRAME = re.compile(r'File "(.*)", line (\d+), in ')


class Scopes:
    """Containers, and PyTorch's own modules that store nothing, get no module of their own."""

    def __init__(self, module: nn.Module) -> None:
        self.root = Instance("", type(module).__name__, settings=_settings(module))
        self._instances: dict[int, Instance] = {id(module): self.root}
        # The instance that holds a module's tensors, and what their names start with there.
        self._homes: dict[int, tuple[Instance, str]] = {}
        self._modules = dict(module.named_modules(remove_duplicate=False))
        self._assigned = cache(_assigned)
        self._add(module, self.root, "")

    def _add(self, module: nn.Module, home: Instance, prefix: str) -> None:
        self._homes[id(module)] = home, prefix
        for name, child in module.named_children():
            if id(child) in self._homes:
                continue
            series = None
            if name.isdecimal() and isinstance(module, _LISTS):
                series = prefix.removesuffix("_") or "layers", int(name)
                name = f"{series[0]}_{name}".removeprefix(prefix)
            if _is_kept(child):
                own = Instance(prefix + name, type(child).__name__, home, series, _settings(child))
                self._instances[id(child)] = own
                self._add(child, own, "")
            else:
                self._add(child, home, f"{prefix}{name}_")

    def home(self, name: str) -> tuple[Instance, str]:
        """Of a tensor of the state, and its name there."""
        path, _, own = name.rpartition(".")
        instance, prefix = self._homes.get(id(self._modules.get(path)), (self.root, ""))
        return instance, prefix + own

    def frames(self, node: torch.fx.Node) -> tuple[list[Frame], Label | None]:
        """The modules around an operator, and the label of its statement in the innermost."""
        stack = list(node.meta.get("nn_module_stack", {}).items())
        lines = _FRAME.findall(node.meta.get("stack_trace") or "")
        frames, label = [], None
        for depth, (key, (path, _)) in enumerate(stack):
            if instance := self._instances.get(id(self._modules.get(path))):
                frames.append(Frame(instance, key, label))
                file, line = lines[depth] if len(lines) == len(stack) else ("", "0")
                label = self._assigned(file).get(int(line))
        return frames, label


def place_of(node: torch.fx.Node) -> tuple[str, str]:
    """The path of an operator's module, and its line of source."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    lines = _FRAME.findall(node.meta.get("stack_trace") or "")
    # What runs under `no_grad` is traced again, from code that PyTorch wrote.
    lines = [x for x in lines if not x[0].startswith("<eval_with_key>")]
    own = [x for x in lines if not x[0].startswith(torch.__path__[0] + "/")] or lines
    source = ""
    if own:
        file, line = own[-1]
        code = linecache.getline(file, int(line)).strip()
        source = f"{PurePath(file).name}:{line}" + f" `{code}`" * bool(code)
    return paths[-1] if paths else "", source


def _is_kept(module: nn.Module) -> bool:
    if not type(module).__module__.startswith("torch."):
        return True
    stores = any(True for _ in module.parameters()) or any(True for _ in module.buffers())
    return stores and not isinstance(module, _CONTAINERS)


def _settings(module: nn.Module) -> dict[str, int]:
    found = {}
    for name, value in vars(module).items():
        own, *others = value if isinstance(value, tuple) and value else [value]
        if type(own) is int and all(type(x) is int and x == own for x in others):
            found[name] = own
    return found


def _assigned(file: str) -> dict[int, Label]:
    """For each line of a file that is part of an assignment to one variable, its label."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return {}
    labels: dict[int, Label] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name):
                lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
                labels |= dict.fromkeys(lines, Label(target.id, (file, node.lineno)))
    return labels
