// Reveals and handles the "Rerun from here" buttons in this notebook's status lines, which are static HTML.

import { createElement } from "./dom.js";

const QUEUED_LABEL_INTERVAL_MS = 200;

export function enableRerunButtons(connection) {
  const selector = `.nbdag-rerun[name="${connection.model.get("notebook_id")}"]`;
  const style = createElement("style", {}, `${selector} { display: inline-block !important; }`);
  if (!connection.hasNotebookModel) style.append(`${selector}::after { content: " (saved file)"; }`);
  document.head.append(style);
  connection.on("closed", () => style.remove());

  const errorMessage = createElement("div", { class: "nbdag-error", role: "alert" });
  connection.on("error_expired", () => errorMessage.remove());

  async function handleClick({ target, detail: clickCount }) {
    if (!target.matches(selector) || clickCount > 1) return;
    const task = target.value;
    const { error } = await connection.runAction("rerun_from", { task });
    if (!error) return;
    errorMessage.textContent = error;
    // The status line, and with it `target`, may have been replaced.
    document.querySelector(`${selector}[value="${CSS.escape(task)}"]`)?.after(errorMessage);
  }

  // Each status change replaces a status line, which resets its button's label. While an action is queued, a timer
  // therefore sets the label "Rerun queued" again.
  let labelTimer = null;
  function updateLabels() {
    if (!labelTimer && connection.queuedActions.size === 0) return;
    clearTimeout(labelTimer);
    for (const button of document.querySelectorAll(selector)) {
      const label = connection.isQueued("rerun_from", button.value) ? "Rerun queued" : "Rerun from here";
      if (button.textContent !== label) button.textContent = label;
    }
    labelTimer = connection.queuedActions.size > 0 ? setTimeout(updateLabels, QUEUED_LABEL_INTERVAL_MS) : null;
  }
  connection.on("busy", updateLabels);

  /** Keep JupyterLab from handling Enter on a button as its shortcut for edit mode. */
  function handleKeyDown(event) {
    if (event.key === "Enter" && event.target.matches(selector)) event.stopPropagation();
  }

  document.addEventListener("click", handleClick, { signal: connection.signal });
  window.addEventListener("keydown", handleKeyDown, { signal: connection.signal, capture: true });
}
