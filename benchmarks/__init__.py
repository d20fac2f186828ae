"""Benchmarks of nbdag and comparable tools: `python -m benchmarks`. docs/speed.md describes the method."""
