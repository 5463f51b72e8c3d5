"""Realizations that give some rows a wider type, and how much of the call each of them changes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from presk.analysis.precision.blame.naming import Names, origin
from presk.analysis.precision.blame.report import Row
from presk.analysis.precision.case import Case
from presk.core.ir import site_name
from presk.lowering.realize.parameters import holds_parameters, leaf_formats
from presk.lowering.realize.paths import Path, spelled
from presk.lowering.realize.products import Products
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import Typing
from presk.types import leaves
from presk.types.formats import Format

# A site rounds what it reads, so a wider value needs wider readers, up to where the loss shows.
DEPTHS = (1, 2, 4, 8, 16)

# A part of the call, as the realization that gives it a type.
Scope = Callable[[Format], Realization]


class Widening:
    """`base` is the realization as the user wrote it, under which `rows` were measured.

    A realization for a gradient names no site of its own, so that the function can have it too.
    """

    def __init__(
        self, case: Case, base: Realization, rows: Sequence[Row], *, is_gradient: bool
    ) -> None:
        self.case, self.base, self.rows, self.is_gradient = case, base, rows, is_gradient
        self._readers: dict[int, list[int]] = defaultdict(list)
        for k, row in enumerate(rows):
            for operand in row.operands:
                self._readers[operand].append(k)
        self._names = Names(case.pipeline.final, (row.frame.path for row in rows))
        self._typing = Typing(case.pipeline.final, base)
        self._types = self._typed(base)

    def after(self, numbers: Iterable[int], depth: int) -> list[int]:
        """These rows, and all that read them through at most so many operations."""
        reached = dict.fromkeys(numbers)
        last = list(reached)
        for _ in range(depth):
            last = list({j: None for k in last for j in self._readers[k] if j not in reached})
            reached |= dict.fromkeys(last)
        return sorted(reached)

    def scopes(self, numbers: Sequence[int]) -> Iterator[Scope]:
        """Parts that hold these rows: a few sites, their calls, the calls around, and all."""
        for depth in DEPTHS:
            near = self.after(numbers, depth)
            yield partial(self.by_sites, near)
            yield partial(self.by_paths, near)
            if any(self._is_data(self.rows[k]) for k in numbers):
                yield partial(self._all_but_others, near)
        near = self.after(numbers, 1)
        for length in range(max(len(self.rows[k].frame.path) for k in near), 0, -1):
            yield partial(self.by_paths, near, length=length)
        yield lambda wide: replace(self.base, products=_wider(self.base.products, wide))
        yield lambda wide: replace(self.base, default=_holding(self.base.default, wide))
        yield self.everything

    def reach(self, realization: Realization) -> float:
        """Of the elements that are stored, or rounded for a product, the share that is retyped."""
        changed = zip(self.rows, self._types, self._typed(realization), strict=True)
        total = sum(row.elements for row in self.rows) or 1
        return sum(row.elements for row, old, new in changed if old != new) / total

    def everything(self, wide: Format) -> Realization:
        def kept(formats: Mapping[str, Format]) -> dict[str, Format]:
            return {key: format for key, format in formats.items() if wide.widens_to(format)}

        base = self.base
        return Realization(
            _holding(base.default, wide),
            functions=kept(base.functions),
            storage=kept(base.storage),
            order=base.order,
            params=kept(base.params),
            paths=kept(base.paths),
        )

    def by_sites(self, numbers: Sequence[int], wide: Format) -> Realization:
        core, sites = self.case.pipeline.final, {}
        for row in self._narrower(numbers, wide):
            fn, number = row.frame.function, self._typing.nests(row.frame)[row.var.id].root
            if self.is_gradient and row.backward:
                continue
            if self.is_gradient:
                fn, number = origin(core, fn, replace(row.var, id=number))
            names = [let.var.name for let in fn.body]
            name = next((let.var.name for let in fn.body if let.var.id == number), None)
            is_named = name and names.count(name) == 1 and all(x.name != name for x in fn.params)
            is_named = is_named and site_name(fn.name, number) not in self.base.storage
            sites[f"{fn.name}/{name}" if is_named else site_name(fn.name, number)] = wide
        return replace(self._weights(numbers, wide), storage={**self.base.storage, **sites})

    def by_paths(
        self, numbers: Sequence[int], wide: Format, length: int | None = None
    ) -> Realization:
        """With `length`, the calls that many steps below the entry."""

        def patterns(rows: Iterable[Row]) -> dict[str, Row]:
            calls = {row.frame.path[:length]: row for row in rows}
            return {self._pattern(path): calls[path] for path in _outermost(calls)}

        typed = dict.fromkeys(patterns(self._narrower(numbers, wide)), wide)
        rounding = (x for k in numbers if (x := self.rows[k]).is_product and self._products(x))
        products = {
            pattern: wider
            for pattern, row in patterns(rounding).items()
            if (wider := _wider(self._products(row), wide))
        }
        if length is None:
            products = self._products_inside([self.rows[k] for k in numbers]) | products
        return replace(
            self._weights(numbers, wide),
            paths={**self.base.paths, **typed},
            product_paths={**self.base.product_paths, **products},
        )

    def _products_inside(self, rows: Sequence[Row]) -> dict[str, Products]:
        """Entries that leave alone the calls inside those whose own products these rows are."""
        near = {row.frame.path for row in rows if row.is_product}
        around = {path[:length] for path in near for length in range(len(path) + 1)}
        inside = {
            path[: k + 1]
            for path in (row.frame.path for row in self.rows if row.is_product)
            for k in range(1, len(path))
            if path[:k] in near and path[: k + 1] not in around
        }
        kept = {self._pattern(path): self._typing.products(path) for path in sorted(inside)}
        if self.base.product_paths or any(path[-1].endswith("]") for path in around if path):
            return {pattern: how for pattern, how in kept.items() if how}
        return {re.sub(r"\[\d+\]$", "", pattern): how for pattern, how in kept.items() if how}

    def _all_but_others(self, numbers: Sequence[int], wide: Format) -> Realization:
        """Only `default` types an argument, so all that stays narrow has to be named."""
        base, entry = self.base, self.case.pipeline.entry
        near = {self.rows[k].frame.path for k in numbers}
        around = {path[:length] for path in near for length in range(len(path) + 1)}
        others = (row.frame.path for row in self.rows)
        calls = {x[: k + 1] for x in others for k in range(len(x)) if x[:k] in around} - around
        patterns = {self._pattern(path): base.default for path in sorted(calls)}
        stored = leaf_formats(self.case.spelled(base), entry)[0]
        weights = {
            leaf.path: base.default
            for leaf, how in zip(leaves(entry.parameters[0].type), stored, strict=True)
            if how is base.default and holds_parameters(entry.parameters[0].type)
        }
        narrow = replace(base, paths={**patterns, **base.paths}, params={**weights, **base.params})
        params = {**narrow.params, **self._weights(numbers, wide).params}
        return replace(narrow, default=_holding(base.default, wide), params=params)

    def _weights(self, numbers: Sequence[int], wide: Format) -> Realization:
        wide = Format.F32 if wide is Format.F64 else wide
        rows = (x for k in numbers if not (x := self.rows[k]).op and not self._is_data(x))
        named = {x.leaf: wide for x in rows if x.format != x.dtype or not x.dtype.holds(wide)}
        quant = {path: how for path, how in self.base.quant.items() if path not in named}
        return replace(self.base, params={**self.base.params, **named}, quant=quant)

    def _narrower(self, numbers: Sequence[int], wide: Format) -> Iterator[Row]:
        for row in (self.rows[k] for k in numbers):
            if row.op and not self._typing.nests(row.frame)[row.var.id].format.holds(wide):
                yield row

    def _is_data(self, row: Row) -> bool:
        first = row.frame.function.params[:1]
        return not row.op and not (row.var in first and holds_parameters(row.var.type))

    def _products(self, row: Row) -> Products | None:
        return self._typing.products(row.frame.path)

    def _pattern(self, path: Path) -> str:
        return self._names.path(path) or spelled(path)

    def _typed(self, realization: Realization) -> list[object]:
        """All that decides each row's rounding."""
        realization, entry = self.case.spelled(realization), self.case.pipeline.entry
        typing = Typing(self.case.pipeline.final, realization)
        params = self.case.pipeline.final[entry.function].params
        formats = zip(params, entry.parameters, leaf_formats(realization, entry), strict=True)
        stored = {
            (var, leaf.path): how
            for var, parameter, each in formats
            for leaf, how in zip(leaves(parameter.type), each, strict=True)
        }
        return [
            (
                typing.nests(row.frame)[row.var.id].format,
                row.is_product and typing.products(row.frame.path),
            )
            if row.op
            else stored[row.var, row.leaf]
            for row in self.rows
        ]


def _outermost(paths: Collection[Path]) -> list[Path]:
    """The entry itself has no pattern."""
    return [x for x in paths if x and not any(x[:k] in paths for k in range(1, len(x)))]


def _holding(format: Format, wide: Format) -> Format:
    return format if format.holds(wide) else wide


def _wider(products: Products | None, wide: Format) -> Products | None:
    """A tensor core takes `bf16`, and nothing wider than `tf32`."""
    if products is None:
        return None
    return Products(wide, wide, unit=products.unit if wide is Format.BF16 else "fma")
