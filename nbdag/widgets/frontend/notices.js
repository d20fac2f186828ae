// The notices above the graph: the error of a button, the queued actions, and the plain cells that failed.

import { createButton, createElement } from "./dom.js";
import { renderBundle } from "./mime.js";

const ACTION_LABELS = {
  run_all: "run all",
  run_to: "run up to",
  rerun: "rerun only",
  rerun_from: "rerun from",
  pin: "pin",
  unpin: "unpin",
};

export class Notices {
  #error = createElement("div", { class: "nbdag-error", role: "alert" });
  #queue = createElement("div", { class: "nbdag-muted", role: "status" });
  #failedCells = createElement("div", { class: "nbdag-failed-cells" });
  #rendererController = new AbortController();
  node = createElement("div", { class: "nbdag-notices" }, this.#error, this.#queue, this.#failedCells);

  /** `frame` contains the graph's SVG, and `view` provides `goToCell(cellId)`. */
  constructor(connection, view, frame, signal) {
    Object.assign(this, { connection, view, frame });
    const showFailedCells = () => this.#showFailedCells();
    connection.model.on("change:failed_cells", showFailedCells);
    connection.on("error_expired", () => this.showError(""), signal);
    connection.on("busy", () => this.#showQueue(), signal);
    signal.addEventListener("abort", () => {
      connection.model.off("change:failed_cells", showFailedCells);
      this.#rendererController.abort();
    });
    this.#showQueue();
    showFailedCells();
  }

  showError(message) {
    this.#error.textContent = message;
  }

  /** Colour the edges that pass through a failed cell. Call this after the graph has been redrawn. */
  markFailedEdges() {
    const failedCells = this.connection.model.get("failed_cells");
    for (const edge of this.frame.querySelectorAll(".nbdag-edge")) {
      const { from, to } = edge.dataset;
      const isFailed = failedCells.some((cell) => cell.parents.includes(from) && cell.descendants.includes(to));
      edge.classList.toggle("nbdag-failed-edge", isFailed);
    }
  }

  #showQueue() {
    const labels = [...this.connection.queuedActions].map(({ action, task = "" }) =>
      `${ACTION_LABELS[action]} ${task}`.trim(),
    );
    this.#queue.textContent = labels.length > 0 ? `Queued: ${labels.join(", ")}` : "";
  }

  #showFailedCells() {
    this.#rendererController.abort();
    this.#rendererController = new AbortController();
    const failedCells = this.connection.model.get("failed_cells");
    this.#failedCells.replaceChildren(...failedCells.map((cell) => this.#renderFailedCell(cell)));
    this.markFailedEdges();
  }

  #renderFailedCell({ label, message, traceback, cell_id: cellId }) {
    const summary = createElement("summary", { class: "nbdag-error" }, `✗ ${label} failed · ${message}`);
    const body = renderBundle(this.connection.manager.rendermime, traceback, this.#rendererController.signal);
    return createElement(
      "div",
      { class: "nbdag-failed-cell" },
      createElement("details", { class: "nbdag-main" }, summary, body),
      createButton("Go to failed cell", () => this.view.goToCell(cellId)),
    );
  }
}
