// The diagram: its state, and what a click or a key does to it.

const BELOW_TITLE = 110;

/**
 * Fills `host`. The result's `set` changes the state, and `onchange` hears the reader's changes.
 * `onmove` hears of each pan and zoom, with a place that `restore` takes.
 */
function createDiagram(host, data, { onchange, onmove = () => {}, typeset }) {
  const { nodes } = data;
  const state = {
    // The box whose inside is shown, and those that are open if they are seen.
    box: 0,
    open: new Set(),
    keys: false,
    // A colouring that is `null` is still being counted.
    colorings: data.colorings,
    color: "dtype",
    layer: null,
    search: "",
    // The node that was clicked, and all those of the host's selection if it has one.
    selected: null,
    lit: null,
    formulas: false,
  };
  const tree = createTree(data, state);
  const figures = createFigures(state);
  const picture = createPicture(data, state, tree, figures);
  // The node that the keys act on, and that is kept in sight.
  let cursor = null;
  let [matches, opening, looks] = [[], null, []];

  function render() {
    const charted = Object.keys(figures.coloring()?.bars ?? {});
    const wanted = `${state.box} ${[...state.open].sort()} ${state.keys} ${charted}`;
    if (wanted !== opening) picture.draw();
    if ([wanted, figures.coloring(), state.layer].some((part, k) => part !== looks[k])) {
      legend.show(picture.drawn, picture.paint());
    }
    matches = tree.matches();
    picture.mark(matches);
    toolbar.show(matches, picture.drawn.frames);
    strip.show();
    point(cursor);
    if (wanted !== opening) viewport.resize(picture.drawn);
    [opening, looks] = [wanted, [wanted, figures.coloring(), state.layer]];
  }

  /** Moves the cursor, which is the diagram's one stop of the Tab key. */
  function point(node) {
    if (cursor) picture.cardOf(cursor.id).tabIndex = -1;
    const drawn =
      node && [node, ...tree.around(node)].find(({ id }) => picture.drawn.cards.has(id));
    cursor = drawn || nodes[state.box];
    picture.cardOf(cursor.id).tabIndex = 0;
  }

  /** The cursor's card, or the middle of an open box's title with the start of its inside. */
  function sight() {
    const [card, frame] = [picture.drawn.cards.get(cursor.id), picture.drawn.frames.get(cursor.id)];
    return frame ? { ...frame, h: Math.min(card.h + BELOW_TITLE, frame.h) } : card;
  }

  const centre = ({ x, y, w }) => ({ x: x + w / 2, y });

  /** Whatever changes, the node `held` stays where it is on the screen if it can. */
  function set(changes, held = cursor) {
    const card = held && picture.drawn.cards.get(held.id);
    const [before, drawn] = [card && viewport.onScreen(centre(card)), picture.drawn];
    const hadFocus = viewport.canvas.contains(document.activeElement);
    Object.assign(state, changes);
    state.open = new Set([...state.open].filter((id) => nodes[id] && isBox(nodes[id])));
    render();
    const after = before && drawn !== picture.drawn && picture.drawn.cards.get(held.id);
    if (after) viewport.hold(centre(after), before);
    if (hadFocus) focus();
  }

  const focus = () => picture.cardOf(cursor.id).focus({ preventScroll: true });

  function change(changes, held) {
    set(changes, held);
    onchange(changes);
  }

  function goTo(node) {
    point(node);
    viewport.show(sight());
  }

  /** The changes that uncover a node. */
  function uncovering(node) {
    const closed = tree.around(node).filter((box) => box.id !== 0 && !state.open.has(box.id));
    const box = tree.standIn(node) ? state.box : 0;
    if (box === state.box && tree.standIn(node) === node) return {};
    return { box, open: [...state.open, ...closed.map(({ id }) => id)] };
  }

  function toggled(node, isOpen = !tree.isOpen(node)) {
    if (!isBox(node) || node.id === state.box) return {};
    const others = [...state.open].filter((id) => id !== node.id);
    return { open: isOpen ? [...others, node.id] : others };
  }

  function act(node, changes) {
    point(node);
    change(changes, node);
    goTo(node);
  }

  const step = (list, at, by) => list.at((at < 0 && by < 0 ? -1 : at + by) % list.length);

  const actions = {
    change,
    viewport: () => viewport,
    open(ids) {
      change({ open: ids });
      goTo(nodes[state.selected ?? state.box]);
    },
    alone(id) {
      const node = nodes[id || state.box];
      const open = [...state.open, node.id, ...tree.around(node).map((box) => box.id)];
      change({ box: id, open }, null);
      goTo(node);
      focus();
    },
    search(text) {
      change({ search: text });
      const first = matches.map(tree.standIn).find(Boolean);
      if (first) goTo(first);
    },
    nextMatch(by) {
      const node = step(matches, matches.indexOf(nodes[state.selected]), by);
      if (node) act(node, { ...uncovering(node), selected: node.id });
    },
    nextLit() {
      const node = nodes[step(state.lit, state.lit.indexOf(cursor.id), 1)];
      act(node, uncovering(node));
    },
  };

  const toolbar = createToolbar(data, state, tree, actions);
  const legend = createLegend(data, state, figures);
  const strip = createStrip(data, state, figures, actions, typeset);
  const viewport = createViewport(picture.plane, {
    onmove: (place, scale) => (toolbar.showZoom(scale), onmove(place)),
    inSight: () => (cursor.id === state.selected || state.lit?.includes(cursor.id)) && sight(),
  });

  viewport.canvas.addEventListener("click", ({ target }) => {
    const node = nodes[target.closest(".pd-card")?.dataset.node];
    if (!node) return;
    const layer = Number(target.dataset.layer);
    if (layer >= 0) act(node, { layer: layer === state.layer ? null : layer });
    else if (target.matches(".pd-formulas-of")) {
      act(node, { selected: node.id, formulas: !state.formulas || state.selected !== node.id });
    } else act(node, { ...toggled(node), selected: node.id });
    focus();
  });

  function move(to) {
    const ids = [...picture.drawn.cards.keys()];
    goTo(nodes[ids[clamp(to(ids.indexOf(cursor.id)), 0, ids.length - 1)]]);
    focus();
  }
  const KEYS = {
    ArrowDown: () => move((at) => at + 1),
    ArrowUp: () => move((at) => at - 1),
    Home: () => move(() => 0),
    End: () => move(() => Infinity),
    ArrowRight: () =>
      isBox(cursor) && !tree.isOpen(cursor) ? act(cursor, toggled(cursor)) : KEYS.ArrowDown(),
    ArrowLeft() {
      if (cursor.id === state.box) return;
      if (tree.isOpen(cursor)) return act(cursor, toggled(cursor));
      goTo(nodes[cursor.parent]);
      focus();
    },
    Enter: () => act(cursor, { ...toggled(cursor), selected: cursor.id }),
    " ": () => act(cursor, { selected: cursor.id }),
    f: () => act(cursor, { selected: cursor.id, formulas: !state.formulas }),
    Escape: () => change({ selected: null, lit: null }),
    "/": () => toolbar.search.focus(),
    "+": () => (viewport.zoomBy(1.25), goTo(cursor)),
    "=": () => KEYS["+"](),
    "-": () => (viewport.zoomBy(0.8), goTo(cursor)),
    0: () => (viewport.zoomTo(null), goTo(cursor)),
  };
  viewport.canvas.addEventListener("keydown", (event) => {
    const isCommand = event.ctrlKey || event.metaKey || event.altKey;
    if (!Object.hasOwn(KEYS, event.key) || isCommand || (event.shiftKey && event.key === "Enter"))
      return;
    event.preventDefault();
    event.stopPropagation();
    KEYS[event.key]();
  });

  host.classList.add("pd");
  refill(host, toolbar.element, viewport.canvas, strip.element, legend.element);

  /** Opens the boxes around the selection's first node, and brings it into sight. */
  function reveal() {
    const lit = (state.selected === null ? (state.lit ?? []) : [state.selected]).map(
      (id) => nodes[id],
    );
    const drawable = new Set(tree.inside(nodes[0]));
    const hiddenBy = (node) => tree.around(node).filter((box) => !tree.isOpen(box)).length;
    const [node] = lit.filter((x) => drawable.has(x)).sort((a, b) => hiddenBy(a) - hiddenBy(b));
    const changes = node ? uncovering(node) : {};
    set(changes);
    goTo(node ?? cursor);
    return changes;
  }

  return { state, set, reveal, restore: viewport.restore, dispose: viewport.dispose };
}
