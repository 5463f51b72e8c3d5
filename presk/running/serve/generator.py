"""The generation function: what its signature says, and its greedy copy."""

from __future__ import annotations

from dataclasses import dataclass, replace

from presk.core import ops
from presk.core.entry import Entry
from presk.core.ir import Core, Let
from presk.diag import Code, PreskError
from presk.language.front import Checked
from presk.language.front.blocks import fits
from presk.running.call.dims import dimensions_of


@dataclass(frozen=True)
class Generator(fits.GeneratorParts):
    """`stop` is the block's."""

    entry: Entry
    stop: tuple[int, ...] = ()

    @property
    def windowed(self) -> bool:
        """Whether the weights are made for one length of context."""
        return self.length in dimensions_of(self.tree)


def find_generator(checked: Checked, name: str | None) -> Generator:
    """The function of this name, or else the block's, or with no block the first that fits."""
    block = checked.serving
    if name is None and block is not None:
        name = block.generate
    elif name is None:
        plain = (title for title in checked.entries if title.isidentifier())
        name = next((title for title in plain if _fit(checked.entry(title))), None)
    advice = f"a generation function has the type `{fits.GENERATOR}`"
    if name is None:
        raise PreskError(Code.E7001, "the program has no generation function", help=advice)
    generator = _fit(checked.entry(name))
    if generator is None:
        raise PreskError(Code.E7001, f"`{name}` cannot generate tokens", help=advice)
    if block is not None and block.weights and generator.tree.module != block.tree.module:
        message = f"`{name}` takes `{generator.tree}`, but the model served is `{block.model}`"
        raise PreskError(Code.E7001, message)
    return replace(generator, stop=block.stop) if block else generator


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
