// Applies the kernel's output edits to cells that are not executing. The edits change the notebook model, so
// they are saved with the notebook.

import { getCodeCells, getOutputs } from "./cells.js";
import { EditQueue } from "./edit_queue.js";

// The static fallback is the HTML copy of the graph that is shown when no kernel is connected. Its updates are delayed,
// because it is slow to render and is hidden while the widget is connected.
const FALLBACK_DEBOUNCE_MS = 10_000;

function findOutputIndexes(cell, predicate) {
  return getOutputs(cell).flatMap((output, index) => (predicate(output) ? [index] : []));
}

function hasSameData(first, second) {
  return JSON.stringify(first.data) === JSON.stringify(second.data);
}

/**
 * Make `line` the only status line of `cell`, or remove all status lines if `line` is null.
 * The line of a running task is updated in place; any other line becomes the last output.
 * A cell without outputs gets `line` only if its task is running or `addToEmptyCell` is true.
 */
function setStatusLine(cell, line, addToEmptyCell) {
  const { task, state } = line?.metadata.nbdag ?? {};
  const indexes = findOutputIndexes(cell, ({ metadata: { nbdag } }) => nbdag?.own || (task && nbdag?.task === task));
  const updatesInPlace = line && (state === "running" || indexes.at(-1) === cell.outputs.length - 1);
  const keptIndex = updatesInPlace ? indexes.pop() : undefined;
  if (keptIndex !== undefined && !hasSameData(cell.outputs.get(keptIndex), line)) cell.outputs.set(keptIndex, line);
  // The remaining status lines are deleted through `cell.sharedModel`, from which the notebook is saved. JupyterLab's
  // `cell.outputs.remove` would delete the wrong indexes from that model.
  for (const index of indexes.reverse()) cell.sharedModel.updateOutputs(index, index + 1);
  const acceptsLine = addToEmptyCell || state === "running" || cell.outputs.length > 0;
  if (line && keptIndex === undefined && acceptsLine) cell.outputs.add(line);
}

/** Writes the outputs of one cell, from one execution of its node until the next. */
class CellOutputWriter {
  #displayIdsByIndex = new Map();
  // This flag implements `clear_output(wait=True)`, which clears the cell when its next output arrives. JupyterLab's
  // own implementation is not used, because it would count a status line as that next output.
  #isClearPending = false;
  #ownsPrompt = false;

  constructor(cell, executionCount = cell.executionCount) {
    Object.assign(this, { cell, executionCount });
  }

  /** Clear the cell, and show it as busy until `close`. */
  open() {
    this.cell.outputs.clear();
    this.cell.trusted = true; // all outputs now come from this kernel, as after a normal execution
    // If the cell is already marked as running, JupyterLab has queued it and will reset its `[*]` prompt. Otherwise
    // this writer sets the prompt here, and resets it in `close`.
    this.#ownsPrompt = this.cell.executionState !== "running";
    if (this.#ownsPrompt) Object.assign(this.cell, { executionCount: null, executionState: "running" });
  }

  appendOutput({ transient, ...output }) {
    const { outputs } = this.cell;
    const type = output.output_type;
    const displayId = transient?.display_id;
    if (type === "update_display_data") {
      for (const [index, candidateId] of this.#displayIdsByIndex) {
        if (candidateId === displayId) outputs.set(index, { ...output, output_type: "display_data" });
      }
    } else if (type === "clear_output") {
      if (output.wait) this.#isClearPending = true;
      else this.#clearOutputs();
    } else {
      if (this.#isClearPending) this.#clearOutputs();
      outputs.add(type === "execute_result" ? { ...output, execution_count: this.executionCount } : output);
      if (displayId) this.#displayIdsByIndex.set(outputs.length - 1, displayId);
    }
  }

  close() {
    if (!this.#ownsPrompt || this.cell.isDisposed) return;
    this.#ownsPrompt = false;
    this.cell.executionCount ??= this.executionCount;
    this.cell.executionState = "idle";
  }

  #clearOutputs() {
    this.cell.outputs.clear();
    this.#displayIdsByIndex.clear();
    this.#isClearPending = false;
  }
}

export function applyOutputEdits(connection, context) {
  const notebook = context.model;
  const writersByCell = new Map();
  const queue = new EditQueue(applyEdit);
  let cellsById, pendingFallback, fallbackTimer;

  // The keys are the values of `EditOperation` in message_buffer.py.
  const operations = {
    begin(cell, prompt) {
      writersByCell.get(cell)?.close();
      writersByCell.set(cell, new CellOutputWriter(cell, prompt?.execution_count ?? undefined));
      writersByCell.get(cell).open();
    },
    restore(cell, prompt) {
      operations.begin(cell, prompt);
      writersByCell.get(cell).close();
    },
    append(cell, output) {
      if (!writersByCell.has(cell)) writersByCell.set(cell, new CellOutputWriter(cell));
      writersByCell.get(cell).appendOutput(output);
    },
    end(cell, line) {
      setStatusLine(cell, line, true);
      writersByCell.get(cell)?.close();
    },
    set_status_line: setStatusLine,
    reset(cell) {
      writersByCell.delete(cell);
      cell.outputs.clear();
    },
  };

  function applyEdit({ operation, cell_id: cellId, output }) {
    if (findCell(cellId)) operations[operation](findCell(cellId), output);
  }

  function replaceFallbacks(fallback) {
    for (const cell of getCodeCells(notebook)) {
      // `understudy` is the metadata key that marks the static fallback in saved notebooks.
      for (const index of findOutputIndexes(cell, (output) => output.metadata.nbdag?.understudy)) {
        if (!hasSameData(cell.outputs.get(index), fallback)) cell.outputs.set(index, fallback);
      }
    }
  }

  function flushEdits() {
    queue.flush();
    if (pendingFallback && !notebook.isDisposed) replaceFallbacks(pendingFallback);
    pendingFallback = null;
  }

  function findCell(cellId) {
    if (notebook.isDisposed) return undefined;
    cellsById ??= new Map(getCodeCells(notebook).map((cell) => [cell.id, cell]));
    return cellsById.get(cellId);
  }

  connection.getCellOutputs = (cellId) => findCell(cellId) && getOutputs(findCell(cellId));
  connection.connectSignal(notebook.cells.changed, () => (cellsById = null));
  connection.connectSignal(context.saveState, (_, state) => {
    if (state === "started") flushEdits();
  });
  connection.on("closed", () => {
    flushEdits();
    writersByCell.forEach((writer) => writer.close());
  });
  connection.on("edit", (edit) => {
    if (edit.operation === "set_fallback") {
      pendingFallback = edit.output;
      clearTimeout(fallbackTimer);
      fallbackTimer = setTimeout(flushEdits, FALLBACK_DEBOUNCE_MS);
    } else if (edit.operation === "reset") {
      queue.discardCellEdits(edit.cell_id);
      applyEdit(edit); // The cell is about to execute, and a delayed reset would clear the cell's new outputs.
    } else queue.push(edit);
  });
}
