// Text, formulas and numbers as elements. `h`, `svg` and `refill` come with the diagram's script.

const byId = (id) => document.getElementById(id);
const record = JSON.parse(byId("record").textContent);
const display = JSON.parse(byId("display").textContent);

/** Plain text with code between backticks. `formulas` has the LaTeX of code that is mathematics. */
function prose(text, formulas = new Map()) {
  const parts = text.split(/(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)/);
  const code = (part) =>
    formulas.has(part)
      ? formula(formulas.get(part), part)
      : h("code", {}, part.includes("`") ? part.slice(1, -1) : part);
  return parts.map((part, k) => (k % 3 === 0 ? part : k % 3 === 2 && code(part)));
}

/** The formula typeset, or else its text. The MathML is the compiler's own. */
function formula(tex, text) {
  if (!tex || !Object.hasOwn(display.formulas, tex)) return h("code", { class: "formula" }, text);
  const node = h("span", { class: "formula typeset", "aria-label": text });
  node.innerHTML = display.formulas[tex];
  return node;
}

function scaled(number, unit = "") {
  let [rounded, prefix] = [Number(number.toPrecision(3)), 0];
  for (; rounded >= 1000 && prefix < 6; prefix += 1) rounded /= 1000;
  return `${Number(rounded.toPrecision(3))} ${" kMGTPE"[prefix].trim()}${unit}`.trim();
}

/** As `percent` of figures.py, for the memory that the sliders count again. */
function percent(part, whole) {
  if (part === 0 || part === whole) return part ? "100%" : "0%";
  const share = (100 * part) / whole;
  return share < 0.05 ? "<0.1%" : share >= 99.95 ? ">99.9%" : `${share.toFixed(1)}%`;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers, least = 0) => numbers.reduce((a, b) => Math.max(a, b), least);
const distinct = (items) => [...new Set(items)];

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

function tile(name, value, detail) {
  const parts = [h("span", {}, name), h("b", {}, value), detail && h("small", {}, detail)];
  return h("div", { class: "tile", "data-name": name }, parts);
}

/** Scrolls only `pane`, and only if the node is out of its sight. */
function bringIntoView(pane, node) {
  const [outer, inner] = [pane.getBoundingClientRect(), node.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - outer.height / 3;
  }
}

/** Makes the items of a container one stop of the Tab key, with arrows moving among them. */
function roving(container, selector, [back, forward] = ["ArrowUp", "ArrowDown"]) {
  const items = () => [...container.querySelectorAll(selector)];
  container.addEventListener("focusin", ({ target }) => {
    if (!target.matches(selector)) return;
    for (const item of container.querySelectorAll('[tabindex="0"]')) item.tabIndex = -1;
    target.tabIndex = 0;
  });
  container.addEventListener("keydown", (event) => {
    const all = items();
    const at = all.indexOf(event.target);
    const to = { [back]: at - 1, [forward]: at + 1, Home: 0, End: all.length - 1 }[event.key];
    if (at < 0 || to === undefined) return;
    event.preventDefault();
    all[to]?.focus();
  });
}

/** After items have gone, the first one takes the stop if none has it. */
function keepTabStop(container, selector) {
  if (!container.querySelector('[tabindex="0"]')) {
    container.querySelector(selector)?.setAttribute("tabindex", 0);
  }
}
