"""Pinned results. A pin is user data, so its file and its blobs are fsynced and kept outside the cache.

A pin file has three lines: a checksum of the other two, the entry's fields as JSON, and the entry's data.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from xxhash import xxh3_64_hexdigest

from nbdag.core import atomic_files
from nbdag.core.reasons import storage
from nbdag.store.blobs import BlobStore
from nbdag.store.directories import hash_to_filename
from nbdag.store.entry import FORMAT_VERSION, CacheEntry
from nbdag.store.errors import (
    StoreConfigurationError,
    StoreError,
    create_newer_format_error,
    translate_os_error,
)

PIN_FILE_SUFFIX = ".pin"


def get_pin_filename(scope: str, task: str) -> str:
    return f"{hash_to_filename(scope)}-{hash_to_filename(task)}{PIN_FILE_SUFFIX}"


class PinStore:
    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.blobs = BlobStore(os.path.join(directory, "blobs"), sync=True)

    def get_entries_by_task(self, scope: str) -> dict[str, CacheEntry]:
        return {entry.task: entry for entry in self.list_entries(hash_to_filename(scope))}

    def get_entry(self, scope: str, task: str) -> CacheEntry | None:
        """Return None if `task` has no pin. Raise `StoreError` if its pin cannot be read."""
        return _read_pin(self._get_pin_path(scope, task))

    def list_entries(self, prefix: str = "") -> list[CacheEntry]:
        """Return the readable pins whose file names start with `prefix`."""
        return [pin for pin in self._load_pins(prefix).values() if isinstance(pin, CacheEntry)]

    def list_unreadable(self, scope: str) -> list[str]:
        """Return the file names of the damaged, inaccessible or newer-format pins of `scope`."""
        return [
            name
            for name, pin in self._load_pins(hash_to_filename(scope)).items()
            if isinstance(pin, StoreError)
        ]

    def add_pin(self, entry: CacheEntry, read_blob: Callable[[str], memoryview]) -> None:
        with self._lock_for_update():
            for digest in entry.blob_digests:
                with suppress(StoreError):
                    # `self.blobs.read_blob` deletes the pin's copy of the blob if that copy is corrupt, so
                    # that `write_blobs` below does not skip the blob as already present.
                    self.blobs.read_blob(digest)
                self.blobs.write_blobs({digest: read_blob(digest)})
            self._write_pin(entry)

    def remove_pin(self, scope: str, task: str) -> None:
        if os.path.exists(path := self._get_pin_path(scope, task)):
            with self._lock_for_update(), suppress(FileNotFoundError):
                os.unlink(path)

    def copy_pins(self, source_scope: str, scope: str) -> None:
        """Give `scope` the readable pins of `source_scope`. The copies share their blobs."""
        if self.get_entries_by_task(source_scope):
            with self._lock_for_update():
                for entry in self.get_entries_by_task(source_scope).values():
                    self._write_pin(entry._replace(scope=scope))

    def rename_tasks(self, scope: str, renames: Mapping[str, str]) -> None:
        """Move the pins from the old task names in `renames` to the new ones.

        If a new name already has a pin that is not itself renamed, that pin is kept under a name such as
        `train (replaced 1a2b3c)`, which no task can have.
        """
        if not any(self.get_entry(scope, task) for task in renames):
            return
        with self._lock_for_update():
            entries = [entry for task in renames if (entry := self.get_entry(scope, task))]
            new_names = {renames[entry.task] for entry in entries}
            backup_names = {}
            for task in new_names:
                if replaced := self.get_entry(scope, task):
                    backup_names[task] = f"{task} (replaced {xxh3_64_hexdigest(replaced.data)[:6]})"
                    self._write_pin(replaced._replace(task=backup_names[task]))
            for entry in entries:
                self._write_pin(entry._replace(task=renames[entry.task]))
            for entry in entries:
                os.unlink(self._get_pin_path(scope, backup_names.get(entry.task, entry.task)))

    def remove_orphaned_files(self) -> None:
        """Remove the temporary files and unreferenced blobs that a killed process left."""
        if os.path.isdir(self.directory):
            with self._lock_for_update():
                pass  # `_lock_for_update` removes the files when the block exits.

    def _write_pin(self, entry: CacheEntry) -> None:
        atomic_files.write_atomically(
            self._get_pin_path(entry.scope, entry.task), _encode_pin(entry), sync=True
        )

    def _get_pin_path(self, scope: str, task: str) -> str:
        return os.path.join(self.directory, get_pin_filename(scope, task))

    def _load_pins(self, prefix: str = "") -> dict[str, CacheEntry | StoreError | None]:
        try:
            names = [
                name
                for name in atomic_files.list_directory(self.directory)
                if name.startswith(prefix) and name.endswith(PIN_FILE_SUFFIX)
            ]
        except OSError as error:
            raise translate_os_error(error) from error
        pins_by_filename: dict[str, CacheEntry | StoreError | None] = {}
        for name in names:
            try:
                pins_by_filename[name] = _read_pin(os.path.join(self.directory, name))
            except StoreError as error:
                pins_by_filename[name] = error
        return pins_by_filename

    @contextmanager
    def _lock_for_update(self) -> Iterator[None]:
        """Hold the lock on the pin directory, and remove unreferenced files on exit."""
        from filelock import FileLock

        try:
            atomic_files.make_private_directory(self.directory)
            with FileLock(os.path.join(self.directory, "lock"), mode=0o600):
                for pin in self._load_pins().values():
                    # The pin has a newer format, so this release must not modify the directory.
                    if isinstance(pin, StoreConfigurationError):
                        raise pin
                try:
                    yield
                finally:
                    self._remove_unreferenced_files()
        except OSError as error:
            raise translate_os_error(error) from error

    def _remove_unreferenced_files(self) -> None:
        pins = self._load_pins().values()
        referenced_digests = {
            digest for entry in pins if isinstance(entry, CacheEntry) for digest in entry.blob_digests
        }
        names = atomic_files.list_directory(self.directory)
        # If a pin is unreadable, its blobs are unknown, so every blob is kept. A `.damaged` file is an
        # unreadable pin that an earlier release renamed.
        has_unreadable_pin = any(isinstance(pin, StoreError) for pin in pins) or any(
            name.endswith(".damaged") for name in names
        )
        for name in names:
            if name.endswith(atomic_files.TEMPORARY_SUFFIX):
                atomic_files.try_remove_file(os.path.join(self.directory, name))
        for name in self.blobs.list_unreferenced_files(referenced_digests):
            if name.endswith(atomic_files.TEMPORARY_SUFFIX) or not has_unreadable_pin:
                self.blobs.remove_blob(name)


def _encode_pin(entry: CacheEntry) -> bytes:
    import json

    fields = [
        FORMAT_VERSION,
        entry.scope,
        entry.task,
        entry.key,
        entry.variant,
        entry.blob_digests,
        entry.size_bytes,
    ]
    body = b"%s\n%s" % (json.dumps(fields).encode(), entry.data)
    return b"%s\n%s" % (xxh3_64_hexdigest(body).encode(), body)


def _read_pin(path: str) -> CacheEntry | None:
    import json

    try:
        with open(path, "rb") as file:
            checksum, _, body = file.read().partition(b"\n")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError(storage.PinUnreadable(path, str(error.strerror))) from error
    if checksum != xxh3_64_hexdigest(body).encode():
        raise StoreError(storage.PinCorrupt(path))
    header, _, data = body.partition(b"\n")
    version, *fields = json.loads(header)
    if version > FORMAT_VERSION:
        raise create_newer_format_error(path)
    scope, task, key, variant, blobs, size_bytes, *_ = fields
    return CacheEntry(scope, task, key, variant, data, tuple(blobs), size_bytes)
