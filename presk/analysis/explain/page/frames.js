// The layout of one box: its children in layers from top to bottom, and lanes for long arrows.
// An open child is one large node here, so an opening is these frames put inside each other.

const [NODE_GAP, LANE_GAP, LAYER_GAP, SWEEPS] = [18, 9, 28, 8];

/** By the longest path. A node that reads nothing sits just above its first reader. */
function layerNumbers(members, arrows) {
  const sources = grouped(arrows, (arrow) => arrow.to);
  const readers = grouped(arrows, (arrow) => arrow.from);
  const layer = new Map(members.map((node) => [node.id, 0]));
  const waiting = new Map(members.map((node) => [node.id, sources.get(node.id)?.length ?? 0]));
  const ready = members.map((node) => node.id).filter((id) => !waiting.get(id));
  for (const id of ready) {
    for (const { to } of readers.get(id) ?? []) {
      layer.set(to, Math.max(layer.get(to), layer.get(id) + 1));
      waiting.set(to, waiting.get(to) - 1);
      if (!waiting.get(to)) ready.push(to);
    }
  }
  const inner = members.filter((node) => node.kind !== "output");
  const last =
    largest(
      inner.map((node) => layer.get(node.id)),
      -1,
    ) + 1;
  for (const node of members) if (node.kind === "output") layer.set(node.id, last);
  for (const { id, kind } of inner) {
    if (kind === "input" || sources.has(id) || !readers.has(id)) continue;
    layer.set(
      id,
      -largest(
        readers.get(id).map(({ to }) => -layer.get(to)),
        -last,
      ) - 1,
    );
  }
  return layer;
}

/** The places nearest to the wanted ones that keep the row's order and gaps: pooled violators. */
function pack(row, wanted) {
  const pools = [];
  let offset = 0;
  row.forEach((cell, k) => {
    const before = row[k - 1];
    if (before) offset += (before.w + cell.w) / 2 + (before.w && cell.w ? NODE_GAP : LANE_GAP);
    cell.offset = offset;
    const weight = cell.w ? 1 : 3;
    let pool = { cells: [cell], weight, total: weight * (wanted(cell) - offset) };
    while (pools.length && pools.at(-1).total / pools.at(-1).weight > pool.total / pool.weight) {
      const { cells, weight: more, total } = pools.pop();
      pool = {
        cells: cells.concat(pool.cells),
        weight: more + pool.weight,
        total: total + pool.total,
      };
    }
    pools.push(pool);
  });
  for (const { cells, total, weight } of pools) {
    for (const cell of cells) cell.x = total / weight + cell.offset;
  }
}

/** Where a cell's neighbours pull it. A lane follows other lanes, so that it runs straight. */
function pull(cell, neighbours) {
  const weights = neighbours.map((each) => (each.isSide ? 0.1 : !each.w && !cell.w ? 8 : 1));
  return neighbours.length
    ? sum(neighbours.map((each, k) => each.x * weights[k])) / sum(weights)
    : cell.x;
}

/**
 * `sizeOf` gives a member's `w` and `h`. Each cell gets its centre `x` and its layer's `top` and
 * `bottom`, and each arrow the lanes that it passes, which all arrows from one source share.
 */
function layOut(members, arrows, sizeOf) {
  const numbers = layerNumbers(members, arrows);
  const rows = Array.from({ length: largest([...numbers.values()]) + 1 }, () => []);
  function add(layer, fields) {
    const cell = { x: 0, w: 0, h: 0, layer, above: [], below: [], lanes: [], ...fields };
    rows[layer].push(cell);
    return cell;
  }
  function join(upper, lower) {
    upper.below.push(lower);
    lower.above.push(upper);
  }
  const cells = new Map();
  for (const node of members) {
    cells.set(
      node.id,
      add(numbers.get(node.id), { ...sizeOf(node), isSide: node.kind === "param" }),
    );
  }
  const routes = arrows.map((arrow) => {
    const [from, to] = [cells.get(arrow.from), cells.get(arrow.to)];
    const count = Math.max(to.layer - from.layer - 1, 0);
    while (from.lanes.length < count) {
      const lane = add(from.layer + from.lanes.length + 1, {});
      join(from.lanes.at(-1) ?? from, lane);
      from.lanes.push(lane);
    }
    const lanes = from.lanes.slice(0, count);
    join(lanes.at(-1) ?? from, to);
    return { arrow, from, lanes, to };
  });

  for (const row of rows) pack(row, () => 0);
  for (let sweep = 0; sweep < 2 * SWEEPS; sweep += 1) {
    const [side, other] = sweep % 2 ? ["below", "above"] : ["above", "below"];
    for (const row of sweep % 2 ? [...rows].reverse() : rows) {
      for (const cell of row) {
        const near =
          sweep < SWEEPS && cell[side].length ? cell[side] : [...cell[side], ...cell[other]];
        cell.wanted = pull(cell, near);
      }
      if (sweep < SWEEPS) row.sort((a, b) => a.wanted - b.wanted);
      pack(row, (cell) => cell.wanted);
    }
  }

  const every = rows.flat();
  const left = -largest(
    every.map((cell) => cell.w / 2 - cell.x),
    -Infinity,
  );
  let top = 0;
  for (const row of rows.filter((each) => each.length)) {
    const bottom = top + largest(row.map((cell) => cell.h));
    for (const cell of row) Object.assign(cell, { x: cell.x - left, top, bottom });
    top = bottom + LAYER_GAP;
  }
  return {
    cells,
    routes,
    w: largest(every.map((cell) => cell.x + cell.w / 2)),
    h: top - LAYER_GAP,
  };
}
