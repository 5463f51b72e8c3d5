// The strip under the picture: what is selected, and its formulas once they are asked for.

const ADVICE = "Click a box to open it. Drag to pan, and pinch or Ctrl+scroll to zoom.";

/** `typeset` gives a node's formulas as the compiler's MathML, with nothing where it has none. */
function createStrip({ nodes }, state, figures, actions, typeset) {
  const about = h("div", { class: "pd-about", "aria-live": "polite" });
  const formulas = h("div", { class: "pd-formulas", tabindex: 0, "aria-label": "The formulas" });
  const next = button("Show the next node", "Next", actions.nextLit);
  const alone = button("Show this box alone", "Alone", () => actions.alone(state.selected));
  const whole = button("Show the whole network", "Whole", () => actions.alone(0));
  const toggle = button("Formulas", "Formulas", () =>
    actions.change({ formulas: !state.formulas }),
  );
  const buttons = h("span", {}, next, whole, alone, toggle);
  const element = h("div", { class: "pd-strip" }, h("div", {}, about, buttons), formulas);
  const typesetOf = cached((id) => Promise.resolve(typeset(nodes[id])));
  let written = null;

  function write(node) {
    const rows = node.formulas.map((text) => h("div", {}, h("code", {}, text)));
    refill(formulas, rows).scrollTop = 0;
    typesetOf(node.id).then((typeset) =>
      rows.forEach((row, k) => typeset[k] && (row.innerHTML = typeset[k])),
    );
  }

  function describe(node) {
    const figure = figures.of(node);
    const own = figures.ownText(figure) ? `, of which ${figure.own.text} is its own` : "";
    const stated =
      figure && `${figures.coloring().title}: ${figure.text}${figure.note ?? ""}${own}`;
    const place = [node.path, !isBox(node) && node.kind !== "param" && node.site].filter(Boolean);
    const facts = [`${node.shapes} ${node.dtype}`, node.numbers, stated].filter(Boolean);
    return [
      h("div", {}, h("b", {}, node.name), h("span", {}, place.join(" · "))),
      h(
        "div",
        {},
        facts.map((fact) => h("span", {}, fact)),
      ),
    ];
  }

  function advice() {
    if (!state.lit) return ADVICE;
    if (!state.lit.length) return "No node of this network computes the selection.";
    const names = [...new Set(state.lit.map((id) => nodes[id].title))];
    const listed = names.slice(0, 2).join("; ") + (names.length > 2 ? "; …" : "");
    return `The selection is outlined in ${counted(state.lit.length, "node", "nodes")}: ${listed}`;
  }

  function show() {
    const node = nodes[state.selected];
    refill(about, node ? describe(node) : h("p", {}, advice()));
    next.hidden = !!node || !(state.lit?.length > 1);
    whole.hidden = state.box === 0;
    alone.hidden = !node || !isBox(node) || node.id === state.box || node.id === 0;
    toggle.hidden = !node?.formulas.length;
    toggle.setAttribute("aria-expanded", state.formulas);
    formulas.hidden = toggle.hidden || !state.formulas;
    if (!formulas.hidden && written !== node) write((written = node));
  }

  return { element, show };
}
