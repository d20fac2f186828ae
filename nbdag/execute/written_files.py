"""Store the files that a task wrote as blobs, and write them again when the task is restored."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import replace
from functools import partial

from nbdag.core import atomic_files
from nbdag.core.hashing import CHUNK_SIZE_BYTES, compute_digest
from nbdag.core.reasons.observation import FileChanged
from nbdag.core.secrets import SecretSet
from nbdag.execute.record import BlobsByDigest, ExecutionRecord
from nbdag.execute.restore import RestoreError
from nbdag.execute.storage_cost import FILE_OVERHEAD_SECONDS, STORAGE_COST_MARGIN_SECONDS
from nbdag.observe.files import restore_planning
from nbdag.observe.files.database_files import open_without_unlocking
from nbdag.observe.files.dependencies import FileObservation, StoredFile, is_file_unchanged
from nbdag.observe.files.signatures import StatSignature, format_display_path, get_stat_signature
from nbdag.observe.observations import get_file_observation, replace_file_observation
from nbdag.store.errors import StoreError, translate_os_error
from nbdag.store.memory_mapping import map_or_read_file
from nbdag.store.size_limit import get_size_limit
from nbdag.store.store import Store

COPY_BUFFER_BYTES = 1 << 20
COPY_BYTES_PER_SECOND = 1e9  # This rate includes the time to hash the files.
# A whole file is searched for the known secrets, but only this many bytes at its start are searched for other
# text that looks like a secret. A file up to this size is read into memory instead of a temporary file.
MAX_PARSED_TEXT_BYTES = 1 << 14


def store_written_files(record: ExecutionRecord, store: Store, secrets: SecretSet) -> BlobsByDigest:
    """Copy the files that the task wrote into `store`, add them to `record`, and return their blobs.

    A file is not stored if it holds a secret, or if copying takes longer than running the task. The task is
    then restored only while that file is unchanged.
    """
    if not (observation := get_file_observation(record.observations)):
        return {}
    signatures = restore_planning.list_storable_files(observation)
    size_bytes = sum(signature[0] for signature in signatures.values())
    copy_seconds = len(signatures) * FILE_OVERHEAD_SECONDS + size_bytes / COPY_BYTES_PER_SECOND
    blobs: BlobsByDigest = {}
    stored_files: dict[str, StoredFile] = {}
    with suppress(OSError, StoreError):
        if (
            copy_seconds < record.duration_seconds + STORAGE_COST_MARGIN_SECONDS
            and size_bytes < get_size_limit()
        ):
            for path, signature in signatures.items():
                if copied := _copy_into_store(path, signature, store, secrets):
                    digest, blobs[digest] = copied
                    stored_files[path] = digest, stat.S_IMODE(os.stat(path).st_mode) & 0o777
        # When `%dag accept` stores an existing record again, its observation already lists stored files,
        # whose blobs the new entry must refer to as well.
        for digest, _ in observation.get("stored_files", {}).values():
            blobs[digest] = store.read_blob(digest)
    if stored_files:
        observation = restore_planning.add_stored_files(observation, stored_files)
        record.observations = replace_file_observation(record.observations, observation)
    return blobs


def exclude_restorable_files(record: ExecutionRecord, store: Store) -> ExecutionRecord:
    """Return `record` without its observations of the files that `restore_written_files` can write again.

    A cache lookup validates the returned record, so that a deleted output file does not cause a miss.
    """
    if not (observation := get_file_observation(record.observations)):
        return record
    remainder = _plan_restore(observation, store).remainder
    return replace(record, observations=replace_file_observation(record.observations, remainder))


@contextmanager
def restore_written_files(record: ExecutionRecord, store: Store) -> Iterator[None]:
    """Write the files of `record`, or raise `RestoreError`.

    If the `with` block raises an exception, remove the files and directories that were created.
    """
    created_paths: list[str] = []
    try:
        if observation := get_file_observation(record.observations):
            _write_files(observation, store, created_paths)
        yield
    except BaseException:
        for path in reversed(created_paths):
            with suppress(OSError):
                (os.rmdir if os.path.isdir(path) else os.unlink)(path)
        raise


def _write_files(observation: FileObservation, store: Store, created_paths: list[str]) -> None:
    plan = _plan_restore(observation, store)
    for path in observation.get("stored_files", {}).keys() - plan.files.keys():
        if not is_file_unchanged(path, observation["written_files"][path], get_stat_signature(path)):
            # The file was modified after the cache lookup.
            raise RestoreError(FileChanged(format_display_path(path)))
    try:
        for directory in plan.directories:
            os.makedirs(directory, exist_ok=True)
            created_paths.append(directory)
        for path, (digest, mode) in plan.files.items():
            if not os.path.lexists(path):
                created_paths.append(path)
            atomic_files.write_atomically(path, store.read_blob(digest))
            with suppress(OSError):  # some network file systems have no modes
                os.chmod(path, mode & 0o777)
    except StoreError as error:
        raise RestoreError(error.reason) from error
    except OSError as error:
        raise RestoreError(translate_os_error(error).reason) from error


def _plan_restore(observation: FileObservation, store: Store) -> restore_planning.RestorePlan:
    return restore_planning.plan_restore(observation, partial(_is_content_stored, store))


def _is_content_stored(store: Store, path: str) -> bool:
    try:
        return store.has_blob(_compute_blob_digest(path))
    except OSError:
        return False


def _compute_blob_digest(path: str) -> str:
    """Return the `compute_digest` of the content of `path`.

    The file is read in chunks, because truncating a memory-mapped file would crash this process.
    """
    with open_without_unlocking(path) as file:
        digests = [compute_digest(chunk) for chunk in iter(partial(file.read, CHUNK_SIZE_BYTES), b"")]
    return digests[0] if len(digests) == 1 else compute_digest("".join(digests).encode())


def _copy_into_store(
    path: str, signature: StatSignature, store: Store, secrets: SecretSet
) -> tuple[str, memoryview] | None:
    """Return the digest and the content of the new blob, or None if the file changed or holds a secret."""
    temporary_path = atomic_files.get_temporary_path(store.blobs.get_path("file"))
    try:
        with open_without_unlocking(path) as source:
            if signature[0] <= MAX_PARSED_TEXT_BYTES:
                content = memoryview(source.read(MAX_PARSED_TEXT_BYTES))
            else:
                with atomic_files.open_private_file(temporary_path, "x") as target:
                    for chunk in iter(partial(source.read, COPY_BUFFER_BYTES), b""):
                        atomic_files.write_all(target, chunk)
                with open(temporary_path, "rb") as copy:
                    content = map_or_read_file(copy, os.stat(temporary_path))
        if get_stat_signature(path) != signature or _contains_secret(content, secrets):
            return None
        digest = compute_digest(content)
        if signature[0] > MAX_PARSED_TEXT_BYTES and not store.has_blob(digest):
            store.blobs.move_file(temporary_path, digest)
        return digest, content
    finally:
        atomic_files.try_remove_file(temporary_path)


def _contains_secret(content: memoryview, secrets: SecretSet) -> bool:
    own_secrets = SecretSet()
    own_secrets.add_output(str(content[:MAX_PARSED_TEXT_BYTES], errors="replace"))
    return bool(own_secrets) or secrets.find_origin([content]) is not None
