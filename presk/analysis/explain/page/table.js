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

/** By file and line, the spans that a click selects, and the positions of their figures. */
const lines = record.figures.lines.map((listed) => new Map(listed.map((x) => [x.line, x])));
const spansOn = (file, line) => lines[file]?.get(line)?.spans.map((x) => elements.get(x)) ?? [];

// Every figure is the compiler's. The page only looks it up.
const figuresAt = (position) => record.figures.table[position];
const figuresOfNode = (id) => figuresAt(record.figures.nodes[id].figures);
const elementOf = (node) => elements.get(record.figures.nodes[node.id].element);

function closure(start, direction) {
  const seen = new Set(start);
  for (const element of seen) for (const next of element[direction]) seen.add(next);
  return seen;
}

/**
 * An equation lies beside the path from a span to its binding, and is part of the trace too. A
 * function's sites lead to the steps of all its calls, of which a `node` has only its own.
 */
function traceOf(selected, node) {
  const above = [...closure(selected, "parents")];
  const beside = above.flatMap(({ children }) => children).filter(({ stage }) => stage === "elab");
  const lit = new Set([...above, ...beside, ...closure(selected, "children")]);
  if (node !== null) {
    const steps = record.figures.nodes[node].steps.map((name) => elements.get(name));
    for (const x of lit) if (["launch", "kernel", "c"].includes(x.stage)) lit.delete(x);
    for (const x of closure(steps, "children")) lit.add(x);
  }
  const byStage = grouped(
    [...lit].sort((a, b) => a.order - b.order),
    (element) => element.stage,
  );
  return { selected: new Set(selected), lit, of: (stage) => byStage.get(stage) ?? [] };
}

const isMeasured = figuresOfNode(0).seconds !== null;
const COST = isMeasured ? "Time" : "Operations";
const costOf = ({ seconds, work }) => (isMeasured ? seconds : work) ?? 0;
const tileOf = ({ tiles }, name) => tiles.find((tile) => tile.name === name);
