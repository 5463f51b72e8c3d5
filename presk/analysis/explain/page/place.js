// Where the reader is within a view: how far each pane is scrolled, and the diagram's pan and zoom.
// Each entry of the history has its own place, so Back, Forward and a reload return to it.

// Browsers limit how often the history may be written.
const SAVE_AFTER_MS = 200;

const place = (() => {
  const byEntry = new Map();
  let entry, values, timer;

  function save() {
    clearTimeout(timer);
    history.replaceState({ entry, values }, "");
  }

  /** Takes up the entry that the browser shows. One that is new begins with `carried`. */
  function enter(carried = {}) {
    entry = history.state?.entry ?? `${performance.timeOrigin + performance.now()} ${byEntry.size}`;
    values = byEntry.get(entry) ?? history.state?.values ?? { ...carried };
    byEntry.set(entry, values);
    save();
  }

  function set(name, value) {
    values[name] = value;
    clearTimeout(timer);
    timer = setTimeout(save, SAVE_AFTER_MS);
  }

  /** A browser reports a scroll only with its next frame, which may come too late. */
  function noteScrolls() {
    for (const pane of document.querySelectorAll("[data-scrolls]")) {
      if (pane.offsetParent) set(`${pane.id} scroll`, [pane.scrollLeft, pane.scrollTop]);
    }
  }

  function push(address) {
    noteScrolls();
    save();
    history.pushState(null, "", address);
    enter(values);
  }

  /** Says whether the pane had a place. */
  function restore(pane) {
    const scroll = values[`${pane.id} scroll`];
    if (scroll) pane.scrollTo(...scroll);
    return Boolean(scroll);
  }

  history.scrollRestoration = "manual";
  enter();
  addEventListener("scroll", noteScrolls, { capture: true });
  addEventListener("beforeunload", () => (noteScrolls(), save()));
  return { get: (name) => values[name], set, push, enter, restore };
})();
