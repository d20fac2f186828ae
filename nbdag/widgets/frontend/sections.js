// Collapses and expands the sections of the graph. This needs no new layout, so it works while the kernel is busy.

import { createSvgElement } from "./dom.js";
import { getNodeBox } from "./nodes.js";

// If the graph is taller than `MAX_EXPANDED_PIXELS`, only the sections that begin within its top
// `INITIALLY_EXPANDED_PIXELS` are expanded at first.
const MAX_EXPANDED_PIXELS = 1600;
const INITIALLY_EXPANDED_PIXELS = 300;
const STATE_BAR_FRACTION = 0.1; // A header's state bar takes this fraction of the graph's width.
// A section's header counts the tasks in one of these states, as in "2 of 9 failed". If the section has tasks in
// several of the states, the state that is listed first is shown.
const NOTABLE_STATES = ["failed", "running", "stale"];

export class Sections {
  #sections = [];
  #sectionsByTask = new Map();
  #boxesByTask = new Map(); // These are the tasks' boxes when all sections are expanded.
  #crossingEdges = [];
  #collapsedByKey = new Map(); // This map keeps the sections' collapsed states across redraws.
  #expandedSize = [0, 0];
  size = [0, 0]; // This is the graph's width and height with the collapsed sections taken into account.

  constructor(connection, onToggle) {
    Object.assign(this, { connection, onToggle });
  }

  get isEmpty() {
    return this.#sections.length === 0;
  }

  /** Read and lay out the sections of a new `svg`, whose `nodes` are keyed by task name. */
  attach(svg, nodes) {
    this.#expandedSize = [svg.viewBox.baseVal.width, svg.viewBox.baseVal.height];
    this.#boxesByTask = new Map(nodes.entries().map(([name, node]) => [name, getNodeBox(node)]));
    this.#sectionsByTask.clear();
    this.#sections = [];
    const isFirstDrawing = this.#collapsedByKey.size === 0;
    for (const element of svg.querySelectorAll(".nbdag-section")) {
      const section = this.#createSection(element);
      this.#sections.push(section);
      for (const task of section.tasks) this.#sectionsByTask.set(task, section);
      if (this.#collapsedByKey.has(section.key)) continue;
      const isBeyondFirstView = this.#expandedSize[1] > MAX_EXPANDED_PIXELS && section.top > INITIALLY_EXPANDED_PIXELS;
      this.#collapsedByKey.set(section.key, isFirstDrawing && isBeyondFirstView);
    }
    this.#crossingEdges = this.isEmpty ? [] : [...svg.querySelectorAll(":scope > .nbdag-edge")];
    this.#arrangeSections();
  }

  isTaskHidden(name) {
    return this.#sectionsByTask.get(name)?.isCollapsed ?? false;
  }

  /** Return the displayed box of task `name`. A hidden task is represented by a part of its section's header. */
  getTaskBox(name) {
    const box = this.#boxesByTask.get(name);
    const section = this.#sectionsByTask.get(name);
    if (section?.isCollapsed) return { ...box, y: section.top + section.offset, height: section.headerHeight };
    return { ...box, y: box.y + (section?.offset ?? 0) };
  }

  expandTasks(names) {
    const sections = names.filter((name) => this.isTaskHidden(name)).map((name) => this.#sectionsByTask.get(name));
    if (sections.length > 0) this.#setCollapsed(sections, false);
  }

  toggleAll() {
    this.#setCollapsed(this.#sections, !this.#sections.some((section) => section.isCollapsed));
  }

  /** Mark the sections that contain a task of the set `names`. */
  markRelated(names) {
    for (const { element, tasks } of this.#sections) {
      element.classList.toggle("nbdag-related", tasks.some((task) => names.has(task)));
    }
  }

  /** Update the headers of the sections that contain the tasks `names`. */
  updateSummaries(names) {
    const stateStyles = Object.entries(this.connection.model.get("state_styles"));
    const barWidth = this.size[0] * STATE_BAR_FRACTION;
    for (const section of new Set(names.map((name) => this.#sectionsByTask.get(name)).filter(Boolean))) {
      const { tasks, summary, stateBar } = section;
      const tasksByState = Map.groupBy(tasks, (task) => this.connection.taskSummaries.get(task)?.state);
      const notableState = NOTABLE_STATES.find((state) => tasksByState.has(state));
      summary.textContent = notableState
        ? `${tasksByState.get(notableState).length} of ${tasks.length} ${notableState}`
        : section.taskCountText;
      summary.style.fill = this.connection.model.get("state_styles")[notableState]?.colour ?? "";
      let x = section.summaryX - barWidth;
      summary.setAttribute("x", x - 8);
      stateBar.replaceChildren();
      for (const [state, { colour }] of stateStyles.filter(([state]) => tasksByState.has(state))) {
        const width = (barWidth * tasksByState.get(state).length) / tasks.length;
        stateBar.append(createSvgElement("rect", { x, y: 12, width, height: 7, fill: colour }));
        x += width;
      }
    }
  }

  #createSection(element) {
    const [band, header] = element.children;
    const title = element.dataset.section;
    const summary = header.querySelector(".nbdag-section-summary");
    const section = {
      element,
      band,
      header,
      title,
      summary,
      key: `${this.#sections.filter((other) => other.title === title).length} ${title}`,
      tasks: [...element.querySelectorAll(".nbdag-node")].map((node) => node.dataset.task),
      top: Number(band.getAttribute("y")),
      height: Number(band.getAttribute("height")),
      headerHeight: Number(header.querySelector("rect").getAttribute("height")),
      summaryX: Number(summary.getAttribute("x")),
      taskCountText: summary.textContent,
      stateBar: createSvgElement("g"),
    };
    header.append(createSvgElement("path", { class: "nbdag-chevron", d: "M-4-2L0 2L4-2" }), section.stateBar);
    header.setAttribute("role", "button");
    header.setAttribute("tabindex", 0);
    header.setAttribute("aria-label", title);
    const toggle = () => this.#setCollapsed([section], !section.isCollapsed);
    header.addEventListener("click", toggle);
    header.addEventListener("keydown", (event) => {
      if (event.shiftKey || (event.key !== "Enter" && event.key !== " ")) return;
      event.preventDefault();
      toggle();
    });
    return section;
  }

  #setCollapsed(sections, isCollapsed) {
    for (const { key } of sections) this.#collapsedByKey.set(key, isCollapsed);
    this.#arrangeSections();
    this.onToggle();
  }

  #arrangeSections() {
    let offset = 0;
    for (const section of this.#sections) {
      const isCollapsed = this.#collapsedByKey.get(section.key);
      const height = isCollapsed ? section.headerHeight : section.height;
      Object.assign(section, { isCollapsed, offset });
      section.element.classList.toggle("nbdag-collapsed", isCollapsed);
      section.element.setAttribute("transform", `translate(0 ${offset})`);
      section.header.setAttribute("aria-expanded", !isCollapsed);
      section.band.setAttribute("height", height);
      offset += height - section.height;
    }
    this.size = [this.#expandedSize[0], this.#expandedSize[1] + offset];
    for (const edge of this.#crossingEdges) this.#routeCrossingEdge(edge);
  }

  #routeCrossingEdge(edge) {
    const { from, to } = edge.dataset;
    const [parent, child] = [this.getTaskBox(from), this.getTaskBox(to)];
    const [x0, y0, x1, y1] = [parent.x + parent.width / 2, parent.y + parent.height, child.x + child.width / 2, child.y];
    const middleY = (y0 + y1) / 2;
    const [, path, arrow, label] = edge.children;
    edge.classList.toggle("nbdag-hidden-edge", this.isTaskHidden(from) || this.isTaskHidden(to));
    path.setAttribute("d", `M${x0} ${y0}C${x0} ${middleY} ${x1} ${middleY} ${x1} ${y1}`);
    arrow.setAttribute("transform", `translate(${x1} ${y1}) rotate(${y1 < y0 ? -90 : 90})`);
    label.setAttribute("y", middleY);
  }
}
