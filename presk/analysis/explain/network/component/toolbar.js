// The controls above the picture.

const button = (label, text, onclick) =>
  h("button", { type: "button", title: label, "aria-label": label, onclick }, text);

function createToolbar(data, state, tree, actions) {
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the network",
    maxlength: 200,
    spellcheck: "false",
    autocapitalize: "off",
    oninput: () => actions.search(search.value),
    onkeydown: (event) => event.key === "Enter" && actions.nextMatch(event.shiftKey ? -1 : 1),
  });
  const found = h("span", { class: "pd-found", role: "status" });
  const next = button("Next match", "↓", () => actions.nextMatch(1));

  function picker(name, onpick) {
    const select = h("select", { "aria-label": name, onchange: () => onpick(select.value) });
    const label = h("label", {}, h("span", {}, name), select);
    let listed = null;
    label.show = (options, value) => {
      const item = ([key, text]) => h("option", { value: key, hidden: text === "–" }, text);
      if (listed !== `${options}`) refill(select, options.map(item));
      [listed, select.value] = [`${options}`, value];
    };
    return label;
  }
  const level = picker("Level", (name) => actions.open(tree.levels().get(name)));
  const color = picker("Colour", (name) => actions.change({ color: name }));
  const layer = picker("Layer", (k) => actions.change({ layer: k === "" ? null : Number(k) }));
  const keys = h("input", {
    type: "checkbox",
    onchange: () => actions.change({ keys: keys.checked }),
  });
  const percent = button("Reset the zoom", "", () => actions.viewport().zoomTo(null));

  const element = h(
    "div",
    { class: "pd-toolbar" },
    h("span", { class: "pd-search" }, search, found, next),
    level,
    color,
    layer,
    data.nodes.some((node) => node.keyFrame) && h("label", {}, keys, h("span", {}, "Keys")),
    h(
      "span",
      { class: "pd-zoom" },
      button("Zoom out", "−", () => actions.viewport().zoomBy(0.8)),
      percent,
      button("Zoom in", "+", () => actions.viewport().zoomBy(1.25)),
      button("Fit the whole picture", "Fit", () => actions.viewport().fit()),
    ),
  );

  function show(matches, openBoxes) {
    if (search.value !== state.search) search.value = state.search;
    const at = matches.findIndex((node) => node.id === state.selected);
    const count =
      at < 0 ? counted(matches.length, "match", "matches") : `${at + 1} of ${matches.length}`;
    const isMissed = state.search.trim() !== "" && !matches.length;
    found.textContent = isMissed ? "Nothing matches" : matches.length ? count : "";
    element.classList.toggle("pd-missed", isMissed);
    next.hidden = !matches.length;

    const levels = [...tree.levels()];
    const isShown = (ids) =>
      ids.length === openBoxes.size - 1 && ids.every((id) => openBoxes.has(id));
    const names = levels.map(([name]) => [name, name]);
    level.show([["", "–"], ...names], levels.find(([, ids]) => isShown(ids))?.[0] ?? "");
    const nameOf = (key) => [key, state.colorings[key]?.name ?? key];
    color.show(Object.keys(state.colorings).map(nameOf), state.color);
    const layers = Array.from({ length: data.layers }, (_, k) => [k, k]);
    layer.show([["", "all"], ...layers], state.layer ?? "");
    layer.hidden = !state.colorings[state.color]?.layers?.length;
    keys.checked = state.keys;
  }

  const showZoom = (scale) => (percent.textContent = `${Math.round(100 * scale)}%`);
  return { element, search, show, showZoom };
}
