"""The Python name of everything that a program declares."""

from __future__ import annotations

import keyword
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from presk.interop.export.pytorch.code import Code
from presk.language.front import terms
from presk.language.front.program import File, Module, Program, Signature
from presk.types import DimVar

# What generated code mentions, and the letters that linters take for digits.
_RESERVED = frozenset(
    """Callable F Fraction Tensor annotations bool dict float functional_call int math nn object
    ops range self str super torch training tuple contextlib contextvars functools I O l""".split()  # noqa: SIM905
) | frozenset(keyword.kwlist)
# A parameter under one of these names would hide a part of `nn.Module`. transformers adds
# `smart_apply` to that class, in any process that builds one of its models.
_OF_MODULES = frozenset(
    """T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda
    double dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children named_modules
    named_parameters parameters register_backward_hook register_buffer register_forward_hook
    register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module
    register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_
    set_extra_state set_submodule share_memory smart_apply state_dict to to_empty train training
    type xpu zero_grad""".split()  # noqa: SIM905
) | frozenset(keyword.kwlist)
# A file under one of these names would hide the export's own files, or what they import.
_OF_FILES = frozenset(
    """conformance conformance_data conftest einops export filelock fsspec functorch google jinja2
    load_weights mpmath networkx numpy onnx onnxruntime onnxscript opt_einsum optree packaging
    presk_ops pskd pytest serve sympy test_conformance torch torchgen torchvision tqdm train
    transformers triton typing_extensions yaml""".split()  # noqa: SIM905
) | {name.lower() for name in (*sys.stdlib_module_names, *keyword.kwlist)}


class Namespace:
    """Hands out distinct identifiers, none of them reserved or taken in the outer namespace."""

    def __init__(self, reserved: Iterable[str] = _RESERVED, outer: Namespace | None = None) -> None:
        self._reserved = frozenset(reserved)
        self._outer = outer
        self._taken: set[str] = set()
        self._numbers: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        inherited = self._outer is not None and name in self._outer
        return inherited or name in self._taken or name in self._reserved

    def fresh(self, wanted: str) -> str:
        name = stem = identifier(wanted)
        if name in self and name not in self._taken:
            name += "_"
        while name in self:
            self._numbers[stem] += 1
            name = f"{stem}_{self._numbers[stem] + 1}"
        self._taken.add(name)
        return name

    def release(self, names: Iterable[str]) -> None:
        """For the parameters of an inner function that is complete."""
        self._taken.difference_update(names)


def identifier(text: str) -> str:
    """In the form to which Python folds it, and with nothing that a class would mangle."""
    folded = unicodedata.normalize("NFKC", text)
    name = "".join(char if f"a{char}".isidentifier() else "_" for char in folded)
    if name.startswith("__") or name == "_":
        name = name.strip("_") or "unnamed"
    return name if name.isidentifier() else f"_{name}"


@dataclass(frozen=True)
class Leaf:
    """`steps` are attributes, and the stacks between them. `type` is that of one layer."""

    path: str
    steps: tuple[str | terms.Stack, ...]
    type: terms.Tensor

    @property
    def key(self) -> str:
        """Its key in a state dict, with `{}` for the number of each layer."""
        return ".".join(step if isinstance(step, str) else "{}" for step in self.steps)

    @property
    def stacks(self) -> list[terms.Stack]:
        return [step for step in self.steps if not isinstance(step, str)]


class Names:
    def __init__(self, program: Program) -> None:
        self.stems = _stems(program)
        self.globals: dict[File, Namespace] = {}
        self.aliases: dict[File, dict[File, str]] = {}
        self.constants: dict[tuple[File, str], str] = {}
        self.definitions: dict[Module | Signature, str] = {}
        self.attributes: dict[tuple[Module, str | DimVar], str] = {}
        for position, file in enumerate(program.files):
            self._file(file, program.files[:position])

    def _file(self, file: File, earlier: Iterable[File]) -> None:
        self.globals[file] = space = Namespace()
        for name in file.numbers:
            self.constants[file, name] = space.fresh(name)
        for name, signature in file.functions.items():
            self.definitions[signature] = space.fresh(name)
        for name, module in file.modules.items():
            self.definitions[module] = space.fresh(name)
            self._members(module)
        written = {imported: alias for alias, imported in reversed(file.imports.items())}
        self.aliases[file] = {x: space.fresh(written.get(x, self.stems[x])) for x in earlier}

    def _members(self, module: Module) -> None:
        space = Namespace(_OF_MODULES)

        def attribute(name: str) -> str:
            # Most of the names that `nn.Module` keeps to itself start in this way.
            return space.fresh(name + "_" * name.startswith("_"))

        for name in (*module.params, *module.uses):
            self.attributes[module, name] = attribute(name)
        for name, signature in module.functions.items():
            self.definitions[signature] = "forward" if name == "apply" else attribute(name)
        for var in constructor_dims(module):
            self.attributes[module, var] = attribute(var.name)

    def leaves(self, module: terms.ModuleTerm) -> Iterator[Leaf]:
        """In the order of the tree."""
        if isinstance(module, terms.Stack):
            for leaf in self.leaves(module.layer):
                yield Leaf(leaf.path, (module, *leaf.steps), leaf.type)
            return
        for name, attribute, member in self._fields(module):
            if isinstance(member, terms.Tensor):
                yield Leaf(name, (attribute,), member)
            elif isinstance(member, terms.ModuleTerm):
                for leaf in self.leaves(member):
                    yield Leaf(f"{name}.{leaf.path}", (attribute, *leaf.steps), leaf.type)

    def _fields(
        self, of: terms.Instance | terms.Composition
    ) -> Iterator[tuple[str, str, terms.Term]]:
        if isinstance(of, terms.Composition):
            yield from ((f"_{k}", f"_{k}", part) for k, part in enumerate(of.parts))
            return
        module = of.module
        dims = dict(zip(constructor_dims(module), of.arguments + of.hidden, strict=True))
        members: dict[str, terms.Term] = {name: x.type for name, x in module.params.items()}
        members |= {name: x.module for name, x in module.uses.items()}
        for name, member in members.items():
            yield name, self.attributes[module, name], terms.substituted(member, dims)


@dataclass(frozen=True)
class Viewpoint:
    """The names as one Python file sees them. `home` is `None` in a script."""

    names: Names
    home: File | None
    aliases: dict[File, str]

    def constant(self, file: File, name: str) -> Code:
        text = self._qualified(file, self.names.constants[file, name])
        return Code(text, value=file.constants.get(name))

    def definition(self, of: Module | Signature) -> str:
        return self._qualified(of.place, self.names.definitions[of])

    def _qualified(self, file: File, name: str) -> str:
        return name if file is self.home else f"{self.aliases[file]}.{name}"


def constructor_dims(module: Module) -> tuple[DimVar, ...]:
    return (*module.parameters.values(), *module.hidden)


def _stems(program: Program) -> dict[File, str]:
    """Distinct also where the file system ignores case."""
    stems, taken = {}, set(_OF_FILES)
    for file in reversed(program.files):
        stem = "std_" * file.is_library + identifier(file.stem)
        while stem.lower() in taken:
            stem += "_"
        stems[file] = stem
        taken.add(stem.lower())
    return stems
