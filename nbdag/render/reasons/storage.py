"""The text of the reasons in `core.reasons.storage`."""

from nbdag.core.reasons import storage
from nbdag.render.reasons.template import Templates

TEMPLATES: Templates = {
    storage.StoredText: "{text}",
    storage.DiskFull: "the disk is full",
    storage.DiskFailure: "the disk is full or failing",
    storage.StoreReadOnly: "the store cannot be written to",
    storage.StoreUnavailable: "the store cannot be used: {os_message}",
    storage.StoreLocked: "another process keeps the store locked",
    storage.IndexCorrupt: "the store's index is damaged",
    storage.NewerStorageFormat: "`{path}` was written by a newer nbdag and is left untouched; "
    "upgrade nbdag to use it",
    storage.InvalidCacheSize: "NBDAG_CACHE_SIZE is {setting!r}, which is not a size such as 500MB or 20GB",
    storage.BlobMissing: "a stored file is missing",
    storage.BlobUnreadable: "a stored file cannot be read",
    storage.BlobCorrupt: "a stored file is damaged",
    storage.BufferChangedDuringWrite: "another thread changed it while it was being stored",
    storage.CheaperToRecompute: "it is quicker to run than to restore",
    storage.LoadedResultChanged: lambda notebook, task: (
        f"the result of `{task}` in `{notebook}` changed" if task else f"the runs of `{notebook}` changed"
    ),
    storage.HoldsPlainCellData: "it shares data with `{name}`, and the values of plain cells are never "
    "stored. Add a header to the cell that binds `{name}`",
    storage.StandaloneCopyTooLarge: "it shares objects with the task's inputs, and a separate copy takes "
    "too long to store for so quick a task. Add `cache=on` to its header",
    storage.PinUnreadable: "`{path}` cannot be read: {os_message}",
    storage.PinCorrupt: "`{path}` is damaged",
}
