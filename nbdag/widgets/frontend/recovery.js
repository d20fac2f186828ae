// Notifies the kernel after each save ("mark_saved") and each reconnection ("reconnect"). The kernel keeps a copy of
// every cell's outputs, and uses these requests to decide which outputs a page lacks and must be sent again.

export function reportOutputState(connection, context) {
  const { kernel } = connection;
  let receivedUntil = null; // All outputs from before this time, on the kernel's clock, have arrived.
  let savedUntil = null;

  connection.on("batch", (batch) => (receivedUntil = batch.date));
  connection.connectSignal(kernel.iopubMessage, (_, { header, parent_header: request, content }) => {
    if (request.msg_type === "execute_request" && content.execution_state === "idle") receivedUntil = header.date;
  });
  connection.connectSignal(context.saveState, (_, state) => {
    if (state === "started") savedUntil = receivedUntil;
    else if (state === "completed" && savedUntil)
      connection.sendUntilHandled("mark_saved", { received_until: savedUntil });
  });
  connection.connectSignal(kernel.connectionStatusChanged, (_, status) => {
    if (status === "connected") connection.sendUntilHandled("reconnect", {}, () => connection.readCells());
  });
}
