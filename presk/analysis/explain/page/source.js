// The source, a line of which is the usual selection.

const sourceRows = [];
const colouredLine = (file, line) =>
  display.lines[file][line - 1].map(([kind, text]) =>
    kind ? h("span", { class: kind }, text) : text,
  );

const isBlank = (runs) => runs.every(([, text]) => !text.trim());

function buildSource() {
  const pane = byId("source");
  record.sources.forEach(({ path }, file) => {
    if (record.sources.length > 1)
      pane.append(h("div", { class: "file", role: "presentation" }, path));
    display.lines[file].forEach((runs, k, lines) => {
      // What a program does not use of the library is blank, and one such line is enough.
      if (isBlank(runs) && isBlank(lines[k - 1] ?? [])) return;
      const spans = spansOnLine[file].get(k + 1) ?? [];
      const made = [...closure(spans, "children")];
      const cost = sum(made.filter((element) => element.stage === "launch").map(costOf));
      const row = { file, line: k + 1, spans, cost, runs: made.length > spans.length };
      const attributes = {
        id: `line-${file}-${row.line}`,
        role: "option",
        "aria-selected": "false",
      };
      row.bar = h("i");
      row.node = h(
        "div",
        { ...attributes, class: `line${row.runs ? " runs" : ""}` },
        h("span", { class: "gutter" }, row.bar, row.line),
        h("span", { class: "text" }, colouredLine(file, row.line)),
      );
      // A drag is for copying text.
      row.node.onclick = () => getSelection().isCollapsed && selectLine(file, row.line);
      sourceRows.push(row);
      pane.append(row.node);
    });
  });
  const most = largest(sourceRows.map((row) => row.cost));
  for (const row of sourceRows.filter((row) => row.cost)) {
    row.bar.style.width = `${Math.max(4, (100 * row.cost) / most)}%`;
  }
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

function showSource() {
  const pane = byId("source");
  const isChosen = (row) => `${[row.file, row.line]}` === `${state.line}`;
  const isLit = (row) => !state.line && row.spans.some((span) => trace.lit.has(span));
  for (const row of sourceRows) {
    row.node.setAttribute("aria-selected", isChosen(row));
    row.node.classList.toggle("lit", isLit(row));
  }
  const active = sourceRows.find((row) => isChosen(row) || isLit(row));
  if (!active) {
    const first = sourceRows.find((row) => row.runs);
    if (first && !pane.scrollTop) bringIntoView(pane, first.node);
    return pane.removeAttribute("aria-activedescendant");
  }
  pane.setAttribute("aria-activedescendant", active.node.id);
  bringIntoView(pane, active.node);
}
