// A column for each stage that decided something, folded by function, and the facts on hover.

// A group shows this many of the elements that the selection does not light.
const UNLIT_SHOWN = 400;
const ROWS = "summary, button";
const HIDDEN_FACTS = /^(minor|tex|derivative.*|text|native|why|cost|lines|stop|writes|work)$/;
const columns = [];

function buildColumns() {
  const idle = ["source", ...(record.program.differentiated ? [] : ["ad"])];
  for (const stage of record.stages.filter((stage) => !idle.includes(stage.stage))) {
    const groups = [...grouped(stage.elements, (element) => element.group)].map(buildGroup);
    const folds = groups.map((group) => group.node);
    const list = h("div", { class: "groups", tabindex: -1 }, folds);
    const count = h("span", { class: "where" });
    const attributes = { class: "column", "data-stage": stage.stage, "aria-label": stage.title };
    byId("columns").append(h("section", attributes, h("h3", {}, stage.title, count), list));
    roving(list, ROWS);
    columns.push({ stage, groups, list, count });
  }
}

function buildGroup([name, members]) {
  const group = { members, list: h("div"), buttons: new Map(), isAutomatic: false };
  const summary = h("summary", { tabindex: -1, title: name }, name);
  summary.onclick = (event) => {
    event.preventDefault();
    [group.node.open, group.isAutomatic] = [!group.node.open, false];
    fillGroup(group);
  };
  group.node = h("details", {}, summary, group.list);
  return group;
}

/** Buttons are kept while they are shown, so that one keeps the focus through a selection. */
function fillGroup(group) {
  const isShown = (element, k) => group.node.open && (k < UNLIT_SHOWN || trace.lit.has(element));
  const shown = group.members.filter(isShown);
  if (shown.length !== group.buttons.size || shown.some((element) => !group.buttons.has(element))) {
    const button = (item) => group.buttons.get(item) ?? filled(link(item), { tabindex: -1 });
    group.buttons = new Map(shown.map((element) => [element, button(element)]));
    const rest = group.node.open && group.members.length - shown.length;
    refill(group.list, [...group.buttons.values()], rest > 0 && h("p", {}, `and ${rest} more`));
  }
  for (const [element, button] of group.buttons) {
    button.classList.toggle("lit", trace.lit.has(element));
    button.setAttribute("aria-pressed", trace.selected.has(element));
  }
}

function showColumns() {
  for (const { stage, groups, list, count } of columns) {
    const hasFocus = list.contains(document.activeElement);
    for (const group of groups) {
      const isLit = group.members.some((element) => trace.lit.has(element));
      group.node.classList.toggle("lit", isLit);
      if (isLit && !group.node.open) [group.node.open, group.isAutomatic] = [true, true];
      else if (!isLit && group.isAutomatic && !hasFocus)
        group.node.open = group.isAutomatic = false;
      fillGroup(group);
    }
    const lit = trace.of(stage.stage).length;
    count.textContent = `${trace.selected.size ? `${lit}/` : ""}${stage.elements.length}`;
    keepTabStop(list, ROWS);
  }
  for (const { list } of columns.filter(({ list }) => !list.contains(document.activeElement))) {
    const first = list.querySelector('[aria-pressed="true"]') ?? list.querySelector("button.lit");
    // Two rows stay above it: its group's title, and the element before it.
    const offset = first && first.getBoundingClientRect().top - list.getBoundingClientRect().top;
    if (first) list.scrollTop += offset - 2 * first.offsetHeight;
  }
}

function shownFact(value) {
  if (Array.isArray(value)) return value.map(shownFact).join(", ");
  const isReal = typeof value === "number" && !Number.isInteger(value);
  return String(isReal ? Number(value.toPrecision(3)) : value);
}

function showHint({ target }) {
  const hint = byId("hint");
  const owner = target.closest?.("#columns [data-element]");
  hint.hidden = !owner;
  if (!owner) return;
  const { name, label, summary, facts, ends } = elements.get(owner.dataset.element);
  const rows = Object.entries(facts)
    .filter(([fact]) => !HIDDEN_FACTS.test(fact))
    .map(([fact, value]) => [
      h("dt", {}, fact.replaceAll("_", " ")),
      h("dd", {}, shownFact(value)),
    ]);
  const said = [summary, ends].filter(Boolean).map((text) => h("p", {}, prose(text)));
  refill(hint, h("small", {}, name), h("pre", {}, label), said, h("dl", {}, rows));
  const at = owner.getBoundingClientRect();
  const top = at.top - hint.offsetHeight - 6;
  hint.style.left = `${Math.max(4, Math.min(at.left, innerWidth - hint.offsetWidth - 8))}px`;
  hint.style.top = `${top >= 0 ? top : at.bottom + 6}px`;
}
