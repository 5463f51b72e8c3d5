// The selection through every stage, in the order in which a reader asks.

const FIRST_ITEMS = 3;
const SITES_NAMED = 3;
const TYPESET_COLUMNS = 90;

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
const headline = (content, where) =>
  h("div", { class: "head" }, content, where && h("span", { class: "where" }, where));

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

const typeset = ({ facts, label }) => formula(label.length <= TYPESET_COLUMNS && facts.tex, label);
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

function call(binding) {
  const callee = elements.get(`${binding.stage}:fn ${binding.facts.callee}`);
  const header = [...closure([callee], "parents")].find((parent) => parent.stage === "source");
  const head = spanLink(header, binding.facts.callee);
  const paths = binding.facts.paths.filter(Boolean).map((path) => `\`${path}\``);
  return item(binding, { head, said: `${binding.facts.cost} ${paths.join(", ")}` });
}

function sourceItem(span) {
  const said = `\`${span.facts.file}\`, line ${span.facts.lines[0]}`;
  return item(span, { head: spanLink(span, span.label), said });
}

function tiles(calls) {
  const launches = trace.of("launch");
  const kernels = trace.of("kernel").map((kernel) => kernel.key);
  const types = distinct(typedSites().flatMap((site) => site.facts.type ?? []));
  const cost = sum([...launches, ...calls].map(costOf));
  const share = wholeCost && `${(Math.min(cost / wholeCost, 1) * 100).toFixed(1)}% of all`;
  const stored = largest(launches.map((launch) => launch.facts.bytes ?? 0));
  const held = largest(calls.map((call) => call.facts.peak_bytes ?? 0));
  const memory = held > stored ? "at the peak" : stored ? "largest write" : "stays in cache";
  if (!launches.length && !calls.length) return null;
  return h(
    "div",
    { class: "tiles" },
    types.length > 0 && tile("Type", types.join(", ")),
    tile("Kernels", kernels.length, calls.length > 0 && "besides calls"),
    tile(isMeasured ? "Time" : "Operations", shownCost(cost), share),
    tile("Memory", scaled(Math.max(stored, held), "B"), memory),
  );
}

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
  const { stage, key, label } = elements.get(state.element);
  return [title(`${stages.get(stage).title}: ${key}`), h("pre", { class: "chosen" }, label)];
}

function welcome() {
  const [summary] = record.document.sections[0].blocks;
  const bar = isMeasured ? "measured time" : "count of operations";
  const costliest = sourceRows.filter((row) => row.cost).sort((a, b) => b.cost - a.cost);
  const line = ({ file, line: number, cost, node }) => {
    const button = picker(() => selectLine(file, number), node.lastChild.textContent.trim());
    return h("li", {}, headline(button, shownCost(cost)));
  };
  return [
    h("h2", { tabindex: -1 }, "Select a line of source, or a node of the network"),
    h(
      "p",
      { class: "none" },
      `Its way through every stage appears here. The bar beside a line is its ${bar}.`,
    ),
    part("Costliest lines", costliest.slice(0, FIRST_ITEMS), line),
    h("section", {}, h("h3", {}, "Summary"), tableBlock(summary)),
  ];
}

function parts() {
  const bindings = major(trace.of("core"));
  const calls = [...trace.of("ad"), ...trace.of("opt")].filter(
    (x) => x.facts.cost && !x.key.startsWith("fn "),
  );
  const adjoints = major(trace.of("ad")).filter((binding) => binding.facts.role === "adjoint");
  const isSwept = (binding) => binding.children.some((child) => child.facts.role === "adjoint");
  const rules = bindings
    .filter((site) => site.facts.derivative && (!record.program.differentiated || isSwept(site)))
    .reverse();
  const launches = [...trace.of("launch")].sort((a, b) => costOf(b) - costOf(a));
  const isDecided = (site) => site.facts.kind === "decision";
  const sites = typedSites().sort((a, b) => isDecided(b) - isDecided(a));
  const alike = grouped(sites, (site) => `${site.facts.type} ${site.summary}`);
  const rewritten = trace.of("opt").filter((binding) => binding.facts.rule);
  const stopped = [...closure(trace.selected, "children")].filter(
    ({ ends, stage, facts }) =>
      ends && !["elab", "launch", "kernel", "c"].includes(stage) && !facts.cost,
  );
  const reasons = launches.length || calls.length ? major(stopped) : stopped;
  const underived =
    record.program.differentiated && !adjoints.length && "No cotangent passes through it.";
  const unplanned =
    "The default, which merges launches and packs products. Each launch has its blocks.";
  const texts = ({ text, native }) => [folded("Loops", text), folded("Native C", native)];
  const kernel = (element) => item(element, { more: texts(element.facts) });
  const sections = [
    part("Equation", trace.of("elab"), (equation) => h("li", {}, typeset(equation))),
    part("Derivative", rules, derivative, launches.length > 0 && underived),
    part("Calls", calls, call),
    part("Type", [...alike.values()], typed),
    part("Rewriting", rewritten, item),
    part("Rounding group", major(trace.of("fusion")), (group) =>
      item(group, { head: link(group, typeset(group)) }),
    ),
    part("Layout", trace.of("layout"), item, launches.length > 0 && unplanned),
    part("Launches", launches, item),
    part("Kernels", trace.of("kernel"), kernel),
    part("C", trace.of("c"), item),
    part("No kernel", reasons, (element) => item(element, { said: element.ends })),
    part("Bindings", [...bindings, ...adjoints], item),
    !state.line && part("Source", trace.of("source"), sourceItem),
  ].filter(Boolean);
  return [tiles(calls), contents(sections), sections];
}

function showTrace() {
  const pane = byId("trace");
  const hadFocus = pane.contains(document.activeElement);
  if (!state.line && !state.element) refill(pane, welcome());
  else if (trace.selected.size) refill(pane, heading(), parts());
  else refill(pane, heading(), h("p", { class: "none" }, "This line holds no operation."));
  pane.scrollTop = 0;
  const fits = [...pane.querySelectorAll(".typeset")].map((x) => [
    x,
    x.clientWidth / x.scrollWidth,
  ]);
  for (const [node, fit] of fits)
    if (fit < 1) node.firstChild.style.zoom = Math.max(0.97 * fit, 0.7);
  if (hadFocus) pane.querySelector("h2").focus({ preventScroll: true });
}
