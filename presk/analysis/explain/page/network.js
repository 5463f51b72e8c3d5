// The Network tab: the diagram, joined to the address and to the page's selection.

let diagram = null;
// The selection that the diagram last brought into sight, and the colouring of the last dimensions.
let revealed = null;
let memoryColoring = {};

/** What each node holds at the peak of memory, at the sliders' dimensions. */
function coloringOf({ broken, peak, heldBy }) {
  if (broken) return { problem: broken };
  const stated = (value) => ({ value, text: scaled(value, "B") });
  const figure = ({ id, children }) => {
    const own = children.length && heldBy(id) - sum(children.map(heldBy));
    const note = ` (${percent(heldBy(id), peak)})`;
    return [id, { ...stated(heldBy(id)), own: own ? stated(own) : null, note }];
  };
  const holders = nodes.filter((node) => isBox(node) || heldBy(node.id));
  return { title: "live at the peak of memory", figures: Object.fromEntries(holders.map(figure)) };
}

function onDiagramChange({ selected, color, search, formulas, ...changes }) {
  place.set("search", [diagram.state.search, diagram.state.formulas]);
  if (color) Object.assign(changes, { memory: color === "memory", color });
  if (selected !== undefined) Object.assign(changes, NOTHING, { node: selected });
  delete changes.lit;
  change(changes);
}

function showNetwork(isReturn) {
  const counted = state.memory && countMemory(state.dims);
  showMemory(counted);
  if (counted && memoryColoring.dims !== `${state.dims}`) {
    memoryColoring = { dims: `${state.dims}`, made: coloringOf(counted) };
  }
  const [search, formulas] = place.get("search") ?? ["", false];
  diagram.set({
    ...{ box: state.box ?? 0, open: state.open, keys: state.keys, layer: state.layer },
    ...{
      search,
      formulas,
      selected: state.node,
      lit: state.line || state.element ? [...litNodes()] : null,
    },
    color: state.memory ? "memory" : (state.color ?? "dtype"),
    colorings: { ...display.diagram.colorings, memory: memoryColoring.made ?? null },
  });
  const isNew = revealed !== trace;
  revealed = trace;
  if (isReturn && place.get("network")) diagram.restore(place.get("network"));
  else if (isNew) change(diagram.reveal(), { passing: true });
}

function buildNetwork() {
  buildSliders();
  diagram = createDiagram(byId("diagram"), display.diagram, {
    onchange: onDiagramChange,
    onmove: (where) => place.set("network", where),
    typeset: ({ id }) => nodes[id].tex.map((tex) => display.formulas[tex]),
  });
}
