// The network, any of whose boxes open in place.

const [BOX_PADDING, PLANE_MARGIN, BEND, EQUATIONS_SHOWN, CARD_COLUMNS] = [14, 16, 20, 5, 56];
const cards = new Map();
let drawn = { opening: null, cards: [], w: 0, h: 0 };
let zoom = null;

const isBackward = ({ id, generated }) =>
  id !== 0 && ["bwd", "vjp", "step"].includes(generated?.kind);
// The steps of a scan share the path around them, and so have no memory of their own.
const hasPath = (node) => isBox(node) && node.path !== nodes[node.parent]?.path;
const isHidden = (node) => isBackward(node) && !state.backward;
const isOpen = (node) => isBox(node) && state.open.has(node.id) && !isHidden(node);
const isDrawn = (node) => state.keys || !node.key || isBox(node) || node.kind === "output";
const childrenOf = (box) => box.children.map((id) => nodes[id]).filter(isDrawn);
const shownFrom = (node) => [node, ...(isOpen(node) ? childrenOf(node).flatMap(shownFrom) : [])];
const around = (node) =>
  node.parent === null ? [] : [nodes[node.parent], ...around(nodes[node.parent])];

const isLitNode = (node) => litNodes().has(node.id);

function toggle(node, wanted = !isOpen(node)) {
  if (!isBox(node) || node.id === 0) return;
  if (isHidden(node)) return wanted && change({ backward: true });
  const others = [...state.open].filter((id) => id !== node.id);
  change({ open: wanted ? [...others, node.id] : others });
}

function cardOf(node) {
  const form = isHidden(node) ? "hidden" : isOpen(node) ? "open" : "folded";
  if (cards.has(`${node.id} ${form}`)) return cards.get(`${node.id} ${form}`);
  const canOpen = isBox(node) && node.id !== 0;
  const fold = (event) => (event.stopPropagation(), toggle(node));
  const sign = {
    class: "toggle",
    tabindex: -1,
    onclick: fold,
    "aria-label": `${form === "open" ? "Fold" : "Open"} ${node.title}`,
  };
  const texts = isBox(node) && form === "folded" ? node.text.slice(0, EQUATIONS_SHOWN) : [];
  const equations = texts.map((text, k) =>
    formula(text.length <= CARD_COLUMNS && node.tex[k], text),
  );
  const small = isBox(node) ? node.numbers : node.type;
  const card = h(
    "div",
    {
      class: `card ${node.kind} ${form} depth${node.depth % 2}`,
      role: "treeitem",
      tabindex: -1,
      title: [node.path, node.element, ...(isBox(node) ? [] : node.text), node.numbers]
        .filter(Boolean)
        .join("\n"),
      "aria-level": node.depth + 1,
      "aria-expanded": canOpen ? String(form === "open") : null,
      "data-node": node.id,
      "data-dtype": node.dtype,
      onclick: () => select(elementOf(node), node.id),
      ondblclick: ({ target }) => target.matches(".toggle") || toggle(node),
    },
    h("b", {}, canOpen && h("button", sign, form === "open" ? "−" : "+"), node.title),
    equations,
    texts.length > 0 &&
      texts.length < node.text.length &&
      h("small", {}, `and ${node.text.length - texts.length} more`),
    form !== "hidden" && h("small", {}, small),
    hasPath(node) && h("small", { class: "share" }),
  );
  cards.set(`${node.id} ${form}`, card);
  return card;
}

/** A node's size, with its frame if it is open. */
function measure(node, sizes) {
  const size = sizes.get(node.id);
  if (!isOpen(node)) return { node, ...size };
  const children = childrenOf(node).map((child) => measure(child, sizes));
  const frame = frameOf(node, children);
  const w = Math.max(frame.w + 2 * BOX_PADDING, size.w);
  return { node, frame, header: size.h + 8, w, h: size.h + 8 + frame.h + BOX_PADDING };
}

/** Puts a measured node with its corner at (x, y), and notes each node's place in `places`. */
function position({ node, frame, header, w, h: height }, x, y, places, picture) {
  places.set(node.id, { x: x + w / 2, w, top: y, bottom: y + height });
  Object.assign(cardOf(node).style, { left: `${x}px`, top: `${y}px` });
  if (!frame) return;
  const shade = `frame ${node.kind} depth${node.depth % 2}`;
  picture.frames.push(svg("rect", { class: shade, x, y, width: w, height, rx: 8 }));
  const [left, top] = [x + (w - frame.w) / 2, y + header];
  for (const cell of frame.cells) {
    position(cell, left + cell.x - cell.w / 2, top + cell.y - cell.h / 2, places, picture);
  }
  for (const route of frame.routes) picture.arrows.push(arrow(route, left, top, places));
}

/** A route joins the middles of two nodes. Its ends bend to the cards, in an open box too. */
function arrow({ edge, points }, left, top, places) {
  const [source, target] = [nodes[edge.from], nodes[edge.to]];
  const [below, above] = [places.get(source.id).bottom, places.get(target.id).top];
  const start = places.get(isOpen(source) ? source.children.at(-1) : source.id);
  const end = (isOpen(target) && places.get(edge.port)) || places.get(target.id);
  const route = points
    .map(([x, y]) => [left + x, top + y])
    .filter(([, y]) => y > below + BEND && y < above - BEND);
  const [first, last] = [route[0] ?? [start.x, below], route.at(-1) ?? [start.x, below]];
  const reach = Math.max(end.w / 2 - 16, 0);
  const [x, y] = [Math.min(Math.max(last[0], end.x - reach), end.x + reach), end.top - 5];
  const bend = ([x0, y0], [x1, y1]) => `C${x0} ${(y0 + y1) / 2} ${x1} ${(y0 + y1) / 2} ${x1} ${y1}`;
  const path = [
    `M${start.x} ${start.bottom}V${below}`,
    bend([start.x, below], first),
    ...route.map((point) => `L${point}`),
    `${bend(last, [x, above - 5])}V${y}`,
  ].join("");
  const width = Math.min(Math.max(0.35 * Math.log10(edge.bytes + 1), 1), 3);
  return svg(
    "g",
    { class: "arrow", "data-dtype": edge.dtype },
    svg("title", {}, `${edge.at}, ${edge.dtype}, ${scaled(edge.bytes, "B")}`),
    svg("path", { d: path, "stroke-width": width }),
    svg("path", { d: `M${x - 4} ${y - 1}h8l-4 6z`, class: "tip" }),
  );
}

function drawNetwork() {
  const plane = byId("plane");
  const focused = plane.contains(document.activeElement) && document.activeElement.closest(".card");
  const before = focused && focused.getBoundingClientRect();
  const shown = shownFrom(nodes[0]);
  refill(plane, shown.map(cardOf));
  const sizes = new Map(
    shown.map((node) => [node.id, { w: cardOf(node).offsetWidth, h: cardOf(node).offsetHeight }]),
  );
  const [root, picture] = [measure(nodes[0], sizes), { frames: [], arrows: [] }];
  position(root, PLANE_MARGIN, PLANE_MARGIN, new Map(), picture);
  drawn = { ...drawn, cards: shown, w: root.w + 2 * PLANE_MARGIN, h: root.h + 2 * PLANE_MARGIN };
  plane.prepend(
    svg(
      "svg",
      { width: drawn.w, height: drawn.h, "aria-hidden": "true" },
      picture.frames,
      picture.arrows,
    ),
  );
  scaleNetwork();
  const types = distinct(picture.arrows.map((arrow) => arrow.dataset.dtype)).filter(
    (x) => !x.includes("/"),
  );
  const keys = types.sort().map((dtype) => h("span", { "data-dtype": dtype }, h("i"), dtype));
  refill(byId("legend"), keys, h("span", {}, "θ parameters, W operations and Q bytes of one run"));
  // The box that was opened or folded stays where it was on the screen.
  const again = focused && plane.querySelector(`[data-node="${focused.dataset.node}"]`);
  if (!again) return;
  const after = again.getBoundingClientRect();
  byId("canvas").scrollBy(after.left - before.left, after.top - before.top);
  again.focus({ preventScroll: true });
}

/** Until the reader zooms, the picture fits the width as far as its text stays legible. */
function scaleNetwork(factor = null) {
  const fitted = Math.min(Math.max(byId("canvas").clientWidth / drawn.w, 0.7), 1);
  if (factor) zoom = Math.min(Math.max((zoom ?? fitted) * factor, 0.1), 2);
  const scale = zoom ?? fitted;
  byId("plane").style.transform = `scale(${scale})`;
  Object.assign(byId("extent").style, {
    width: `${drawn.w * scale}px`,
    height: `${drawn.h * scale}px`,
  });
}

function showNetwork() {
  const opening = `${[...state.open].sort()} ${state.backward} ${state.keys} ${state.memory}`;
  byId("plane").classList.toggle("memory", state.memory);
  const counted = state.memory && countMemory(state.dims);
  showMemory(counted);
  if (opening !== drawn.opening) drawNetwork();
  drawn.opening = opening;
  const lit = nodes.filter(isLitNode);
  const holders = new Set(lit.flatMap(around));
  for (const node of drawn.cards) {
    const card = cardOf(node);
    card.classList.toggle("lit", isLitNode(node) || (holders.has(node) && !isOpen(node)));
    card.setAttribute("aria-selected", node.id === state.node);
    if (!counted || !hasPath(node)) continue;
    const bytes = counted.broken ? 0 : counted.heldBy(node.id);
    const share = bytes / (counted.peak || 1);
    card.style.setProperty("--share", share);
    card.lastChild.textContent = `${scaled(bytes, "B")}, ${Math.round(100 * share)}% of the peak`;
  }
  for (const name of ["backward", "keys", "memory"]) byId(`show-${name}`).checked = state[name];
  byId("reveal").disabled = !lit.length;
  keepTabStop(byId("plane"), ".card");
}

function reveal() {
  const lit = nodes.filter((node) => isLitNode(node) && ![node, ...around(node)].some(isHidden));
  const wanted = lit.length ? lit : nodes.filter(isLitNode);
  change({
    open: distinct([...state.open, ...wanted.flatMap(around).map((box) => box.id)]),
    backward: state.backward || !lit.length,
  });
  cardOf(wanted[0]).scrollIntoView({ block: "center", inline: "center" });
}

function buildNetwork() {
  buildSliders();
  roving(byId("plane"), ".card");
  byId("plane").addEventListener("keydown", (event) => {
    const node = nodes[event.target.closest(".card").dataset.node];
    const pick = () => select(elementOf(node), node.id);
    const leave = () =>
      isOpen(node)
        ? toggle(node, false)
        : node.parent !== null && cardOf(nodes[node.parent]).focus();
    const act = { Enter: pick, " ": pick, ArrowRight: () => toggle(node, true), ArrowLeft: leave }[
      event.key
    ];
    if (act) (event.preventDefault(), act());
  });
  byId("open-all").onclick = () => change({ open: nodes.filter(isBox).map((box) => box.id) });
  byId("fold-all").onclick = () => change({ open: [0] });
  byId("reveal").onclick = reveal;
  byId("zoom-in").onclick = () => scaleNetwork(1.25);
  byId("zoom-out").onclick = () => scaleNetwork(0.8);
  for (const name of ["backward", "keys", "memory"]) {
    byId(`show-${name}`).onchange = ({ target }) => change({ [name]: target.checked });
  }
  byId("show-backward").parentNode.hidden = !nodes.some(isBackward);
  byId("show-keys").parentNode.hidden = !nodes.some((node) => node.key);
  addEventListener("resize", () => state.tab === "network" && scaleNetwork());
}
