"""The order of a run: its plan, a scheduler with no I/O, and the loop that drives the scheduler."""
