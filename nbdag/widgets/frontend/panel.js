// The panel of the selected task. Its status and buttons render immediately; the details come from the kernel.

import { createButton, createElement, createIcon, createIconButton } from "./dom.js";
import { renderBundle } from "./mime.js";

const CLOSE_ICON_PATH = "M-4-4L4 4M4-4L-4 4";
const PLACEHOLDER_INTERVAL_MS = 400;
const MAX_PLACEHOLDER_OUTPUTS = 12;

function createSection(heading, ...children) {
  return createElement("section", {}, createElement("div", { class: "nbdag-heading" }, heading), ...children);
}

function renderDiffLine(line) {
  const className = { "+": "nbdag-added", "-": "nbdag-removed" }[line[0]] ?? "";
  return createElement("div", { class: className }, line || " ");
}

export class TaskPanel {
  node = createElement("div", { class: "nbdag-panel", role: "region", hidden: "" });
  #task = null;
  #previewedOutputName = null; // the name of the previewed output, or null for the result
  #isRequestPending = false;
  #isOutdated = false;
  #hasResponse = false; // whether the body shows the kernel's response for this task
  // This is the JSON of the cell outputs that the body displays until the kernel's response arrives.
  #placeholderJson = null;
  #rendererController = new AbortController();
  #title = createElement("div", { class: "nbdag-title" });
  #body = createElement("div", { class: "nbdag-body" });

  /** `view` provides `runAction(action, parameters)`, `selectTask(task)` and `goToCell(cellId)`. */
  constructor(connection, view, signal) {
    Object.assign(this, { connection, view });
    const createHandler = (action) => (event) => {
      if (event.detail <= 1) view.runAction(action, { task: this.#task }); // a double click must not queue a second run
    };
    this.pinButton = createButton("Pin", (event) =>
      createHandler(connection.taskSummaries.get(this.#task).pinned ? "unpin" : "pin")(event),
    );
    const runButtons = [
      createButton("Rerun from here", createHandler("rerun_from"), {
        title: "Run this task and all that depends on it again",
      }),
      createButton("Rerun only this", createHandler("rerun"), { title: "Run this task again, and leave the rest" }),
      createButton("Run up to here", createHandler("run_to"), {
        title: "Bring this task and what it needs up to date",
      }),
      this.pinButton,
    ];
    runButtons[0].classList.add("nbdag-primary");
    const goToCellButton = createButton("Go to cell", () =>
      view.goToCell(connection.taskSummaries.get(this.#task).cell_id),
    );
    const closeButton = createIconButton("Close", CLOSE_ICON_PATH, () => view.selectTask(null));
    const actions = createElement("div", { class: "nbdag-actions" }, ...runButtons, goToCellButton);
    this.node.append(createElement("header", {}, this.#title, closeButton), actions, this.#body);
    connection.on("tasks", (names) => names.includes(this.#task) && this.#refresh(), signal);
    signal.addEventListener("abort", () => this.#rendererController.abort());
  }

  open(task) {
    if (task !== this.#task) {
      this.#previewedOutputName = null;
      this.#hasResponse = false;
      this.#placeholderJson = null;
      this.#body.replaceChildren();
    }
    this.#task = task;
    this.node.hidden = task === null;
    this.#refresh();
  }

  #refresh() {
    const summary = this.connection.taskSummaries.get(this.#task);
    if (!summary) return;
    const { icon: path, colour } = this.connection.model.get("state_styles")[summary.state];
    const status = createElement("span", { class: "nbdag-muted" });
    status.innerHTML = summary.status_html; // The kernel has escaped the text.
    this.node.setAttribute("aria-label", `Task ${this.#task}`);
    this.#title.replaceChildren(createIcon(path, colour), createElement("b", {}, this.#task), status);
    this.pinButton.textContent = summary.pinned ? "Unpin" : "Pin";
    this.#body.classList.add("nbdag-outdated");
    this.#isOutdated = true;
    this.#requestDetails();
  }

  /** Keep at most one request pending, so that a busy kernel is asked only about the latest selection. */
  async #requestDetails() {
    if (this.#isRequestPending) return;
    this.#isRequestPending = true;
    const timer = setInterval(() => this.#showPlaceholder(), PLACEHOLDER_INTERVAL_MS);
    while (this.#isOutdated && this.#task !== null && !this.connection.signal.aborted) {
      this.#isOutdated = false;
      const parameters = { task: this.#task, output_name: this.#previewedOutputName };
      const response = await this.connection.sendRequest("get_task_details", parameters);
      this.#isOutdated ||= response.aborted;
      if (!this.#isOutdated) this.#renderDetails(response);
      this.#hasResponse ||= !this.#isOutdated;
    }
    clearInterval(timer);
    this.#isRequestPending = false;
  }

  /** Fill the panel with the outputs of the task's cell while a busy kernel has not answered `#requestDetails`. */
  #showPlaceholder() {
    const summary = this.connection.taskSummaries.get(this.#task);
    if (!summary || (this.#hasResponse && summary.state !== "running")) return;
    const bundles = (this.connection.getCellOutputs(summary.cell_id) ?? [])
      .filter((output) => !output.metadata.nbdag)
      .slice(-MAX_PLACEHOLDER_OUTPUTS)
      .map(({ data, metadata, trusted }) => ({ data, metadata, trusted }));
    if (!this.#hasResponse && this.#placeholderJson === JSON.stringify(bundles)) return;
    this.#hasResponse = false;
    this.#placeholderJson = JSON.stringify(bundles);
    this.#renderDetails({
      sections: [{ heading: "Shown", note: "The details load when the kernel is idle.", bundles }],
    });
  }

  #renderDetails({ error, changes = [], diff = [], sections = [], inputs = [], outputs = [], files = [] }) {
    this.#rendererController.abort();
    this.#rendererController = new AbortController();
    const renderOutput = (bundle) =>
      renderBundle(this.connection.manager.rendermime, bundle, this.#rendererController.signal);
    const createList = (heading, rows) => rows.length > 0 && createSection(heading, createElement("ul", {}, ...rows));
    const createItem = (text) => createElement("li", {}, text);
    const main = createElement(
      "div",
      { class: "nbdag-main" },
      error && createElement("div", { class: "nbdag-error" }, error),
      createList("Changed", changes.map(createItem)),
      diff.length > 0 &&
        createSection("Code", createElement("div", { class: "nbdag-diff" }, ...diff.map(renderDiffLine))),
      ...sections.map(({ heading, note, bundles }) =>
        createSection(
          heading,
          note && createElement("div", { class: "nbdag-muted" }, note),
          ...bundles.map(renderOutput),
        ),
      ),
    );
    const sidebar = createElement(
      "aside",
      {},
      createList(
        "Inputs",
        inputs.map((input) => this.#renderInputItem(input)),
      ),
      createList(
        "Outputs",
        outputs.map((output) => this.#renderOutputItem(output)),
      ),
      createList("Files read", files.map(createItem)),
    );
    this.#body.replaceChildren(main, sidebar);
    this.#body.classList.remove("nbdag-outdated");
  }

  #renderInputItem({ name, source }) {
    const sourceLabel = this.connection.taskSummaries.has(source)
      ? createButton(source, () => this.view.selectTask(source), { class: "nbdag-link" })
      : source;
    return createElement(
      "li",
      {},
      createElement("code", {}, name),
      createElement("span", { class: "nbdag-muted" }, "from ", sourceLabel),
    );
  }

  #renderOutputItem({ name, summary }) {
    const togglePreview = () => {
      this.#previewedOutputName = this.#previewedOutputName === name ? null : name;
      this.#refresh();
    };
    const attributes = { class: "nbdag-link", "aria-pressed": this.#previewedOutputName === name };
    const label = createButton(createElement("code", {}, name), togglePreview, attributes);
    return createElement("li", {}, label, createElement("span", { class: "nbdag-muted" }, summary));
  }
}
