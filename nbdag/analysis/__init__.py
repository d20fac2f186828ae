"""Static analysis of source code, shared by the engine and the exporter."""
