"""The phases of the check in order, and the checked program that they give."""

from __future__ import annotations

import operator
import os
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from presk.core.entry import Bound, Entry
from presk.core.ir import Core, Fold, Grad
from presk.core.ops import Regularity
from presk.diag import Diagnostic, PreskError, Source, Span
from presk.diag.collector import rare_collections
from presk.diag.limits import deep_stack
from presk.language.front import typed
from presk.language.front.blocks import Optimizer, Serving, Training
from presk.language.front.blocks.algorithms import Functions
from presk.language.front.blocks.schema import Fields, read_blocks
from presk.language.front.effects import random_functions
from presk.language.front.elaborate import elaborate
from presk.language.front.entries import Entries
from presk.language.front.graphs import in_order
from presk.language.front.infer import infer_program
from presk.language.front.layout import Layouts
from presk.language.front.loading import Reader, folder_of, load_files, read_source, text_source
from presk.language.front.lower import lower_program
from presk.language.front.program import Program, Signature
from presk.language.front.regularity import regularity
from presk.language.front.report import CheckFailed, Report
from presk.types import TreeType, Type


class LetType(NamedTuple):
    span: Span
    name: str
    type: Type


@dataclass(frozen=True, eq=False, repr=False)
class Checked:
    """A program without errors. `core` is as written: in training mode, with its `grad`s.

    `regularity` and `random` go by the functions' names in `core`.
    """

    core: Core
    warnings: tuple[Diagnostic, ...]
    program: Program
    functions: Mapping[Signature, typed.Function]
    regularity: Mapping[str, tuple[Regularity, ...]]
    random: frozenset[str]
    optimizer: Optimizer | None
    training: Training | None
    serving: Serving | None
    _entries: Entries = field(kw_only=True)
    # The constants that the caller replaced.
    consts: Mapping[str, float] = field(kw_only=True, default_factory=dict)

    @property
    def source(self) -> Source:
        return self.program.main.source

    @property
    def base(self) -> Path:
        """The folder that the program's paths start from."""
        return self.program.main.folder

    @property
    def entries(self) -> tuple[str, ...]:
        return self._entries.names

    @property
    def bounds(self) -> tuple[Bound, ...]:
        """Those of all loaded files. An entry holds the ones that speak of its own dimensions."""
        return self._entries.bounds

    @property
    def for_optimizers(self) -> Functions:
        return Functions(self._entries, self.core)

    def entry(self, text: str) -> Entry:
        """`f`, `M.f`, `M{8, 4}.f` or `M.init`. Omitted type parameters stay dimensions."""
        with deep_stack():
            return self._entries.entry(text)

    def tree(self, module_text: str) -> TreeType:
        """The tree of `M`, `alias.M` or `M{8, 4}`, over dimensions with plain names."""
        with deep_stack():
            return self._entries.tree(module_text)

    def let_types(self) -> list[LetType]:
        """Every name that a `let` binds, in all loaded files."""
        layouts = self._entries.layouts
        with deep_stack():
            return [
                LetType(local.span, local.name, layouts.type(function.type_of(local), local.span))
                for function in self.functions.values()
                for local in function.lets
            ]


def load(
    path: str | os.PathLike[str],
    consts: Mapping[str, float] | None = None,
    *,
    unroll_stack: bool = False,
    match_data: bool = True,
) -> Checked:
    """Check a file. Without `match_data`, a training run's data file is not looked at."""
    source = read_source(path)
    return _check(source, folder_of(Path(path)), consts or {}, {}, unroll_stack, match_data)


def loads(
    text: str,
    consts: Mapping[str, float] | None = None,
    base: str | os.PathLike[str] = ".",
    *,
    name: str = "<text>",
    virtual: Mapping[str, str] | None = None,
    unroll_stack: bool = False,
    match_data: bool = True,
) -> Checked:
    """Check a text. `virtual` gives the texts of imports that are not files."""
    source = text_source(text, name)
    return _check(source, Path(base), consts or {}, virtual or {}, unroll_stack, match_data)


def _check(
    source: Source,
    folder: Path,
    consts: Mapping[str, float],
    virtual: Mapping[str, str],
    unroll_stack: bool,
    match_data: bool,
) -> Checked:
    replaced, report = constant_values(consts), Report()
    try:
        with deep_stack(), rare_collections():
            files = load_files(source, folder, virtual, report, Reader())
            report.end_phase()
            program = elaborate(files, replaced, report)
            report.end_phase()
            functions = infer_program(program, report)
            return check_typed(program, functions, report, replaced, unroll_stack, match_data)
    except CheckFailed:
        raise PreskError.of(report.found) from None


def check_typed(
    program: Program,
    functions: Mapping[Signature, typed.Function],
    report: Report,
    consts: Mapping[str, float],
    unroll_stack: bool = False,
    match_data: bool = True,
) -> Checked:
    """All that follows the typing of the bodies. An error ends it with `CheckFailed`."""
    calls = {signature: function.calls for signature, function in functions.items()}
    order = in_order(calls, "calls", "calls", report, {})
    callees_first = [functions[callee] for callee in order]
    blocks = read_blocks(program, report)
    report.end_phase()

    layouts = Layouts()
    core, pushed = lower_program(program, functions, layouts, report, unroll_stack=unroll_stack)
    report.end_phase()
    entries = Entries(program, functions, layouts)
    settings = _settings(blocks, Functions(entries, core), report, match_data)
    report.end_phase()

    classes = regularity(core, pushed, report)
    random = {function.name for function in random_functions(callees_first, report)}
    random |= {module.init_name for module in program.modules()}
    report.end_phase()

    with report.recovering():
        _try_transformations(core)
    report.end_phase()
    return Checked(
        core, report.found, program, functions, classes, frozenset(random), *settings,
        _entries=entries, consts=consts,
    )  # fmt: skip


def _try_transformations(core: Core) -> None:
    """Only expanding them finds a `grad` or a `map` that cannot be expanded."""
    if core.reaching(lambda op: isinstance(op, Grad) or (isinstance(op, Fold) and op.is_map)):
        from presk.core.passes.differentiate import differentiate

        differentiate(core)


def _settings(
    blocks: list[Fields], functions: Functions, report: Report, match_data: bool
) -> tuple[Optimizer | None, Training | None, Serving | None]:
    if not blocks:
        return None, None, None
    # Most programs have no block, and need not wait for the readers of data files to load.
    from presk.language.front.blocks.resolve import resolve_blocks

    return resolve_blocks(blocks, functions, report, match_data=match_data)


def constant_values(consts: Mapping[str, float]) -> dict[str, float]:
    values: dict[str, float] = {}
    for name, value in consts.items():
        try:
            values[unicodedata.normalize("NFC", name)] = (
                value if isinstance(value, float) else operator.index(value)
            )
        except TypeError:
            message = f"the constant {name!r} needs a number, not {value!r}"
            raise PreskError(None, message) from None
    return values
