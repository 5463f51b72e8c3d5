"""The buffers that an objective updates. Their next values travel with the gradient."""

from __future__ import annotations

from dataclasses import replace

from presk.core import ops
from presk.core.entry import Entry
from presk.core.ir import Core, site_name
from presk.core.passes.buffers import with_updates
from presk.lowering.realize.sites import computes
from presk.running.pipeline import Options
from presk.types import TupleType, buffer_paths, leaves
from presk.types.formats import Format


def updated_buffers(core: Core, objective: Entry) -> tuple[str, ...]:
    if not buffer_paths(objective.parameters[0].type):
        return ()
    both = with_updates(core, objective)[1].result
    assert isinstance(both, TupleType)
    return tuple(leaf.path for leaf in leaves(both.items[1]))


def computing_buffers_in(format: Format, options: Options, core: Core, objective: Entry) -> Options:
    """A running mean moves by little, which a type narrower than its own would round away.

    `opt` renumbers sites, so under it the realization alone decides.
    """
    realization = options.realization
    if options.opt or options.device.is_exact or realization.default.holds(format):
        return options
    sites: dict[str, Format] = {}
    for fn in core.reachable([objective.function]):
        values = {let.args[1] for let in fn.body if isinstance(let.op, ops.Update)}
        own = (let.var.id for let in fn.body if let.var in values and computes(let))
        sites |= {site_name(fn.name, number): format for number in own}
    return replace(
        options, realization=replace(realization, storage={**sites, **realization.storage})
    )
