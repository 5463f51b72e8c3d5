// The cards, frames and arrows on the plane. Each is made once, and changed only where it must be.

const [TITLE_BAR, TITLE_ROOM, CHART_HEIGHT, CHART_WIDTH] = [44, 70, 34, 280];

function setAttribute(element, name, value) {
  if (value === null) element.removeAttribute(name);
  else if (element.getAttribute(name) !== value) element.setAttribute(name, value);
}

/** Gives `parent` these children. Those that it keeps are in order, and are not touched. */
function arrange(parent, children) {
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

function cached(make) {
  const made = new Map();
  return (key) => made.get(key) ?? made.set(key, make(key)).get(key);
}

function createPicture(data, state, tree, figures) {
  const { nodes, edges } = data;
  const frames = h("div", { "aria-hidden": "true" });
  const arrows = svg("svg", { class: "pd-arrows", "aria-hidden": "true" });
  const cards = h("div", { role: "tree", "aria-label": "Network" });
  const picture = { plane: h("div", { class: "pd-plane" }, frames, arrows, cards), drawn: null };

  const frameOf = cached(() => h("div"));
  const arrowOf = cached((id) => {
    const { dtype, width, hint } = edges[id];
    const look = {
      "stroke-width": width,
      style: `--type:${data.types[dtype] ?? "var(--pd-muted)"}`,
    };
    return svg("path", look, svg("title", {}, hint));
  });
  const cardOf = cached((id) => {
    const node = nodes[id];
    const formulas = { class: "pd-formulas-of", tabindex: -1, title: "Formulas" };
    return h(
      "div",
      {
        role: "treeitem",
        tabindex: -1,
        title: [node.name, node.path, node.shapes, node.numbers].filter(Boolean).join("\n"),
        "aria-level": node.depth + 1,
        "data-node": id,
        "data-kind": node.kind,
      },
      h("div", { class: "pd-head" }, h("b", {}, node.title), h("span", { class: "pd-figure" })),
      h("small", { class: "pd-shapes" }, node.shapes),
      isBox(node) && h("small", {}, node.numbers),
      node.kind === "stack" && h("div", { class: "pd-bars" }),
      isBox(node) && node.formulas.length > 0 && h("button", formulas, "ƒ"),
    );
  });

  function sizeOf(node) {
    const size = tree.isOpen(node) ? { w: node.w + TITLE_ROOM, h: TITLE_BAR } : node;
    if (!figures.bars(node)) return size;
    return { w: Math.max(size.w, CHART_WIDTH), h: size.h + CHART_HEIGHT };
  }

  function draw() {
    const drawn = (picture.drawn = nest(data, tree, nodes[state.box], sizeOf));
    arrange(frames, [...drawn.frames.keys()].map(frameOf));
    arrange(arrows, [...drawn.arrows.keys()].map(arrowOf));
    arrange(cards, [...drawn.cards.keys()].map(cardOf));
    for (const [id, path] of drawn.arrows) setAttribute(arrowOf(id), "d", path);
    setAttribute(arrows, "width", String(drawn.w));
    setAttribute(arrows, "height", String(drawn.h));
  }

  function showBars(node, card) {
    const bars = figures.bars(node) ?? [];
    const tallest = figures.largest(bars);
    const named = state.layer ?? Math.max(bars.indexOf(tallest), 0);
    const bar = (figure, layer) =>
      h("button", {
        tabindex: -1,
        title: `Layer ${layer}: ${figure.text}`,
        class: figure.value < 0 && "pd-negative",
        style: `--heat:${figures.strength(figure, tallest)}`,
        "aria-pressed": String(layer === state.layer),
        "data-layer": layer,
      });
    const label = bars[named] && h("small", {}, `layer ${named}: ${bars[named].text}`);
    refill(card.querySelector(".pd-bars"), bars.length > 0 && [h("div", {}, bars.map(bar)), label]);
  }

  /** Places and colours what is drawn. Returns the figures that the colours stand for. */
  function paint() {
    const { drawn } = picture;
    const { field, colors } = figures.coloring() ?? {};
    const shown = [...drawn.cards.keys()].map((id) => nodes[id]);
    const painted = shown.map((node) => figures.painted(node, drawn.frames.has(node.id)));
    const scale = figures.largest(painted);
    shown.forEach((node, k) => {
      const [card, frame] = [cardOf(node.id), drawn.frames.get(node.id)];
      const isTinted = !frame && node.kind !== "input" && node.kind !== "output";
      const tint = isTinted && colors?.[node[field]];
      const heat = figures.strength(painted[k], scale).toFixed(3);
      const sign = painted[k]?.value < 0 ? " pd-negative" : "";
      const styleOf = ({ x, y, w, h: height }) =>
        `left:${x}px;top:${y}px;width:${w}px;height:${height}px;--heat:${heat}` +
        (tint ? `;--tint:${tint}` : "");
      setAttribute(
        card,
        "class",
        `pd-card${isBox(node) ? " pd-box" : ""}${frame ? " pd-open" : ""}${sign}`,
      );
      setAttribute(card, "style", styleOf(drawn.cards.get(node.id)));
      setAttribute(
        card,
        "aria-expanded",
        isBox(node) && node.id !== state.box ? String(!!frame) : null,
      );
      const [figure, text] = [card.firstChild.lastChild, figures.badge(node, !!frame)];
      if (figure.textContent !== text) figure.textContent = text;
      if (node.kind === "stack") showBars(node, card);
      if (!frame) return;
      setAttribute(frameOf(node.id), "class", `pd-frame${sign}`);
      setAttribute(frameOf(node.id), "style", styleOf(frame));
      frameOf(node.id).dataset.kind = node.kind;
    });
    const isOwn = (figure, k) => figure && drawn.frames.has(shown[k].id);
    arrows.classList.toggle("pd-on-paint", painted.some(isOwn));
    return painted.filter(Boolean);
  }

  let marked = [];

  /** A closed box bears the marks of what it hides. */
  function mark(matches) {
    for (const [element, name] of marked) element.removeAttribute(name);
    marked = [];
    const put = (element, name) => (
      element.setAttribute(name, "true"),
      marked.push([element, name])
    );
    const onCard = (node, name) => {
      const standIn = tree.standIn(node);
      if (standIn) put(cardOf(standIn.id), name);
    };
    for (const node of matches) onCard(node, "data-match");
    for (const id of state.lit ?? []) onCard(nodes[id], "data-lit");
    if (state.selected === null) return;
    onCard(nodes[state.selected], "data-lit");
    put(cardOf(state.selected), "aria-selected");
    if (picture.drawn.frames.has(state.selected)) put(frameOf(state.selected), "data-selected");
    for (const id of picture.drawn.arrows.keys()) {
      if ([edges[id].from, edges[id].to].includes(state.selected))
        put(arrowOf(id), "data-selected");
    }
  }

  return Object.assign(picture, { cardOf, draw, paint, mark });
}
