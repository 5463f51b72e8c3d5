// The source, a line of which is the usual selection.

const sourceRows = [];
const colouredLine = (file, line) =>
  display.lines[file][line - 1].map(([kind, text]) =>
    kind ? h("span", { class: kind }, text) : text,
  );

const isBlank = (runs) => runs.every(([, text]) => !text.trim());

/** The gutter's whole width stands for the whole call. */
function bar(figures, kind) {
  const share = costOf(figures) / costOf(figuresOfNode(0));
  return share > 0 && h("i", { class: kind, style: `width: ${Math.max(2, 100 * share)}%` });
}

function buildSource() {
  const pane = byId("source");
  record.sources.forEach(({ path }, file) => {
    if (record.sources.length > 1)
      pane.append(h("div", { class: "file", role: "presentation" }, path));
    display.lines[file].forEach((runs, k, all) => {
      // What a program does not use of the library is blank, and one such line is enough.
      if (isBlank(runs) && isBlank(all[k - 1] ?? [])) return;
      const spans = spansOn(file, k + 1);
      const { figures, own } = lines[file].get(k + 1) ?? {};
      const row = { file, line: k + 1, spans, own: figuresAt(own) };
      row.runs = spans.some((span) => span.children.length);
      const attributes = {
        id: `line-${file}-${row.line}`,
        role: "option",
        "aria-selected": "false",
      };
      const starts = spans.some((span) => span.facts.lines[0] === row.line);
      const bars = starts && [bar(figuresAt(figures), "called"), bar(row.own, "own")];
      row.node = h(
        "div",
        { ...attributes, class: `line${row.runs ? " runs" : ""}` },
        h("span", { class: "gutter" }, bars, row.line),
        h("span", { class: "text" }, colouredLine(file, row.line)),
      );
      // A drag is for copying text.
      row.node.onclick = () => getSelection().isCollapsed && selectLine(file, row.line);
      sourceRows.push(row);
      pane.append(row.node);
    });
  });
  pane.addEventListener("keydown", moveAmongLines);
}

function moveAmongLines(event) {
  const at = sourceRows.findIndex(
    ({ node }) => node.id === event.target.getAttribute("aria-activedescendant"),
  );
  const runs = (row) => row.runs;
  const row = {
    ArrowDown: () => sourceRows.slice(at + 1).find(runs),
    ArrowUp: () => sourceRows.slice(0, Math.max(at, 0)).findLast(runs),
    Home: () => sourceRows.find(runs),
    End: () => sourceRows.findLast(runs),
  }[event.key];
  if (!row) return;
  event.preventDefault();
  if (row()) selectLine(row().file, row().line, { passing: true });
}

/** With `reveals`, a selection that is out of sight is scrolled to. */
function showSource(reveals) {
  const pane = byId("source");
  const isChosen = (row) => `${[row.file, row.line]}` === `${state.line}`;
  const isLit = (row) => !state.line && row.spans.some((span) => trace.lit.has(span));
  for (const row of sourceRows) {
    row.node.setAttribute("aria-selected", isChosen(row));
    row.node.classList.toggle("lit", isLit(row));
  }
  const hadPlace = place.restore(pane);
  const active = sourceRows.find((row) => isChosen(row) || isLit(row));
  if (!active) {
    const first = sourceRows.find((row) => row.runs);
    if (first && !hadPlace) bringIntoView(pane, first.node);
    return pane.removeAttribute("aria-activedescendant");
  }
  pane.setAttribute("aria-activedescendant", active.node.id);
  if (reveals || !hadPlace) bringIntoView(pane, active.node);
}
