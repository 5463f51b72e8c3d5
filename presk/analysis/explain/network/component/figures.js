// What a colouring says of each node, in the layer that is picked.

function createFigures(state) {
  const coloring = () => state.colorings[state.color];

  function of(node) {
    const { figures, layers = [] } = coloring() ?? {};
    const layer = state.layer === null ? null : layers[layers.length > 1 ? state.layer : 0];
    return layer?.[node.id] ?? figures?.[node.id];
  }

  /** An open box is painted by its own part, on the scale of the closed ones. */
  const painted = (node, isOpen) => (isOpen ? of(node)?.own : of(node));
  const largest = (figures) =>
    figures.reduce((a, b) => (Math.abs(b?.value ?? 0) > Math.abs(a?.value ?? 0) ? b : a), null);

  /** From 0 to 1. What is not finite has no value, and is the strongest. */
  function strength(figure, scale) {
    if (figure?.value === null) return 1;
    return figure && scale ? Math.abs(figure.value / scale.value) : 0;
  }

  /** A box's own part, unless that is all or nothing. */
  const ownText = (figure) => figure?.own && figure.own.text !== figure.text && figure.own.text;

  function badge(node, isOpen) {
    const figure = of(node);
    if (!isBox(node) && figure?.value === 0) return "";
    return isOpen && ownText(figure)
      ? `${figure.text}, own ${ownText(figure)}`
      : (figure?.text ?? "");
  }

  const bars = (node) => coloring()?.bars?.[node.id];
  return { coloring, of, painted, largest, strength, ownText, badge, bars };
}
