// The search box: lists and counts the tasks whose names contain the query, and steps through them.

import { createButton, createElement, createIconButton } from "./dom.js";

const STATE_QUERY_PREFIX = "is:"; // `is:failed` matches by state; a task name cannot contain a colon

export class TaskSearch {
  input = createElement("input", { type: "search", placeholder: "Find a task", "aria-label": "Find a task" });
  #count = createElement("span", { role: "status" });
  #list = createElement("div");
  #stepButtons = [
    createIconButton("Previous match", "M-4 2L0-2L4 2", () => this.#step(-1)),
    createIconButton("Next match", "M-4-2L0 2L4-2", () => this.#step(1)),
  ];
  node = createElement("div", { class: "nbdag-task-list nbdag-matches" }, this.#count, ...this.#stepButtons, this.#list);
  #matches = [];
  #currentTask = null;

  constructor(connection, graph, signal) {
    Object.assign(this, { connection, graph });
    this.node.hidden = true;
    connection.on("tasks", () => this.input.value.startsWith(STATE_QUERY_PREFIX) && this.updateMatches(), signal);
    this.input.addEventListener("input", () => this.#startSearch());
    this.input.addEventListener("keydown", (event) => {
      const direction = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!direction || event.isComposing) return;
      event.preventDefault();
      event.stopPropagation(); // Shift+Enter would run the cell
      this.#step(direction);
    });
  }

  /** List the tasks in `state`, or end the search if they are already listed. */
  toggleState(state) {
    const query = STATE_QUERY_PREFIX + state;
    this.input.value = this.input.value === query ? "" : query;
    this.#startSearch();
  }

  updateMatches() {
    const query = this.input.value.trim().toLowerCase();
    this.#matches = query ? this.#findMatches(query) : [];
    this.node.hidden = !query;
    this.#list.replaceChildren(...this.#matches.map((name) => createButton(name, () => this.#showMatch(name))));
    for (const button of this.#stepButtons) button.hidden = this.#matches.length < 2;
    this.graph.markTasks("nbdag-match", new Set(this.#matches));
    this.graph.minimap.requestPaint();
    this.#updateCount();
  }

  #findMatches(query) {
    const names = [...this.graph.nodes.keys()];
    if (query.startsWith(STATE_QUERY_PREFIX)) {
      return names.filter((name) => STATE_QUERY_PREFIX + this.connection.taskSummaries.get(name)?.state === query);
    }
    const isExact = (name) => name.length === query.length;
    return names.filter((name) => name.toLowerCase().includes(query)).sort((a, b) => isExact(b) - isExact(a));
  }

  #startSearch() {
    this.#currentTask = null;
    this.updateMatches();
    if (this.#matches.length > 0) this.graph.reveal(this.#matches[0]);
  }

  #step(direction) {
    if (this.#matches.length === 0) return;
    const index = this.#matches.indexOf(this.#currentTask);
    this.#showMatch(this.#matches.at((Math.max(index, direction > 0 ? -1 : 0) + direction) % this.#matches.length));
  }

  #showMatch(name) {
    this.#currentTask = name;
    this.graph.reveal(name);
    this.graph.select(name);
    this.#updateCount();
    this.#list.scrollTop = this.#list.children[this.#matches.indexOf(name)].offsetTop - this.#list.firstChild.offsetTop;
  }

  #updateCount() {
    const matchCount = this.#matches.length;
    const index = this.#matches.indexOf(this.#currentTask);
    if (matchCount === 0) this.#count.textContent = "No task matches";
    else if (index >= 0) this.#count.textContent = `${index + 1} of ${matchCount}`;
    else this.#count.textContent = matchCount === 1 ? "1 match" : `${matchCount} matches`;
    for (const [buttonIndex, button] of [...this.#list.children].entries()) {
      button.setAttribute("aria-current", buttonIndex === index);
    }
  }
}
