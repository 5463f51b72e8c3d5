// The memory of a call, counted again from its polynomials at the sliders' dimensions.

const symbolic = record.memory.symbolic;
const OWN_DIMS = record.program.dims.map(([, value]) => value);
const PREFIXES = "kmgtpe";

function valueOf(poly, dims) {
  const terms = poly.map(([exponents, coefficient]) => {
    const [p, q = 1] = String(coefficient).split("/").map(Number);
    return exponents.reduce((product, n, k) => product * dims[k] ** n, p) / q;
  });
  return sum(terms);
}

/** Why the program refuses these dimensions, if it does. */
function refusal(dims) {
  for (const [bounds, side, word] of [
    [symbolic.limits, 1, "at most"],
    [symbolic.floors, -1, "at least"],
  ]) {
    for (const [name, poly] of bounds) {
      const bound = valueOf(poly, dims);
      if (side * (dims[symbolic.names.indexOf(name)] - bound) > 0)
        return `${name} must be ${word} ${bound.toLocaleString("en")}.`;
    }
  }
  const isNatural = (length) => length >= 0 && Number.isInteger(length);
  const length = symbolic.lengths.find(({ poly }) => !isNatural(valueOf(poly, dims)));
  return length && `The length ${length.text} would be ${valueOf(length.poly, dims)}.`;
}

function counting(dims) {
  const sizes = symbolic.bufs.map(({ poly }) => valueOf(poly, dims));
  const changes = Array(record.memory.launches + 1).fill(0);
  symbolic.bufs.forEach(({ first, last }, k) => {
    changes[first] += sizes[k];
    changes[last + 1] -= sizes[k];
  });
  let running = 0;
  const live = changes.slice(0, -1).map((bytes) => (running += bytes));
  const peak = largest(live);
  const at = peak ? live.indexOf(peak) : null;
  const held = symbolic.bufs.map(({ first, last }, k) => (first <= at && at <= last) * sizes[k]);
  const [inputs, outputs] = [symbolic.inputs, symbolic.outputs].map((poly) => valueOf(poly, dims));
  return { inputs, outputs, peak, at, live, needs: inputs + outputs + peak, held };
}

/** The totals, the live bytes at each launch, and what each buffer and node holds at the peak. */
function countMemory(dims) {
  const { buffers } = record.figures;
  const isMoved = `${dims}` !== `${OWN_DIMS}`;
  const counted = isMoved ? counting(dims) : { ...record.memory, held: buffers.map((x) => x.held) };
  const byNode = nodes.map(() => 0);
  buffers.forEach(({ node }, k) => (byNode[node] += counted.held[k]));
  for (let id = nodes.length - 1; id > 0; id -= 1) byNode[nodes[id].parent] += byNode[id];
  return { ...counted, isMoved, broken: isMoved && refusal(dims), heldBy: (id) => byNode[id] };
}

/** The dimensions of the memory on the screen: the sliders' while they are in sight. */
const shownDims = () => (state.tab === "network" && state.memory ? state.dims : OWN_DIMS);
const named = (dims) => record.program.dims.map(([name], k) => `${name}=${dims[k]}`).join(", ");

/** The largest value of one dimension that the program allows and that fits, or 0. */
function largestFitting(k, dims, limit) {
  const bounds = symbolic.limits.filter(([name]) => name === symbolic.names[k]);
  const ends = bounds.map(([, poly]) => Math.floor(valueOf(poly, dims)));
  let [low, high] = [0, Math.min(symbolic.longest, ...ends)];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (counting(dims.with(k, middle)).needs <= limit) low = middle;
    else high = middle - 1;
  }
  for (let value = low; value > Math.max(low - symbolic.skipped, 0); value -= 1) {
    if (!refusal(dims.with(k, value))) return value;
  }
  return 0;
}

/** Of `512 MB`, `1.5 GiB`, `2g` or `8e9`, and otherwise null. */
function bytesOf(text) {
  const [, number, prefix, binary] =
    /^([\d.]+(?:e\+?\d+)?) ?(?:([kmgtpe])(i)?)?b?$/.exec(text.trim().toLowerCase()) ?? [];
  const unit = (binary ? 1024 : 1000) ** (prefix ? PREFIXES.indexOf(prefix) + 1 : 0);
  const bytes = Math.round(number * unit);
  return bytes > 0 && Number.isFinite(bytes) ? bytes : null;
}

/** A field whose text `take` either acts on, or refuses with a sentence. */
function typedField(attributes, take) {
  function changed({ target }) {
    const said = take(target.value) ?? "";
    target.setAttribute("aria-invalid", Boolean(said));
    byId("refused").textContent = said;
  }
  return h("input", { type: "text", autocomplete: "off", onchange: changed, ...attributes });
}

function buildSliders() {
  const setLimit = (text) =>
    !text.trim() || bytesOf(text)
      ? change({ limit: text.trim() || null })
      : "A limit is a size, such as 512 MB or 16 GiB.";
  const limit = typedField({ id: "limit", placeholder: "such as 16 GB" }, setLimit);
  const rows = (symbolic?.names ?? []).map((name, k) => {
    const stops = symbolic.stops[k];
    const move = (value, how) => change({ dims: state.dims.with(k, value) }, how);
    function type(text) {
      const digits = text.replace(/[\s,_]/g, "");
      if (!/^\d+$/.test(digits) || !isLength(Number(digits)))
        return `${name} is a whole number from 1 to ${scaled(symbolic.longest)}.`;
      return refusal(state.dims.with(k, Number(digits))) || move(Number(digits));
    }
    const slide = ({ target }) => move(stops[target.value], { passing: true });
    return h(
      "div",
      { class: "slider" },
      h("code", {}, name),
      h("input", { type: "range", max: stops.length - 1, "aria-label": name, oninput: slide }),
      typedField({ inputmode: "numeric", "aria-label": `Value of ${name}` }, type),
      h("button", { class: "more", onclick: ({ target }) => move(Number(target.value)) }),
    );
  });
  const why = "Interleaved sums change the buffers with the dimensions, so there is no slider.";
  filled(byId("sliders"), {}, [
    symbolic ? rows : h("p", { class: "none" }, why),
    h("div", { class: "limit" }, h("label", { for: "limit" }, "Limit"), limit),
    h("p", { id: "refused", role: "alert" }),
  ]);
}

function liveChart({ live, peak, at }) {
  const height = (bytes) => 40 - (38 * bytes) / (peak || 1);
  const steps = live.map((bytes, k) => `V${height(bytes)}H${k + 1}`).join("");
  const frame = { viewBox: `0 0 ${live.length || 1} 40`, preserveAspectRatio: "none", role: "img" };
  return svg(
    "svg",
    { ...frame, "aria-label": "Live bytes at each launch" },
    svg("path", { d: `M0 40${steps}V40Z` }),
    at !== null && svg("rect", { x: at, y: 2, width: 1, height: 38 }),
  );
}

function showSlider(row, k) {
  const [, slider, field, most] = row.children;
  const [value, limit] = [state.dims[k], state.limit && bytesOf(state.limit)];
  const reached = symbolic.stops[k].findLastIndex((stop) => stop <= value);
  slider.value = Math.max(reached, 0);
  slider.setAttribute("aria-valuetext", value);
  field.value = value.toLocaleString("en");
  most.value = limit ? largestFitting(k, state.dims, limit) : 0;
  const fitting = Number(most.value);
  most.disabled = !fitting;
  most.hidden = !limit;
  most.textContent = fitting ? `fits up to ${fitting.toLocaleString("en")}` : "no value fits";
}

function showMemory(counted) {
  byId("memory").hidden = !counted;
  if (!counted) return;
  byId("sliders").querySelectorAll(".slider").forEach(showSlider);
  byId("sliders").classList.toggle("limited", Boolean(state.limit));
  for (const field of byId("sliders").querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
  byId("limit").value = state.limit ?? "";
  byId("refused").textContent = counted.broken || "";
  if (counted.broken) return (refill(byId("totals")), refill(byId("live")));
  const limit = state.limit && bytesOf(state.limit);
  const room = limit - counted.needs;
  const totals = ["Inputs", "Outputs", "Peak", "Needs"].map((name) => {
    const bytes = counted[name.toLowerCase()];
    const isJudged = name === "Needs" && limit;
    const detail = isJudged && `${scaled(Math.abs(room), "B")} ${room < 0 ? "over" : "left"}`;
    return filled(tile(name, scaled(bytes, "B"), detail), {
      "data-bytes": bytes,
      "data-fits": isJudged ? String(room >= 0) : null,
      title: `${bytes.toLocaleString("en")} bytes`,
    });
  });
  refill(byId("totals"), h("div", { class: "tiles" }, totals));
  const { length } = counted.live;
  const where = counted.at === null ? "" : `, with the peak at launch ${counted.at}`;
  const caption = `Live bytes at each of ${length} launch${length === 1 ? "" : "es"}${where}`;
  refill(byId("live"), liveChart(counted), h("figcaption", {}, caption));
}
