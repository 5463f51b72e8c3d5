// What every editor of JupyterLab gains. It does nothing until its text is Presk.

import { cards, closeCard, describe, remark } from "./cards.js";
import { completion, completionKey } from "./completion.js";
import { loadLanguage } from "./language.js";
import { libraries } from "./libraries.js";
import { problems } from "./problems.js";
import { ask, home } from "./server.js";

const { indentUnit } = libraries["@codemirror/language"];
const { Compartment, Prec } = libraries["@codemirror/state"];
const { EditorView, ViewPlugin } = libraries["@codemirror/view"];

export const SELECTOR = ".presk-editor";

/** The editor of Presk that holds an element, if any. */
export function viewAround(node) {
  const editor = node?.closest?.(SELECTOR);
  return editor ? EditorView.findFromDOM(editor) : null;
}

/** Acts on the answer, unless the text has changed meanwhile. A refusal is shown at the cursor. */
async function act(view, what, use) {
  const { state } = view;
  try {
    const answer = await ask(state, what, state.selection.main.head);
    if (view.state.doc === state.doc) await use(answer);
  } catch (error) {
    remark(view, error.message);
  }
}

export function goToDefinition(view) {
  return act(view, "definition", (place) =>
    place ? view.state.facet(home).visit(view, place) : remark(view, "No definition here."),
  );
}

export function format(view) {
  return act(view, "formatted", (text) => {
    const { doc, selection, readOnly } = view.state;
    if (readOnly || text === null || text === doc.toString()) return;
    const line = doc.lineAt(selection.main.head).number;
    const anchor = text.split("\n", line).join("\n").length;
    view.dispatch({ changes: { from: 0, to: doc.length, insert: text }, selection: { anchor } });
  });
}

/** For the window, so that it comes before both CodeMirror's and JupyterLab's use of these keys. */
export function onKey(event) {
  const view = event.target.matches?.(".cm-content") && viewAround(event.target);
  if (!view || event.isComposing || event.ctrlKey || event.altKey || event.metaKey) return;
  if (takes(view, event)) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}

function takes(view, { key, shiftKey }) {
  if (shiftKey) return key === "Tab" && describeName(view);
  return completionKey(view, key) || (key === "Escape" && closeCard(view));
}

/** In the margin and on a selection, Shift+Tab still indents less. */
function describeName(view) {
  const { head, empty } = view.state.selection.main;
  const isInText = empty && view.state.sliceDoc(view.state.doc.lineAt(head).from, head).trim();
  if (isInText) describe(view);
  return isInText;
}

/** A drag with Alt still selects a rectangle. */
function click(event, view) {
  const { ranges, main } = view.state.selection;
  if (event.altKey && ranges.length === 1 && main.empty) goToDefinition(view);
}

function features({ support, symbols }, isCell) {
  const marker = EditorView.editorAttributes.of({ class: SELECTOR.slice(1) });
  // A cell keeps its notebook's language and indentation, and the first of each wins.
  const language = isCell ? Prec.highest([support, indentUnit.of("  ")]) : [];
  return [
    language,
    marker,
    problems,
    cards,
    completion(symbols),
    EditorView.domEventHandlers({ click }),
  ];
}

export function presk(own) {
  const slot = new Compartment();

  class Switch {
    isOn = false;

    constructor(view) {
      this.view = view;
      own.model.mimeTypeChanged.connect(this.follow, this);
      this.follow();
    }

    update({ docChanged }) {
      if (docChanged) this.follow();
    }

    destroy() {
      own.model.mimeTypeChanged.disconnect(this.follow, this);
      this.view = null;
    }

    async follow() {
      const isDue = () => this.view && own.isPresk(this.view.state.doc) !== this.isOn;
      if (!isDue()) return;
      const language = await loadLanguage().catch((error) => console.warn("Presk:", error));
      if (!language || !isDue()) return;
      this.isOn = !this.isOn;
      this.view.dispatch({
        effects: slot.reconfigure(this.isOn ? features(language, own.isCell) : []),
      });
    }
  }

  return [home.of(own), slot.of([]), ViewPlugin.fromClass(Switch)];
}
