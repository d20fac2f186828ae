"""The interactive graph and the self-updating status lines in a Jupyter front end."""
