"""The lowest layer: the graph, options, states, events, reasons, errors and small shared primitives."""
