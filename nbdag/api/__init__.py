"""The public Python API: `Dag` and `Task`."""
