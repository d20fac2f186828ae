// The SVG graph: applies status updates, and handles task selection by pointer and keyboard.

import { createElement } from "./dom.js";
import { Minimap } from "./minimap.js";
import { Sections } from "./sections.js";
import { updateNodeStyle, showProgress } from "./nodes.js";
import { Viewport } from "./viewport.js";

export const ZOOM_STEP = 1.3;
const PROGRESS_INTERVAL_MS = 200;
const PAN_PIXELS = 80;
const ARROW_KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class GraphView {
  frame = createElement("div", { class: "nbdag-viewport", tabindex: -1 });
  nodes = new Map(); // This maps task names to SVG nodes, in the order of the drawing.
  edges = [];
  selectedTask = null;
  #drawing = null;

  /** `onDraw` is called after the SVG has been replaced. */
  constructor(connection, { onSelect, onDraw }, signal) {
    Object.assign(this, { connection, onSelect, onDraw });
    const listeners = { onResize: () => this.draw(), onMove: (isClipped) => this.minimap.update(isClipped) };
    this.viewport = new Viewport(this.frame, listeners, signal);
    this.sections = new Sections(connection, () => this.#handleSectionToggle());
    this.minimap = new Minimap(this);
    this.frame.addEventListener("click", ({ target }) => {
      if (!target.closest(".nbdag-svg") || target.closest(".nbdag-section-header")) return;
      this.select(target.closest(".nbdag-node")?.dataset.task ?? null);
    });
    this.frame.addEventListener("keydown", (event) => this.#handleKeyDown(event) && event.preventDefault());
    connection.on("tasks", (names) => this.#updateNodes(names), signal);
    const progressTimer = setInterval(() => this.#updateProgressBars(), PROGRESS_INTERVAL_MS);
    signal.addEventListener("abort", () => clearInterval(progressTimer));
  }

  /**
   * The kernel sends the graph as SVG drawings of several widths. Show the widest drawing that fits the `frame` element
   * at a legible scale, unless that drawing is already shown.
   */
  draw() {
    const drawings = this.connection.model.get("drawings");
    if (!this.frame.clientWidth || drawings.length === 0) return; // `onResize` draws once the frame has a width.
    const index = drawings.findIndex(({ width }) => this.viewport.fitsWidth(width));
    const drawing = drawings.at(index); // If none fits, `index` is -1, which selects the narrowest drawing.
    if (drawing === this.#drawing) return;
    if (drawings.includes(this.#drawing)) this.viewport.reset();
    this.#drawing = drawing;
    const focusedTask = this.frame.contains(document.activeElement) && document.activeElement.dataset.task;
    this.frame.innerHTML = drawing.svg; // the kernel has escaped all names and headings
    this.frame.append(this.minimap.node);
    const nodes = [...this.frame.querySelectorAll(".nbdag-node")];
    this.nodes = new Map(nodes.map((node) => [node.dataset.task, node]));
    this.edges = [...this.frame.querySelectorAll(".nbdag-edge")];
    for (const node of nodes) {
      node.setAttribute("role", "button");
      node.setAttribute("tabindex", node === nodes[0] ? 0 : -1);
    }
    this.sections.attach(this.frame.firstElementChild, this.nodes);
    this.#updateNodes([...this.nodes.keys()]);
    this.viewport.show(this.frame.firstElementChild, this.sections.size);
    this.select(this.nodes.has(this.selectedTask) ? this.selectedTask : null);
    if (this.nodes.has(focusedTask)) this.focus(focusedTask);
    this.onDraw();
  }

  select(name) {
    this.selectedTask = name;
    const ancestors = this.#findReachableTasks(name, "to", "from");
    const descendants = this.#findReachableTasks(name, "from", "to");
    this.frame.classList.toggle("nbdag-has-selection", name !== null);
    for (const [task, node] of this.nodes) {
      node.classList.toggle("nbdag-related", ancestors.has(task) || descendants.has(task));
      node.setAttribute("aria-pressed", task === name);
    }
    for (const edge of this.edges) {
      const { from, to } = edge.dataset;
      edge.classList.toggle("nbdag-related", ancestors.has(to) || descendants.has(from));
      edge.classList.toggle("nbdag-incident", from === name || to === name);
    }
    this.sections.markRelated(ancestors.union(descendants));
    this.onSelect(name);
  }

  /** Focus task `name`. The graph is a single tab stop, and the arrow keys move the focus within it. */
  focus(name) {
    const node = this.nodes.get(name);
    this.frame.querySelector('.nbdag-node[tabindex="0"]').setAttribute("tabindex", -1);
    node.setAttribute("tabindex", 0);
    this.reveal(name);
    node.focus({ preventScroll: true });
  }

  /** Expand the section of task `name`, and move the view so that the task is visible and legible. */
  reveal(name) {
    this.sections.expandTasks([name]);
    this.viewport.reveal(this.sections.getTaskBox(name));
  }

  /** Set `className` on the nodes of the tasks in the set `names`, and remove it from the others. */
  markTasks(className, names) {
    for (const [name, node] of this.nodes) node.classList.toggle(className, names.has(name));
  }

  #handleSectionToggle() {
    this.viewport.freeze();
    this.viewport.show(this.frame.firstElementChild, this.sections.size);
  }

  /** Return `name` and the tasks reachable by following edges from their `sourceEnd` to their `targetEnd`. */
  #findReachableTasks(name, sourceEnd, targetEnd) {
    const edgesBySource = Map.groupBy(this.edges, (edge) => edge.dataset[sourceEnd]);
    const reachable = new Set([name]);
    for (const task of reachable) edgesBySource.get(task)?.forEach((edge) => reachable.add(edge.dataset[targetEnd]));
    return reachable;
  }

  #updateNodes(names) {
    const stateStyles = this.connection.model.get("state_styles");
    for (const name of names) {
      const node = this.nodes.get(name);
      const summary = this.connection.taskSummaries.get(name);
      if (node && summary) updateNodeStyle(node, summary, stateStyles);
    }
    if (names.length === 0) return;
    this.sections.updateSummaries(names);
    this.minimap.requestPaint();
  }

  #updateProgressBars() {
    for (const [name, summary] of this.connection.taskSummaries) {
      if (summary.state === "running" && this.nodes.has(name)) showProgress(this.nodes.get(name), summary);
    }
  }

  /** Return whether the key was handled. */
  #handleKeyDown({ key, target, shiftKey, ctrlKey, metaKey, altKey }) {
    const name = target.dataset.task;
    if (!name || ctrlKey || metaKey || altKey) return false;
    if (key in ARROW_KEY_DIRECTIONS && shiftKey)
      this.viewport.pan(...ARROW_KEY_DIRECTIONS[key].map((step) => -step * PAN_PIXELS));
    else if (key in ARROW_KEY_DIRECTIONS) this.focus(this.#findNearestTask(target, ARROW_KEY_DIRECTIONS[key]));
    else if (key === "Enter" || key === " ") this.select(name);
    else if (key === "Escape") this.select(null);
    else if (key === "+" || key === "=") this.viewport.zoom(ZOOM_STEP);
    else if (key === "-") this.viewport.zoom(1 / ZOOM_STEP);
    else if (key === "0") this.viewport.fit();
    else return false;
    return true;
  }

  /** Return the task nearest to the node `origin` in the direction `[dx, dy]`. */
  #findNearestTask(origin, [dx, dy]) {
    const getCentre = ({ x, y, width, height }) => [x + width / 2, y + height / 2];
    const [x0, y0] = getCentre(this.sections.getTaskBox(origin.dataset.task));
    let nearestTask = origin.dataset.task;
    let minDistance = Infinity;
    for (const name of this.nodes.keys()) {
      if (this.sections.isTaskHidden(name)) continue;
      const [x, y] = getCentre(this.sections.getTaskBox(name));
      const forwardOffset = (x - x0) * dx + (y - y0) * dy;
      const lateralOffset = Math.abs((x - x0) * dy + (y - y0) * dx);
      const distance = forwardOffset + 2 * lateralOffset;
      if (forwardOffset > 2 && distance < minDistance) {
        nearestTask = name;
        minDistance = distance;
      }
    }
    return nearestTask;
  }
}
