"""The records that say which file each document was last seen in, and what that file contained.

A document's id is the scope of its pins, history and schedules. The id is the path at which the document was
first seen, with a suffix such as ` (2)` if another document already has that id. The id never changes.
Renaming the file therefore moves no pins, history or schedules. Storage format 1 has no `DocumentRecord`, and
uses a file's path as its scope. Pins and history without a record therefore belong to the first file that is
seen at that path.
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbdag.core import atomic_files
from nbdag.store.directories import get_data_directory, hash_to_filename
from nbdag.store.file_identity import FileIdentity, find_moved_file

RECORD_SUFFIX = ".json"
LABEL_SEPARATOR = "#"  # This separates a document's id from the name of one of its `Dag` objects.


class FileEvidence(NamedTuple):
    """The evidence by which a file is recognised.

    The evidence holds digests, and none of the file's text.
    """

    path: str
    identity: FileIdentity
    # These are the file's inode, size, mtime and ctime, which differ after each write.
    signature: tuple[int, ...]
    content_digest: str  # The digest excludes outputs, metadata and cell ids.
    line_digests: Sequence[str]  # Lines that are common to most notebooks are excluded.
    cell_ids: Sequence[str]  # Only randomly generated ids are listed.
    # This is False for a notebook with jupytext metadata, because jupytext may replace its cell ids with new
    # ones.
    has_stable_ids: bool


class TaskIdentity(NamedTuple):
    cell_id: str  # The id is empty unless it was generated randomly.
    code_digest: str
    is_removed: bool = False


class DocumentRecord(NamedTuple):
    id: str
    path: str  # For a jupytext pair, this is the path of the `.ipynb` file.
    evidence: FileEvidence
    tasks: Mapping[str, TaskIdentity] = {}
    labels: Sequence[str] = ()  # These are the names of the document's `Dag` objects.
    origin_id: str = ""  # A duplicate holds the id of the document that it was copied from.
    former_paths: Sequence[str] = ()
    is_displaced: bool = False  # This is True if another document now has `path`.

    def has_file(self) -> bool:
        """Return whether the document's file exists at its last known path or in a nearby directory."""
        if not self.is_displaced and os.path.lexists(self.evidence.path):
            return True
        # A match at `evidence.path` itself does not count. That match occurs if `is_displaced` is true
        # because the file was overwritten in place: the file kept its `FileIdentity`, but now holds another
        # document.
        return find_moved_file(self.evidence.path, self.evidence.identity) not in (None, self.evidence.path)


def read_record(path: str) -> DocumentRecord | None:
    """Return the record of the document that was last seen at `path`."""
    return _read_record_file(_get_record_path(path))


def list_records() -> list[DocumentRecord]:
    directory = _get_record_directory()
    names = (name for name in atomic_files.list_directory(directory) if name.endswith(RECORD_SUFFIX))
    return [record for name in names if (record := _read_record_file(os.path.join(directory, name)))]


def find_record(records: Mapping[str, DocumentRecord], scope: str) -> DocumentRecord | None:
    """Return the record of the document of `scope`. The keys of `records` are document ids."""
    return records.get(scope) or records.get(scope.rpartition(LABEL_SEPARATOR)[0])


def find_origin_scope(scope: str) -> str | None:
    """Return the scope from which `scope` was duplicated, or None if its document is not a duplicate.

    For example, if `b.ipynb` is a copy of `a.ipynb`, the result for `b.ipynb#etl` is `a.ipynb#etl`.
    """
    record = find_record({record.id: record for record in list_records()}, scope)
    return record.origin_id + scope.removeprefix(record.id) if record and record.origin_id else None


def write_record(record: DocumentRecord) -> None:
    fields = record._asdict() | {"evidence": record.evidence._asdict()}
    # The fsync is skipped if `record.id` equals `record.path`, because a record that a crash loses would then
    # be recreated with the same id.
    atomic_files.write_atomically(
        _get_record_file_path(record), json.dumps(fields).encode(), sync=record.id != record.path
    )


def move_record(old_record: DocumentRecord, new_record: DocumentRecord) -> None:
    """Replace `old_record` by `new_record`. Raise `FileNotFoundError` if another process did so first."""
    os.replace(_get_record_file_path(old_record), _get_record_file_path(new_record))
    write_record(new_record)


def _get_record_directory() -> str:
    return os.path.join(get_data_directory(), "documents")


def _get_record_path(name: str) -> str:
    return os.path.join(_get_record_directory(), hash_to_filename(name) + RECORD_SUFFIX)


def _get_record_file_path(record: DocumentRecord) -> str:
    return _get_record_path(f"displaced\0{record.id}" if record.is_displaced else record.path)


def _read_record_file(path: str) -> DocumentRecord | None:
    """Return the record in the file `path`, or None if the file is missing or damaged.

    The field names of the record are part of the stored format.
    """
    try:
        with open(path, "rb") as file:
            fields = json.load(file)
        evidence = FileEvidence._make(fields["evidence"][name] for name in FileEvidence._fields)
        record = DocumentRecord._make(fields[name] for name in DocumentRecord._fields)
        return record._replace(
            evidence=evidence._replace(
                identity=FileIdentity(*evidence.identity), signature=tuple(evidence.signature)
            ),
            tasks={name: TaskIdentity(*task) for name, task in fields["tasks"].items()},
        )
    except OSError, ValueError, LookupError, TypeError:
        return None
