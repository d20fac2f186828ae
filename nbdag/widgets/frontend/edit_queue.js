// Applies output edits in short time slices. JupyterLab lays out the page for each changed output, so
// applying hundreds at once would block the graph and the Cancel button for seconds.

const TIME_SLICE_MS = 5;
const INITIAL_DELAY_MS = 40; // The delay lets the browser paint the graph first.

export class EditQueue {
  #edits = [];
  #timer = null;
  #applyEdit;

  constructor(applyEdit) {
    this.#applyEdit = applyEdit;
  }

  push(edit) {
    this.#edits.push(edit);
    this.#timer ??= setTimeout(() => this.#runTimeSlice(), INITIAL_DELAY_MS);
  }

  discardCellEdits(cellId) {
    this.#edits = this.#edits.filter((edit) => edit.cell_id !== cellId);
  }

  /** Apply queued edits until none remain or `performance.now()` reaches `deadline`. */
  flush(deadline = Infinity) {
    while (this.#edits.length && performance.now() < deadline) this.#applyEdit(this.#edits.shift());
  }

  #runTimeSlice() {
    try {
      // Browsers throttle the timers of a hidden page, so such a page applies all edits at once.
      this.flush(document.hidden ? Infinity : performance.now() + TIME_SLICE_MS);
    } finally {
      this.#timer = this.#edits.length ? setTimeout(() => this.#runTimeSlice()) : null;
    }
  }
}
