// Registers the file type, the language, the editor and its commands with JupyterLab.

import { nextProblem } from "./cards.js";
import { SELECTOR, format, goToDefinition, onKey, presk, viewAround } from "./editor.js";
import { Home, MIME } from "./home.js";
import { loadLanguage } from "./language.js";
import { libraries } from "./libraries.js";
import { checkAgain } from "./problems.js";

const { ICommandPalette } = libraries["@jupyterlab/apputils"];
const { EditorExtensionRegistry, IEditorExtensionRegistry, IEditorLanguageRegistry } =
  libraries["@jupyterlab/codemirror"];
const { IEditorTracker } = libraries["@jupyterlab/fileeditor"];
const { ILauncher } = libraries["@jupyterlab/launcher"];
const { INotebookTracker } = libraries["@jupyterlab/notebook"];
const { LabIcon } = libraries["@jupyterlab/ui-components"];

// The letter ℝ.
const ICON = `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 22 22">
  <path class="jp-icon-selectable" fill="#1b82c5" fill-rule="evenodd"
    d="M4 2.5h8a5.2 5.2 0 0 1 2 10l4.6 7h-2.2L12 12.8H9.6v6.7H4zM5.8 4.3v13.4h2V4.3z
       M9.6 4.3V11H12a3.35 3.35 0 0 0 0-6.7z"/>
</svg>`;

const COMMANDS = [
  { id: "presk:definition", label: "Go to Definition", keys: "F12", run: goToDefinition },
  { id: "presk:next-problem", label: "Go to Next Problem", keys: "F8", run: nextProblem },
  { id: "presk:format", label: "Format Presk", keys: "Alt Shift F", run: format },
];

function addFileType({ app, files }, languages, launcher) {
  const icon = new LabIcon({ name: "presk:file", svgstr: ICON });
  const load = async () => (await loadLanguage()).support;
  languages.addLanguage({
    name: "presk",
    displayName: "Presk",
    mime: MIME,
    extensions: ["psk"],
    load,
  });
  app.docRegistry.addFileType({
    name: "presk",
    displayName: "Presk File",
    extensions: [".psk"],
    mimeTypes: [MIME],
    icon,
  });
  files.widgetAdded.connect((_, file) => {
    if (file.content.model.mimeType !== MIME) return;
    file.title.icon = icon;
    // JupyterLab applies its own settings after this signal.
    file.context.ready.then(() => file.content.editor.setOption("indentUnit", "2"));
  });
  const args = {
    fileExt: "psk",
    iconName: icon.name,
    launcherLabel: "Presk File",
    caption: "Create a new Presk file",
  };
  launcher?.add({ command: "fileeditor:create-new", category: "Other", rank: 4, args });
}

function addCommands({ app, notebooks, files }, palette) {
  function current() {
    const widget = app.shell.currentWidget;
    const holder = notebooks.has(widget)
      ? widget.content.activeCell
      : files.has(widget) && widget.content;
    return viewAround(holder?.editor?.editor?.dom);
  }
  COMMANDS.forEach(({ id: command, label, keys, run }, number) => {
    const execute = () => current() && run(current());
    app.commands.addCommand(command, { label, execute, isEnabled: () => Boolean(current()) });
    app.commands.addKeyBinding({ command, keys: [keys], selector: SELECTOR });
    app.contextMenu.addItem({ command, selector: SELECTOR, rank: number / 10 - 1 });
    palette?.addItem({ command, category: "Presk" });
  });
  app.contextMenu.addItem({ type: "separator", selector: SELECTOR, rank: -0.5 });
  window.addEventListener("keydown", onKey, { capture: true });
}

function followImports({ app, notebooks, files }) {
  app.serviceManager.contents.fileChanged.connect((_, { type, newValue }) => {
    if (type !== "save" || newValue?.type !== "notebook") checkAgain({ isOnDisk: true });
  });
  files.widgetAdded.connect(() => checkAgain());
  notebooks.widgetAdded.connect((_, panel) => {
    panel.content.modelContentChanged.connect(() => checkAgain());
    checkAgain();
  });
}

export const plugin = {
  id: "presk:editor",
  description: "Highlighting, errors, types and completion for .psk files and %%presk cells.",
  autoStart: true,
  requires: [IEditorLanguageRegistry, IEditorExtensionRegistry, INotebookTracker, IEditorTracker],
  optional: [ICommandPalette, ILauncher],
  activate(app, languages, extensions, notebooks, files, palette, launcher) {
    const lab = { app, notebooks, files };
    const href = new URL("style.css", import.meta.url);
    document.head.append(
      Object.assign(document.createElement("link"), { rel: "stylesheet", href }),
    );
    addFileType(lab, languages, launcher);
    extensions.addExtension({
      name: "presk",
      factory: ({ model }) =>
        EditorExtensionRegistry.createImmutableExtension(presk(new Home(lab, model))),
    });
    addCommands(lab, palette);
    followImports(lab);
  },
};
