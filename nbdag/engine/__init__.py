"""The engine, which brings the nodes of a graph up to date. Other packages use only `engine.engine`."""
