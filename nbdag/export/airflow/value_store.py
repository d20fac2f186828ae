"""Stores the values that pass between the tasks of one DAG run in files. XCom holds only their digests."""

import os
import pickle
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbdag.core.atomic_files import write_atomically
from nbdag.core.errors import NbdagError
from nbdag.render.reasons import format_reason
from nbdag.serialization.digest_cache import compute_digest, thread_digest_cache
from nbdag.serialization.payloads import (
    SerializationError,
    decode_serialized_value,
    deserialize_values,
    encode_serialized_value,
    serialize_values,
)
from nbdag.serialization.snapshot import Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store import memory_mapping
from nbdag.store.entry import FORMAT_PREFIX
from nbdag.store.format1 import migrate_run_file


class ValueStore:
    def __init__(self, directory: Path, user_namespace: Namespace, definitions: Mapping[str, object]) -> None:
        """`user_namespace` holds the globals of the DAG file.

        `definitions` are the functions and classes that the DAG file defines. A stored value refers to those
        by name, instead of containing copies of them.
        """
        self.directory = directory
        self.user_namespace = user_namespace
        self.definition_snapshots = {
            f"def {name}": Snapshot(definition, None, mutable_objects=[definition])
            for name, definition in definitions.items()
        }

    def store_values(self, values: Mapping[str, object]) -> str:
        """Store `values` together, which preserves aliasing among them, and return their digest."""
        thread_digest_cache.clear()
        snapshots = {name: take_snapshot(value, self.user_namespace) for name, value in values.items()}
        try:
            serialized_values, blobs = serialize_values(
                snapshots, self.definition_snapshots, self.user_namespace
            )
        except SerializationError as error:
            raise NbdagError(
                f"{format_reason(error.reason)}, which cannot pass from one Airflow task to another. "
                "Create it in the task that uses it, or in a plain cell that does nothing else."
            ) from None
        manifest = FORMAT_PREFIX + pickle.dumps(
            [
                encode_serialized_value(serialized_value, serialized_value.pickle_bytes)
                for serialized_value in serialized_values
            ],
            5,
        )
        for name, content in {**blobs, compute_digest(manifest): memoryview(manifest)}.items():
            if not (self.directory / name).exists():
                write_atomically(str(self.directory / name), content)
        return compute_digest(manifest)

    def load_values(self, digest: str) -> dict[str, Any]:
        data = bytes(self._read_blobs([digest])[0])
        if data.startswith(FORMAT_PREFIX):
            serialized_values = [
                decode_serialized_value(fields, fields[1])
                for fields in pickle.loads(data[len(FORMAT_PREFIX) :])
            ]
        else:
            serialized_values = migrate_run_file(data)
        return deserialize_values(
            serialized_values, self._read_blobs, self.definition_snapshots, self.user_namespace
        )

    def _read_blobs(self, names: Sequence[str]) -> list[memoryview]:
        blobs = []
        for path in (self.directory / name for name in names):
            try:
                with path.open("rb") as file:
                    blobs.append(memory_mapping.map_or_read_file(file, os.fstat(file.fileno())))
            except FileNotFoundError:
                raise NbdagError(
                    f"an earlier task's values are not in {self.directory}. If this run is an old one, clear "
                    "the tasks upstream too. Otherwise set NBDAG_HOME to a directory that all workers share."
                ) from None
        return blobs


def remove_old_runs(directory: Path, max_age_seconds: float) -> None:
    """Delete the run directories in `directory` that are older than `max_age_seconds`."""
    for run_directory in directory.glob("*"):
        try:
            is_old = run_directory.stat().st_mtime < time.time() - max_age_seconds
        except FileNotFoundError:  # Another task has just removed `run_directory`.
            continue
        if is_old:
            shutil.rmtree(run_directory, ignore_errors=True)
