"""Decide whether a file is the document last seen at its path, a moved one, a duplicate or a new one."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from nbdag.documents import evidence as file_evidence
from nbdag.history.writer import get_history_directory
from nbdag.notebook.canonical_path import resolve_canonical_path
from nbdag.store import documents
from nbdag.store.documents import LABEL_SEPARATOR, DocumentRecord, FileEvidence
from nbdag.store.file_identity import find_moved_file
from nbdag.store.store import StoreError, open_store


def resolve_notebook_scope(path: Path) -> str:
    """Return the scope of the notebook `path`, or its last known scope if the file is missing."""
    canonical_path = resolve_canonical_path(path)
    record = resolve_document(canonical_path, str(path.resolve()))
    return record.id if record else _generate_document_id(canonical_path, _list_readable_records())


def resolve_program_scope(path: str, label: str) -> str:
    """Return the scope of the `Dag` named `label` in the file `path`. An unnamed `Dag` has an empty label."""
    record = resolve_document(path, path) if os.path.isabs(path) else None
    if record and label and label not in record.labels:
        save_record(record._replace(labels=[*record.labels, label]))
    return _build_scope(record.id if record else path, label)


def locate_document(scope: str) -> Path | None:
    """Return the current path of the file of the document `scope`, or None if that file is not found."""
    if not (record := next((record for record in _list_readable_records() if record.id == scope), None)):
        return None
    if not record.has_file():
        return None
    return Path(find_moved_file(record.evidence.path, record.evidence.identity) or record.evidence.path)


def resolve_document(canonical_path: str, file_path: str) -> DocumentRecord | None:
    """Return the `DocumentRecord` of the file `file_path`, after creating or updating the stored record.

    Records are stored under `canonical_path`. If `file_path` is the `.py` file of a jupytext pair,
    `canonical_path` is the paired `.ipynb` file. Otherwise the two paths are equal. The result is None if the
    file cannot be read and has no record.
    """
    previous = documents.read_record(canonical_path)
    file_path = canonical_path if os.path.exists(canonical_path) else file_path
    if previous and previous.evidence.signature == file_evidence.read_signature(file_path):
        return previous
    if not (evidence := file_evidence.read_evidence(file_path)):
        return previous
    if previous and _is_later_version(previous, evidence):
        return save_record(previous._replace(evidence=evidence))
    records = _list_readable_records()
    if previous:
        displaced = previous._replace(is_displaced=True)
        records = [displaced if record.id == previous.id else record for record in records]
        with suppress(OSError):
            documents.move_record(previous, displaced)
    new_record = DocumentRecord(_generate_document_id(canonical_path, records), canonical_path, evidence)
    record = _resolve_move_or_copy(new_record, records) or save_record(new_record)
    if previous and previous.id != record.id:
        _report_unused_pins(previous, record)
    return record


def save_record(record: DocumentRecord) -> DocumentRecord:
    with suppress(OSError):  # If the store is read-only, the next process derives the same record again.
        documents.write_record(record)
    return record


def find_moved_original(record: DocumentRecord, evidence: FileEvidence) -> str | None:
    """Return the path to which the file of `record` was moved, if another file has taken its old path.

    `evidence` describes the file that is now at `record.evidence.path`. For example, after `mv a.ipynb
    b.ipynb` and the creation of a new `a.ipynb`, the result is the path of `b.ipynb`. The result is None if
    the file was not replaced, or if the moved file cannot be found.
    """
    if record.evidence.identity == evidence.identity or record.evidence.path != evidence.path:
        return None
    return find_moved_file(record.evidence.path, record.evidence.identity)


def _is_later_version(record: DocumentRecord, evidence: FileEvidence) -> bool:
    if not file_evidence.is_later_file_version(record.evidence, evidence):
        return False
    return not find_moved_original(record, evidence)


def _resolve_move_or_copy(
    new_record: DocumentRecord, records: Sequence[DocumentRecord]
) -> DocumentRecord | None:
    """Check whether the file of `new_record` was moved or copied from the file of one of `records`.

    For a move, return the existing record, updated with the new path. For a copy, return `new_record`, which
    is saved and given the original's pins and history. Otherwise return None.
    """
    evidence = new_record.evidence
    for record in records:
        is_hard_link = file_evidence.read_signature(record.evidence.path) == evidence.signature
        is_overwritten = record.path == new_record.path
        is_newly_paired = record.evidence.path == evidence.path
        if (
            not is_overwritten
            and file_evidence.is_same_file(record.evidence, evidence)
            and (is_newly_paired or not is_hard_link)
        ):
            return _move_document(record, new_record)
    # Store format 1 has no document records, and keeps pins and history under the file's path, which is
    # `new_record.id`. A file that already has such pins or history keeps them, and is not treated as a copy.
    if _has_pins_or_history(new_record.id):
        return None
    scored_records = [
        (score, record) for record in records if (score := _score_as_copy_source(record, evidence))
    ]
    if not scored_records:
        return None
    directory = os.path.dirname(new_record.path)
    _, original = max(
        scored_records,
        key=lambda pair: (pair[0], os.path.dirname(pair[1].path) == directory, not pair[1].origin_id),
    )
    if not original.has_file():
        return _move_document(original, new_record)
    if new_record.path in (original.path, *original.former_paths) and not evidence.cell_ids:
        # A file without cell ids is not treated as a copy if `original` has or once had the same path,
        # because a path such as `Untitled.ipynb` is often reused for a new notebook.
        return None
    return _duplicate_document(original, new_record)


def _score_as_copy_source(record: DocumentRecord, evidence: FileEvidence) -> float:
    score = file_evidence.compute_copy_score(record.evidence, evidence)
    if score or record.is_displaced or not file_evidence.has_similar_lines(record.evidence, evidence):
        return score
    # The file of `record` may have been edited after `record` was saved and before the file was copied, so
    # `evidence` is also compared with that file's current content.
    current = file_evidence.read_evidence(record.evidence.path)
    if current and file_evidence.is_same_file(record.evidence, current):
        return file_evidence.compute_copy_score(current, evidence)
    return 0


def _move_document(record: DocumentRecord, new_record: DocumentRecord) -> DocumentRecord:
    moved_record = record._replace(
        path=new_record.path,
        evidence=new_record.evidence,
        former_paths=sorted({*record.former_paths, record.path}),
        is_displaced=False,
    )
    try:
        documents.move_record(record, moved_record)
    except FileNotFoundError:
        # Another process has moved the record, either to this file or to a copy of this file.
        return documents.read_record(new_record.path) or _duplicate_document(record, new_record)
    except OSError:
        pass  # The move cannot be saved in a read-only store, but the pins can still be read.
    return moved_record


def _duplicate_document(original: DocumentRecord, new_record: DocumentRecord) -> DocumentRecord:
    import shutil

    try:
        for label in ("", *original.labels):
            source_scope, scope = _build_scope(original.id, label), _build_scope(new_record.id, label)
            open_store().pins.copy_pins(source_scope, scope)
            if os.path.isdir(source_directory := get_history_directory(source_scope)):
                shutil.copytree(source_directory, get_history_directory(scope), dirs_exist_ok=True)
    except (OSError, StoreError) as error:
        _print_notice(
            f"the pins and history of {original.path} cannot be copied to its duplicate "
            f"{new_record.path}: {error}. The original keeps them."
        )
    return save_record(
        new_record._replace(tasks=original.tasks, labels=original.labels, origin_id=original.id)
    )


def _report_unused_pins(previous: DocumentRecord, record: DocumentRecord) -> None:
    """Warn that the pins of `previous` no longer apply, unless its file was moved to a nearby directory.

    `record` is the new document at the path of `previous`. The warning is for a user who rewrote the file
    so extensively that it counts as a new document, and who still expects the pins to apply.
    """
    with suppress(StoreError):
        scopes = [_build_scope(previous.id, label) for label in ("", *previous.labels)]
        tasks = sorted(task for scope in scopes for task in open_store().get_pinned_entries(scope))
        if tasks and not previous._replace(is_displaced=True).has_file():
            _print_notice(
                f"{record.path} differs too much from the file that was at that path, so the pins of that "
                f"file ({', '.join(tasks)}) do not apply. They are kept, and apply again to a file with "
                "the earlier content."
            )


def _print_notice(message: str) -> None:
    sys.stderr.write(f"nbdag: {message}\n")


def _has_pins_or_history(scope: str) -> bool:
    with suppress(StoreError):
        return os.path.isdir(get_history_directory(scope)) or bool(open_store().get_pinned_entries(scope))
    return False


def _list_readable_records() -> list[DocumentRecord]:
    with suppress(OSError):
        return documents.list_records()
    return []


def _generate_document_id(path: str, records: Sequence[DocumentRecord]) -> str:
    """Return the first of `path`, `path (2)`, `path (3)` and so on that is not the id of one of `records`.

    The choice is deterministic, so concurrent processes generate the same id.
    """
    used_ids = {record.id for record in records}
    candidates = chain([path], (f"{path} ({number})" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_ids)


def _build_scope(document_id: str, label: str) -> str:
    return f"{document_id}{LABEL_SEPARATOR}{label}" if label else document_id
