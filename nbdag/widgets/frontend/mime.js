// Renders a MIME bundle with JupyterLab's renderers, as a cell's output area does.

import { createElement } from "./dom.js";

export function renderBundle(rendermime, { data, metadata, trusted = true }, signal) {
  const mimeType = rendermime?.preferredMimeType(data, trusted ? "any" : "ensure");
  if (!mimeType) return createElement("pre", {}, data["text/plain"]);
  const renderer = rendermime.createRenderer(mimeType);
  renderer.renderModel(rendermime.createModel({ data, metadata, trusted }));
  signal.addEventListener("abort", () => renderer.dispose());
  return renderer.node;
}
