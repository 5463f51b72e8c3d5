"""Sections 1 to 5: the program, from its text to its rewritten derivatives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from presk.analysis.explain.document.blocks import Block, Code, Note, Prose, Section, table
from presk.analysis.explain.document.writer import Writer
from presk.core.ir import Core
from presk.core.printer import show_function, show_functions
from presk.core.work import elements
from presk.diag.render import as_text
from presk.diag.text import printable
from presk.language.front.elaborate import declared
from presk.language.front.library import used_text
from presk.language.front.listing import dump_elab, summary
from presk.language.notation.documents import as_unicode
from presk.language.notation.listing import source_listing
from presk.language.notation.markdown import code
from presk.language.syntax import tree
from presk.lowering.realize.parameters import holds_parameters
from presk.running.pipeline import in_mode
from presk.types import Binding, leaves


def source(w: Writer) -> Section:
    checked = w.request.call.checked
    blocks: list[Block] = []
    for file in checked.program.files:
        lines = used_text(file).removesuffix("\n").split("\n")
        numbered = (
            f"{number:>{len(str(len(lines)))}}  {shown_line(line)}".rstrip()
            for number, line in enumerate(lines, 1)
            if not file.is_library or "".join(lines[max(number - 2, 0) : number]).strip()
        )
        blocks += [Prose(code(file.source.name)), Code("\n".join(numbered) + "\n")]
    warnings = (*checked.warnings, *w.compilation.pipeline.warnings)
    blocks.append(
        Code("\n".join(map(as_text, warnings))) if warnings else Prose("It has no warning.")
    )
    w.command("check")
    return w.section(1, "The source", "Each file that the program loads.", *blocks)


def shown_line(line: str) -> str:
    return printable(line.removesuffix("\r").expandtabs(4))


def elaboration(w: Writer) -> Section:
    checked = w.request.call.checked
    return w.section(
        2,
        "Elaboration",
        "The program as equations, what its declarations mean, and the type of each body.",
        _equations(w),
        w.show("elab.txt", "The declarations", dump_elab(checked), w.command("dump", "elab")),
        w.show("summary.txt", "The types", summary(checked), w.command("check", "--summary")),
        *_assertions(w),
        *_parameters(w),
    )


def _equations(w: Writer) -> Block:
    listed, dump = (
        source_listing(w.request.call.checked),
        w.command("dump", "elab", "--format", "unicode"),
    )
    formulas = {printable(x.text): x.tex for section in listed for x in section.equations}
    return Code(as_unicode(listed), "text", dump.line if dump else None, tuple(formulas.items()))


def _assertions(w: Writer) -> Iterator[Block]:
    rows = []
    for file in w.request.call.checked.program.files:
        bounds = {x: f"{x} ≤ {file.bounds[x][0]}" if x in file.bounds else x for x in file.dims}
        for claim in (assertion.claim for assertion in declared(file, tree.Assertion)):
            names = set(_names(claim))
            free = [code(bound) for x, bound in bounds.items() if x in names]
            how = f"proved for every {', '.join(free)}" if free else "by arithmetic"
            if values := [code(f"{x} = {n}") for x, n in file.constants.items() if x in names]:
                how += f" with {', '.join(values)}"
            rows.append((code(" ".join(claim.span.text.split())), code(claim.span), how))
    if rows:
        yield table(("Static assertion", "Where", "It holds"), rows)


def _names(node: object) -> Iterator[str]:
    if isinstance(node, tree.Name):
        yield node.text
    elif isinstance(node, tuple | list):
        yield from (name for item in node for name in _names(item))
    elif isinstance(node, tree.Node):
        fields = (getattr(node, field) for field in node.__dataclass_fields__)
        yield from _names(list(fields))


def _parameters(w: Writer) -> Iterator[Block]:
    parameters = w.compilation.pipeline.entry.parameters
    if not parameters or not holds_parameters(parameters[0].type):
        return
    weights = leaves(Binding.numbers(w.request.call.dims).type(parameters[0].type))
    rows = [(code(x.path), code(x.type), f"{elements(x.type):,}") for x in weights]
    total = ("all", "", f"{sum(elements(x.type) for x in weights):,}")
    yield table(("Parameter", "Type", "Elements"), [*rows, total], "<<>")


def _listing(w: Writer, name: str, stage: str, core: Core) -> Block | None:
    own = show_functions(core.functions.values())
    return w.listing(name, "Every function", w.command("dump", stage), own)


def lowered(w: Writer) -> Section:
    pipeline = w.compilation.pipeline
    core = in_mode(pipeline.core, pipeline.options)
    reached = show_functions(core.reachable([pipeline.entry.function]))
    return w.section(
        3,
        "PSK-Core",
        "The functions that the entry reaches, with one binding for each operation. A binding is "
        "a site, named `function/%number`.",
        Code(reached),
        _listing(w, "core.txt", "core", core),
    )


def differentiation(w: Writer) -> Section:
    pipeline, names = w.compilation.pipeline, w.compilation.generated
    title, purpose = "Differentiation", "The functions that stand in for each `grad`."
    if not names:
        return w.section(4, title, purpose, Note("The entry reaches no `grad`."))
    functions = [pipeline.differentiated[name] for name in names]
    rows = []
    for fn in functions:
        counts = Counter(let.derivation.how if let.derivation else "" for let in fn.body)
        rows.append((code(fn.name), code(fn.source), counts["copy"], counts["adjoint"]))
    policy = {
        "store": "A `.fwd` keeps the values that its `.bwd` reads.",
        "recompute": "A `.vjp` computes the forward values again before it sweeps back.",
    }
    return w.section(
        4,
        title,
        purpose,
        Prose(policy[pipeline.options.remat]),
        _rules(w),
        table(("Function", "Made from", "Copied bindings", "Adjoint bindings"), rows, "<<>>"),
        w.show("derivatives.txt", "These functions", show_functions(functions)),
        _listing(w, "core-after-ad.txt", "core-after-ad", pipeline.differentiated),
    )


def _rules(w: Writer) -> Block | None:
    """Each primitive's rule, as its first use in a derivative has it."""
    provenance, rules = w.compilation.provenance, dict[str, Mapping[str, Any]]()
    used = {x.facts["rule"] for x in provenance.stage("ad") if x.facts.get("role") == "adjoint"}
    for facts in (x.facts for x in provenance.stage("core") if x.facts.get("rule") in used):
        rules.setdefault(facts["rule"], facts)
    texts = [[*map(code, x["derivative"])] for x in rules.values()]
    rows = [(operation, ";  ".join(parts)) for operation, *parts in texts]
    pairs = (zip(x["derivative"], x["derivative_tex"], strict=True) for x in rules.values())
    shown = table(("Operation", "What it adds to its operands' cotangents"), rows)
    return replace(shown, formulas=tuple(chain.from_iterable(pairs))) if rows else None


def rewriting(w: Writer) -> Section:
    pipeline = w.compilation.pipeline
    title = "The e-graph optimizer"
    purpose = "Each function as the cheapest equal one that the rules find."
    if not pipeline.options.opt:
        return w.section(5, title, purpose, Note("It did not run, since `--opt` was not given."))
    core, report = pipeline.rewritten
    changed = [row.name for row in report.functions if row.cost_after < row.cost_before]
    pairs = (
        f"-- before\n{show_function(pipeline.differentiated[name])}\n"
        f"-- after\n{show_function(core[name])}\n"
        for name in changed
    )
    both = "\n".join(pairs)
    return w.section(
        5,
        title,
        purpose,
        Code(report.text()),
        w.show("rewritten.txt", "Each cheaper function, before and after", both) if both else None,
        _listing(w, "core-opt.txt", "core-opt", core),
    )
