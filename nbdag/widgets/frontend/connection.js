// The browser's end of the connection: holds the state that the kernel has sent, and sends requests.
//
// A request is a silent execute request, not a comm message. It therefore runs on the kernel's main thread,
// is queued with the cells, shows as busy, and can be interrupted.

import { showInputDialog } from "./input_dialog.js";

const HANDLER_MODULE = "nbdag.widgets.lazy_connection";
const HANDLER_CODE = `__import__("sys").modules["${HANDLER_MODULE}"].serve_frontend_request()`;

/**
 * Emits "batch" (with the kernel's message), "tasks" (with the changed task names), "edit" (with an output edit),
 * "busy", "error_expired" (the error of an earlier action may no longer apply) and "closed".
 */
export class KernelConnection extends EventTarget {
  #closeController = new AbortController();
  #pendingActionCount = 0;
  #lastAction = null;
  #lastSentCellsJson = null;
  #isRunning = false;
  isCancelling = false;
  queuedActions = new Set();
  signal = this.#closeController.signal;
  taskSummaries = new Map();
  // `watchCells` and `applyOutputEdits` replace these two functions if the front end exposes its notebook model.
  readCells = () => null;
  getCellOutputs = () => null;

  constructor(model) {
    super();
    this.model = model;
    this.manager = model.widget_manager;
    this.kernel = this.manager.kernel;
    this.#updateTaskSummaries(model.get("task_summaries"));
    model.on("msg:custom", (batch) => this.#receiveBatch(batch));
    model.on("comm:close", () => this.close());
    if (!this.kernel) {
      this.close();
      return;
    }
    this.connectSignal(this.kernel.disposed, () => this.close());
    this.connectSignal(this.kernel.statusChanged, (_, status) => {
      if (/restarting|dead/.test(status)) this.close();
    });
  }

  /**
   * Whether this widget can read the notebook's cells from the editor, as in JupyterLab. In VS Code it cannot, and
   * `manager.context` is a placeholder without a `path`.
   */
  get hasNotebookModel() {
    return Boolean(this.manager.context?.path);
  }

  /** Whether a run is in progress or has been requested. */
  get isBusy() {
    return this.#pendingActionCount > 0 || this.#isRunning;
  }

  get isCancellable() {
    return this.isBusy || [...this.taskSummaries.values()].some((summary) => summary.state === "running");
  }

  on(type, listener, signal = this.signal) {
    this.addEventListener(type, (event) => listener(event.detail), { signal });
  }

  /** Connect `slot` to the JupyterLab signal `source` until this connection closes. */
  connectSignal(source, slot) {
    source.connect(slot);
    this.signal.addEventListener("abort", () => source.disconnect(slot));
  }

  /** Resolve to the kernel's response, with the additional fields `error` and `aborted`. */
  async sendRequest(action, parameters = {}, cells = null) {
    if (this.signal.aborted) return {};
    if (cells) {
      const json = JSON.stringify(cells);
      if (json !== this.#lastSentCellsJson) this.#emit("error_expired");
      this.#lastSentCellsJson = json;
    }
    const nbdag = { widget_id: this.model.get("widget_id"), action, parameters, cells };
    const allow_stdin = this.hasNotebookModel; // VS Code forwards no input reply from a widget
    const content = { code: HANDLER_CODE, silent: true, store_history: false, allow_stdin, stop_on_error: false };
    const future = this.kernel.requestExecute(content, true, { nbdag });
    let response = null;
    future.onIOPub = ({ content }) => (response = content.metadata?.nbdag?.response ?? response);
    future.onStdin = (inputRequest) => showInputDialog(this.kernel, future, inputRequest);
    const { content: reply } = await future.done.catch(() => ({ content: { status: "disconnected" } }));
    // A widget restored from a saved notebook belongs to an earlier kernel. The current kernel either has
    // not imported the handler, which raises KeyError, or does not know the widget's id.
    if (reply.evalue === `'${HANDLER_MODULE}'` || response?.is_closed) this.close();
    const error = reply.ename && reply.ename !== "KeyboardInterrupt" ? `${reply.ename}: ${reply.evalue}` : undefined;
    return { error, ...response, aborted: reply.status === "aborted" || reply.status === "abort" };
  }

  /** Resend a request until it is not aborted. The kernel aborts all queued requests when a cell raises an error. */
  async sendUntilHandled(action, parameters = {}, readCells = () => null) {
    while (!this.signal.aborted) {
      const response = await this.sendRequest(action, parameters, readCells());
      if (!response.aborted) return response;
    }
    return {};
  }

  isQueued(action, task) {
    return [...this.queuedActions].some((queued) => queued.action === action && queued.task === task);
  }

  /** Send a button's `action`. While the kernel is busy, the action is queued here, where Cancel can discard it. */
  async runAction(action, parameters = {}) {
    if (this.isQueued(action, parameters.task)) return {};
    const entry = { action, task: parameters.task };
    if (this.isBusy || this.kernel.status === "busy") this.queuedActions.add(entry);
    this.#pendingActionCount++;
    this.#emit("error_expired");
    this.#emit("busy");
    this.#lastAction = this.#sendAction(entry, parameters).finally(() => {
      this.#pendingActionCount--;
      this.#emit("busy");
    });
    return this.#lastAction;
  }

  async cancelRun() {
    this.queuedActions.clear();
    this.#setCancelling(true);
    try {
      await this.#interruptKernel();
      // An idle kernel ignores the interrupt, so this request cancels the tasks that still run in worker processes.
      await this.sendUntilHandled("cancel");
    } finally {
      this.#setCancelling(false);
    }
  }

  close() {
    this.#emit("closed");
    this.#closeController.abort();
  }

  async #sendAction(entry, parameters) {
    if (this.queuedActions.has(entry)) {
      await Promise.allSettled([this.#lastAction]);
      await this.sendRequest("wait"); // The kernel answers after it has executed its queued cells.
      if (!this.queuedActions.delete(entry)) return {};
      this.#emit("busy");
    }
    return this.sendUntilHandled(entry.action, parameters, () => this.readCells());
  }

  /** `kernel.interrupt` uses the server's REST API, which a widget in VS Code lacks, so there a message is sent. */
  #interruptKernel() {
    if (this.hasNotebookModel) return this.kernel.interrupt();
    const header = {
      msg_id: crypto.randomUUID(),
      msg_type: "interrupt_request",
      session: this.kernel.clientId,
      username: this.kernel.username,
      date: new Date().toISOString(),
      version: "5.3",
    };
    this.kernel.sendControlMessage({ channel: "control", header, parent_header: {}, metadata: {}, content: {} });
  }

  #setCancelling(isCancelling) {
    this.isCancelling = isCancelling;
    for (const summary of this.taskSummaries.values()) summary.isCancelling = isCancelling;
    this.#emit("busy");
  }

  #receiveBatch(batch) {
    if (batch.is_running && !this.#isRunning) this.#emit("error_expired");
    this.#isRunning = batch.is_running;
    this.#updateTaskSummaries(batch.task_summaries);
    for (const edit of batch.edits) {
      if (!edit.client_id || edit.client_id === this.kernel.clientId) this.#emit("edit", edit);
    }
    this.#emit("batch", batch);
    this.#emit("tasks", Object.keys(batch.task_summaries));
    this.#emit("busy");
  }

  #updateTaskSummaries(summaries) {
    for (const [name, summary] of Object.entries(summaries)) {
      // The kernel's clock may differ from the browser's, so elapsed time counts from the message's arrival.
      const previous = this.taskSummaries.get(name);
      const startTime = previous?.state === "running" ? previous.startTime : performance.now();
      if (summary) this.taskSummaries.set(name, { ...summary, startTime, isCancelling: this.isCancelling });
      else this.taskSummaries.delete(name);
    }
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
