"""Detect unobserved reads on Linux, by comparing the bytes that the process read with the observed files."""

import sys
from collections.abc import Iterable
from pathlib import PurePath

from nbdag.core.io_counters import count_read_bytes
from nbdag.core.module_classification import is_library_file
from nbdag.core.reasons.observation import ReadUnobservedFiles
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import get_library_traits, list_imported_figure_managers
from nbdag.observe.files.signatures import StatSignature, get_stat_signature

MEMORY_MAP_PATH = "/proc/self/maps"
# The process may read this many bytes more than the observed files account for, because native libraries read
# data of their own, such as the CPU topology.
READ_TOLERANCE_BYTES = 1 << 19
MAX_READS_PER_FILE = 4


class ReadByteCounter:
    def __init__(self) -> None:
        self.initial_module_count = len(sys.modules)
        self.initial_byte_count = count_read_bytes() or 0
        self.byte_count = 0
        self.library_paths: set[str] = set()

    def record_untracked_read(self, raw_path: object) -> None:
        """Record `raw_path` if it is a library's file, so that its bytes do not count as unobserved.

        Such a file is not an input of the task, because the library's version number is recorded instead.
        """
        if isinstance(raw_path, str | PurePath) and is_library_file(path := str(raw_path)):
            self.library_paths.add(path)

    def stop_counting(self) -> None:
        self.byte_count = (count_read_bytes() or 0) - self.initial_byte_count

    def find_unobserved_reads(
        self, observed_signatures: Iterable[StatSignature | str], context: ObservationContext
    ) -> ReadUnobservedFiles | None:
        excess_bytes = (
            self.byte_count - READ_TOLERANCE_BYTES - MAX_READS_PER_FILE * _sum_sizes(observed_signatures)
        )
        if excess_bytes <= 0:
            return None
        # Each of the following can read any number of bytes that belong to no observed file, so
        # `excess_bytes` then proves nothing: child processes, repeated scans of a database, downloads (for
        # S3, botocore first reads megabytes of its own JSON files), imports, fonts for plots, and pipes from
        # worker processes.
        if (
            context.file_accesses.has_child_processes
            or context.file_accesses.database_paths
            or context.revalidated_urls
            or len(sys.modules) != self.initial_module_count
            or context.uses_plotting
            or (context.displayed_output and list_imported_figure_managers())
            or any(get_library_traits(package).reads_worker_pipes for package in context.packages)
        ):
            return None
        # This check is last, because it takes milliseconds.
        if excess_bytes <= _get_memory_map_size() + _sum_sizes(map(get_stat_signature, self.library_paths)):
            return None
        return ReadUnobservedFiles(self.byte_count / 1e6)


def _sum_sizes(signatures: Iterable[StatSignature | str]) -> int:
    return sum(signature[0] for signature in signatures if isinstance(signature, tuple))


def _get_memory_map_size() -> int:
    """Return the size of `MEMORY_MAP_PATH`, which native runtimes read when they start."""
    with open(MEMORY_MAP_PATH, "rb") as memory_map:
        return len(memory_map.read())
