"""Reasons why the store cannot read or write a result."""

from nbdag.core.reasons.base import Reason


class StoredText(Reason, tag="text"):
    """A reason from storage format 1, which stored only the message."""

    text: str


class DiskFull(Reason, tag="disk_full"):
    """The file system has no space, or a quota or file size limit was reached."""


class DiskFailure(Reason, tag="disk_failure"):
    """SQLite reported an I/O error, which a full disk also causes."""


class StoreReadOnly(Reason, tag="store_read_only"):
    """This process has no permission to write to the store."""


class StoreUnavailable(Reason, tag="store_unavailable"):
    """The operating system reported any other error."""

    os_message: str


class StoreLocked(Reason, tag="store_locked"):
    """Another process held the lock of the store's SQLite index for longer than SQLite's busy timeout."""


class IndexCorrupt(Reason, tag="index_corrupt"):
    """The store's SQLite index could not be used, even after it was recreated."""


class NewerStorageFormat(Reason, tag="newer_storage_format"):
    """The file or directory at `path` has a format version that this release cannot read."""

    path: str


class InvalidCacheSize(Reason, tag="invalid_cache_size"):
    """`NBDAG_CACHE_SIZE` cannot be parsed."""

    setting: str


class BlobMissing(Reason, tag="blob_missing"):
    """A blob that an entry refers to does not exist."""


class BlobUnreadable(Reason, tag="blob_unreadable"):
    """A blob exists, but cannot be opened or mapped."""


class BlobCorrupt(Reason, tag="blob_corrupt"):
    """A blob's content does not match its digest."""


class BufferChangedDuringWrite(Reason, tag="buffer_changed_during_write"):
    """A buffer was mutated between hashing it and writing its blob."""


class CheaperToRecompute(Reason, tag="cheaper_to_recompute"):
    """The values were omitted, because storing and loading them costs more than the task."""


class PinUnreadable(Reason, tag="pin_unreadable"):
    """The pin file at `path` cannot be opened."""

    path: str
    os_message: str


class PinCorrupt(Reason, tag="pin_corrupt"):
    """The pin file at `path` does not match its checksum."""

    path: str


class LoadedResultChanged(Reason, tag="loaded_result_changed"):
    """A value that the task obtained from `load_result` or `run_notebook` has changed."""

    notebook: str
    task: str


class HoldsPlainCellData(Reason, tag="holds_plain_cell_data"):
    """An output shares objects with the input `name`, whose data no task produced and so is never stored."""

    name: str


class StandaloneCopyTooLarge(Reason, tag="standalone_copy_too_large"):
    """An output shares objects with the task's inputs, so the stored output cannot be loaded without them.

    Storing a second copy that includes those objects would slow the task noticeably.
    """
