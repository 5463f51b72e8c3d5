"""Section 6: magnitudes, sensitivities, types with their reasons, and bounds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from presk.analysis.explain.accuracy import Accuracy
from presk.analysis.explain.compilation import Compilation
from presk.analysis.explain.document.blocks import Block, Note, Prose, Section, table
from presk.analysis.explain.document.writer import INLINE_ROWS, Writer
from presk.analysis.explain.figures import brief
from presk.analysis.explain.provenance.table import Element
from presk.analysis.explain.request import ENVELOPE, REALIZATION
from presk.analysis.precision.check import Verdict
from presk.analysis.precision.envelope import Envelope
from presk.analysis.precision.sensitivity import listing
from presk.language.notation.delimited import tabbed
from presk.language.notation.markdown import code

SITES_SHOWN = 20


def precision(w: Writer) -> Section:
    accuracy = w.compilation.accuracy
    titles = {
        "6.1": ("The envelope", "The largest magnitude at each site in one reference run."),
        "6.2": ("Sensitivities", "How strongly the result depends on each site."),
        "6.3": ("Types and reasons", "The type of each stored value and parameter."),
        "6.4": ("Bounds and the gap", "What each rule promises, beside what a run measures."),
    }
    parts = []
    for number, write in zip(titles, (_envelope, _sensitivities, None, _bounds), strict=True):
        if write is None:
            blocks = list(_types(w))
        else:
            blocks = [Note(accuracy)] if isinstance(accuracy, str) else list(write(w, accuracy))
        parts.append(w.section(number, *titles[number], *blocks))
    caveat = None
    if w.compilation.pipeline.options.opt and w.compilation.studied:
        caveat = Note("These figures are of the program before rewriting, which may change bits.")
    return w.section(6, "Precision", "Where the result rounds, and by how much.", caveat, *parts)


def _envelope(w: Writer, accuracy: Accuracy) -> Iterator[Block | None]:
    figures = accuracy.figures
    if isinstance(figures, Envelope):
        command = w.command("calibrate", "--out", ENVELOPE)
        yield w.printed("calibrate.txt", command, figures, out=ENVELOPE) if command else None
    largest = sorted(figures.sites, key=lambda site: (-figures.sites[site], site))[:SITES_SHOWN]
    rows = (
        (
            code(site),
            figures.ops.get(site, ""),
            brief(figures.sites[site]),
            _condition(accuracy, site),
        )
        for site in largest
    )
    yield table(("Site", "Primitive", "Magnitude", "Condition"), rows, "<<>>")


def _condition(accuracy: Accuracy, site: str) -> str:
    return "" if (number := accuracy.figures.condition(site)) is None else brief(number)


def _sensitivities(w: Writer, accuracy: Accuracy) -> Iterator[Block | None]:
    text = listing(accuracy.sensitivities, accuracy.case.pipeline, SITES_SHOWN)
    yield w.show("sensitivity.txt", "The sensitivities", text, w.command("dump", "sensitivity"))


def _types(w: Writer) -> Iterator[Block | None]:
    accuracy = w.compilation.studied
    yield Prose(
        "A decision is a stored value or a parameter. A site that follows is rounded in another, "
        "and a carried one is another site's value."
    )
    if accuracy and (solution := accuracy.solution):
        command = w.command("solve", "--out", REALIZATION)
        yield w.printed("solve.txt", command, solution, out=REALIZATION)
        yield Prose(
            f"The terms sum to the solver's estimate, {brief(sum(accuracy.terms.values()))}, "
            f"against a budget of {brief(solution.budget)}."
        )
        sites = w.compilation.provenance.elements
        if inputs := [x for x in accuracy.terms if f"precision:{x}" not in sites and "/%" in x]:
            rows = [(code(site), brief(accuracy.terms[site])) for site in inputs]
            yield table(("Argument, rounded by its readers", "Term"), rows, "<>")
    head = ("Site", "Name", "Kind", "Type", "Term", "Why")
    every = [_row(w, element) for _, element in by_error(w.compilation)]
    shown = [(code(site), code(name), *rest) for site, name, *rest in every[:INLINE_ROWS]]
    yield table(head, shown, "<<<<>")
    yield w.attach("types.tsv", f"All {len(every):,} sites", tabbed(head, every))


def by_error(compilation: Compilation) -> list[tuple[float, Element]]:
    """Each site with its term, or without a solve its bound. A decision leads its followers."""
    accuracy = compilation.studied
    name = "term" if accuracy and accuracy.solution else "bound"
    return sorted(
        ((x.facts.get(name, 0.0), x) for x in compilation.provenance.stage("precision")),
        key=lambda x: (x[0], x[1].facts["kind"] == "decision", not x[1].facts.get("minor")),
        reverse=True,
    )


def _row(w: Writer, element: Element) -> tuple[str, ...]:
    facts, binding = element.facts, w.compilation.provenance.elements.get(f"ad:{element.key}")
    name = binding.facts.get("name", "") if binding else element.label.partition(" :")[0]
    term = brief(facts["term"]) if "term" in facts else ""
    return element.key, name, facts["kind"], facts.get("type", ""), term, facts["why"]


def _kind(verdict: Verdict) -> str:
    level = verdict.confidence
    return f"bound, with {100 * level:g} % confidence" if level else verdict.kind


def _bounds(w: Writer, accuracy: Accuracy) -> Iterator[Block | None]:
    rows = [
        (
            code(verdict.model),
            "refuted" if verdict in accuracy.forward.refuted else _kind(verdict),
            f"none: {verdict.reason}" if verdict.value is None else brief(verdict.value),
            f"{brief(verdict.value / accuracy.gap)}×" if verdict.value and accuracy.gap else "",
        )
        for verdict in accuracy.verdicts
    ]
    measured = (f"the run against {w.request.truth}", "measurement", brief(accuracy.gap), "")
    yield table(("Rule", "Kind", "Error of the result", "Over the gap"), [*rows, measured], "<<>>")
    first = accuracy.adjoint.verdicts[0]
    for name, analysis, extra in (
        ("bounds.txt", accuracy.forward, ("all", "--measure")),
        ("adjoint.txt", replace(accuracy.adjoint, verdicts=(first,)), (first.model,)),
    ):
        command = w.command("check --precision", "--model", *extra)
        yield w.printed(name, command, analysis, envelope=accuracy.figures)
