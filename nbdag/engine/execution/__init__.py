"""The execution of one node: resolving inputs, restoring or running, and committing the result."""
