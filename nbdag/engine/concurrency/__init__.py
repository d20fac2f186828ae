"""Tasks that run in workers, and the rules for which nodes may overlap with them."""
