"""Queries that answer a caller from the state of the engine."""
