"""A content-addressed directory of files, each verified against its digest when it is read."""

import os
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from io import FileIO

from nbdag.core import atomic_files
from nbdag.core.hashing import THREAD_COUNT, compute_digests, map_in_threads
from nbdag.core.reasons import storage
from nbdag.store import verification_markers
from nbdag.store.errors import StoreError, translate_os_error


class BlobStore:
    def __init__(self, directory: str, *, sync: bool = False) -> None:
        self.directory = directory
        self._use_fsync = sync

    def get_path(self, digest: str) -> str:
        return f"{self.directory}{os.sep}{digest}"

    def get_size(self, digest: str) -> int | None:
        """Return the size in bytes, or None if the blob does not exist."""
        try:
            return os.stat(self.get_path(digest)).st_size
        except OSError:
            return None

    def write_blobs(self, contents: Mapping[str, memoryview]) -> int:
        """Write the blobs in `contents` that do not exist yet, and return their total size."""
        missing_digests = [
            digest for digest, view in contents.items() if self.get_size(digest) != view.nbytes
        ]
        # Starting with the largest blobs balances the load of the threads.
        missing_digests.sort(key=lambda digest: -contents[digest].nbytes)
        sizes = [contents[digest].nbytes for digest in missing_digests]
        # A larger blob would keep one thread busy after the others have finished, so all threads write it.
        max_unshared_bytes = sum(sizes) // THREAD_COUNT

        def write_blob(digest: str) -> None:
            content = contents[digest]
            self._write_blob(digest, content, is_parallel=content.nbytes > max_unshared_bytes)

        try:
            map_in_threads(write_blob, missing_digests, sizes)
        except OSError as error:
            raise translate_os_error(error) from error
        return sum(sizes)

    def move_file(self, temporary_path: str, digest: str) -> None:
        """Rename `temporary_path`, in this directory, to the blob `digest`.

        The content is not checked here, because `read_blobs` verifies it against `digest`.
        """
        atomic_files.make_read_only(temporary_path)
        os.replace(temporary_path, self.get_path(digest))

    def read_blob(self, digest: str) -> memoryview:
        return self.read_blobs([digest])[0]

    def read_blobs(self, digests: Sequence[str]) -> list[memoryview]:
        loaded_blobs = [(digest, *self._load_blob(digest)) for digest in digests]
        if not self._verify_blobs(
            {
                digest: (view, stat)
                for digest, view, stat in loaded_blobs
                if not verification_markers.has_valid_marker(self.get_path(digest), stat)
            }
        ):
            raise StoreError(storage.BlobCorrupt())
        return [view for _, view, _ in loaded_blobs]

    def remove_blob(self, digest: str) -> None:
        atomic_files.try_remove_file(self.get_path(digest) + verification_markers.MARKER_SUFFIX)
        atomic_files.try_remove_file(self.get_path(digest))

    def list_unreferenced_files(self, referenced_digests: Container[str]) -> list[str]:
        """Return the names of the files, temporary or not, that belong to none of `referenced_digests`."""
        return [
            name
            for name in atomic_files.list_directory(self.directory)
            if name.removesuffix(verification_markers.MARKER_SUFFIX) not in referenced_digests
        ]

    def _write_blob(self, digest: str, content: memoryview, is_parallel: bool) -> None:
        """Write `content`. A large blob is verified now, so that its readers need not hash it."""

        def write_and_verify(file: FileIO, _content: object) -> None:
            from nbdag.store.chunked_write import write_and_hash  # deferred for start-up time

            if write_and_hash(file, content, is_parallel) != digest:
                raise StoreError(storage.BufferChangedDuringWrite())

        path = self.get_path(digest)
        is_large = content.nbytes >= verification_markers.MIN_MARKED_BYTES
        atomic_files.write_atomically(
            path,
            content,
            sync=self._use_fsync,
            read_only=True,
            write_content=write_and_verify if is_large else None,
        )
        if is_large:
            with suppress(FileNotFoundError):  # Another process may have cleared the cache already.
                verification_markers.write_marker(path, os.stat(path))

    def _verify_blobs(self, blobs: Mapping[str, tuple[memoryview, os.stat_result]]) -> bool:
        """Return whether all `blobs` match their digests, and remove those that do not.

        A corrupt file must be removed, because `write_blobs` skips any file that has the expected size.
        """
        actual_digests = compute_digests([view for view, _ in blobs.values()])
        for (digest, (_, stat)), actual_digest in zip(blobs.items(), actual_digests, strict=True):
            if actual_digest == digest:
                verification_markers.write_marker(self.get_path(digest), stat)
            else:
                self.remove_blob(digest)
        return actual_digests == list(blobs)

    def _load_blob(self, digest: str) -> tuple[memoryview, os.stat_result]:
        from nbdag.store.memory_mapping import map_or_read_file

        try:
            with open(self.get_path(digest), "rb") as file:
                stat = os.fstat(file.fileno())
                content = map_or_read_file(file, stat)
        except FileNotFoundError:
            raise StoreError(storage.BlobMissing()) from None
        except (OSError, ValueError) as error:  # mmap rejects a file that was truncated to zero bytes
            raise StoreError(storage.BlobUnreadable()) from error
        return content, stat
