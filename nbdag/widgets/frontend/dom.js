// Creates DOM elements. String children become text nodes, so user-supplied text is never parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function initializeElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

export function createElement(tag, attributes = {}, ...children) {
  return initializeElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return initializeElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

export function createIcon(path, colour = "currentColor") {
  const attributes = { class: "nbdag-inline-icon", viewBox: "-8 -8 16 16", color: colour, "aria-hidden": true };
  return createSvgElement("svg", attributes, createSvgElement("path", { d: path }));
}

export function createButton(label, onClick, attributes = {}) {
  const node = createElement("button", { type: "button", class: "nbdag-button", ...attributes }, label);
  node.addEventListener("click", onClick);
  return node;
}

export function createIconButton(label, path, onClick) {
  return createButton(createIcon(path), onClick, {
    class: "nbdag-button nbdag-icon-button",
    "aria-label": label,
    title: label,
  });
}
