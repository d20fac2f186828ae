"""Run one task body, record its effects, and restore those effects from the record."""
