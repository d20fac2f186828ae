"""Serializes and deserializes variables. An object shared with a task's input is stored as a reference."""

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nbdag.core.garbage_collection import disable_garbage_collection
from nbdag.core.hashing import OMITTED_DIGEST
from nbdag.core.object_identity import get_object_id
from nbdag.serialization import library_objects  # noqa: F401  (the import registers a tag)
from nbdag.serialization.aliasing import (
    find_shared_object_ids,
    find_view_owners,
    list_memory_regions,
)
from nbdag.serialization.bytecode import ForeignBytecodeError
from nbdag.serialization.digest_cache import cache_buffer_digests
from nbdag.serialization.errors import SerializationError
from nbdag.serialization.reduction import NO_LIBRARY_REFERENCES, LibraryReferences
from nbdag.serialization.serialized_value import SerializedValue
from nbdag.serialization.snapshot import Namespace, Snapshot, is_small_scalar
from nbdag.serialization.unpickler import RecompilingUnpickler, ValueUnpickler

__all__ = [
    "BlobReader",
    "SerializationError",
    "SerializedValue",
    "create_omitted_placeholders",
    "decode_serialized_value",
    "deserialize_values",
    "encode_serialized_value",
    "serialize_values",
]

# A `BlobReader` returns the blobs with the given digests, each as a private, writable buffer.
BlobReader = Callable[[Sequence[str]], list[memoryview]]


def encode_serialized_value(value: SerializedValue, pickle_or_digest: bytes | str) -> tuple[Any, ...]:
    """Return the stored form of `value`. `pickle_or_digest` is its pickle, or the digest of the pickle.

    The order of the fields is part of the storage format. `decode_serialized_value` ignores additional
    fields.
    """
    return value.names, pickle_or_digest, value.blob_digests, value.referenced_inputs, value.is_small_scalar


def decode_serialized_value(fields: Sequence[Any], pickle_bytes: bytes) -> SerializedValue:
    names, _, blob_digests, referenced_inputs, is_scalar = fields[:5]
    return SerializedValue(names, pickle_bytes, blob_digests, referenced_inputs, is_scalar)


def serialize_values(
    values: Mapping[str, Snapshot],
    inputs: Mapping[str, Snapshot],
    user_namespace: Namespace | None,
    library_references: LibraryReferences = NO_LIBRARY_REFERENCES,
) -> tuple[list[SerializedValue], dict[str, memoryview]]:
    """Return the serialized `values`, and their blobs by digest.

    A value that shares no object reuses the pickle of its snapshot. All others are pickled together.
    `library_references` maps the id of each object that a library owns to the reference that is stored in
    place of that object.
    """
    aliased = {}
    if any(map(_may_need_references, values.values())):
        aliased = _find_aliased_values(values, inputs)
    if library_references:
        aliased = {
            name: snapshot
            for name, snapshot in values.items()
            if name in aliased
            or not library_references.keys().isdisjoint(
                map(get_object_id, (*snapshot.mutable_objects, *snapshot.sampled_strings))
            )
        }
    serialized_values: list[SerializedValue] = []
    blobs: dict[str, memoryview] = {}
    for name, snapshot in values.items():
        if name not in aliased and snapshot.pickle_bytes:
            is_scalar = is_small_scalar(snapshot.value)
            serialized_values.append(
                SerializedValue((name,), snapshot.pickle_bytes, snapshot.buffer_digests, (), is_scalar)
            )
            blobs.update(zip(snapshot.buffer_digests, snapshot.buffers, strict=True))
    if aliased:
        # The import is deferred to reduce start-up time.
        from nbdag.serialization.reference_pickler import serialize_with_references

        serialized, buffers = serialize_with_references(aliased, inputs, user_namespace, library_references)
        serialized_values.append(serialized)
        blobs.update(zip(serialized.blob_digests, buffers, strict=True))
    return serialized_values, blobs


def create_omitted_placeholders(
    values: Mapping[str, Snapshot], inputs: Mapping[str, Snapshot]
) -> list[SerializedValue]:
    """Return placeholders for `values` that are recomputed instead of stored.

    A placeholder has an empty pickle and the blob digest `OMITTED_DIGEST`, so loading it fails.
    """
    referenced_inputs = [name for name, snapshot in inputs.items() if snapshot.mutable_objects]
    if referenced_inputs and not _find_aliased_values(values, inputs):
        referenced_inputs = []
    return [SerializedValue((name,), b"", [OMITTED_DIGEST], referenced_inputs) for name in values]


def deserialize_values(
    serialized_values: Sequence[SerializedValue],
    read_blobs: BlobReader,
    inputs: Mapping[str, Snapshot],
    user_namespace: Namespace | None,
) -> dict[str, Any]:
    """Return the values by variable name. References resolve to the objects of `inputs`."""
    if all(serialized.is_small_scalar for serialized in serialized_values):
        return {
            serialized.names[0]: pickle.loads(serialized.pickle_bytes) for serialized in serialized_values
        }
    digests = [digest for serialized in serialized_values for digest in serialized.blob_digests]
    buffers = read_blobs(digests) if digests else []
    cache_buffer_digests(buffers, digests)
    values: dict[str, Any] = {}
    for serialized in serialized_values:
        blob_count = len(serialized.blob_digests)
        referents = {"buffer": buffers[:blob_count], "input": inputs, "home": [user_namespace]}
        del buffers[:blob_count]
        try:
            loaded = _load_pickle(serialized.make_unpickler(io.BytesIO(serialized.pickle_bytes)), referents)
        except ForeignBytecodeError:
            loaded = _load_pickle(RecompilingUnpickler(io.BytesIO(serialized.pickle_bytes)), referents)
        values.update(zip(serialized.names, loaded if len(serialized.names) > 1 else [loaded], strict=True))
    return values


def _load_pickle(unpickler: ValueUnpickler, referents: dict[str, Any]) -> Any:
    unpickler.referents = referents
    with disable_garbage_collection():
        return unpickler.load()


def _may_need_references(snapshot: Snapshot) -> bool:
    return bool(snapshot.mutable_objects) or not snapshot.pickle_bytes


def _find_aliased_values(
    values: Mapping[str, Snapshot], inputs: Mapping[str, Snapshot]
) -> dict[str, Snapshot]:
    """Return the `values` that share objects or memory, or whose snapshot has no loadable pickle."""
    # A value without a fingerprint was not traversed completely, so it may share any object.
    if any(snapshot.digest is None for snapshot in values.values()):
        return {name: snapshot for name, snapshot in values.items() if _may_need_references(snapshot)}
    shared_ids = find_shared_object_ids([*inputs.values(), *values.values()])
    if any(type(snapshot.value) is dict for snapshot in values.values()):
        from nbdag.serialization.instance_dicts import find_instance_dict_owners  # deferred for start-up time

        for dict_id, instance in find_instance_dict_owners(values.values(), inputs.values()).items():
            shared_ids |= {dict_id, get_object_id(instance)}
    views = find_view_owners(list_memory_regions(inputs.values()), list_memory_regions(values.values()))
    aliased_region_keys = {region.key for view_and_owner in views.values() for region in view_and_owner}
    return {
        name: snapshot
        for name, snapshot in values.items()
        if not snapshot.pickle_bytes
        or (shared_ids and not shared_ids.isdisjoint(map(get_object_id, snapshot.mutable_objects)))
        or any(region.key in aliased_region_keys for region in snapshot.memory_regions)
    }
