"""What a plan's layouts change between the graph and the launches.

A planned nest has its value stored. Its softmax keeps or recomputes the exponentials. Its product,
unless that may merge, becomes one stage with the rounding and the epilogue that follow it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from presk.backends.cpu.layout.decisions import IllFormedError, Layout, Split, require
from presk.backends.cpu.layout.launches import LaunchLayouts
from presk.backends.cpu.layout.plan import NestKind, Pattern, Planned
from presk.backends.cpu.layout.rules import NARROWEST_VECTOR, Geometry, completed
from presk.backends.cpu.limits import LIMITS
from presk.core.algebra import Scalar
from presk.lowering.graph import indexing
from presk.lowering.graph.expressions import Load
from presk.lowering.graph.graph import Node
from presk.lowering.graph.operations import Contract, Ranked
from presk.lowering.graph.summation import may_exceed, piece_of
from presk.lowering.realize.realization import Order
from presk.lowering.schedule.buffers import Access, Buffer, Home
from presk.lowering.schedule.gathered import chosen_matrices
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.limits import Limits
from presk.lowering.schedule.materialize import UNSTORED, factor, materialized
from presk.lowering.schedule.stages import NOT_COMPUTED, Region, Stage, regions
from presk.types.polynomial import Size

# The I of a product of a vector and a matrix: no access moves along it.
NO_AXIS = -1


@dataclass(frozen=True)
class Layouts:
    """The planned sites. `dims`, where known, decide the defaults that depend on a length."""

    sites: Mapping[str, Planned] = field(default_factory=dict)
    vector_bytes: int = NARROWEST_VECTOR
    dims: Mapping[str, int] | None = None
    launches: LaunchLayouts = field(default_factory=dict)


@dataclass(eq=False)
class Laid:
    """One nest of the graph under a complete layout.

    `stage` stores its value, and `axes` are that stage's for the lengths `nest.kept`. If `stage`
    stands for a product and what follows it, `parts` has those. Loops that run `in_pieces` never
    hold a whole sum, so they can neither round it nor add to it.
    """

    site: str
    layout: Layout
    nest: Geometry
    root: Node
    product: Node | None = None
    in_pieces: bool = False
    stage: Stage | None = None
    axes: tuple[int, ...] = ()
    parts: tuple[Stage, ...] = ()

    @property
    def fuses(self) -> bool:
        return keeps_fusions(self.layout)

    @contextmanager
    def checking(self) -> Iterator[None]:
        try:
            yield
        except IllFormedError as error:
            raise error.at(self.site, self.layout) from None


def keeps_fusions(layout: Layout) -> bool:
    """Whether this complete layout still holds in the blocks of a merged launch."""
    return layout.split is None and layout.form in (None, "packed")


def launching(
    nodes: Sequence[Node], outputs: Collection[Node], roots: Collection[Node]
) -> set[Node]:
    """The roots that have loops of their own when nothing is merged.

    Those of a grouped product and of a sort belong to their routines.
    """
    stored = materialized(nodes, outputs, roots, LIMITS)
    stored -= {x for x in roots if isinstance(x.op, Ranked) or chosen_matrices(_unrounded(x))}
    return {x for x in roots if x in stored and not isinstance(x.op, NOT_COMPUTED + UNSTORED)}


def _unrounded(root: Node) -> Node:
    while root.op is Scalar.CAST:
        root = root.args[0].base
    return root


def product_of(root: Node) -> Node | None:
    node = root.args[0] if root.op is Scalar.CAST else root
    return node if isinstance(node.op, Contract) else None


class Arrangement:
    """The planned nests of one graph. Its methods are called in the order in which they stand."""

    def __init__(
        self,
        layouts: Layouts,
        nodes: Sequence[Node],
        outputs: Collection[Node],
        roots: Collection[Node],
        order: Order,
    ) -> None:
        self.nodes, self.outputs, self.order = nodes, outputs, order
        self.readers: dict[Node, list[Node | None]] = {}
        self.laid: list[Laid] = []
        planned = [x for x in nodes if x.origin.site in layouts.sites and x in roots]
        if not planned:
            return
        for reader in nodes:
            for node in (*reader.args, *reader.following):
                self.readers.setdefault(node, []).append(reader)
        for node in outputs:
            self.readers.setdefault(node, []).append(None)
        looping = launching(nodes, outputs, planned)
        sites = {root.origin.site for root in looping}
        for root in planned:
            each = layouts.sites[root.origin.site]
            try:
                if root in looping:
                    self.laid.append(self._laid(each, root, layouts))
                elif root.is_widening and each.pattern.kind is NestKind.CONTRACTION:
                    raise IllFormedError(1, "the `output` of `products` rounds its sum")
                elif isinstance(each.layout.split, Split):
                    require(root.origin.site in sites, 8, "it has no loop of its own")
            except IllFormedError as error:
                raise error.at(each.site, each.layout) from None

    def _laid(self, planned: Planned, root: Node, layouts: Layouts) -> Laid:
        pattern, kept, product = planned.pattern, root.shape, None
        if pattern.kind in (NestKind.CONTRACTION, NestKind.PRODUCT):
            product = product_of(root)
            pattern = pattern if product else Pattern()
        if pattern.kind is NestKind.CONTRACTION and len(kept) == 1:
            kept = (1, *kept)
        summed = product.args[0].shape[len(product.shape) :] if product else ()
        nest = Geometry(pattern, root.dtype, kept, summed)
        known = nest if layouts.dims is None else nest.at(layouts.dims)
        layout = completed(planned.layout, known, layouts.vector_bytes)
        if product and isinstance(product.op, Contract) and (unit := product.op.unit):
            reason = f"a product on the unit `{unit.chip}` has only the packed form's first blocks"
            require(layout.blocks == known.blocks[0], 1, reason)
        piece = piece_of(product, self.order) if product and layout.form != "packed" else None
        in_pieces = piece is not None and may_exceed(known.summed, piece)
        return Laid(planned.site, layout, nest, root, product, in_pieces)

    def _only_reader(self, node: Node, op: Scalar) -> Node | None:
        reader, *others = self.readers[node]
        is_it = reader and not others and reader.op is op
        return reader if is_it and reader and reader.loop is node.loop else None

    def _epilogue(self, root: Node) -> list[Node]:
        """The nodes from the product's stored value to the sum's, if nothing else reads them."""
        is_narrow = isinstance(root.op, Scalar)
        chain = [root]
        for op in (Scalar.CAST, Scalar.ADD, Scalar.CAST) if is_narrow else (Scalar.ADD,):
            if (reader := self._only_reader(chain[-1], op)) is None:
                return []
            chain.append(reader)
        return chain

    def storage(self, wanted: Collection[Node], limits: Limits) -> set[Node]:
        """The nodes with memory, of which `wanted` would have it without a plan."""
        added: set[Node] = set()
        inlined: set[Node] = set()
        for laid in self.laid:
            if laid.layout.passes and (terms := self._exponentials(laid.root)):
                (added if laid.layout.passes == 2 else inlined).add(terms)
            is_own = laid.product is laid.root or (
                laid.product and self._only_reader(laid.product, Scalar.CAST)
            )
            ends = laid.layout.epilogue and is_own and not laid.in_pieces
            if ends and (chain := self._epilogue(laid.root)):
                add = next(node for node in chain if node.op is Scalar.ADD)
                added |= {factor(arg)[1].base for arg in add.args if arg not in chain}
                inlined |= set(chain[:-1]) - {laid.product}
                laid.root = chain[-1]
            else:
                laid.layout = replace(laid.layout, epilogue=None)
                if laid.fuses and laid.product:
                    laid.root = laid.product  # Its rounding stays where merging would put it.
        roots = {laid.root for laid in self.laid}
        stored = materialized(self.nodes, self.outputs, {*wanted, *roots, *added}, limits)
        return stored - inlined | roots | added

    def _exponentials(self, root: Node) -> Node | None:
        """The terms of a softmax, unless a gradient keeps them or another nest shares them."""
        node = root
        while node.op in (Scalar.CAST, Scalar.SELECT):
            node = node.args[node.op is Scalar.SELECT]
        if node.op is not Scalar.DIV:
            return None
        terms, total = node.args[0], node.args[1].base
        is_own = node is root or len(self.readers[node]) == 1
        is_own &= isinstance(terms.op, Scalar) and set(self.readers[terms]) == {node, total}
        return terms if is_own and terms.loop is root.loop else None

    def share_homes(self, homes: dict[Node, Access]) -> None:
        for laid in self.laid:
            # A buffer with two writers would hide the mask from the products that it merges with.
            is_masked = laid.fuses and laid.root.op is Scalar.SELECT
            terms = self._exponentials(laid.root) if laid.layout.passes == 2 else None
            if terms and not is_masked:
                homes[terms] = homes[laid.root]

    def stages(self, top: Region, homes: Mapping[Node, Access]) -> dict[Stage, Laid]:
        """The stages of each planned nest, after those of its product have become one."""
        found: dict[Stage, Laid] = {}
        claimed: set[Stage] = set()
        for region in regions(top) if self.laid else ():
            own = [item for item in region.items if isinstance(item, Stage)]
            for laid in (each for each in self.laid if each.root.loop is region.loop):
                stage = _storing(own, laid.root, homes)
                product = _storing(own, laid.product, homes) if laid.product else None
                if stage is None or stage in claimed or product in claimed:
                    continue  # It is an epilogue, or an equal nest computes it.
                claimed |= {stage, product or stage}
                number = (laid.product or laid.root).origin.nest
                found |= {x: laid for x in own if x.origins[0].nest == number and x not in found}
                laid.stage, found[stage] = stage, laid
                if product is None:
                    laid.axes = _parallel_axes(stage, laid.nest.pattern)
                    laid.nest = replace(laid.nest, kept=tuple(stage.extents[k] for k in laid.axes))
                    continue
                rank = len(laid.root.shape)
                laid.axes = (NO_AXIS,) * (len(laid.nest.kept) - rank) + tuple(range(rank))
                if not laid.fuses:
                    found |= dict.fromkeys(self._fuse(region, laid, product, stage), laid)
        return found

    def _fuse(self, region: Region, laid: Laid, product: Stage, last: Stage) -> list[Stage]:
        assert laid.product is not None
        is_shared = last is not product and len(self.readers[laid.product]) > 1
        last = product if is_shared or laid.in_pieces else last
        laid.parts = tuple(dict.fromkeys((product, last)))
        a, b = product.accesses[1:]
        if laid.layout.form != "packed" and (a.stride(laid.axes[-1]) or b.stride(laid.axes[-2])):
            a, b = b, a
        made = [_packing(product, b, laid.axes[-1])] if laid.layout.pack else []
        b = made[0].accesses[0] if made else b
        addends = [
            x for y in laid.parts[1:] for x in y.accesses[1:] if x.buffer is not product.written
        ]
        origins = tuple(dict.fromkeys(origin for part in laid.parts for origin in part.origins))
        laid.stage = replace(product, accesses=(last.accesses[0], a, b, *addends), origins=origins)
        made.append(laid.stage)
        at = region.items.index(last)
        region.items[at : at + 1] = made
        if last is not product:
            region.items.remove(product)
        return made


def _storing(stages: Sequence[Stage], node: Node, homes: Mapping[Node, Access]) -> Stage | None:
    """The stage that computes the node. A reduction sees its home through its kept axes."""
    home = homes[node]
    alike = [
        stage
        for stage in stages
        if stage.written is home.buffer
        and stage.accesses[0].address.start == home.address.start
        and stage.origins[0] == node.origin
    ]
    return alike[-1] if alike else None


def _parallel_axes(stage: Stage, pattern: Pattern) -> tuple[int, ...]:
    rank = 0 if stage.effect is Effect.NORMAL else len(stage.extents)
    along = None if pattern.axis is None else rank + pattern.axis
    return tuple(axis for axis in range(rank) if axis not in stage.summed and axis != along)


def _packing(product: Stage, right: Access, columns: int) -> Stage:
    """The copy of the right operand to [outer…, K, J]."""
    assert right.buffer is not None
    axes = [*(k for k in range(columns) if right.stride(k)), *product.summed, columns]
    shape: tuple[Size, ...] = tuple(product.extents[k] for k in axes)
    dtype, order = right.buffer.dtype, tuple(range(len(axes)))
    buffer = Buffer(Home.ARENA, dtype, shape, order, origin=product.origins[0])
    packed = Access(buffer, tuple(map(indexing.axis, axes)))
    moving = tuple(k for k in axes if product.extents[k] != 1)
    values = (Load(dtype, 1),)
    return Stage(
        Effect.STORE, product.extents, moving, (), (packed, right), values, (0,), product.origins
    )
