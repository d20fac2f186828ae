// Updates an SVG node from its task's summary, without a new layout.

import { createSvgElement } from "./dom.js";

const MAX_ESTIMATED_FRACTION = 0.95; // an estimated progress bar never reaches 100%

function formatMinutesAndSeconds(seconds) {
  const wholeSeconds = Math.floor(seconds);
  return `${Math.floor(wholeSeconds / 60)}:${String(wholeSeconds % 60).padStart(2, "0")}`;
}

export function getNodeBox(node) {
  const { e: x, f: y } = node.transform.baseVal[0].matrix;
  const { width, height } = node.querySelector(".nbdag-box");
  return { x, y, width: width.baseVal.value, height: height.baseVal.value };
}

export function updateNodeStyle(node, summary, stateStyles) {
  node.dataset.state = summary.state;
  node.setAttribute("color", stateStyles[summary.state].colour);
  node.setAttribute("aria-label", `${node.dataset.task}, ${summary.state}`);
  node.classList.toggle("nbdag-pinned", summary.pinned);
  node.querySelector("title").textContent = summary.tooltip;
  node.querySelector(".nbdag-icon").setAttribute("d", stateStyles[summary.state].icon);
  node.querySelector(".nbdag-caption").textContent = summary.caption;
  if (summary.state === "running") showProgress(node, summary);
  else node.querySelector(".nbdag-progress")?.remove();
}

/** Draw a running task's progress bar from its finished items, or else from elapsed and estimated time. */
export function showProgress(node, { progress, estimated_seconds: estimate, startTime, isCancelling }) {
  const elapsed = (performance.now() - startTime) / 1000;
  if (isCancelling) node.querySelector(".nbdag-caption").textContent = "cancelling";
  else if (!progress && elapsed >= 1) {
    const time = formatMinutesAndSeconds(elapsed);
    const text = estimate >= 1 ? `${time} of about ${formatMinutesAndSeconds(estimate + 0.5)}` : `running · ${time}`;
    node.querySelector(".nbdag-caption").textContent = text;
  }
  let fraction = 0;
  if (progress) fraction = progress[0] / (progress[1] || 1);
  else if (estimate) fraction = Math.min(MAX_ESTIMATED_FRACTION, elapsed / estimate);
  const { width, height } = getNodeBox(node);
  const bar =
    node.querySelector(".nbdag-progress") ??
    node.appendChild(createSvgElement("rect", { class: "nbdag-progress", x: 8, y: height - 4, height: 2.5, rx: 1.25 }));
  bar.setAttribute("width", fraction * (width - 16));
}
