// The mouse, fingers and keys of a 3-D view.

const TURN_PER_PIXEL = 0.01; // radians
const KEY_TURN = 0.15; // radians
const KEY_MOVE = 0.1; // of the picture's height
const ZOOM_STEP = 1.5;
const TAP_SLACK = 6; // the pixels that a click or a tap may move
const ARROWS = new Map([
  ["ArrowLeft", { x: -1, y: 0 }],
  ["ArrowRight", { x: 1, y: 0 }],
  ["ArrowUp", { x: 0, y: -1 }],
  ["ArrowDown", { x: 0, y: 1 }],
]);

// `card` is told which part is pointed at, and which is chosen.
class Controls {
  constructor(canvas, viewer, card) {
    this.canvas = canvas;
    this.viewer = viewer;
    this.card = card;
    this.pointers = new Map(); // where each one that is down was last seen, in the window
    this.travelled = 0; // by the pointers since the first went down
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.drag(event));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointercancel", (event) => this.pointers.delete(event.pointerId));
    canvas.addEventListener("pointerleave", () => card.pointAt(null));
    canvas.addEventListener("dblclick", () => this.reset());
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.key(event));
  }

  zoomIn() {
    this.viewer.zoomTo(this.card.chosen, ZOOM_STEP);
  }

  zoomOut() {
    this.viewer.zoomTo(this.card.chosen, 1 / ZOOM_STEP);
  }

  reset() {
    this.card.choose(null);
    this.viewer.reset();
  }

  // Takes a point of the window to a place in the picture, as a Lens measures it.
  placeOf({ x, y }) {
    const box = this.canvas.getBoundingClientRect();
    return { x: (x - box.left - box.width / 2) / box.height, y: (y - box.top - box.height / 2) / box.height };
  }

  press(event) {
    if (event.button !== 0) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, vector(event.x, event.y, 0));
    this.travelled = this.pointers.size === 1 ? 0 : Infinity;
  }

  drag(event) {
    const before = this.pointers.get(event.pointerId);
    if (!before) return this.card.pointAt(this.viewer.partAt(this.placeOf(event)));
    const now = vector(event.x, event.y, 0);
    const step = minus(now, before);
    this.pointers.set(event.pointerId, now);
    this.travelled += norm(step);
    if (this.travelled <= TAP_SLACK) return;
    const other = [...this.pointers.values()].find((pointer) => pointer !== now);
    if (other) {
      // The picture follows the point between the fingers, which moves half as far as this one.
      const spread = Math.max(norm(minus(now, other)), 1) / Math.max(norm(minus(before, other)), 1);
      this.move(times(step, 0.5));
      this.viewer.zoomAt(this.placeOf(times(plus(now, other), 0.5)), spread);
    } else if (event.shiftKey) {
      this.move(step);
    } else {
      this.viewer.turn(TURN_PER_PIXEL * step.x, TURN_PER_PIXEL * step.y);
    }
  }

  // The step is in the window's pixels.
  move(step) {
    this.viewer.move(step.x / this.canvas.clientHeight, step.y / this.canvas.clientHeight);
  }

  release(event) {
    const wasDown = this.pointers.delete(event.pointerId);
    if (wasDown && this.travelled <= TAP_SLACK) this.card.choose(this.viewer.partAt(this.placeOf(event)));
  }

  // The wheel alone scrolls the page. A pinch on a touchpad arrives as the wheel with Ctrl.
  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.viewer.zoomAt(this.placeOf(event), ZOOM_STEP ** clamp(-event.deltaY / 40, -1, 1));
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return; // those are the browser's
    const arrow = ARROWS.get(event.key);
    if (arrow && event.shiftKey) this.viewer.move(KEY_MOVE * arrow.x, KEY_MOVE * arrow.y);
    else if (arrow) this.viewer.turn(KEY_TURN * arrow.x, KEY_TURN * arrow.y);
    else if (event.key === "+" || event.key === "=") this.zoomIn();
    else if (event.key === "-") this.zoomOut();
    else if (event.key === "Home") this.reset();
    else return;
    event.preventDefault();
  }
}
