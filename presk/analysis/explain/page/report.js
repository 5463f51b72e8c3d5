// The document of explain.md.

function tableBlock({ head, rows, align }) {
  const cell = (tag) => (text, k) => h(tag, { class: align[k] === ">" && "right" }, prose(text));
  const row = (tag) => (texts) => h("tr", {}, texts.map(cell(tag)));
  const parts = [h("thead", {}, row("th")(head)), h("tbody", {}, rows.map(row("td")))];
  const table = h("table", {}, parts);
  return h("div", { class: "scrolls" }, table);
}

const BLOCKS = {
  prose: ({ text }) => h("p", {}, prose(text)),
  note: ({ text }) => h("p", { class: "note" }, prose(text)),
  code: ({ text }) => h("pre", {}, text),
  attach: ({ what, path }) => h("p", {}, `${what}: `, h("a", { href: path }, path)),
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

function showReport() {
  if (byId("report").hasChildNodes()) return;
  const { header, sections } = record.document;
  const contents = sections.map(({ number, title }) => {
    function go() {
      byId(`section-${number}`).scrollIntoView();
      byId(`section-${number}`).focus();
    }
    return h("button", { onclick: go }, h("span", {}, number), title);
  });
  const parameters = [h("h2", {}, "The parameters"), header.map(block)];
  const [summary, ...others] = sections.map(sectionOf);
  refill(
    byId("report"),
    h("nav", { "aria-label": "Sections" }, contents),
    h("article", {}, summary, parameters, others),
  );
}
