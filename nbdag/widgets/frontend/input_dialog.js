// Prompts for `input()` and `getpass()` in a dialog, because a run started by a button has no executing cell.

import { createButton, createElement } from "./dom.js";

export function showInputDialog(kernel, future, { header, content: { prompt, password } }) {
  const field = createElement("input", { type: password ? "password" : "text", autocomplete: "off" });
  const cancelButton = createButton("Cancel", () => dialog.close());
  const submitButton = createElement("button", { class: "nbdag-button nbdag-primary", value: "submit" }, "OK");
  const form = createElement(
    "form",
    { method: "dialog" },
    createElement("label", {}, prompt, field),
    submitButton,
    cancelButton,
  );
  const dialog = createElement("dialog", { class: "nbdag-input-dialog" }, form);
  dialog.addEventListener("close", () => {
    if (dialog.returnValue === "submit") future.sendInputReply({ status: "ok", value: field.value }, header);
    else kernel.interrupt();
    dialog.remove();
  });
  const removeDialog = () => dialog.remove();
  future.done.then(removeDialog, removeDialog);
  document.body.append(dialog);
  dialog.showModal();
}
