"""The unit of storage, and the version of the storage format."""

from typing import NamedTuple

FORMAT_VERSION = 2  # The version applies to the index, pin files and records.
# In format 2, each encoded `ExecutionRecord` starts with this byte, as does each file of values that the
# tasks of an Airflow run pass to each other.
FORMAT_PREFIX = b"\x02"


class CacheEntry(NamedTuple):
    """One stored result. The first four fields are its unique key."""

    scope: str  # The scope identifies the notebook or program.
    task: str
    key: str  # The key is a digest of the code and of the inputs that are known before the task runs.
    # The variant is a digest of the files, settings and other resources that the task was observed to read.
    variant: str
    data: bytes  # The encoded record is small, and the store does not interpret it.
    blob_digests: tuple[str, ...]  # Large buffers are stored as files under these digests.
    size_bytes: int  # The size includes `data` and the blobs.
