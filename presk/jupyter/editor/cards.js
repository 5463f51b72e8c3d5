// The card over a name: its problems, its type and its comment.

import { element } from "./elements.js";
import { libraries } from "./libraries.js";
import { problemsIn } from "./problems.js";
import { ask } from "./server.js";

const { StateEffect, StateField } = libraries["@codemirror/state"];
const { EditorView, hoverTooltip, showTooltip } = libraries["@codemirror/view"];

/** Backquotes enclose code. */
function prose(text) {
  return text
    .split(/`([^`\n]+)`/)
    .map((part, number) => (number % 2 ? element("code", "", part) : part));
}

function problemPart({ isError, code, message }) {
  const [first, ...rest] = message.split("\n");
  const kind = [isError ? "Error" : "Warning", code].filter(Boolean).join(" ");
  const label = element("b", isError ? "presk-error-label" : "presk-warning-label", kind);
  const details = rest.map((line) => element("div", "presk-faint", ...prose(line)));
  return element("div", "", element("div", "", label, " ", ...prose(first)), ...details);
}

function meaningPart({ code, text }) {
  const comment = text ? [element("div", "presk-faint", ...prose(text))] : [];
  return element("div", "", element("pre", "", code), ...comment);
}

function card(range, parts) {
  const create = () => ({ dom: element("div", "presk-card", ...parts) });
  return { pos: range.from, end: range.to, above: true, create };
}

async function cardAt(state, position) {
  const problems = problemsIn(state, position, position);
  // If the server does not answer, that is among the problems.
  const meaning = await ask(state, "hover", position).catch(() => null);
  const isWrong = problems.some(
    ({ isError, from, to }) => isError && from === meaning?.from && to === meaning.to,
  );
  const parts = problems.map(problemPart);
  if (meaning && !isWrong) parts.push(meaningPart(meaning));
  return parts.length ? card(meaning ?? problems[0], parts) : null;
}

// A card that a key has asked for stays until the cursor moves.
const pin = StateEffect.define();
const pinned = StateField.define({
  create: () => null,
  update(old, { effects, docChanged, selection }) {
    const fresh = effects.find((effect) => effect.is(pin));
    return fresh ? fresh.value : docChanged || selection ? null : old;
  },
  provide: (field) => showTooltip.from(field),
});

export function remark(view, text) {
  const { head } = view.state.selection.main;
  view.dispatch({
    effects: pin.of(card({ from: head, to: head }, [element("div", "", ...prose(text))])),
  });
}

export async function describe(view) {
  const { state } = view;
  const shown = await cardAt(state, state.selection.main.head);
  if (view.state.doc === state.doc) view.dispatch({ effects: pin.of(shown) });
}

export function nextProblem(view) {
  const { state } = view;
  const all = problemsIn(state, 0, state.doc.length);
  const next = all.find(({ from }) => from > state.selection.main.head) ?? all[0];
  if (!next) return remark(view, "No problems.");
  const effects = pin.of(card(next, all.filter(({ from }) => from === next.from).map(problemPart)));
  view.dispatch({ selection: { anchor: next.from }, effects, scrollIntoView: true });
}

/** Whether there was a card to close. */
export function closeCard(view) {
  const isOpen = Boolean(view.state.field(pinned, false));
  if (isOpen) view.dispatch({ effects: pin.of(null) });
  return isOpen;
}

export const cards = [
  pinned,
  hoverTooltip((view, position) => cardAt(view.state, position), { hideOnChange: true }),
  EditorView.domEventHandlers({ blur: (_, view) => void setTimeout(() => closeCard(view)) }),
];
