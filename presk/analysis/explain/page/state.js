// What is selected, open and shown. The address's fragment is the only copy of it.

const TABS = ["pipeline", "network", "report"];
const COLORS = Object.keys(display.diagram.colorings);
const nodes = record.network.nodes;
const isBox = (node) => ["root", "call", "stack"].includes(node.kind);
let state;
let trace;
// Those of the selection, if there is one.
let figures;

const isLength = (value) => value >= 1 && value <= record.memory.symbolic?.longest;

function readAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  const natural = (text) => (/^\d+$/.test(text ?? "") ? Number(text) : null);
  const file = natural(query.get("file")) ?? 0;
  const line = natural(query.get("line"));
  const isLine = line >= 1 && line <= display.lines[file]?.length;
  const open = query.get("open")?.split(".").map(natural) ?? record.network.default;
  const dims = record.program.dims.map(([name, value]) => {
    const asked = natural(query.get(`dim.${name}`));
    return isLength(asked) ? asked : value;
  });
  const node = nodes[natural(query.get("node"))];
  const element = node ? elementOf(node).name : query.get("element");
  const [box, layer] = [nodes[natural(query.get("box"))], natural(query.get("layer"))];
  const section = record.document.sections.find(({ number }) => number === query.get("section"));
  return {
    tab: TABS.find((tab) => tab === query.get("tab")) ?? TABS[0],
    line: isLine ? [file, line] : null,
    element: elements.has(element) ? element : null,
    node: node?.id ?? null,
    section: section?.number ?? null,
    limit: bytesOf(query.get("limit") ?? "") && query.get("limit"),
    open: new Set([0, ...open.filter((id) => nodes[id] && isBox(nodes[id]))]),
    box: box && isBox(box) && box.id ? box.id : null,
    color: COLORS.find((name) => name === query.get("color")) ?? null,
    layer: layer < display.diagram.layers ? layer : null,
    keys: query.has("keys"),
    memory: query.has("memory"),
    dims,
  };
}

function addressOf({ tab, line, element, node, section, limit, open, dims, ...view }) {
  const { box, color, layer, ...switches } = view;
  const listed = (ids) => [...ids].sort((a, b) => a - b).join(".");
  const moved = record.program.dims.map(([name, value], k) => [
    `dim.${name}`,
    dims[k] !== value && dims[k],
  ]);
  const pairs = [
    ["tab", tab],
    ["file", line?.[0] || null],
    ["line", line?.[1]],
    ["element", node === null && element],
    ["node", node],
    ["section", section],
    ["limit", limit],
    ["box", box || null],
    ["color", COLORS.indexOf(color) > 0 && color],
    ["layer", layer],
    ["open", listed(open) !== listed(record.network.default) && listed(open)],
    ...Object.entries(switches).map(([name, isOn]) => [name, isOn && 1]),
    ...moved,
  ];
  return `#${new URLSearchParams(pairs.filter(([, value]) => value != null && value !== false))}`;
}

/** Reads the address again, and says whether the selection has changed. */
function readState() {
  const before = state;
  state = readAddress();
  const [file, line] = state.line ?? [];
  const chosen = ({ line, element, node }) => `${line} ${element} ${node}`;
  const isNew = !before || chosen(before) !== chosen(state);
  if (isNew) {
    trace = traceOf(state.element ? [elements.get(state.element)] : spansOn(file, line), state.node);
    const position = record.figures.elements[state.element] ?? lines[file]?.get(line)?.figures;
    figures = state.node === null ? figuresAt(position) : figuresOfNode(state.node);
  }
  return isNew;
}

/** A change that is `passing`, such as a slider's, leaves no entry in the history. */
function change(changes, { passing = false } = {}) {
  const address = addressOf({ ...state, ...changes });
  if (address === location.hash) return;
  if (passing) history.replaceState(history.state, "", address);
  else place.push(address);
  refresh();
}

const NOTHING = { line: null, element: null, node: null };
const select = (element, node = null) => change({ ...NOTHING, element: element.name, node });
const selectLine = (file, line, how) => change({ ...NOTHING, line: [file, line] }, how);
const selectNode = (id) => select(elementOf(nodes[id]), id);
/** The ids of the nodes that stand for the selection. */
const litNodes = () => new Set(state.node === null ? figures?.nodes : [state.node]);
