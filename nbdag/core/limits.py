"""Limits above which input is rejected. Each is far above the size of real notebooks."""

MAX_NODES = 100_000
MAX_MAP_ITEMS = 1_000_000
MAX_CAPTURED_CHARACTERS = 256_000_000
MAX_NOTEBOOK_BYTES = 1_000_000_000
MAX_HEADER_CHARACTERS = 100_000
