"""Persistent storage: the result cache, pins, and append-only logs."""
