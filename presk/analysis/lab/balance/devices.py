"""The two workers when A is a GPU. B is a second one, or the CPU's threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from time import perf_counter

import numpy as np

from presk.analysis.lab.balance.chain import SENTINEL, Arm, Chain, operands, packing_of
from presk.analysis.lab.balance.layer import DEVICE_WAYS, Product, Split
from presk.backends.cuda.arrays import GpuArray
from presk.backends.cuda.driver import Gpu, Owned, gpu_at
from presk.backends.cuda.launches import grid_of
from presk.backends.cuda.nests import Nest, Own
from presk.backends.cuda.products import TILES, product_routine
from presk.backends.cuda.steps import Member, Space, Use
from presk.backends.cuda.table import Table
from presk.backends.cuda.tasks import Task
from presk.diag import PreskError
from presk.language.front import loads
from presk.lowering.graph.elements import Array
from presk.lowering.graph.expressions import Fetch, Load
from presk.lowering.realize.realization import Quant, Realization
from presk.lowering.schedule.ir import Effect, Kernel, Operand, Output, Stride
from presk.running.pipeline import Options, Pipeline
from presk.types.formats import Format

F32 = Format.F32
_ONE, _ZERO = Stride.ONE, Stride.ZERO
# Over the rows and then the columns: the output, the input, a weight's number, and the weights.
KERNEL = Kernel(
    (Output(Effect.DOT, (0, 1)),),
    (False, True),
    (
        Operand(F32, (_ONE, _ZERO)),
        Operand(F32, (_ZERO, _ONE)),
        Operand(None, (Stride.ANY, _ONE)),
        Operand(Format.I64, (_ZERO, _ZERO)),
    ),
    (Load(F32, 1), Fetch(F32, 3, Load(F32, 2))),
)
ON_THREADS = """module Rows {{
  param w : ℝ[row: {rows}, column: {columns}]
  fn apply(x : ℝ[column: {columns}]) -> ℝ[row: {rows}] = ein[row](x * w)
}}"""

Work = Callable[[], object]


class DeviceWorkers:
    """A holds the weights, the inputs and the outputs. B has copies of the inputs."""

    def __init__(self, gpus: Sequence[int], products: Sequence[Product], bits: int) -> None:
        self.a, *others = map(gpu_at, gpus)
        self.b = others[0] if others else None
        if self.b:
            with self.b.turn():
                self.b.reach(self.a)
        self.chain = chain = Chain(products, bits)
        self.kernels = ("tiles",) if self.b else ("native",)
        self._weights, self._inputs, self._outputs = (
            [GpuArray.holding(self.a, getattr(link, name), None) for link in chain.links]
            for name in ("weights", "input", "output")
        )
        if self.b:
            self._copies = [GpuArray.holding(self.b, link.input, None) for link in chain.links]
            self._copied = GpuArray.empty(
                self.b, (max(x.nbytes for x in self._weights),), np.dtype("B")
            )
        self._token, self._on_threads = lru_cache(8)(self._make_token), lru_cache(16)(self._bound)
        self.ways: tuple[str, ...] = DEVICE_WAYS[:2]
        with suppress(PreskError):  # Not every driver records two devices in one graph.
            if self.b:
                self.seconds(Arm.SPLIT, Split(0.5, way="graph"), 1)
                self.ways = DEVICE_WAYS
        self._expected = self._bits_after(Arm.BASELINE, Split(way="event"))

    def seconds(self, arm: Arm, split: Split, layers: int) -> float:
        token = self._token(arm, split, layers)
        start = perf_counter()
        token()
        self._drain()
        return perf_counter() - start

    def passes_gate(self, arm: Arm, split: Split, *, garbled: bool = False) -> bool:
        self._set_copies(garbled=garbled)
        bits = self._bits_after(arm, split)
        self._set_copies(garbled=False)
        return bool((bits == self._expected).all())

    def _bits_after(self, arm: Arm, split: Split) -> Array:
        with self.a.turn():
            for output in self._outputs:
                self.a.upload(output.address, np.full(output.shape, SENTINEL, np.uint32))
            self.a.wait()
        self.seconds(arm, split, 1)
        return np.concatenate([output.fetch().view(np.uint32) for output in self._outputs])

    def _set_copies(self, *, garbled: bool) -> None:
        self.chain.set_copies(garbled=garbled)
        if self.b:
            with self.b.turn():
                for copy, link in zip(self._copies, self.chain.links, strict=True):
                    self.b.upload(copy.address, link.copy)
                self.b.wait()

    def _drain(self) -> None:
        for gpu in filter(None, (self.a, self.b)):
            _on(gpu, gpu.wait)()

    def _meeting(self, way: str) -> list[Work]:
        a, b = self.a, self.b
        if way == "draining":
            return [self._drain]
        if b is None:
            return [_on(a, a.signal), _on(a, a.await_signal)]
        return [_on(a, a.signal), _on(b, b.signal), _on(a, a.follow, b), _on(b, b.follow, a)]

    def _make_token(self, arm: Arm, split: Split, layers: int) -> Work:
        a, b, products = self.a, self.b, self.chain.products
        layer: list[Work] = []
        parts = list(arm.parts(split, products))
        for k, (a_end, b_start, meets) in enumerate(parts):
            if arm is Arm.COPY:
                layer.append(self._copying(k))
            if split.input == "staged" and (not k or products[k].group != products[k - 1].group):
                group = (j for j, x in enumerate(products) if x.group == products[k].group)
                layer += [self._staging(j) for j in group if parts[j][1] < products[j].rows]
            if b is None and split.input == "remote" and b_start < products[k].rows:
                layer.append(self._staging(k))  # The host can read A's input only through a copy.
            if a_end:
                layer.append(self._rows(a, k, 0, a_end, self._inputs[k]))
            if b_start < products[k].rows:
                layer.append(self._last_rows(k, b_start, is_remote=split.input == "remote"))
            layer += self._meeting(split.way) if meets else []

        def token() -> None:
            for work in layer * layers:
                work()

        if split.way != "graph" or b is None:
            return token

        def joined() -> None:
            """B's stream enters the graph through an event, and A's waits for it at the end."""
            fork, join = ([_on(x, x.signal), _on(y, y.follow, x)] for x, y in ((a, b), (b, a)))
            for work in (*fork, token, *join):
                work()

        with a.turn():
            graph: Owned = a.record(joined)
        return _on(a, a.replay, graph)

    def _rows(self, gpu: Gpu, number: int, first: int, end: int, vector: GpuArray) -> Work:
        product, tile = self.chain.products[number], TILES[0]
        header = tuple(packing_of(product, self.chain.bits).header)
        uses = Use(Space.GLOBAL), *[Use(Space.CONSTANT)] * 2, Use(Space.CONSTANT, header=header)
        output, weights = (x[number].address for x in (self._outputs, self._weights))
        nest = Nest(
            [end - first, product.columns, 1],
            [output + first * F32.size, vector.address, first * product.columns, weights],
            [[1, 0, 0], [0, 1, 0], [product.columns, 1, 0], [0, 0, 0]],
        )
        task = Task(
            product_routine((Member(KERNEL, uses),), tile), tile.count(1, end - first), nest.words
        )
        ((entry, words),) = Table.of([grid_of([task])]).launches({Own.STOP: 0})
        _on(gpu, gpu.load, [entry.text])()
        return _on(gpu, gpu.launch, entry.text, entry.blocks, entry.shared, words)

    def _last_rows(self, number: int, first: int, *, is_remote: bool) -> Work:
        if self.b:
            vector = (self._inputs if is_remote else self._copies)[number]
            return self._rows(self.b, number, first, self.chain.products[number].rows, vector)
        multiply, link = self._on_threads(number, first), self.chain.links[number]
        start = self._outputs[number].address + first * F32.size

        def work() -> None:
            _on(self.a, self.a.upload, start, multiply(link.copy))()

        return work

    def _bound(self, number: int, first: int) -> Callable[[Array], Array]:
        """Each row has its own scale, so the last rows alone have the same integers."""
        product = self.chain.products[number]
        checked = loads(ON_THREADS.format(rows=product.rows - first, columns=product.columns), {})
        realization = Realization(F32, quant={"w": Quant(self.chain.bits, over=1)})
        options = Options("native", realization=realization)
        executable = Pipeline(checked.core, checked.entry("Rows.apply"), options).executable()
        weights = executable.prepare(0, {"w": operands(product, number)[0][first:]})
        executable([weights, self.chain.links[number].input], {})
        return lambda vector: executable([weights, vector], {})

    def _staging(self, number: int) -> Work:
        source = self._inputs[number]
        if self.b:
            copy = self._copies[number].address
            return _on(self.b, self.b.copy, copy, source.address, source.nbytes)
        return lambda: np.copyto(self.chain.links[number].copy, source.fetch())

    def _copying(self, number: int) -> Work:
        source, own = self._weights[number], self.chain.links[number].weights
        if self.b:
            return _on(self.b, self.b.copy, self._copied.address, source.address, source.nbytes)
        return partial(np.copyto, np.empty_like(own), own)


def _on(gpu: Gpu, method: Callable[..., object], *args: object) -> Work:
    def work() -> None:
        with gpu.turn():
            method(*args)

    return work
