"""Uses a notebook's results and runs from outside that notebook, with no kernel and no IPython."""
