// An overview of the whole graph, shown while a part of the graph is out of view. A click or a drag moves the view.

import { createElement } from "./dom.js";

const MINIMAP_WIDTH_PIXELS = 36;
const MINIMAP_MAX_STRETCH = 5; // how much more the minimap may scale the graph's height than its width

export class Minimap {
  node = createElement("canvas", { class: "nbdag-minimap", role: "img", "aria-label": "Minimap", hidden: "" });
  #isPaintPending = false;

  constructor(graph) {
    this.graph = graph;
    this.node.addEventListener("pointerdown", (event) => {
      this.node.setPointerCapture(event.pointerId);
      this.#moveView(event);
    });
    this.node.addEventListener("pointermove", (event) => {
      if (this.node.hasPointerCapture(event.pointerId)) this.#moveView(event);
    });
  }

  update(isVisible) {
    this.node.hidden = !isVisible;
    this.requestPaint();
  }

  requestPaint() {
    if (this.#isPaintPending || this.node.hidden) return;
    this.#isPaintPending = true;
    requestAnimationFrame(() => {
      this.#isPaintPending = false;
      this.#paint();
    });
  }

  #moveView({ offsetX, offsetY }) {
    const { viewport } = this.graph;
    const [width, height] = viewport.size;
    viewport.centreOn((offsetX / this.node.clientWidth) * width, (offsetY / this.node.clientHeight) * height);
  }

  #paint() {
    const { viewport, sections, nodes } = this.graph;
    const [width, height] = viewport.size;
    const maxHeight = (MINIMAP_MAX_STRETCH * MINIMAP_WIDTH_PIXELS * height) / width;
    this.node.style.maxHeight = `${maxHeight}px`;
    // The canvas size is computed and not read from `clientWidth` and `clientHeight`. Both are 0 if JupyterLab has
    // hidden the notebook since `requestPaint`.
    this.node.width = MINIMAP_WIDTH_PIXELS * devicePixelRatio;
    this.node.height = Math.min(maxHeight, viewport.visibleBox.height * viewport.scale) * devicePixelRatio;
    const context = this.node.getContext("2d");
    const [scaleX, scaleY] = [this.node.width / width, this.node.height / height];
    const scaleBox = (box) => [box.x * scaleX, box.y * scaleY, box.width * scaleX, Math.max(1, box.height * scaleY)];
    for (const [name, node] of nodes) {
      const box = sections.getTaskBox(name);
      context.fillStyle = node.classList.contains("nbdag-match") ? "#eab308" : node.getAttribute("color");
      context.globalAlpha = sections.isTaskHidden(name) && node.dataset.state !== "failed" ? 0.15 : 0.8;
      context.fillRect(...scaleBox({ ...box, y: box.y + box.height * 0.2, height: box.height * 0.6 }));
    }
    context.globalAlpha = 1;
    context.fillStyle = "#3b82f61f";
    context.strokeStyle = "#3b82f6";
    context.fillRect(...scaleBox(viewport.visibleBox));
    context.strokeRect(...scaleBox(viewport.visibleBox));
  }
}
