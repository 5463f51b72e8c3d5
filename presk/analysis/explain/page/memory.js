// The memory of a call, counted again from its polynomials at the sliders' dimensions.

const symbolic = record.memory.symbolic;
const unnumbered = (path) => path.replace(/\[\d+\]/g, "[*]");

function valueOf(poly, dims) {
  const terms = poly.map(([exponents, coefficient]) => {
    const [p, q = 1] = String(coefficient).split("/").map(Number);
    return exponents.reduce((product, n, k) => product * dims[k] ** n, p) / q;
  });
  return sum(terms);
}

/** The totals, the live bytes at each launch, and the bytes that each call holds at the peak. */
function countMemory(dims) {
  if (!symbolic) {
    const { calls, ...counted } = record.memory;
    const inside = (path) => calls.filter((call) => unnumbered(call.path) === path);
    return { ...counted, shareOf: (path) => sum(inside(path).map((call) => call.share)) };
  }
  const buffers = symbolic.bufs.map((buffer) => ({ ...buffer, bytes: valueOf(buffer.poly, dims) }));
  const changes = Array(record.memory.launches + 1).fill(0);
  for (const { first, last, bytes } of buffers) {
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  let running = 0;
  const live = changes.slice(0, -1).map((bytes) => (running += bytes));
  const peak = largest(live);
  const at = peak ? live.indexOf(peak) : null;
  const held = buffers.filter(({ first, last }) => first <= at && at <= last);
  const isInside = (path) => ({ call }) => !path || `${unnumbered(call)}.`.startsWith(`${path}.`);
  const shareOf = (path) => sum(held.filter(isInside(path)).map((buffer) => buffer.bytes));
  const [inputs, outputs] = [symbolic.inputs, symbolic.outputs].map((poly) => valueOf(poly, dims));
  const broken = symbolic.limits.find(
    ([name, poly]) => dims[symbolic.names.indexOf(name)] > valueOf(poly, dims),
  );
  return { inputs, outputs, peak, at, live, needs: inputs + outputs + peak, shareOf, broken };
}

function buildSliders() {
  if (!symbolic) {
    const why = "Interleaved sums change the buffers with the dimensions, so there is no slider.";
    return byId("sliders").append(h("p", { class: "none" }, why));
  }
  symbolic.names.forEach((name, k) => {
    const stops = symbolic.stops[k];
    const move = ({ target }) =>
      change({ dims: state.dims.with(k, stops[target.value]) }, { passing: true });
    const slider = h("input", {
      type: "range",
      min: 0,
      max: stops.length - 1,
      "aria-label": name,
      oninput: move,
    });
    byId("sliders").append(h("label", {}, h("code", {}, name), slider, h("output")));
  });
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

function showMemory(counted) {
  byId("memory").hidden = !counted;
  if (!counted) return;
  byId("sliders")
    .querySelectorAll("label")
    .forEach((label, k) => {
      const [, slider, output] = label.children;
      slider.value = symbolic.stops[k].indexOf(state.dims[k]);
      slider.setAttribute("aria-valuetext", state.dims[k]);
      output.textContent = state.dims[k].toLocaleString("en");
    });
  if (counted.broken) {
    refill(byId("totals"), h("p", {}, `These values break the bound on ${counted.broken[0]}.`));
    return refill(byId("live"));
  }
  const totals = ["Inputs", "Outputs", "Peak", "Needs"].map((name) => {
    const bytes = counted[name.toLowerCase()];
    return filled(tile(name, scaled(bytes, "B")), { "data-bytes": bytes, title: `${bytes} bytes` });
  });
  refill(byId("totals"), h("div", { class: "tiles" }, totals));
  const where = counted.at === null ? "" : `; the peak is at launch ${counted.at}`;
  refill(
    byId("live"),
    liveChart(counted),
    h("figcaption", {}, `Live bytes at each launch${where}`),
  );
}
