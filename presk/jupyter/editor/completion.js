// What Tab types. JupyterLab's own completer would add Python's names, and wait for the kernel.

import { remark } from "./cards.js";
import { element } from "./elements.js";
import { libraries } from "./libraries.js";
import { ask } from "./server.js";

const { Facet, StateEffect, StateField } = libraries["@codemirror/state"];
const { EditorView, showTooltip } = libraries["@codemirror/view"];

const spellings = Facet.define({ combine: (tables) => tables[0] });
const offer = StateEffect.define();

function insert(view, from, text) {
  const changes = { from, to: view.state.selection.main.head, insert: text };
  const selection = { anchor: from + text.length };
  view.dispatch({ changes, selection, effects: offer.of(null), userEvent: "input.complete" });
}

function list(view) {
  const dom = Object.assign(element("ul", "presk-completions"), {
    role: "listbox",
    ariaLabel: "Completions",
  });
  let shown = null;
  function row(item) {
    const node = element(
      "li",
      "",
      element("span", "", item.label),
      element("span", "presk-faint", item.detail || item.kind),
    );
    node.role = "option";
    node.addEventListener("mousedown", (event) => {
      event.preventDefault();
      insert(view, item.from, item.insert);
    });
    return node;
  }
  function update({ state }) {
    const { items, chosen } = state.field(menu);
    if (items !== shown) dom.replaceChildren(...(shown = items).map(row));
    [...dom.children].forEach((node, number) => (node.ariaSelected = String(number === chosen)));
    const { offsetTop, offsetHeight } = dom.children[chosen];
    dom.scrollTop = Math.max(
      Math.min(dom.scrollTop, offsetTop),
      offsetTop + offsetHeight - dom.clientHeight,
    );
  }
  return { dom, update, mount: () => update(view) };
}

// The open list: its `items`, and which is `chosen`. Typing narrows it until the next answer.
const menu = StateField.define({
  create: () => null,
  update(old, transaction) {
    const fresh = transaction.effects.find((effect) => effect.is(offer));
    if (fresh) return fresh.value;
    if (!old || !transaction.docChanged) return transaction.selection ? null : old;
    const { head } = transaction.newSelection.main;
    const fits = ({ from, typed, label }) => {
      const prefix = transaction.newDoc.sliceString(from, head).toLowerCase();
      return from <= head && [typed, label].some((text) => text.toLowerCase().startsWith(prefix));
    };
    const isTyping = transaction.isUserEvent("input.type") || transaction.isUserEvent("delete");
    const items = isTyping ? old.items.filter(fits) : [];
    return items.length ? { items, chosen: 0 } : null;
  },
  provide: (field) =>
    showTooltip.from(field, (open) => open && { pos: open.items[0].from, create: list }),
});

async function complete(view, { isOpen }) {
  const { state } = view;
  const { head } = state.selection.main;
  const items = await ask(state, "completions", head).catch(() => null);
  const now = view.state;
  if (now.doc !== state.doc || now.selection.main.head !== head || !view.hasFocus) return;
  if (isOpen) {
    const open = now.field(menu, false);
    const chosen = Math.max(
      0,
      items?.findIndex(({ label }) => label === open?.items[open.chosen].label),
    );
    if (open && items)
      view.dispatch({ effects: offer.of(items.length ? { items, chosen } : null) });
  } else if (!items?.length) remark(view, "No completions.");
  else if (items.length === 1) insert(view, items[0].from, items[0].insert);
  else view.dispatch({ effects: offer.of({ items, chosen: 0 }) });
}

/** A whole spelling needs no answer from the server, so the next key cannot overtake it. */
function tab(view) {
  const { head, empty } = view.state.selection.main;
  const before = view.state.sliceDoc(view.state.doc.lineAt(head).from, head);
  if (!empty || !before.trim() || /^\s*%%/.test(before) || view.state.readOnly) return false;
  const symbols = view.state.facet(spellings);
  const [word] = /\\?[\p{L}\p{N}_]*$/u.exec(before.slice(-100));
  const spelling = (word ? [word] : [before.slice(-2), before.slice(-1)]).find((x) =>
    Object.hasOwn(symbols, x),
  );
  if (spelling) insert(view, head - spelling.length, symbols[spelling]);
  else complete(view, { isOpen: false });
  return true;
}

/** Whether the key was one of completion. */
export function completionKey(view, key) {
  const open = view.state.field(menu);
  if (!open) return key === "Tab" && tab(view);
  const { items, chosen } = open;
  const step = { ArrowDown: 1, ArrowUp: items.length - 1 }[key];
  if (step !== undefined)
    view.dispatch({ effects: offer.of({ items, chosen: (chosen + step) % items.length }) });
  else if (key === "Escape") view.dispatch({ effects: offer.of(null) });
  else if (key === "Tab" || key === "Enter") insert(view, items[chosen].from, items[chosen].insert);
  else return false;
  return true;
}

export function completion(symbols) {
  const follow = ({ view, state, docChanged, focusChanged }) => {
    if (!state.field(menu, false)) return;
    if (focusChanged && !view.hasFocus) view.dispatch({ effects: offer.of(null) });
    else if (docChanged) complete(view, { isOpen: true });
  };
  return [spellings.of(symbols), menu, EditorView.updateListener.of(follow)];
}
