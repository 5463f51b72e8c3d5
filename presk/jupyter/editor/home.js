// Where an editor's text lives: in a file, or in a cell of a notebook.

import { libraries } from "./libraries.js";
import { unitsOf } from "./server.js";

const { EditorView } = libraries["@codemirror/view"];

export const MIME = "text/x-presk";
const MAGIC = /^\s*%%presk(?!\S)/;

export class Home {
  /** `lab` has the application, and its trackers of `notebooks` and `files`. */
  constructor(lab, model) {
    Object.assign(this, { lab, model, isCell: model.type === "code" });
  }

  isPresk(doc) {
    if (!this.isCell) return this.model.mimeType === MIME;
    for (const line of doc.iterLines()) if (line.trim()) return MAGIC.test(line);
    return false;
  }

  /** The `path`, and for a cell the texts `above` it that it may import. */
  place() {
    if (!this.isCell) {
      const file = this.lab.files.find((widget) => widget.content.model === this.model);
      return file && { path: file.context.localPath };
    }
    const panel = this.#panel();
    const source = (cell) => cell.model.sharedModel.getSource();
    return panel && { path: panel.context.localPath, above: this.#above(panel).map(source) };
  }

  #panel() {
    const holds = (panel) => panel.content.widgets.some((cell) => cell.model === this.model);
    const { notebooks } = this.lab;
    // A notebook may be open in two tabs.
    return notebooks.currentWidget && holds(notebooks.currentWidget)
      ? notebooks.currentWidget
      : notebooks.find(holds);
  }

  #above(panel) {
    const cells = panel.content.widgets;
    const above = cells.slice(
      0,
      cells.findIndex((cell) => cell.model === this.model),
    );
    return above.filter(
      ({ model }) => model.type === "code" && MAGIC.test(model.sharedModel.getSource()),
    );
  }

  /** Put the cursor on a definition, which the editor `view` asked for. */
  async visit(view, { line, column, ...where }) {
    const target = (await this.#open(where))?.editor ?? view;
    // A new tab gets its size and takes the focus in the next frame.
    await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
    const { from, text } = target.state.doc.line(Math.min(line + 1, target.state.doc.lines));
    target.focus();
    const anchor = from + unitsOf(text, column);
    target.dispatch({
      selection: { anchor },
      effects: EditorView.scrollIntoView(anchor, { y: "center" }),
    });
  }

  async #open({ cell, path, name, text }) {
    const { commands, shell } = this.lab.app;
    if (cell !== undefined) {
      const panel = this.#panel();
      const notebook = panel.content;
      const target = this.#above(panel)[cell];
      target.inputHidden = false;
      notebook.activeCellIndex = notebook.widgets.indexOf(target);
      await notebook.scrollToItem(notebook.activeCellIndex);
      await target.ready;
      notebook.mode = "edit";
      return target.editor;
    }
    if (path !== undefined) {
      const file = await commands.execute("docmanager:open", { path, factory: "Editor" });
      await Promise.all([file.context.ready, file.content.ready, file.revealed]);
      return file.content.editor;
    }
    if (text === undefined) return null;
    // The server cannot open it, as with the standard library, so it is shown read-only.
    const isIt = ({ content }) => content?.mimeType === MIME && content.content === text;
    const find = () => [...shell.widgets("main")].find(isIt);
    if (!find())
      await commands.execute("code-viewer:open", { content: text, label: name, mimeType: MIME });
    const viewer = find();
    viewer.addClass("presk-viewer");
    shell.activateById(viewer.id);
    return viewer.content.editor;
  }
}
