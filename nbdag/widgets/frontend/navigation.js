// Scrolls the notebook to a cell.

function findAncestorWidget(widget, predicate) {
  while (widget && !predicate(widget)) widget = widget.parent;
  return widget;
}

/**
 * Scroll to cell `cellId` and select it. The notebook is found among the ancestors of the widget view in `container`. A
 * view that was opened in a separate tab has no such ancestor, so the widget's other views are tried too.
 */
export async function goToCell(connection, container, cellId) {
  const model = await connection.manager.get_model(connection.model.get("widget_id"));
  const views = await Promise.all(Object.values(model.views));
  const notebook = [...views.filter((view) => view.el === container), ...views]
    .map((view) => findAncestorWidget(view.luminoWidget, (widget) => widget.scrollToCell))
    .find(Boolean);
  const index = notebook?.widgets.findIndex((cell) => cell.model.id === cellId) ?? -1;
  if (index < 0) return;
  const tab = findAncestorWidget(notebook, (widget) => widget.parent?.activateWidget);
  tab?.parent.activateWidget(tab);
  notebook.deselectAll();
  notebook.activeCellIndex = index;
  await notebook.scrollToCell(notebook.activeCell, "center");
  notebook.activeCell.node.focus({ preventScroll: true });
}
