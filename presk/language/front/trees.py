"""Modules inside modules: their cycles, the sizes of their trees, and the `dim`s that they hide."""

from __future__ import annotations

from collections.abc import Sequence

from presk.diag import Code, limits
from presk.language.front import terms
from presk.language.front.annotations import with_hidden
from presk.language.front.graphs import in_order
from presk.language.front.program import Module, Use
from presk.language.front.report import Report, fault
from presk.language.front.terms import ModuleTerm, Term


class Trees:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._depths: dict[Module, int] = {}
        self._extents: dict[Module, tuple[int, int]] = {}

    def complete(self, modules: Sequence[Module]) -> None:
        """Finds the file `dim`s that each tree mentions. Other modules in them are complete."""
        edges = {
            module: [
                (part.module, use.span)
                for use in module.uses.values()
                for part in terms.parts(use.module)
                if isinstance(part, terms.Instance)
            ]
            for module in modules
        }
        for module in in_order(edges, "modules", "includes", self._report, self._depths):
            for name, use in module.uses.items():
                filled = with_hidden(use.module, module.file.dims.get)
                assert isinstance(filled, ModuleTerm)
                module.uses[name] = Use(filled, use.span)
            members: list[Term] = [param.type for param in module.params.values()]
            members += [use.module for use in module.uses.values()]
            own = module.parameters.values()
            module.hidden = tuple(var for var in terms.variables(*members) if var not in own)
            with self._report.recovering():
                self._limit(module, members)

    def _limit(self, module: Module, members: Sequence[Term]) -> None:
        rank, size = self._extent(members)
        span = module.syntax.name.span
        terms.check_rank(rank, span)
        if size > limits.TYPE_PARTS:
            message = f"a tree may have {limits.TYPE_PARTS:,} parts, and this one has {size:,}"
            raise fault(Code.E1010, message, span, "too large", help="repeat a module with `stack`")
        self._extents[module] = rank, size

    def _extent(self, members: Sequence[Term]) -> tuple[int, int]:
        """The greatest rank of a leaf, and the number of leaves and branches."""
        rank, size = 0, 1
        for member in members:
            match member:
                case terms.Tensor(axes=axes):
                    own = len(axes), 1
                case terms.Instance(inner):
                    own = self._extents.get(inner, (0, 1))
                case terms.Stack(_, layer):
                    own = self._extent([layer])
                    own = own[0] + 1, own[1]
                case terms.Composition(parts):
                    own = self._extent(parts)
            rank, size = max(rank, own[0]), size + own[1]
        return rank, size
