// Shows the tasks' durations: the totals in the toolbar, and the critical path.

import { createButton, createElement } from "./dom.js";

const MIN_REPORTED_SAVING_SECONDS = 0.1;
const CRITICAL_PATH_HINT = "The chain of dependent tasks that takes longest to execute";

/** Format `seconds` as `format_duration` does in the kernel. */
function formatDuration(seconds) {
  if (seconds < 0.0005) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  const total = Math.round(seconds);
  const parts = total < 3600 ? { min: total / 60, s: total % 60 } : { h: total / 3600, min: (total / 60) % 60 };
  const nonzeroParts = Object.entries(parts).filter(([, count]) => count >= 1);
  return nonzeroParts.map(([unit, count]) => `${Math.floor(count)} ${unit}`).join(" ");
}

export function formatTimeTotals(taskSummaries) {
  let spentSeconds = 0;
  let savedSeconds = 0;
  for (const { state, seconds, estimated_seconds: executionSeconds } of taskSummaries.values()) {
    spentSeconds += seconds;
    if (state === "cached") savedSeconds += Math.max(0, executionSeconds - seconds);
  }
  if (spentSeconds + savedSeconds === 0) return "";
  const saving = savedSeconds >= MIN_REPORTED_SAVING_SECONDS ? ` · saved ${formatDuration(savedSeconds)}` : "";
  return `spent ${formatDuration(spentSeconds)}${saving}`;
}

/** Return the path through `edges` with the largest sum of `secondsByTask`, and that sum. */
function findLongestPath(secondsByTask, edges) {
  const edgesByParent = Map.groupBy(edges, (edge) => edge.from);
  const edgesByChild = Map.groupBy(edges, (edge) => edge.to);
  const unvisitedParentCounts = new Map(edgesByChild.entries().map(([task, { length }]) => [task, length]));
  const longestPaths = new Map(secondsByTask.entries().map(([task, seconds]) => [task, { task, seconds }]));
  const readyTasks = [...secondsByTask.keys()].filter((task) => !unvisitedParentCounts.has(task));
  let longest = { seconds: 0 };
  for (const task of readyTasks) {
    const previous = longestPaths.get(task);
    if (previous.seconds > longest.seconds) longest = previous;
    for (const { to } of edgesByParent.get(task) ?? []) {
      const seconds = previous.seconds + secondsByTask.get(to);
      if (seconds > longestPaths.get(to).seconds) longestPaths.set(to, { task: to, seconds, previous });
      unvisitedParentCounts.set(to, unvisitedParentCounts.get(to) - 1);
      if (unvisitedParentCounts.get(to) === 0) readyTasks.push(to);
    }
  }
  const tasks = [];
  for (let step = longest; step?.task; step = step.previous) tasks.unshift(step.task);
  return { tasks, seconds: longest.seconds };
}

export class CriticalPath {
  button = createButton("Critical path", () => this.#toggle(), { title: CRITICAL_PATH_HINT, "aria-pressed": false });
  #total = createElement("span", { role: "status" });
  #list = createElement("div");
  node = createElement("div", { class: "nbdag-task-list nbdag-critical-path", hidden: "" }, this.#total, this.#list);

  constructor(connection, graph, signal) {
    Object.assign(this, { connection, graph });
    connection.on("tasks", (names) => names.length > 0 && this.update(), signal);
  }

  update() {
    if (this.node.hidden) return;
    const getSeconds = (name) => {
      const summary = this.connection.taskSummaries.get(name);
      return summary?.state === "failed" ? summary.seconds : (summary?.estimated_seconds ?? 0);
    };
    const secondsByTask = new Map(this.graph.nodes.keys().map((name) => [name, getSeconds(name)]));
    const edges = this.graph.edges.map(({ dataset: { from, to } }) => ({ from, to }));
    const { tasks, seconds } = findLongestPath(secondsByTask, edges);
    this.#total.textContent = tasks.length > 0 ? `Critical path: ${formatDuration(seconds)}` : "No task has run yet";
    const slowestFirst = tasks.toSorted((a, b) => secondsByTask.get(b) - secondsByTask.get(a));
    this.#list.replaceChildren(...slowestFirst.map((name) => this.#renderTask(name, secondsByTask.get(name), seconds)));
    this.#markPath(tasks);
  }

  /** Return a button for task `name`, filled in proportion to its share of `totalSeconds`. */
  #renderTask(name, seconds, totalSeconds) {
    const button = createButton(name, () => {
      this.graph.reveal(name);
      this.graph.select(name);
    });
    button.append(" ", createElement("span", { class: "nbdag-muted" }, formatDuration(seconds)));
    button.style.background = `linear-gradient(to right, #f9731640 ${(100 * seconds) / totalSeconds}%, transparent 0)`;
    return button;
  }

  #toggle() {
    this.node.hidden = !this.node.hidden;
    this.button.setAttribute("aria-pressed", !this.node.hidden);
    if (this.node.hidden) this.#markPath([]);
    else this.update();
  }

  #markPath(tasks) {
    const successors = new Map(tasks.map((task, index) => [task, tasks[index + 1]]));
    this.graph.frame.classList.toggle("nbdag-has-critical-path", tasks.length > 0);
    this.graph.markTasks("nbdag-critical", new Set(tasks));
    for (const edge of this.graph.edges) {
      edge.classList.toggle("nbdag-critical", successors.get(edge.dataset.from) === edge.dataset.to);
    }
  }
}
