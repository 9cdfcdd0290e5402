/** Moves the camera by dragging, pinching and the wheel. */
import type { Camera } from "./camera.ts";
import type { Point } from "./graphviz.ts";

/** A press that moves by fewer pixels than this is a click. */
const DRAG_DISTANCE = 5;
const PIXELS_PER_LINE = 24;

export function followGestures(screen: SVGSVGElement, camera: Camera): void {
  const pointers = new Map<number, Point>();
  let isDragging = false;

  function placeOf({ clientX, clientY }: MouseEvent): Point {
    const { left, top } = screen.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  screen.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    if (event.isPrimary) {
      pointers.clear();
      isDragging = false;
    }
    pointers.set(event.pointerId, placeOf(event));
  });

  screen.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before || event.buttons === 0) return;
    const now = placeOf(event);
    const [other] = [...pointers].flatMap(([id, place]) => (id === event.pointerId ? [] : place));
    const distance = (a: Point, b: Point) => Math.hypot(a.x - b.x, a.y - b.y);
    if (!isDragging && !other && distance(before, now) < DRAG_DISTANCE) return;
    isDragging = true;
    screen.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, now);
    const share = other ? 0.5 : 1;
    camera.pan((now.x - before.x) * share, (now.y - before.y) * share);
    if (other) {
      const middle = { x: (now.x + other.x) / 2, y: (now.y + other.y) / 2 };
      camera.zoom(Math.max(distance(now, other), 1) / Math.max(distance(before, other), 1), middle);
    }
  });

  for (const type of ["pointerup", "pointercancel"] as const) {
    screen.addEventListener(type, ({ pointerId }) => pointers.delete(pointerId));
  }

  // The click that ends a drag selects nothing.
  screen.addEventListener("click", (event) => isDragging && event.detail > 0 && event.stopPropagation(), {
    capture: true,
  });

  screen.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_LINE;
      const dx = event.deltaX * unit;
      const dy = event.deltaY * unit;
      // Some browsers turn the wheel sideways while Shift is down.
      if (event.shiftKey) camera.pan(0, -(dy || dx));
      else if (Math.abs(dx) > Math.abs(dy)) camera.pan(-dx, 0);
      // A pinch on a touchpad comes as small turns of the wheel with Ctrl down.
      else camera.zoom(2 ** (-dy / (event.ctrlKey && Math.abs(dy) < 50 ? 100 : 450)), placeOf(event));
    },
    { passive: false },
  );
}
