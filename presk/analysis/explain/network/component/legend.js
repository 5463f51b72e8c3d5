// What the colours mean.

function createLegend(data, state, figures) {
  const element = h("div", { class: "pd-legend" });
  const swatches = (colors, names) =>
    Object.entries(colors)
      .filter(([name]) => names.has(name))
      .map(([name, color]) => h("span", {}, h("i", { style: `--tint:${color}` }), name));

  function scale({ title, layers }, painted) {
    const top = figures.largest(painted);
    const where = layers?.length && state.layer !== null ? `, in layer ${state.layer}` : "";
    const hasNegative = painted.some(({ value }) => value < 0);
    const size = top?.text.replace(/^-/, "");
    return [
      h("b", {}, title + where),
      top
        ? [
            hasNegative ? `-${size}` : "0",
            h("i", { class: "pd-ramp", "data-signed": hasNegative }),
            size,
          ]
        : "0",
    ];
  }

  function show(drawn, painted) {
    const coloring = figures.coloring();
    const present = (ids, items, field) => new Set([...ids.keys()].map((id) => items[id][field]));
    const types = swatches(data.types, present(drawn.arrows, data.edges, "dtype"));
    let colors = "Counting…";
    if (coloring?.problem) colors = h("span", { role: "alert" }, coloring.problem);
    else if (coloring?.field) {
      colors = swatches(coloring.colors, present(drawn.cards, data.nodes, coloring.field));
    } else if (coloring) colors = scale(coloring, painted);
    refill(
      element,
      h("span", { class: "pd-colors" }, colors),
      coloring?.field !== "dtype" &&
        types.length > 0 &&
        h("span", { class: "pd-types" }, "arrows", types),
      h("span", {}, data.key),
    );
  }

  return { element, show };
}
