// The anywidget entry point. A notebook has one widget model, even without `%dag`.
// Each `%dag` output is a view of that model.

import { watchCells } from "./cells.js";
import { enableRerunButtons } from "./status_lines.js";
import { KernelConnection } from "./connection.js";
import { applyOutputEdits } from "./outputs.js";
import { reportOutputState } from "./recovery.js";
import { showView } from "./view.js";

export default () => {
  let connection;
  return {
    initialize({ model }) {
      connection = new KernelConnection(model);
      if (connection.signal.aborted) return;
      enableRerunButtons(connection);
      if (connection.hasNotebookModel) {
        const { context } = connection.manager;
        connection.connectSignal(context.disposed, () => connection.close());
        applyOutputEdits(connection, context);
        reportOutputState(connection, context);
        watchCells(connection, context.model);
      }
      return () => connection.close();
    },
    render({ el: container }) {
      if (connection.signal.aborted) return;
      const viewController = new AbortController();
      showView(connection, container, AbortSignal.any([viewController.signal, connection.signal]));
      return () => viewController.abort();
    },
  };
};
