// Joins the diagram to its kernel. Opening, zooming and searching need none, so they also work
// while a cell runs.

function render({ model, el }) {
  const waiting = new Map();
  const typeset = ({ id }) =>
    new Promise((resolve) => (waiting.set(id, resolve), model.send({ typeset: id })));
  model.on("msg:custom", ({ typeset: id, mathml }) => waiting.get(id)?.(mathml));

  function report() {
    const { box, open, keys, color, layer, search, selected } = diagram.state;
    model.set("state", { box, open: [...open], keys, color, layer, search, selected });
    model.save_changes();
  }

  function onchange(changes) {
    // What is lit belongs to the last selection, until the kernel answers.
    if ("selected" in changes && changes.selected !== model.get("state").selected) {
      diagram.set({ lit: null });
    }
    if ("selected" in changes) model.send({ select: changes.selected });
    report();
  }

  const data = model.get("data");
  const diagram = createDiagram(el, data, { onchange, typeset });
  const colorings = () => ({ colorings: { ...data.colorings, ...model.get("colorings") } });

  function follow() {
    const { lit, clicked } = model.get("marks");
    if (clicked !== null) return clicked === diagram.state.selected && diagram.set({ lit });
    diagram.set({ lit, selected: null });
    if (lit) diagram.reveal();
    report();
  }

  diagram.set({ ...model.get("state"), ...colorings() });
  diagram.reveal();
  if (model.get("marks").lit) follow();
  model.on("change:marks", follow);
  model.on("change:colorings", () => diagram.set(colorings()));
  return diagram.dispose;
}

export default { render };
