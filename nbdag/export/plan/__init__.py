"""The target-independent export plan: a module preamble, and one step for each cell."""
