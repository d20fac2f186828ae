// Sends the notebook's code cells to the kernel whenever their order or source changes.

const EDIT_DEBOUNCE_MS = 350;
const EMBEDDED_DATA_PATTERN = /(?<=;base64,)[\w+/=]+/g; // An inline image can be megabytes long, so it is not sent.

export function getCodeCells(notebook) {
  return [...notebook.cells].filter((cell) => cell.type === "code");
}

/** Return, for each code cell, its source, its id, and the sources of the markdown cells directly above it. */
function listCodeCellSources(notebook) {
  const entries = [];
  const markdownSources = [];
  for (const cell of notebook.cells) {
    const source = cell.sharedModel.getSource();
    if (cell.type === "code") entries.push([source, cell.id, ...markdownSources.splice(0)]);
    else if (cell.type === "markdown") markdownSources.push(source.replace(EMBEDDED_DATA_PATTERN, ""));
  }
  return entries;
}

export function getOutputs({ outputs }) {
  return Array.from({ length: outputs.length }, (_, index) => outputs.get(index));
}

/**
 * Return, by cell id, the start time of the task execution that the cell's status line describes. In an output's
 * `metadata.nbdag`, `own` marks the status line of the cell's own task, and `run` is that start time.
 */
function getDisplayedStartTimes(notebook) {
  const getStartTime = (cell) => getOutputs(cell).find(({ metadata }) => metadata.nbdag?.own)?.metadata.nbdag.run;
  return Object.fromEntries(getCodeCells(notebook).map((cell) => [cell.id, getStartTime(cell)]));
}

export function watchCells(connection, notebook) {
  let debounceTimer;
  let lastSentJson = null;
  let pendingRequestCount = 0;
  let isInitialized = false;
  connection.readCells = () => listCodeCellSources(notebook);

  async function sendCells() {
    if (connection.signal.aborted) return;
    const cells = connection.readCells();
    const json = JSON.stringify(cells);
    if (json === lastSentJson) return;
    lastSentJson = json;
    pendingRequestCount++;
    const { aborted } = await (isInitialized
      ? connection.sendRequest("sync_cells", {}, cells)
      : connection.sendRequest("initialize", { start_times: getDisplayedStartTimes(notebook) }, cells));
    pendingRequestCount--;
    if (aborted)
      lastSentJson = null; // when a cell fails, the kernel aborts the requests queued after it
    else isInitialized = true;
    scheduleSend();
  }

  /** Call `sendCells` after `EDIT_DEBOUNCE_MS` without an edit, unless the previous request is still pending. */
  function scheduleSend() {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => {
      if (pendingRequestCount === 0) sendCells();
    }, EDIT_DEBOUNCE_MS);
  }

  // A reordering is not debounced: the kernel must receive it before the next execute request.
  connection.connectSignal(notebook.cells.changed, () => setTimeout(sendCells));
  connection.connectSignal(notebook.contentChanged, scheduleSend);
  sendCells();
}
