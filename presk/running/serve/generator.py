"""The generation function: what its signature says, and its greedy copy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from presk.core import ops
from presk.core.entry import Entry
from presk.core.ir import Core, Let
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.language.front import Checked
from presk.language.front.blocks import fits
from presk.running.call.dims import dimensions_of


@dataclass(frozen=True)
class Generator(fits.GeneratorParts):
    """The fields after `entry` are the block's."""

    entry: Entry
    stop: tuple[int, ...] = ()
    start: tuple[range, ...] = ()
    suppress: tuple[int, ...] = ()
    suppress_first: tuple[int, ...] = ()

    @property
    def context(self) -> int:
        """Its position among the parameters."""
        return 1 + self.takes_key + (self.source is not None)

    @cached_property
    def windowed(self) -> bool:
        """Whether the weights are made for one length of context."""
        return self.length in dimensions_of(self.tree)

    def require_exportable(self) -> None:
        """An export's loop only calls the function, with one context."""
        unfollowed = {
            f"`{self.entry.name}` takes a source": self.source,
            "the block has `suppress`": self.suppress,
            "the block has `suppress_first`": self.suppress_first,
        }
        for what in (what for what, stated in unfollowed.items() if stated):
            message = f"{what}, and an exported loop of generation has no such thing"
            advice = f"use `presk serve`, or export a function without {option('serve')}"
            raise PreskError(Code.E8009, message, help=advice)


def find_generator(checked: Checked, name: str | None) -> Generator:
    """The function of this name, or else the block's, or with no block the first that fits."""
    block = checked.serving
    if name is None and block is not None:
        name = block.generate
    elif name is None:
        plain = (title for title in checked.entries if title.isidentifier())
        fitting = {title: fit for title in plain if (fit := _fit(checked.entry(title)))}
        name = min(fitting, key=lambda title: fitting[title].source is not None, default=None)
    advice = f"a generation function has the type `{fits.GENERATOR}`"
    if name is None:
        raise PreskError(Code.E7001, "the program has no generation function", help=advice)
    generator = _fit(checked.entry(name))
    if generator is None:
        raise PreskError(Code.E7001, f"`{name}` cannot generate tokens", help=advice)
    if block is not None and block.weights and generator.tree.module != block.tree.module:
        message = f"`{name}` takes `{generator.tree}`, but the model served is `{block.model}`"
        raise PreskError(Code.E7001, message)
    if block is None:
        return generator
    return replace(
        generator,
        stop=block.stop,
        start=block.start,
        suppress=block.suppress,
        suppress_first=block.suppress_first,
    )


def greedy_copy(core: Core, entry: Entry) -> tuple[Core, Entry]:
    """`argmax(x)` for each `sample(k, x)`, in every function.

    Functions and sites keep their names, so that a realization means the same for the copy.
    """

    def greedy(let: Let) -> Let:
        is_draw = isinstance(let.op, ops.Sample)
        return replace(let, op=ops.Argmax(), args=let.args[1:]) if is_draw else let

    functions = core.reachable([entry.function])
    copies = [replace(fn, body=tuple(map(greedy, fn.body))) for fn in functions]
    return core.including(copies), replace(entry, name=f"{entry.name}.greedy")


def _fit(entry: Entry) -> Generator | None:
    try:
        return Generator(**vars(fits.generator_parts(entry)), entry=entry)
    except fits.Misfit:
        return None
