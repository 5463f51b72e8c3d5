// The selection through every stage, in the order in which a reader asks.

const FIRST_ITEMS = 3;
const SITES_NAMED = 3;
// A formula shrinks this far to fit the panel. One that is still too wide is text, which wraps.
const LEAST_ZOOM = 0.68;

const effort = ({ facts }) => facts.measured_us ?? facts.work;
const major = (items) => items.filter((entry) => !entry.facts.minor || trace.selected.has(entry));

/** The outermost operation first, and without those that are folded away if any other remains. */
function typedSites() {
  const sites = major(trace.of("precision"));
  const running = sites.filter((site) =>
    [...closure([site], "children")].some((element) => element.stage === "launch"),
  );
  const byFunction = grouped(running.length ? running : sites, (site) => site.group);
  return [...byFunction.values()].flatMap((group) => group.reverse());
}

const picker = (onclick, content) => h("button", { class: "pick", onclick }, content);
/** A site that is too long wraps before its number, and not inside it. */
const breakable = (text) => text.split(/(?=\/)/).map((piece) => [h("wbr"), piece]);
const headline = (content, where) =>
  h("div", { class: "head" }, content, where && h("span", { class: "where" }, breakable(where)));

function link(element, content = element.label) {
  const button = picker(() => select(element), content);
  button.dataset.element = element.name;
  return button;
}

const spanLink = (span, content) =>
  picker(() => selectLine(fileOf(span), span.facts.lines[0]), content);

function item(element, { head = link(element), said = element.summary, more } = {}) {
  const where = !["launch", "kernel", "c"].includes(element.stage) && element.group;
  return h("li", {}, headline(head, where), said && h("p", {}, prose(said)), more);
}

/** The first few items, and a button for the others. With none, `instead` says why. */
function part(title, items, show, instead) {
  if (!items.length && !instead) return null;
  const shown = (...range) => items.slice(...range).map((entry) => show(entry));
  const list = h("ul", {}, shown(0, FIRST_ITEMS));
  function showRest({ target }) {
    filled(list, {}, shown(FIRST_ITEMS));
    list.children[FIRST_ITEMS].querySelector("button")?.focus();
    target.remove();
  }
  const rest = items.length - FIRST_ITEMS;
  return h(
    "section",
    { "data-part": title },
    h("h3", { tabindex: -1 }, title),
    items.length ? list : h("p", { class: "none" }, prose(instead)),
    rest > 0 && h("button", { class: "more", onclick: showRest }, `Show ${rest} more`),
  );
}

const typeset = ({ facts, label }) => formula(facts.tex, label);
const folded = (title, text) =>
  text && h("details", {}, h("summary", {}, title), h("pre", { tabindex: 0 }, text));
const written = (binding) => binding.parents.find((parent) => parent.stage === "source");

function derivative(binding) {
  const { derivative: texts, derivative_tex: formulas } = binding.facts;
  const equations = texts.map((text, k) => formula(formulas[k], text));
  const rule = h("div", { class: "rule" }, equations);
  return item(binding, { head: link(binding, written(binding).label), said: "", more: rule });
}

/** Sites that have one type for one reason. Each is named by the expression that it comes from. */
function typed(sites) {
  function named(site) {
    const [binding] = site.parents;
    const text = !site.facts.parameter && binding.parents.map(written).find(Boolean)?.label;
    const role = binding.facts.role === "adjoint" ? "∂ " : "";
    return link(site, text ? `${role}${text}` : site.label);
  }
  const [first] = sites;
  const names = sites.slice(0, SITES_NAMED).map((site) => headline(named(site), site.key));
  const rest =
    sites.length > SITES_NAMED && h("small", {}, `and ${sites.length - SITES_NAMED} more sites`);
  const type = first.facts.type && h("b", {}, `${first.facts.type}. `);
  return h("li", {}, names, rest, h("p", {}, type, prose(first.summary)));
}

/** Buttons that lead to the parts, most of which lie below the fold. */
function contents(sections) {
  function button(section) {
    function go() {
      section.scrollIntoView({ block: "start" });
      section.firstChild.focus({ preventScroll: true });
    }
    return h("button", { onclick: go }, section.dataset.part);
  }
  return sections.length > 3 && h("nav", { "aria-label": "Parts" }, sections.map(button));
}

/** The memory follows the sliders. All other figures are as the compiler gave them. */
function tilesOf({ tiles, buffers, idle }, counted) {
  if (!counted.isMoved) return tiles;
  const held = sum(buffers.map((k) => counted.held[k]));
  const detail = held ? `${percent(held, counted.peak)} of the peak` : idle;
  const moved = counted.broken ? { value: "–", detail: "" } : { value: scaled(held, "B"), detail };
  return tiles.map((x) => (x.name === "Memory" ? { ...x, ...moved, number: held } : x));
}

/** Nodes of the network, the costliest first, each with its figures. */
function nodePart(title, ids, counted) {
  function row(id) {
    const own = { tiles: tilesOf(figuresOfNode(id), counted) };
    const [cost, memory] = [tileOf(own, COST), tileOf(own, "Memory")];
    const { path, title: name } = nodes[id];
    const button = filled(picker(() => selectNode(id), name), { title: path, "data-node": id });
    const said = [`${cost.value}${isMeasured ? "" : " operations"}`];
    if (memory.number && !counted.broken) said.push(`${memory.value} at the peak`);
    const share = `${percent(cost.number, costOf(figures))} of this`;
    return h("li", {}, headline(button, costOf(figures) > 0 && share), h("p", {}, said.join(", ")));
  }
  const costs = (id) => tileOf(figuresOfNode(id), COST);
  const listed = ids.filter(costs).sort((a, b) => costs(b).number - costs(a).number);
  return part(title, listed, row);
}

function sourceItem(span) {
  const said = `\`${span.facts.file}\`, line ${span.facts.lines[0]}`;
  return item(span, { head: spanLink(span, span.label), said });
}

function tiles(counted) {
  const shown = tilesOf(figures, counted).map(({ name, value, detail, number }) =>
    filled(tile(name, value, detail), { "data-number": number }),
  );
  return [
    shown.length > 0 && h("div", { class: "tiles" }, shown),
    figures.scope && h("p", { class: "none" }, figures.scope),
  ];
}

const movedNote = ({ isMoved }) =>
  isMoved &&
  h("p", { class: "note" }, `Memory is at ${named(state.dims)}, and all else at ${named(OWN_DIMS)}.`);

function heading() {
  const [file, line] = state.line ?? [];
  const clear = h("button", { class: "more", onclick: () => change(NOTHING) }, "Clear");
  const title = (text) => headline([h("h2", { tabindex: -1 }, text), clear]);
  if (!state.element) {
    const text = h("pre", { class: "chosen" }, colouredLine(file, line));
    text.firstChild?.nodeType === Node.TEXT_NODE &&
      (text.firstChild.data = text.firstChild.data.trimStart());
    return [title(`${record.sources[file].path}, line ${line}`), text];
  }
  if (state.node !== null) {
    const { kind, title: name, label, path } = nodes[state.node];
    const where = kind === "param" ? label : path;
    return [title(name), where && h("pre", { class: "chosen" }, where)];
  }
  const { stage, key, label } = elements.get(state.element);
  return [title(`${stages.get(stage).title}: ${key}`), h("pre", { class: "chosen" }, label)];
}

function welcome(counted) {
  const [summary] = record.document.sections[0].blocks;
  const rows = summary.rows.filter(([what]) => !counted.isMoved || what !== "Memory");
  const bar = isMeasured ? "measured time" : "operations";
  const costliest = sourceRows.filter(({ own }) => own && costOf(own));
  costliest.sort((a, b) => costOf(b.own) - costOf(a.own));
  const line = ({ file, line: number, own, node }) => {
    const button = picker(() => selectLine(file, number), node.lastChild.textContent.trim());
    const { value, detail } = tileOf(own, COST);
    return h("li", {}, headline(button, `${value}, ${detail}`));
  };
  return [
    h("h2", { tabindex: -1 }, "Select a line of source, or a node of the network"),
    h(
      "p",
      { class: "none" },
      `Its way through every stage appears here. The bar beside a line is its share of the ${bar}, ` +
        "and the pale part is what it calls.",
    ),
    part("Costliest lines, without their calls", costliest, line),
    h("section", {}, h("h3", {}, "Summary"), movedNote(counted), tableBlock({ ...summary, rows })),
  ];
}

function parts(counted) {
  const bindings = major(trace.of("core"));
  const isOneNode = state.node !== null;
  const boxes = isOneNode ? [] : figures.nodes.filter((id) => id && isBox(nodes[id]));
  const lit = new Set(boxes);
  const isNested = ({ parent }) => parent !== null && (lit.has(parent) || isNested(nodes[parent]));
  const calls = boxes.filter((id) => !isNested(nodes[id]));
  const inside = isOneNode ? nodes[state.node].children : [];
  const adjoints = major(trace.of("ad")).filter((binding) => binding.facts.role === "adjoint");
  const isSwept = (binding) => binding.children.some((child) => child.facts.role === "adjoint");
  const rules = bindings
    .filter((site) => site.facts.derivative && (!record.program.differentiated || isSwept(site)))
    .reverse();
  const launches = [...trace.of("launch")].sort((a, b) => effort(b) - effort(a));
  const isDecided = (site) => site.facts.kind === "decision";
  const sites = typedSites().sort((a, b) => isDecided(b) - isDecided(a));
  const alike = grouped(sites, (site) => `${site.facts.type} ${site.summary}`);
  // The other stages know only the whole tree, and would speak of other parameters.
  if (elements.get(state.element)?.facts.parameter)
    return [tiles(counted), part("Type", [...alike.values()], typed)];
  const rewritten = trace.of("opt").filter((binding) => binding.facts.rule);
  const stopped = [...closure(trace.selected, "children")].filter(
    ({ ends, stage, facts }) =>
      ends && !["elab", "launch", "kernel", "c"].includes(stage) && !facts.cost,
  );
  const reasons = launches.length || calls.length || inside.length ? major(stopped) : stopped;
  const underived =
    record.program.differentiated && !adjoints.length && "No cotangent passes through it.";
  const unplanned =
    "The default, which merges launches and packs products. Each launch has its blocks.";
  const texts = ({ text, native }) => [folded("Loops", text), folded("Native C", native)];
  const kernel = (element) => item(element, { more: texts(element.facts) });
  const unsized = ({ summary, facts }) => summary.replace(`; ${facts.writes}`, "");
  const step = (x) => item(x, { said: counted.isMoved ? unsized(x) : x.summary });
  const sections = [
    part("Equation", trace.of("elab"), (equation) => h("li", {}, typeset(equation))),
    part("Derivative", rules, derivative, launches.length > 0 && underived),
    nodePart("Calls", calls, counted),
    nodePart("Inside", inside.filter((id) => nodes[id].kind !== "param"), counted),
    part("Type", [...alike.values()], typed),
    part("Rewriting", rewritten, item),
    part("Rounding group", major(trace.of("fusion")), (group) =>
      item(group, { head: link(group, typeset(group)) }),
    ),
    part("Layout", trace.of("layout"), item, launches.length > 0 && unplanned),
    part("Steps", launches, step),
    part("Kernels", trace.of("kernel"), kernel),
    part("C", trace.of("c"), item),
    part("No kernel", reasons, (element) => item(element, { said: element.ends })),
    part("Bindings", [...bindings, ...adjoints], item),
    !state.line && part("Source", trace.of("source"), sourceItem),
  ].filter(Boolean);
  return [tiles(counted), movedNote(counted), contents(sections), sections];
}

/** With `isNew`, the pane goes back to its top. */
function showTrace(isNew) {
  const pane = byId("trace");
  const hadFocus = pane.contains(document.activeElement);
  const counted = countMemory(shownDims());
  if (!state.line && !state.element) refill(pane, welcome(counted));
  else if (trace.selected.size) refill(pane, heading(), parts(counted));
  else refill(pane, heading(), h("p", { class: "none" }, "This line holds no operation."));
  const fits = [...pane.querySelectorAll(".typeset")].map((x) => [
    x,
    x.clientWidth / x.scrollWidth,
  ]);
  for (const [node, fit] of fits) {
    if (fit < LEAST_ZOOM) node.replaceWith(formula(null, node.ariaLabel));
    else if (fit < 1) node.firstChild.style.zoom = 0.97 * fit;
  }
  if (isNew || !place.restore(pane)) pane.scrollTop = 0;
  if (hadFocus) pane.querySelector("h2").focus({ preventScroll: true });
}
