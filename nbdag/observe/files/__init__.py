"""Observation of the files that a task reads, writes, lists or probes."""
