// The document of explain.md, with its formulas typeset.

function tableBlock({ head, rows, align, formulas }) {
  const known = new Map(formulas);
  const cell = (tag) => (text, k) =>
    h(tag, { class: align[k] === ">" && "right" }, prose(text, known));
  const row = (tag) => (texts) => h("tr", {}, texts.map(cell(tag)));
  const parts = [h("thead", {}, row("th")(head)), h("tbody", {}, rows.map(row("td")))];
  const table = h("table", {}, parts);
  return h("div", { class: "scrolls" }, table);
}

function codeBlock({ text, formulas }) {
  if (!formulas.length) return h("pre", {}, text);
  const known = new Map(formulas);
  const lines = text.trimEnd().split("\n");
  const shown = lines.map((line) =>
    known.has(line.trim()) ? formula(known.get(line.trim()), line.trim()) : h("code", {}, line),
  );
  return h("div", { class: "equations" }, shown);
}

/** The page holds a listing, unless it is long. Then it lies beside the page. */
function attachBlock({ what, path }) {
  const name = `open ${path}`;
  const [text, isWhole] = display.listings[path];
  const rest = !isWhole && h("p", {}, "The rest is in ", h("a", { href: path }, path), ".");
  const summary = h("summary", {}, `${what} `, h("small", {}, path));
  const folder = h("details", { "data-place": name }, summary, h("pre", {}, text), rest);
  summary.onclick = () => place.set(name, !folder.open);
  return folder;
}

const BLOCKS = {
  prose: ({ text }) => h("p", {}, prose(text)),
  note: ({ text }) => h("p", { class: "note" }, prose(text)),
  code: codeBlock,
  attach: attachBlock,
  table: tableBlock,
};
const block = (fields) => BLOCKS[fields.kind](fields);

function sectionOf({ number, title, purpose, blocks, sections, commands }) {
  const heading = h(
    number.includes(".") ? "h3" : "h2",
    { id: `section-${number}`, tabindex: -1 },
    `${number} `,
    prose(title),
  );
  return [
    heading,
    purpose && h("p", { class: "none" }, prose(purpose)),
    blocks.map(block),
    sections.map(sectionOf),
    commands.length > 0 && h("pre", { class: "commands" }, commands.join("\n")),
  ];
}

function buildReport() {
  const { header, sections } = record.document;
  const contents = sections.map(({ number, title }) => {
    function go() {
      change({ section: number });
      byId(`section-${number}`).scrollIntoView();
      byId(`section-${number}`).focus();
    }
    return h("button", { onclick: go, "data-section": number }, h("span", {}, number), title);
  });
  const parameters = [h("h2", {}, "The parameters"), header.map(block)];
  const [summary, ...others] = sections.map(sectionOf);
  refill(
    byId("report"),
    h("nav", { "aria-label": "Sections" }, contents),
    h("article", {}, summary, parameters, others),
  );
  byId("report").onscroll = markSection;
}

/** The contents show which section is being read. */
function markSection() {
  const pane = byId("report");
  const buttons = [...pane.querySelectorAll("nav button")];
  const line = pane.getBoundingClientRect().top + pane.clientHeight / 4;
  const hasBegun = ({ dataset }) =>
    byId(`section-${dataset.section}`).getBoundingClientRect().top <= line;
  const current = buttons.findLast(hasBegun) ?? buttons[0];
  for (const button of buttons) button.setAttribute("aria-current", button === current);
}

function showReport() {
  const pane = byId("report");
  if (!pane.hasChildNodes()) buildReport();
  for (const folder of pane.querySelectorAll("details")) {
    folder.open = Boolean(place.get(folder.dataset.place));
  }
  if (!place.restore(pane) && state.section) byId(`section-${state.section}`).scrollIntoView();
  markSection();
}
