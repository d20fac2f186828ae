"""One observer for each kind of input or effect outside the namespace."""
