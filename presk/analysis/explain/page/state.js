// What is selected, open and shown. The address's fragment is the only copy of it.

const TABS = ["pipeline", "network", "report"];
const nodes = record.network.nodes;
const isBox = (node) => ["root", "call", "stack"].includes(node.kind);
let state;
let trace;

function readAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  const natural = (text) => (/^\d+$/.test(text ?? "") ? Number(text) : null);
  const file = natural(query.get("file")) ?? 0;
  const line = natural(query.get("line"));
  const isLine = line >= 1 && line <= display.lines[file]?.length;
  const open = query.get("open")?.split(".").map(natural) ?? record.network.default;
  const dims = record.program.dims.map(([name, value], k) => {
    const asked = natural(query.get(`dim.${name}`));
    return record.memory.symbolic?.stops[k].includes(asked) ? asked : value;
  });
  return {
    tab: TABS.find((tab) => tab === query.get("tab")) ?? TABS[0],
    line: isLine ? [file, line] : null,
    element: elements.has(query.get("element")) ? query.get("element") : null,
    node: nodes[natural(query.get("node"))]?.id ?? null,
    open: new Set([0, ...open.filter((id) => nodes[id] && isBox(nodes[id]))]),
    backward: query.has("backward"),
    keys: query.has("keys"),
    memory: query.has("memory"),
    dims,
  };
}

function addressOf({ tab, line, element, node, open, dims, ...switches }) {
  const listed = (ids) => [...ids].sort((a, b) => a - b).join(".");
  const moved = record.program.dims.map(([name, value], k) => [
    `dim.${name}`,
    dims[k] !== value && dims[k],
  ]);
  const pairs = [
    ["tab", tab],
    ["file", line?.[0] || null],
    ["line", line?.[1]],
    ["element", element],
    ["node", node],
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
  const isNew = !before || `${before.line} ${before.element}` !== `${state.line} ${state.element}`;
  if (isNew) {
    const spans = spansOnLine[file]?.get(line) ?? [];
    trace = traceOf(state.element ? [elements.get(state.element)] : spans);
  }
  return isNew;
}

/** A change that is `passing`, such as a slider's, leaves no entry in the history. */
function change(changes, { passing = false } = {}) {
  const address = addressOf({ ...state, ...changes });
  if (address === location.hash) return;
  history[passing ? "replaceState" : "pushState"](null, "", address);
  refresh();
}

const NOTHING = { line: null, element: null, node: null };
const select = (element, node = null) => change({ ...NOTHING, element: element.name, node });
const selectLine = (file, line, how) => change({ ...NOTHING, line: [file, line] }, how);
