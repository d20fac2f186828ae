// Pans and zooms the SVG graph inside its frame element.

const PADDING_PIXELS = 8;
const MINIMAP_GUTTER_PIXELS = 44;
const MAX_SCALE = 2.5;
const LEGIBLE_SCALE = 0.8; // Names are 13 px high at scale 1, and must be at least 10 px high.
const BLOCKS_ONLY_SCALE = 0.4; // below this scale, a node is a coloured block without text
const MIN_HEIGHT_PIXELS = 110;
const MAX_HEIGHT_RANGE_PIXELS = [440, 800];
const MAX_WINDOW_FRACTION = 0.62;
const PAN_OVERSCROLL_FRACTION = 0.4;
const DRAG_THRESHOLD_PIXELS = 4;

function clampNumber(value, min, max) {
  return Math.max(min, Math.min(max, value));
}

function getMaxFrameHeight() {
  return clampNumber(window.innerHeight * MAX_WINDOW_FRACTION, ...MAX_HEIGHT_RANGE_PIXELS);
}

export class Viewport {
  #svg = null;
  #hasUserMoved = false; // after the user pans or zooms, a resize no longer resets the view
  #frameWidth = 0;
  size = [0, 0]; // This is the graph's width and height.
  visibleBox = { x: 0, y: 0, width: 0, height: 0 }; // The box is in the graph's coordinates.

  /** `onResize` is called when the frame's width changes, and `onMove` when the visible area changes. */
  constructor(frame, { onResize, onMove }, signal) {
    Object.assign(this, { frame, onMove, x: 0, y: 0, scale: 1 });
    const resizeObserver = new ResizeObserver(() => {
      if (frame.clientWidth && frame.clientWidth !== this.#frameWidth) {
        this.#frameWidth = frame.clientWidth;
        onResize();
      }
      this.#updateFrame();
    });
    resizeObserver.observe(frame);
    signal.addEventListener("abort", () => resizeObserver.disconnect());
    frame.addEventListener("pointerdown", (event) => this.#startDrag(event));
    frame.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
  }

  /** Return whether a drawing of `width` fits the frame at a legible scale. */
  fitsWidth(width) {
    return width * LEGIBLE_SCALE <= this.frame.clientWidth - 2 * PADDING_PIXELS - MINIMAP_GUTTER_PIXELS;
  }

  show(svg, size) {
    this.#svg = svg;
    this.size = size;
    this.#updateFrame();
  }

  /** Forget the user's pan and zoom, which do not apply to a drawing of another width. */
  reset() {
    this.#hasUserMoved = false;
  }

  /** Keep the current position and scale when the graph's height changes. */
  freeze() {
    this.#hasUserMoved = true;
  }

  centreOn(x, y, scale = this.scale) {
    this.#hasUserMoved = true;
    this.#setViewBox(x - this.frame.clientWidth / scale / 2, y - this.frame.clientHeight / scale / 2, scale);
  }

  fit() {
    this.#hasUserMoved = true;
    this.#setViewBox(0, 0, this.#computeFitScale());
  }

  zoom(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const scale = Math.min(MAX_SCALE, Math.max(this.#computeFitScale() / 2, this.scale * factor));
    const shift = 1 / this.scale - 1 / scale;
    this.#hasUserMoved = true;
    this.#setViewBox(this.x + x * shift, this.y + y * shift, scale);
  }

  pan(dx, dy, overscroll = PAN_OVERSCROLL_FRACTION) {
    this.#hasUserMoved = true;
    this.#setViewBox(this.x - dx / this.scale, this.y - dy / this.scale, this.scale, overscroll);
  }

  /** Pan and zoom, if necessary, so that the given box is visible and legible. */
  reveal({ x, y, width, height }) {
    const view = this.visibleBox;
    const isVisible =
      x >= view.x && y >= view.y && x + width <= view.x + view.width && y + height <= view.y + view.height;
    const scale = this.scale < LEGIBLE_SCALE ? this.#computeInitialScale() : this.scale;
    if (!isVisible || scale !== this.scale) this.centreOn(x + width / 2, y + height / 2, scale);
  }

  #computeFitScale(height = this.frame.clientHeight) {
    const viewWidth = this.frame.clientWidth - 2 * PADDING_PIXELS;
    return Math.min(1, viewWidth / this.size[0], (height - 2 * PADDING_PIXELS) / this.size[1]);
  }

  /** Return the scale that shows the whole graph if that is legible, and otherwise its whole width. */
  #computeInitialScale() {
    const fitScale = this.#computeFitScale(getMaxFrameHeight());
    if (fitScale >= LEGIBLE_SCALE) return fitScale;
    const viewWidth = this.frame.clientWidth - 2 * PADDING_PIXELS - MINIMAP_GUTTER_PIXELS;
    return clampNumber(viewWidth / this.size[0], LEGIBLE_SCALE, 1);
  }

  #updateFrame() {
    if (!this.#svg || !this.frame.clientWidth) return;
    const initialScale = this.#computeInitialScale();
    const scale = this.#hasUserMoved ? clampNumber(this.scale, initialScale, 1) : initialScale;
    const height = clampNumber(this.size[1] * scale + 2 * PADDING_PIXELS, MIN_HEIGHT_PIXELS, getMaxFrameHeight());
    this.frame.style.setProperty("--height", `${Math.ceil(height)}px`);
    if (this.#hasUserMoved) this.#setViewBox(this.x, this.y, this.scale);
    else this.#setViewBox(-Infinity, -Infinity, initialScale);
  }

  /**
   * Move the view as near to (`x`, `y`) as the graph's bounds allow. A dimension that fits is centred.
   * `overscroll` extends the bounds by that fraction of the frame.
   */
  #setViewBox(x, y, scale, overscroll = 0) {
    const { clientWidth, clientHeight } = this.frame;
    const [width, height] = this.size;
    const isClipped = width * scale > clientWidth || height * scale > clientHeight;
    const limitOffset = (offset, length, viewLength) => {
      const padding = PADDING_PIXELS / scale;
      const excess = length - viewLength / scale;
      const [min, max] = excess <= 0 ? [excess / 2, excess / 2] : [-padding, excess + padding];
      const slack = (overscroll * viewLength) / scale;
      return clampNumber(offset, min - slack, max + slack);
    };
    this.scale = scale;
    this.x = limitOffset(x, width, clientWidth - (isClipped ? MINIMAP_GUTTER_PIXELS : 0));
    this.y = limitOffset(y, height, clientHeight);
    this.visibleBox = { x: this.x, y: this.y, width: clientWidth / scale, height: clientHeight / scale };
    this.#svg?.setAttribute("viewBox", Object.values(this.visibleBox).join(" "));
    this.frame.dataset.detail = scale < BLOCKS_ONLY_SCALE ? "blocks" : "all";
    this.onMove(isClipped);
  }

  #handleWheel(event) {
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault(); // The browser also reports a touchpad pinch as a wheel event with `ctrlKey`.
      const { left, top } = this.frame.getBoundingClientRect();
      this.zoom(Math.exp(-clampNumber(event.deltaY, -30, 30) / 120), event.clientX - left, event.clientY - top);
    } else if (this.frame.contains(document.activeElement)) {
      // The wheel scrolls the notebook, unless the graph has the focus and can move further.
      const { x, y } = this;
      this.pan(-event.deltaX, -event.deltaY, 0);
      if (x !== this.x || y !== this.y) event.preventDefault();
    }
  }

  #startDrag(startEvent) {
    if (startEvent.button !== 0 || !startEvent.target.closest(".nbdag-svg")) return;
    const dragController = new AbortController();
    const { signal } = dragController;
    let previousEvent = startEvent;
    const handleMove = (event) => {
      const [dx, dy] = [event.clientX - previousEvent.clientX, event.clientY - previousEvent.clientY];
      if (previousEvent === startEvent && Math.hypot(dx, dy) < DRAG_THRESHOLD_PIXELS) return;
      // With pointer capture, the click that ends the drag targets the frame, so it does not select a task.
      this.frame.setPointerCapture(event.pointerId);
      this.pan(dx, dy);
      previousEvent = event;
    };
    window.addEventListener("pointermove", handleMove, { signal });
    for (const type of ["pointerup", "pointercancel"]) {
      window.addEventListener(type, () => dragController.abort(), { signal });
    }
  }
}
