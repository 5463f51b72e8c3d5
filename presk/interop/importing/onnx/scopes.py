"""The user's modules behind an ONNX graph's nodes.

PyTorch's newer exporter lists them in a node's metadata. The older one, and TensorFlow's, put them
in its name. Failing both, the dotted names of the initializers show them.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import takewhile

from onnx import NodeProto

from presk.interop.importing.graph import Frame, Graph, Instance, Label
from presk.interop.importing.onnx.ordering import by_modules
from presk.interop.importing.onnx.reading import reads_of

Path = tuple[str, ...]

DEPTH = 32
NAME = 64
_DOTTED = re.compile(r"[\w-]+(\.[\w-]+)+")
_STATEMENT = re.compile(r'^ *File "(.*)", line (\d+), in .*\n *(?:(\w+) [-+*]?= )?', re.MULTILINE)
_CONTAINERS = "torch.nn.modules.container."
# A module with weights, a few operators and no others in it is named for one of those.
_FEW = 12
_CLASSES = {
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger"), "Linear"),
    **{name: name for name in ("Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "PRelu")},
    **{f"{x}Normalization": f"{x}Norm" for x in ("Layer", "Batch", "Group", "Instance", "RMS")},
    "Gather": "Embedding",
    "ReduceMean": "Norm",
}
_BOOKKEEPING = frozenset({"Constant", "Identity", "Shape"})


@dataclass
class _Place:
    path: Path | None
    # For each module on the way, the statement that runs in it.
    labels: Mapping[Path, Label] = field(default_factory=dict)
    is_hoisted: bool = False


def is_dotted(name: str) -> bool:
    return bool(_DOTTED.fullmatch(name))


def _atoms(name: str) -> Path:
    return tuple(x[:NAME] for x in name.split(".") if x)[:DEPTH]


def _is_number(atom: str) -> bool:
    return atom.isascii() and atom.isdecimal()


def _common(paths: Collection[Path]) -> Path:
    columns = takewhile(lambda atoms: len(set(atoms)) == 1, zip(*paths, strict=False))
    return tuple(atoms[0] for atoms in columns)


def _starts(path: Path) -> Iterator[Path]:
    return (path[:k] for k in range(1, len(path) + 1))


class Scopes:
    """`weights` are the names of the initializers that become leaves."""

    def __init__(self, nodes: Sequence[NodeProto], weights: Collection[str]) -> None:
        self._classes: dict[Path, str] = {}
        self._places = [self._place(node) for node in nodes]
        self._reads = [[x for x in reads_of(node) if x in weights] for node in nodes]
        self._readers: dict[str, list[int]] = defaultdict(list)
        for k, node in enumerate(nodes):
            for name in reads_of(node):
                self._readers[name].append(k)
        if any(place.path for place in self._places):
            self._by_readers(nodes)
        else:
            self._by_weights()
        makers = {name: k for k, node in enumerate(nodes) for name in node.output}
        self._sources = [[makers[x] for x in reads_of(node) if x in makers] for node in nodes]
        self._hoist(nodes)
        paths = [*map(self._path, range(len(nodes)))]
        self.order = by_modules(range(len(nodes)), paths, self._sources)
        self.root = Instance("", self._classes.get((), "Network").rpartition(".")[2])
        # The instance that a path belongs to, and what names start with there.
        self._homes: dict[Path, tuple[Instance, str]] = {(): (self.root, "")}
        self._build(nodes)

    def name(self, k: int) -> str:
        return ".".join(self._path(k))

    def placed(self, graph: Graph, k: int) -> AbstractContextManager[None]:
        """A block for the operations of the node `k`."""
        frames, labels = [], self._places[k].labels
        label = labels.get(())
        for path in _starts(self._path(k)):
            if not (home := self._homes[path])[1]:
                frames.append(Frame(home[0], None, label))
                label = labels.get(path)
        if self._places[k].is_hoisted:
            instance = self._homes[self._path(k)][0]
            for call in (x for x in graph.call.lineage if x.instance is instance):
                return graph.within(call)
        graph.enter(frames, label)
        return nullcontext()

    def home(self, name: str, role: str) -> tuple[Instance, str]:
        """Of an initializer, and its name there, which is `role` unless the user gave one."""
        paths = [self._path(k) for k in self._readers[name]] or [()]
        if not is_dotted(name):
            instance, prefix = self._homes[paths[0]]
            return instance, prefix + role
        *path, own = _atoms(name)
        known = [x for x in ((), *_starts(tuple(path))) if x in self._homes][-1]
        # The nodes' names leave out a container that is never called.
        if paths[0] and not _common([known, paths[0]]) and known != tuple(path):
            known, path = paths[0], []
        instance, prefix = self._homes[known]
        return instance, prefix + "_".join([*path[len(known) :], own])

    def _path(self, k: int) -> Path:
        return self._places[k].path or ()

    def _place(self, node: NodeProto) -> _Place:
        facts = {x.key: x.value for x in node.metadata_props}
        if "pkg.torch.onnx.name_scopes" in facts and "namespace" in facts:
            paths = []
            for level in facts["namespace"].split("/")[:-1][:DEPTH]:
                name, _, cls = level.partition(": ")
                paths.append(_atoms(name))
                self._classes.setdefault(paths[-1], cls[-4 * NAME :])
            trace = facts.get("pkg.torch.onnx.stack_trace", "")
            lines = _STATEMENT.findall(trace[: 1 << 14])
            pairs = zip(paths, lines if len(lines) == len(paths) else (), strict=False)
            labels = {path: Label(x[:NAME], tuple(at)) for path, (*at, x) in pairs if x}
            return _Place(paths[-1] if paths else (), labels)
        name = node.name.partition(";")[0]
        # ONNX Runtime's quantiser names this node for its operand, and not for its module.
        if "/" not in name or name.endswith("_QuantizeLinear"):
            return _Place(None)
        path, before = list[str](), ""
        for level in filter(None, name.split("/")[:-1][:DEPTH]):
            # The items of a `Sequential` repeat its name.
            path += _atoms(level.removeprefix(f"{before}."))
            before = level
        return _Place(tuple(path[:DEPTH]))

    def _by_readers(self, nodes: Sequence[NodeProto]) -> None:
        """For the nodes that an optimiser made or merged."""
        known = {x for place in self._places for x in _starts(place.path or ())}
        for k, place in reversed(list(enumerate(self._places))):
            homes = {_atoms(name)[:-1] for name in self._reads[k] if is_dotted(name)}
            if place.path is None:
                readers = [at for name in nodes[k].output for at in self._readers[name]]
                place.path = _common(homes or {self._path(at) for at in readers})
            elif len(homes) == 1 and (home := homes.pop()) not in known:
                is_merged = len(home) == len(place.path) and home[:-1] == place.path[:-1]
                place.path = home if is_merged else place.path

    def _by_weights(self) -> None:
        """A node without weights goes in what holds those before and after, or ends a layer."""
        dotted = [[_atoms(x)[:-1] for x in own if is_dotted(x)] for own in self._reads]
        before, waiting = None, []
        dotted.append([()])
        for place, homes in zip([*self._places, _Place(None)], dotted, strict=True):
            if not homes:
                waiting.append(place)
                continue
            place.path = _common(homes)
            depth = len(_common([before or (), place.path]))
            layers = (x for x in _starts(before or ()) if len(x) > depth and _is_number(x[-1]))
            between = next(layers, place.path[:depth])
            for own in waiting:
                own.path = between
            before, waiting = place.path, []

    def _hoist(self, nodes: Sequence[NodeProto]) -> None:
        """Exporters leave what all the layers of a list compute alike in the first of them."""
        # For a node, the outermost layer around it on whose weights it does not depend.
        free: dict[int, Path] = {}
        for k, node in enumerate(nodes):
            for layer in (x for x in _starts(self._path(k)) if _is_number(x[-1])):
                own = [at for at in self._sources[k] if self._path(at)[: len(layer)] == layer]
                is_free = all(at in free and len(free[at]) <= len(layer) for at in own)
                if node.op_type == "Shape" or (is_free and not self._reads[k]):
                    free[k] = layer
                    break
        for k, layer in reversed(free.items()):
            readers = [at for name in nodes[k].output for at in self._readers[name]]
            siblings = {
                x[len(layer) - 1]
                for x in map(self._path, readers)
                if _common([x, layer]) == layer[:-1] and len(x) >= len(layer)
            }
            is_inner = any(self._path(at)[: len(layer)] == layer for at in readers)
            if (siblings and is_inner) or any(self._places[at].is_hoisted for at in readers):
                self._places[k] = _Place(layer[:-1], is_hoisted=True)

    def _build(self, nodes: Sequence[NodeProto]) -> None:
        """Lists are written out, as are modules without weights of PyTorch or of one operator."""
        children: dict[Path, dict[str, None]] = defaultdict(dict)
        operators: dict[Path, Counter[str]] = defaultdict(Counter)
        storing: set[Path] = set()
        for k, node in enumerate(nodes):
            for path in _starts(self._path(k)):
                children[path[:-1]][path[-1]] = None
                storing |= {path} if self._reads[k] else set()
            if node.op_type not in _BOOKKEEPING and not self._places[k].is_hoisted:
                operators[self._path(k)][node.op_type.removeprefix("presk.")] += 1

        def add(parent: Path) -> None:
            home, prefix = self._homes[parent]
            atoms = [*children[parent]]
            for atom in sorted(atoms, key=int) if all(map(_is_number, atoms)) else atoms:
                path, name, series = (*parent, atom), prefix + atom, None
                if _is_number(atom):
                    series = prefix.removesuffix("_") or "layers", int(atom)
                    name = f"{series[0]}_{atom}"
                cls, own, parts = self._classes.get(path, ""), operators[path], children[path]
                is_list = bool(parts) and all(map(_is_number, parts)) and not own
                is_plain = cls.startswith("torch.") if cls else not parts and own.total() <= 1
                is_container = cls.startswith(_CONTAINERS) if cls else is_list
                if is_container or (is_plain and path not in storing):
                    self._homes[path] = home, f"{name}_"
                else:
                    is_layer = path in storing and not parts and own.total() <= _FEW
                    usual = (_CLASSES[x] for x in _CLASSES if x in own and is_layer)
                    attribute = series[0].removesuffix("s") if series else atom
                    cls = cls.rpartition(".")[2] or next(usual, _class_name(attribute))
                    self._homes[path] = Instance(name, cls, home, series), ""
                add(path)

        add(())


def _class_name(attribute: str) -> str:
    words = re.sub(r"_[0-9]+", "", attribute).split("_")
    return "".join(word[:1].upper() + word[1:] for word in words) or "Part"
