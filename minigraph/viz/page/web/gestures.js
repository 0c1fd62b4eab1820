// The mouse and fingers on the drawing: a tap, a drag, a pinch and the wheel.

const TAP = 8; // pixels that a finger may slip

// `onMove` gets the pixels to pan by, the factor to zoom by, and the point to zoom around, from the element's middle.
function watchGestures(element, onTap, onMove) {
  const pointers = new Map();
  let travelled = 0;

  const pointOf = (event) => {
    const { left, top, width, height } = element.getBoundingClientRect();
    return { x: event.clientX - left - width / 2, y: event.clientY - top - height / 2 };
  };
  // The middle of one or two fingers, and how far they are apart.
  const grip = () => {
    const [a, b = a] = pointers.values();
    return { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2, spread: Math.hypot(a.x - b.x, a.y - b.y) };
  };

  element.addEventListener("pointerdown", (event) => {
    if (event.isPrimary) pointers.clear();
    travelled = pointers.size ? Infinity : 0;
    if (event.button === 0) pointers.set(event.pointerId, pointOf(event));
  });
  addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId) || !event.buttons) return;
    const before = grip();
    pointers.set(event.pointerId, pointOf(event));
    const now = grip(), [right, down] = [now.x - before.x, now.y - before.y];
    travelled += Math.hypot(right, down);
    onMove({ right, down, factor: before.spread && now.spread ? now.spread / before.spread : 1, ...now });
  });
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, (event) => pointers.delete(event.pointerId));
  element.addEventListener("click", (event) => travelled < TAP && onTap(event.target.closest("[data-id]")?.dataset.id));
  element.addEventListener("wheel", (event) => {
    event.preventDefault();
    onMove({ right: 0, down: 0, factor: Math.exp(-event.deltaY / 500), ...pointOf(event) });
  }, { passive: false });
}
