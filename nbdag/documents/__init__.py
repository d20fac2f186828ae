"""Documents: the identity of a notebook or program, which owns its pins, history and schedule state."""
