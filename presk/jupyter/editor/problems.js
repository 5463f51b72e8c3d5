// Errors and warnings, marked in place as the text changes.

import { libraries } from "./libraries.js";
import { ask, subject } from "./server.js";

const { StateEffect, StateField } = libraries["@codemirror/state"];
const { Decoration, EditorView, ViewPlugin } = libraries["@codemirror/view"];

// In milliseconds. The text under the cursor is checked before those that may import it.
const AFTER_A_KEY = 40;
const AFTER_A_CHANGE_ELSEWHERE = 400;

const found = StateEffect.define();

/** An empty range, such as the end of a line, takes the nearest character that can be seen. */
function visible(doc, { from, to }) {
  if (doc.sliceString(from, to).trim()) return [from, to];
  const [before] = /\S\s*$/u.exec(doc.sliceString(Math.max(0, from - 1000), from)) ?? [];
  const [after] = /^\S/u.exec(doc.sliceString(from, from + 2)) ?? [];
  if (after) return [from, from + after.length];
  const start = from - (before?.length ?? 0);
  return before ? [start, start + before.trim().length] : [from, Math.min(doc.length, from + 1)];
}

function marks(doc, problems) {
  const ranges = problems.flatMap((problem) => {
    const [from, to] = visible(doc, problem);
    const kind = problem.isError ? "presk-error" : "presk-warning";
    const line = Decoration.line({ class: `${kind}-line` }).range(doc.lineAt(from).from);
    return from < to ? [line, Decoration.mark({ class: kind, problem }).range(from, to)] : [];
  });
  return Decoration.set(ranges, true);
}

const marked = StateField.define({
  create: () => Decoration.none,
  update(old, { effects, changes, newDoc }) {
    const fresh = effects.find((effect) => effect.is(found));
    return fresh ? marks(newDoc, fresh.value) : old.map(changes);
  },
  provide: (field) => EditorView.decorations.from(field),
});

/** The problems that touch a range, in order, each with where it is now. */
export function problemsIn(state, start, end) {
  const problems = [];
  state.field(marked).between(start, end, (from, to, { spec }) => {
    if (spec.problem) problems.push({ ...spec.problem, from, to });
  });
  return problems.sort((a, b) => a.from - b.from);
}

const checkers = new Set();

/** Something that a text may import has changed. With `isOnDisk`, the page cannot tell which. */
export function checkAgain({ isOnDisk = false } = {}) {
  for (const checker of checkers) {
    if (isOnDisk) checker.checked = null;
    checker.timer ??= setTimeout(() => checker.check(), AFTER_A_CHANGE_ELSEWHERE);
  }
}

class Checker {
  constructor(view) {
    this.view = view;
    checkers.add(this);
    this.soon();
  }

  update({ docChanged, focusChanged }) {
    // Another program may have written an import meanwhile.
    if (docChanged || (focusChanged && this.view.hasFocus)) this.soon();
  }

  destroy() {
    clearTimeout(this.timer);
    checkers.delete(this);
  }

  soon() {
    clearTimeout(this.timer);
    this.checked = null;
    this.timer = setTimeout(() => this.check(), AFTER_A_KEY);
  }

  /** One question at a time, so that fast typing builds up no queue. */
  async check() {
    this.timer = null;
    if (this.isAsking || !checkers.has(this)) return;
    const { state } = this.view;
    const asked = JSON.stringify(subject(state) ?? null);
    if (asked === this.checked) return;
    Object.assign(this, { isAsking: true, checked: asked });
    const problems = await ask(state, "problems").catch((error) => [
      {
        from: 0,
        to: state.doc.line(1).to,
        isError: false,
        message: `not checked: ${error.message}`,
      },
    ]);
    this.isAsking = false;
    if (checkers.has(this) && this.view.state.doc === state.doc) {
      this.view.dispatch({ effects: found.of(problems ?? []) });
    }
    if (!this.timer) this.check();
  }
}

export const problems = [marked, ViewPlugin.fromClass(Checker)];
