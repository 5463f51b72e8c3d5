// Joins the diagram to its kernel. Opening, zooming and searching need none, so they also work
// while a cell runs.

// Each message costs JupyterLab some redrawing, so the state waits until a click is answered.
const REPORT_AFTER_MS = 250;

function render({ model, el }) {
  const waiting = new Map();
  const typeset = ({ id }) =>
    new Promise((resolve) => (waiting.set(id, resolve), model.send({ typeset: id })));
  model.on("msg:custom", ({ typeset: id, mathml }) => waiting.get(id)?.(mathml));

  let [chosen, timer] = [model.get("state").selected, null];

  function report() {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const { box, open, keys, color, layer, search, selected } = diagram.state;
      model.set("state", { box, open: [...open], keys, color, layer, search, selected });
      model.save_changes();
    }, REPORT_AFTER_MS);
  }

  function onchange({ selected }) {
    report();
    if (selected === undefined) return;
    // What is lit belongs to the last selection, until the kernel answers.
    if (selected !== chosen) diagram.set({ lit: null });
    chosen = selected;
    model.send({ select: selected });
  }

  const data = model.get("data");
  const diagram = createDiagram(el, data, { onchange, typeset });
  const colorings = () => ({ colorings: { ...data.colorings, ...model.get("colorings") } });

  function follow() {
    const { lit, clicked } = model.get("marks");
    if (clicked !== null) return clicked === diagram.state.selected && diagram.set({ lit });
    chosen = null;
    diagram.set({ lit, selected: null });
    if (lit) diagram.reveal();
    report();
  }

  diagram.set({ ...model.get("state"), ...colorings() });
  diagram.reveal();
  if (model.get("marks").lit) follow();
  model.on("change:marks", follow);
  model.on("change:colorings", () => diagram.set(colorings()));
  return () => (clearTimeout(timer), diagram.dispose());
}

export default { render };
