"""The state that outlasts a run: node results, variable versions and the undo log."""
