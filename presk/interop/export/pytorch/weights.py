"""Weights that travel with an export, and the layout by which its scripts read such a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from presk.core.entry import Entry
from presk.data.weights import write_weights
from presk.interop.export.directory import Content
from presk.interop.export.pytorch.code import Code, call, dict_of, string, tuple_of
from presk.interop.export.pytorch.names import Leaf
from presk.interop.export.pytorch.printer import Printer
from presk.interop.export.pytorch.scripts import Script, assignments, leaves_of, loading, script_at
from presk.interop.export.pytorch.sources import pskd_source
from presk.running.call.weights import closed_tree
from presk.running.train.entries import OptimizerEntry
from presk.types import TreeType

FILE, LOADER = "weights.psk.d", "load_weights.py"


@dataclass(frozen=True)
class GivenWeights:
    """`value` is the first argument of `entry`, a parameter tree at `dims`."""

    entry: Entry
    dims: Mapping[str, int]
    value: Any


def weights_files(printer: Printer, weights: GivenWeights) -> dict[str, Content]:
    entry, checked = weights.entry, printer.checked
    tree = entry.parameters[0].type
    assert isinstance(tree, TreeType)
    if checked.training and isinstance(entry, OptimizerEntry):
        entry = checked.entry(checked.training.objective)
    script = script_at(printer, entry, weights.dims, LOADER)
    text = script.text(
        [f"The weights that `{weights.entry.name}` of {script.source} was exported with."],
        layout=assignments({"LAYOUT": layout(script), "RENAMED": renamed(script)}),
        model=loading(script, call("state_dict")),
    )
    write = partial(write_weights, tree=closed_tree(tree, weights.dims), value=weights.value)
    return {FILE: write, LOADER: text, "pskd.py": pskd_source()}


def layout(script: Script) -> Code:
    """What `pskd.read_params` takes: each key with its shape, in the order of declaration."""
    return dict_of((leaf.key, _shape(script, leaf)) for leaf in leaves_of(script))


def renamed(script: Script) -> Code:
    """The paths in a weights file that are not the attributes of their keys."""
    return dict_of(
        (leaf.key, string(leaf.path))
        for leaf in leaves_of(script)
        if leaf.path != ".".join(step for step in leaf.steps if isinstance(step, str))
    )


def _shape(script: Script, leaf: Leaf) -> Code:
    lengths = script.lengths
    return tuple_of(
        [*(lengths.dim(x.count) for x in leaf.stacks), *map(lengths.axis, leaf.type.axes)]
    )
