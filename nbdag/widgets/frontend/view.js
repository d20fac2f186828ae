// The view that `%dag` displays: a toolbar, the graph, and the panel of the selected task.

import { createButton, createElement, createIcon, createIconButton } from "./dom.js";
import { GraphView, ZOOM_STEP } from "./graph.js";
import { CriticalPath, formatTimeTotals } from "./timing.js";
import { TaskSearch } from "./search.js";
import { goToCell } from "./navigation.js";
import { Notices } from "./notices.js";
import { TaskPanel } from "./panel.js";

const MIN_SEARCHABLE_TASKS = 15; // graphs with fewer tasks have no search box
const SAVED_FILE_HINT = "A cell that you executed after the last save runs as you executed it.";
const TIME_TOTALS_HINT = "The sum of each task's latest run or restore, and the time that the restores saved";
const SECTIONS_ICON_PATH = "M-4-2L0-6L4-2M-4 2L0 6L4 2";
const FIT_ICON_PATH = "M-6-2V-6H-2M2-6H6V-2M6 2V6H2M-2 6H-6V2";

export function showView(connection, container, signal) {
  const view = {
    async runAction(action, parameters) {
      const { error } = await connection.runAction(action, parameters);
      if (error) notices.showError(error);
    },
    selectTask(task) {
      const focusedTask = task ?? graph.selectedTask;
      graph.select(task);
      graph.focus(focusedTask);
    },
    goToCell: (id) => goToCell(connection, container, id),
  };
  const panel = new TaskPanel(connection, view, signal);
  const graph = new GraphView(connection, { onSelect: (task) => panel.open(task), onDraw: reapplyHighlights }, signal);
  const notices = new Notices(connection, view, graph.frame, signal);

  const runAllButton = createButton("Run all", () => view.runAction("run_all"), {
    title: "Bring every task up to date",
  });
  const cancelButton = createButton("Cancel", () => connection.cancelRun());
  const stateCounts = createElement("div", { class: "nbdag-state-counts" });
  const timeTotals = createElement("span", { class: "nbdag-time-totals nbdag-muted", title: TIME_TOTALS_HINT });
  const search = new TaskSearch(connection, graph, signal);
  const criticalPath = new CriticalPath(connection, graph, signal);
  const sectionsButton = createIconButton("Collapse or expand all sections", SECTIONS_ICON_PATH, () =>
    graph.sections.toggleAll(),
  );
  const zoomButtons = createElement(
    "div",
    { class: "nbdag-zoom-buttons" },
    sectionsButton,
    createIconButton("Zoom out", "M-5 0H5", () => graph.viewport.zoom(1 / ZOOM_STEP)),
    createIconButton("Zoom in", "M-5 0H5M0-5V5", () => graph.viewport.zoom(ZOOM_STEP)),
    createIconButton("Fit", FIT_ICON_PATH, () => graph.viewport.fit()),
  );
  const toolbar = createElement(
    "div",
    { class: "nbdag-toolbar" },
    runAllButton,
    cancelButton,
    connection.hasNotebookModel ? "" : createElement("span", { title: SAVED_FILE_HINT }, "Buttons run the saved file"),
    createElement("div", { class: "nbdag-run-summary" }, stateCounts, timeTotals),
    createElement("div", { class: "nbdag-view-controls" }, criticalPath.button, search.input, zoomButtons),
  );
  const parts = [toolbar, search.node, criticalPath.node, notices.node, graph.frame, panel.node];
  const root = createElement("div", { class: "nbdag-live" }, ...parts);
  root.addEventListener("keydown", blockUnmodifiedKeys);
  container.append(root);

  function updateToolbar() {
    // `aria-disabled` is used because the `disabled` attribute would remove the keyboard focus from the button.
    runAllButton.setAttribute("aria-disabled", connection.isBusy);
    cancelButton.disabled = !connection.isCancellable;
    const cancelLabel = connection.isCancelling ? "Cancelling…" : "Cancel";
    if (cancelButton.textContent !== cancelLabel) cancelButton.textContent = cancelLabel;
    timeTotals.textContent = formatTimeTotals(connection.taskSummaries);
    search.input.hidden = connection.taskSummaries.size < MIN_SEARCHABLE_TASKS && !search.input.value;
    const counts = createElement("div", {}, ...renderStateCounts(connection, search));
    if (counts.textContent !== stateCounts.textContent) stateCounts.replaceChildren(...counts.childNodes);
  }

  function reapplyHighlights() {
    sectionsButton.hidden = graph.sections.isEmpty;
    notices.markFailedEdges();
    search.updateMatches();
    criticalPath.update();
  }

  const redrawGraph = () => graph.draw();
  connection.model.on("change:drawings", redrawGraph);
  connection.on("busy", updateToolbar, signal);
  signal.addEventListener("abort", () => {
    connection.model.off("change:drawings", redrawGraph);
    container.replaceChildren(); // CSS then reveals the static fallback
  });
  redrawGraph();
  updateToolbar();
}

/** Keep keys without Ctrl, Meta or Alt, except Shift+Enter, from triggering JupyterLab shortcuts such as "D, D". */
function blockUnmodifiedKeys(event) {
  const { ctrlKey, metaKey, altKey, shiftKey, key } = event;
  if (!ctrlKey && !metaKey && !altKey && !(shiftKey && key === "Enter")) event.stopPropagation();
}

/** Return an icon and a task count for each state. Each is a button that lists the tasks in that state. */
function renderStateCounts(connection, search) {
  if (connection.taskSummaries.size === 0) return ["No tasks yet. Start a cell with %%task and a name."];
  const summariesByState = Map.groupBy(connection.taskSummaries.values(), (summary) => summary.state);
  return Object.entries(connection.model.get("state_styles"))
    .filter(([state]) => summariesByState.has(state))
    .map(([state, { icon, colour }]) => {
      const button = createButton(`${summariesByState.get(state).length} ${state}`, () => search.toggleState(state));
      button.prepend(createIcon(icon, colour));
      return button;
    });
}
