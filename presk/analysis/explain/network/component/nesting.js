// Graphviz has laid out each box with its children closed. An open child only pushes its
// neighbours in its own layer aside, and the layers below it down.

const [NODE_GAP, LANE_GAP, LAYER_GAP, PADDING, TIP_GAP] = [16, 10, 24, 14, 12];
const most = (numbers, least = -Infinity) => numbers.reduce((a, b) => Math.max(a, b), least);
const gapBetween = (a, b) => a.right + b.left + (a.part || b.part ? NODE_GAP : LANE_GAP);

/** Moves items as little as their weights allow until they are apart, by pooling neighbours. */
function spread(items, gap) {
  const pools = [];
  let offset = 0;
  items.forEach((item, k) => {
    offset += k ? gap(items[k - 1], item) : 0;
    let pool = { members: [[item, offset]], weight: item.weight, x: item.x - offset };
    while (pools.length && pools.at(-1).x > pool.x) {
      const left = pools.pop();
      const weight = left.weight + pool.weight;
      const x = (left.x * left.weight + pool.x * pool.weight) / weight;
      pool = { members: [...left.members, ...pool.members], weight, x };
    }
    pools.push(pool);
  });
  for (const { members, x } of pools) for (const [item, at] of members) item.x = Math.round(x + at);
}

/** A lane that was pushed in one layer, or that wavers, follows as far as the others have room. */
function straighten(rows) {
  const lanes = Map.groupBy(
    rows.flat().filter((slot) => !slot.part),
    (slot) => slot.id,
  );
  for (const side of [1, -1]) {
    const furthest = new Map();
    for (const [id, slots] of lanes) {
      const [far, near] = [side, -side].map((sign) => sign * most(slots.map(({ x }) => sign * x)));
      const isPushed = slots.some(({ x, home }) => x === far && side * (x - home) > NODE_GAP);
      if (far !== near && (isPushed || Math.abs(far - near) <= NODE_GAP))
        furthest.set(id, side * far);
    }
    for (const row of furthest.size ? rows : []) {
      const inward = side > 0 ? row.toReversed() : row;
      inward.forEach((slot, k) => {
        if (slot.part || !furthest.has(slot.id)) return;
        const outer = inward[k - 1];
        const gap = outer && (side > 0 ? gapBetween(slot, outer) : gapBetween(outer, slot));
        const limit = outer ? side * outer.x - gap : Infinity;
        slot.x = side * Math.max(side * slot.x, Math.min(furthest.get(slot.id), limit));
      });
    }
  }
}

/**
 * The picture of the box `top`: its `cards` in reading order, its `frames` and its `arrows`.
 * `sizeOf` gives a node's card, which for an open box is the least that its title bar needs.
 */
function nest({ nodes, edges, shapes }, tree, top, sizeOf) {
  /** A node reaches `left` and `right` of the line on which its result leaves it. */
  function measure(node) {
    const card = sizeOf(node);
    if (!tree.isOpen(node)) return { node, card, left: card.w / 2, right: card.w / 2, h: card.h };
    const frame = tree.frameOf(node);
    const slots = new Map();
    const rows = shapes[frame.shape].map((layer, k) =>
      layer.map(([child, x, isLane]) => {
        const id = frame.children[child];
        const part = isLane ? null : measure(nodes[id]);
        const [left, right] = [part?.left ?? 0, part?.right ?? 0];
        const slot = { id, k, part, x, home: x, left, right, weight: (left + right + 1) ** 2 };
        if (part) slots.set(id, slot);
        return slot;
      }),
    );
    for (const row of rows) spread(row, gapBetween);
    straighten(rows);
    const xs = rows.map((row) => new Map(row.map((slot) => [slot.id, slot.x])));
    const hops = landings(frame.edges, slots, xs);

    // An arrow that goes far across gets more height to do so.
    const across = rows.map((row, k) =>
      most(row.map(({ id, part, x }) => (part ? 0 : Math.abs(x - xs[k - 1].get(id))))),
    );
    for (const { to, from, x } of hops) across[to.k] = Math.max(across[to.k], Math.abs(x - from));
    let y = card.h + PADDING;
    const bands = rows.map((row, k) => {
      const start = y + (k ? Math.round(LAYER_GAP + Math.min(across[k] / 7, 48)) : 0);
      y = start + most(row.map(({ part }) => part?.h ?? 0));
      return { start, end: y };
    });
    // What reads nothing stands low in its layer, near its reader.
    const readers = new Set(hops.map(({ to }) => to));
    for (const slot of slots.values()) {
      const { start, end } = bands[slot.k];
      slot.y = readers.has(slot) || nodes[slot.id].kind === "input" ? start : end - slot.part.h;
    }
    const axis = rows.at(-1).find((slot) => slot.part).x;
    const reach = (side, sign) => most(rows.flat().map((s) => sign * (s.x - axis) + s[side]));
    const [left, right] = [reach("left", -1) + PADDING, reach("right", 1) + PADDING];
    const spare = Math.ceil(Math.max(card.w - left - right, 0) / 2);
    const inner = { rows, slots, xs, hops, bands, axis };
    return { node, card, left: left + spare, right: right + spare, h: y + PADDING, inner };
  }

  /** Where each arrow ends: on an input of an open box, or apart from the others on a card. */
  function landings(ids, slots, xs) {
    const onCards = new Map();
    const hops = ids.map((id) => {
      const to = slots.get(edges[id].to);
      const from = xs[to.k - 1].get(edges[id].from);
      const port = to.part.inner?.slots.get(edges[id].port);
      if (port) return { id, to, from, port, x: to.x + port.x - to.part.inner.axis };
      const x = clamp(from, to.x - 0.5 * to.left, to.x + 0.5 * to.right);
      const hop = { id, to, from, x, weight: x === from ? 100 : 1 };
      onCards.set(to, [...(onCards.get(to) ?? []), hop]);
      return hop;
    });
    for (const [to, arriving] of onCards) {
      const gap = Math.min(TIP_GAP, (0.2 * (to.left + to.right)) / arriving.length);
      const inOrder = arriving.sort((a, b) => a.from - b.from);
      spread(inOrder, () => gap);
    }
    return hops;
  }

  const picture = { cards: new Map(), frames: new Map(), arrows: new Map() };

  function place({ node, card, left, right, h: height, inner }, x, y) {
    const rect = { x: x - left, y, w: left + right, h: height };
    picture.cards.set(node.id, { ...rect, h: card.h });
    if (!inner) return;
    picture.frames.set(node.id, rect);
    const shift = x - inner.axis;
    for (const slot of inner.rows.flat()) {
      if (slot.part) place(slot.part, shift + slot.x, y + slot.y);
    }
    for (const hop of inner.hops) picture.arrows.set(hop.id, route(hop, inner, shift, y));
  }

  /** Straight down through the layers, where its lane is free, and curved between them. */
  function route({ id, to, port, x: last }, { slots, xs, bands }, shift, y) {
    const source = slots.get(edges[id].from);
    let x = source.x;
    const bottom = source.y + source.part.h - (source.part.inner ? PADDING : 0);
    let path = `M${shift + x} ${y + bottom}`;
    for (let k = source.k + 1; k <= to.k; k += 1) {
      const next = k === to.k ? last : xs[k].get(source.id);
      if (next === x) continue;
      const [above, below] = [y + bands[k - 1].end, y + bands[k].start - (k === to.k ? 7 : 0)];
      const middle = (above + below) / 2;
      path += `V${above}C${shift + x} ${middle} ${shift + next} ${middle} ${shift + next} ${below}`;
      x = next;
    }
    const tip = y + bands[to.k].start + (port ? to.part.inner.bands[0].start : 0) - 1.5;
    return `${path}V${tip}m-3 -4.5l3 4.5l3 -4.5`;
  }

  const whole = measure(top);
  place(whole, PADDING + whole.left, PADDING);
  return { ...picture, w: whole.left + whole.right + 2 * PADDING, h: whole.h + 2 * PADDING };
}
