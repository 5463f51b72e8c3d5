// The network as a tree of boxes, and which of them a state shows.

const clamp = (x, least, most) => Math.min(Math.max(x, least), most);
const isBox = (node) => "frame" in node;
const counted = (count, one, many) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

function createTree({ nodes }, state) {
  const frameOf = (box) => (state.keys && box.keyFrame) || box.frame;
  const isOpen = (node) => node.id === state.box || state.open.has(node.id);
  const around = (node) =>
    node.parent === null ? [] : [nodes[node.parent], ...around(nodes[node.parent])];
  const inside = (node) =>
    isBox(node) ? [node, ...frameOf(node).children.flatMap((id) => inside(nodes[id]))] : [node];

  /** The node if it is drawn, or else the closed box that hides it. */
  function standIn(node) {
    const line = [node, ...around(node)].reverse();
    const top = line.findIndex((box) => box.id === state.box);
    return top < 0 ? null : (line.slice(top).find((box) => !isOpen(box)) ?? node);
  }

  /** By name, or else by place, as the static picture's search does. */
  function matches() {
    const wanted = state.search.trim().toLowerCase();
    const all = wanted ? inside(nodes[0]).slice(1) : [];
    const by = (field) => all.filter((node) => node.searched[field].includes(wanted));
    return by(0).length ? by(0) : by(1);
  }

  /** The boxes that each level opens. A box that is shown alone counts as level 1. */
  function levels() {
    const top = nodes[state.box];
    const steps = [[], ...top.levels.map((_, k) => top.levels.slice(0, k + 1).flat())];
    const all = inside(top).filter(isBox).slice(1);
    return new Map([
      ...steps.map((ids, k) => [String(k + (state.box ? 1 : 0)), ids]),
      ["all", all.map((box) => box.id)],
    ]);
  }

  return { frameOf, isOpen, around, inside, standIn, matches, levels };
}
