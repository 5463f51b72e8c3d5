// The inside of one box. Graphviz has laid it out with its children folded, as for the notebook.
// Here that picture is only stretched, until each child has room for its card or its own inside.

const [COLUMN_GAP, POINTS_PER_CURVE] = [12, 16];
const byBox = (frames) => new Map(frames.map((frame) => [frame.box, frame]));
const plainFrames = byBox([...record.network.frames, ...display.frames]);
const keyFrames = byBox(display.keyFrames);

/**
 * A rising map of one axis that makes each span `[start, length, needed]` as long as it needs.
 * As it keeps the order of all coordinates, what was apart stays apart.
 */
function stretching(spans, others) {
  const cuts = distinct([...spans.flatMap(([start, length]) => [start, start + length]), ...others]);
  cuts.sort((a, b) => a - b);
  const stretched = new Map([[cuts[0], 0]]);
  const slopes = cuts.map(() => 1);
  for (const [start, length, needed] of spans) {
    for (let k = cuts.indexOf(start); cuts[k] < start + length; k += 1) {
      slopes[k] = Math.max(slopes[k], needed / length);
    }
  }
  for (let k = 1; k < cuts.length; k += 1) {
    stretched.set(cuts[k], stretched.get(cuts[k - 1]) + slopes[k - 1] * (cuts[k] - cuts[k - 1]));
  }
  return { at: (coordinate) => stretched.get(coordinate), length: stretched.get(cuts.at(-1)) };
}

/** Points along one coordinate of a Bézier spline. Stretching its control points would not do. */
function sampled(controls) {
  const points = [controls[0]];
  for (let k = 0; k + 3 < controls.length; k += 3) {
    const [a, b, c, d] = controls.slice(k, k + 4);
    for (let step = 1; step <= POINTS_PER_CURVE; step += 1) {
      const [t, s] = [step / POINTS_PER_CURVE, 1 - step / POINTS_PER_CURVE];
      points.push(s ** 3 * a + 3 * s * t * (s * b + t * c) + t ** 3 * d);
    }
  }
  return points;
}

/** A box with more children than Graphviz lays out lists them in order, without arrows. */
function column(children) {
  const w = largest(children.map((child) => child.w));
  let h = -COLUMN_GAP;
  const cells = children.map((child) => {
    h += COLUMN_GAP + child.h;
    return { ...child, x: w / 2, y: h - child.h / 2 };
  });
  return { cells, routes: [], w, h };
}

/** Each child has its `node`, `w` and `h`, and gets its centre. A route is a list of points. */
function frameOf(box, children) {
  const frame = (state.keys && keyFrames.get(box.id)) || plainFrames.get(box.id);
  const rects = new Map(frame?.rects.map(([id, , x, y, w, h]) => [id, { x, y, w, h }]));
  if (rects.size !== children.length) return column(children);
  const curves = frame.routes.map(([id, ...numbers]) => ({
    edge: record.network.edges[id],
    x: sampled(numbers.filter((_, k) => k % 2 === 0)),
    y: sampled(numbers.filter((_, k) => k % 2 === 1)),
  }));
  function axis(start, length) {
    const slots = children.map((child) => rects.get(child.node.id));
    const middles = slots.map((slot) => slot[start] + slot[length] / 2);
    const { at, length: whole } = stretching(
      slots.map((slot, k) => [slot[start], slot[length], children[k][length]]),
      [...middles, ...curves.flatMap((curve) => curve[start])],
    );
    return { at, whole, middles: middles.map(at) };
  }
  const [across, down] = [axis("x", "w"), axis("y", "h")];
  return {
    cells: children.map((child, k) => ({ ...child, x: across.middles[k], y: down.middles[k] })),
    routes: curves.map(({ edge, x, y }) => ({
      edge,
      points: x.map((_, k) => [across.at(x[k]), down.at(y[k])]),
    })),
    w: across.whole,
    h: down.whole,
  };
}
