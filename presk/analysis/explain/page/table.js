// The provenance table, and the trace of a selection.

const elements = new Map();
const stages = new Map(record.stages.map((stage) => [stage.stage, stage]));
for (const { stage, elements: listed } of record.stages) {
  for (const element of listed) {
    const name = `${stage}:${element.key}`;
    elements.set(name, Object.assign(element, { name, stage, parents: [], children: [] }));
    element.order = elements.size;
  }
}
for (const link of record.links) {
  const child = elements.get(link.child);
  for (const parent of link.parents.map((name) => elements.get(name))) {
    child.parents.push(parent);
    parent.children.push(child);
  }
}

const fileOf = (span) => record.sources.findIndex(({ path }) => path === span.facts.file);
const linesOf = ([first, last]) => Array.from({ length: last - first + 1 }, (_, k) => first + k);

/** The spans on each line of each file. */
const spansOnLine = record.sources.map(() => new Map());
for (const span of stages.get("source").elements) {
  const lines = spansOnLine[fileOf(span)];
  for (const line of lines ? linesOf(span.facts.lines) : []) {
    if (!lines.has(line)) lines.set(line, []);
    lines.get(line).push(span);
  }
}

function closure(start, direction) {
  const seen = new Set(start);
  for (const element of seen) for (const next of element[direction]) seen.add(next);
  return seen;
}

/** An equation lies beside the path from a span to its binding, and is part of the trace too. */
function traceOf(selected) {
  const above = [...closure(selected, "parents")];
  const beside = above.flatMap(({ children }) => children).filter(({ stage }) => stage === "elab");
  const lit = new Set([...above, ...beside, ...closure(selected, "children")]);
  const byStage = grouped(
    [...lit].sort((a, b) => a.order - b.order),
    (element) => element.stage,
  );
  return { selected: new Set(selected), lit, of: (stage) => byStage.get(stage) ?? [] };
}

const isMeasured = (stages.get("launch")?.elements ?? []).some((x) => "measured_us" in x.facts);
/** Measured time, or else counted operations. Launches have a cost, and so have calls. */
const costOf = ({ facts }) => (isMeasured ? facts.measured_us : facts.work) ?? 0;
const wholeCost = sum((stages.get("launch")?.elements ?? []).map(costOf));
const shownCost = (cost) => (isMeasured ? duration(cost) : scaled(cost));
