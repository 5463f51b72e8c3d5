// Pan and zoom. The canvas scrolls as any other element does, so the wheel, a finger and the
// scroll bars work as they do elsewhere, and go on to the page at its ends.

const [LEAST_ZOOM, MOST_ZOOM, LEGIBLE_ZOOM, DRAG_SLACK, SIGHT_MARGIN] = [0.01, 3, 0.72, 4, 20];

/** `onmove` hears of each pan and zoom, and `inSight` gives what must stay seen. */
function createViewport(plane, { onmove, inSight }) {
  const extent = h("div", { class: "pd-extent" }, plane);
  const canvas = h("div", { class: "pd-canvas", tabindex: -1 }, extent);
  let size = { w: 1, h: 1 };
  // Until the reader zooms, the picture fits the width as far as its text stays legible.
  let [zoom, scale] = [null, 1];
  // What was asked for while the canvas was hidden.
  let waiting = null;
  let place = null;

  /** It waits for the end of the event, so that a host has taken note of the click by then. */
  const moved = () =>
    queueMicrotask(() => {
      if (!canvas.clientWidth) return;
      place = { zoom, x: Math.round(canvas.scrollLeft), y: Math.round(canvas.scrollTop) };
      onmove(place, scale);
    });

  function apply() {
    scale = zoom ?? clamp((canvas.clientWidth || size.w) / size.w, LEGIBLE_ZOOM, 1);
    plane.style.transform = `scale(${scale})`;
    extent.style.width = `${Math.floor(size.w * scale)}px`;
    extent.style.height = `${Math.floor(size.h * scale)}px`;
    moved();
  }

  /** From the plane to the canvas's visible corner. */
  const onScreen = ({ x, y }) => ({
    x: extent.offsetLeft - canvas.scrollLeft + x * scale,
    y: extent.offsetTop - canvas.scrollTop + y * scale,
  });

  /** Scrolls so that a point of the plane lies at a point of the screen. */
  function hold(point, at) {
    const now = onScreen(point);
    canvas.scrollBy({ left: now.x - at.x, top: now.y - at.y, behavior: "instant" });
    moved();
  }

  const middle = () => ({ x: canvas.clientWidth / 2, y: canvas.clientHeight / 2 });
  const pointer = ({ clientX, clientY }) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  };

  function zoomTo(wanted, at = middle()) {
    const origin = onScreen({ x: 0, y: 0 });
    const point = { x: (at.x - origin.x) / scale, y: (at.y - origin.y) / scale };
    zoom = wanted && clamp(wanted, LEAST_ZOOM, MOST_ZOOM);
    apply();
    hold(point, at);
  }

  /** Scrolls as little as brings the rectangle into sight, or to the middle if it was far off. */
  function show(rect) {
    if (!canvas.clientWidth) return void (waiting = () => show(rect));
    waiting = null;
    const corner = onScreen(rect);
    const along = (start, length, room) => {
      const [least, furthest] = [SIGHT_MARGIN, room - SIGHT_MARGIN - length];
      if (least > furthest) return clamp(start, furthest, least);
      if (start + length < 0 || start > room) return (room - length) / 2;
      return start >= 0 && start + length <= room ? start : clamp(start, least, furthest);
    };
    const x = along(corner.x, rect.w * scale, canvas.clientWidth);
    hold(rect, { x, y: along(corner.y, rect.h * scale, canvas.clientHeight) });
  }

  function restore(where) {
    if (!canvas.clientWidth) return void (waiting = () => restore(where));
    waiting = null;
    zoom = where.zoom > 0 ? clamp(where.zoom, LEAST_ZOOM, MOST_ZOOM) : null;
    apply();
    canvas.scrollTo({ left: where.x, top: where.y, behavior: "instant" });
  }

  canvas.addEventListener("scroll", moved, { passive: true });
  canvas.addEventListener(
    "wheel",
    (event) => {
      // A pinch on a touchpad arrives as the wheel with Ctrl.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const steps = clamp(event.deltaY * (event.deltaMode ? 16 : 1), -25, 25);
      zoomTo(scale * Math.exp(-steps / 120), pointer(event));
    },
    { passive: false },
  );

  let drag = null;
  canvas.addEventListener("pointerdown", (event) => {
    const { x, y } = pointer(event);
    const isOnBar = x > canvas.clientWidth || y > canvas.clientHeight;
    const isDrag = event.pointerType === "mouse" && event.button === 0 && !isOnBar;
    drag = isDrag
      ? { x, y, left: canvas.scrollLeft, top: canvas.scrollTop, hasMoved: false }
      : null;
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag || !(event.buttons & 1)) return;
    const { x, y } = pointer(event);
    drag.hasMoved ||= Math.hypot(x - drag.x, y - drag.y) > DRAG_SLACK;
    if (!drag.hasMoved) return;
    canvas.setPointerCapture(event.pointerId);
    canvas.scrollTo(drag.left + drag.x - x, drag.top + drag.y - y);
  });
  // The end of a drag is no click.
  const swallow = (event) => (drag?.hasMoved && event.stopImmediatePropagation(), (drag = null));
  canvas.addEventListener("click", swallow, true);

  let pinch = null;
  function onTouch(event) {
    if (event.touches.length !== 2) return void (pinch = null);
    if (event.cancelable) event.preventDefault();
    const [a, b] = [...event.touches].map(pointer);
    const span = Math.hypot(a.x - b.x, a.y - b.y) || 1;
    pinch ??= scale / span;
    zoomTo(pinch * span, { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  }
  for (const name of ["touchstart", "touchmove", "touchend"]) {
    canvas.addEventListener(name, onTouch, { passive: false });
  }

  let last = null;
  function resized() {
    // A browser may forget how far a hidden element was scrolled.
    if (!canvas.clientWidth) return void (waiting || (place && restore(place)));
    const [asked, now] = [waiting, `${canvas.offsetWidth} ${canvas.offsetHeight}`];
    const wanted = last !== null && last !== now && inSight();
    [waiting, last] = [null, now];
    apply();
    if (asked) asked();
    else if (wanted) show(wanted);
  }
  // A change of size within the observer's own call would be reported as an error.
  const observer = new ResizeObserver(() => requestAnimationFrame(resized));
  observer.observe(canvas);

  return {
    canvas,
    onScreen,
    hold,
    show,
    restore,
    zoomTo,
    zoomBy: (factor) => zoomTo(scale * factor),
    fit: () => zoomTo(Math.min(canvas.offsetWidth / size.w, canvas.offsetHeight / size.h, 1)),
    resize: (to) => ((size = to), apply()),
    dispose: () => observer.disconnect(),
  };
}
