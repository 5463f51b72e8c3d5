"""A trace as HTML: the source line, then what each stage made of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from presk.api.display import as_mathml, code
from presk.api.documents import STAGES, Element, Trace, trace_table
from workbench.documents import FAINT, folded, inline, listing, remark

UNFOLDED = 3
LISTED = 60
SOURCE_LINES = 6


def trace_html(trace: Trace, sources: Mapping[str, str]) -> str:
    stages: dict[str, list[str]] = {}
    plain = ("", code(trace.selected[0].group))
    for stage, where, label, said in trace_table(trace).rows:
        place = f' <span style="{FAINT}">in {inline(where)}</span>' * (where not in plain)
        known = f'<div style="{FAINT}">{inline(said)}</div>' * bool(said)
        stages.setdefault(stage, []).append(f"<div>{inline(label)}{place}{known}</div>")

    spans = trace.stage("source")
    files = dict.fromkeys(span.facts["file"] for span in spans)
    stages[STAGES["source"][0]] = [_marked(name, sources[name], spans) for name in files]
    if spans and all(span.ends for span in spans):
        stages[STAGES["source"][0]].append(remark(str(spans[0].ends)))
    stages[STAGES["elab"][0]] = [
        _formula(each.facts["tex"]) if "tex" in each.facts else escape(each.label)
        for each in trace.stage("elab")[:LISTED]
    ]
    rules = (tuple(each.facts.get("derivative_tex", ())) for each in trace.stage("core"))
    stages["Derivative"] = [_formula(*rule) for rule in dict.fromkeys(rules) if rule]
    stages["Loops"] = [
        folded(f"`{each.key}`", listing(each.facts["text"], ".report.provenance"))
        for each in trace.stage("kernel")[:LISTED]
        if "text" in each.facts
    ]
    titles = [title for title, _ in STAGES.values()]
    stages["Figures"] = [_figures(trace)] * bool(trace.figures.tiles)
    order = [titles[0], "Figures", titles[1], "Derivative", *titles[2:], "Loops"]
    shown = (f"<b>{title}</b>{_some(stages[title])}" for title in order if stages.get(title))
    return "".join(f'<div class="presk-stage">{each}</div>' for each in shown)


def _figures(trace: Trace) -> str:
    tiles = (
        f'<div><div style="{FAINT}">{escape(tile.name)}</div><b>{escape(tile.value)}</b> '
        f'<span style="{FAINT}">{escape(tile.detail)}</span></div>'
        for tile in trace.figures.tiles
    )
    scope = f'<div style="{FAINT}">{escape(trace.figures.scope)}</div>'
    return f'<div style="display:flex;flex-wrap:wrap;gap:2px 24px">{"".join(tiles)}</div>{scope}'


def _some(items: Sequence[str]) -> str:
    if len(items) <= UNFOLDED + 1:
        return "".join(items)
    cut = remark("The rest is in `.trace(…)`.") * (len(items) > LISTED)
    rest = folded(f"{len(items) - UNFOLDED:,} more", "".join(items[UNFOLDED:LISTED]) + cut)
    return "".join(items[:UNFOLDED]) + rest


def _formula(*equations: str) -> str:
    return f'<div class="presk-formula">{"".join(map(as_mathml, equations))}</div>'


def _marked(name: str, text: str, spans: Iterable[Element]) -> str:
    """The lines of one file that hold these spans, with the spans marked."""
    own = [span.facts for span in spans if span.facts["file"] == name]
    numbers = sorted({n for x in own for n in range(x["lines"][0], x["lines"][1] + 1)})
    lines, shown = text.split("\n"), []
    for number in numbers[:SOURCE_LINES]:
        line, start = lines[number - 1], sum(len(each) + 1 for each in lines[: number - 1])
        ranges = [[at - start for at in x["span"]] for x in own]
        ranges = [[a, b] for a, b in ranges if a < len(line) and b > 0]
        indent = len(line) - len(line.lstrip())
        first = max(indent, min((a for a, _ in ranges), default=0))
        end = max([first, *(b for _, b in ranges)])
        before, inside, after = map(escape, (line[indent:first], line[first:end], line[end:]))
        shown.append(f"{before}<mark>{inside}</mark>{after}")
    shown += ["…"] * (len(numbers) > SOURCE_LINES)
    place = f'<div style="{FAINT}">{escape(name)}, line {numbers[0]}</div>'
    return '<div><pre class="presk-line">' + "\n".join(shown) + f"</pre>{place}</div>"
