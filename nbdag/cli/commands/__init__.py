"""The commands, grouped by subject.

Each command imports its dependencies when called, which keeps `--help` and completion fast. A command that
can fail returns its exit code.
"""
