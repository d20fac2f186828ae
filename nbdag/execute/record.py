"""The record of one execution of a task, and its codec for the store."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from importlib.util import MAGIC_NUMBER
from typing import Any

from msgspec import Struct, field

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.hashing import OMITTED_DIGEST
from nbdag.core.reasons.base import EncodedReason, Reason, decode_reason, encode_reason
from nbdag.core.scalars import Scalar
from nbdag.execute.body import RESULT_NAME
from nbdag.observe.configuration_log import LibraryCalls
from nbdag.observe.observations import make_paths_absolute, make_paths_relative
from nbdag.serialization.digest_cache import MIN_BLOB_BYTES, compute_digest
from nbdag.serialization.payloads import (
    BlobReader,
    SerializedValue,
    decode_serialized_value,
    deserialize_values,
    encode_serialized_value,
)
from nbdag.serialization.snapshot import Namespace, Snapshot
from nbdag.store.entry import FORMAT_PREFIX, FORMAT_VERSION
from nbdag.store.store import CacheEntry, open_store

BlobsByDigest = dict[str, memoryview]

MUTATION_DELTA_NAME = "<patch>"  # the key of the in-place changes among the serialized values
PICKLE_PROTOCOL = 5
# A tag is the key under which `_encode_fields` stores a field. Most records have only these tags, and are
# decoded without calling `_decode_optional_fields`.
COMMON_TAGS = frozenset(
    {
        "run_id",
        "created_at",
        "duration",
        "code_digest",
        "source",
        "inputs",
        "outputs",
        "bytecode_version",
        "values",
        "sequence",
    }
)


class ExecutionRecord(Struct):
    """Everything needed to decide whether an execution can be reused, and to restore it."""

    run_id: str  # Each execution has a unique `run_id`.
    created_at: float
    duration_seconds: float = 0
    code_digest: str = ""
    source_text: str = ""
    input_digests: Mapping[str, str | None] = field(default_factory=dict)
    # This maps each `deps=` parent from which the task reads no variable to that parent's `run_id`.
    ordering_run_ids: Mapping[str, str] = field(default_factory=dict)
    output_digests: Mapping[str, str | None] = field(default_factory=dict)
    # These are the fingerprints of the mutated inputs after the mutation.
    mutated_input_digests: Mapping[str, str | None] = field(default_factory=dict)
    deleted_names: Sequence[str] = ()
    # Other packages access this field only through `observe.observations`.
    observations: Mapping[str, Any] = field(default_factory=dict)
    # These effects, such as network access, prevent reuse unless `Job.has_cache_opt_in` is true.
    external_effects: Sequence[Reason] = ()
    nondeterminism_sources: Sequence[Reason] = ()
    uncacheable_reason: Reason | None = None
    # This is True if the task wrote into the existing memory of a DataFrame, which also changes any array
    # that is a view of that DataFrame.
    overwrites_frame_memory: bool = False
    # This holds the source lines of the cells that define the functions among the outputs.
    source_lines_by_filename: Mapping[str, Sequence[str]] = field(default_factory=dict)
    custom_pickled_outputs: Sequence[str] = ()  # the outputs that define their own pickling
    # This maps each output that was not stored to the cause.
    deferred_outputs: Mapping[str, Reason] = field(default_factory=dict)
    cell_outputs: Sequence[CellOutput] = ()
    serialized_values: Sequence[SerializedValue] = ()
    # If the task's result is the same object as an output, or is a tuple of outputs, this holds the names of
    # those outputs, and the result is not serialized separately.
    result_alias: str | tuple[str, ...] = ""
    # This maps labels such as "cwd" to the absolute directories that the result depends on.
    location: Mapping[str, str] = field(default_factory=dict)
    # This is True if `%dag accept` declared the result valid for code or inputs that did not produce it.
    is_accepted: bool = False
    # These are the parts of the cache key besides the code and the inputs, from `engine.key_parts`.
    key_parts: Mapping[str, str] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION  # This is the format of the entry that the record was decoded from.
    # This identifies the Python version that wrote the record. It is empty if that version is unknown.
    bytecode_version: bytes = MAGIC_NUMBER
    # This is the `ExecutionSequence.digest` from just before the task was executed.
    sequence_digest: str = ""
    # If True, the record is valid only while the execution sequence has `sequence_digest`.
    requires_sequence: bool = False
    # This is the task's result if that is a scalar. The history shows the scalar even if the stored values
    # are never loaded.
    result_scalar: Scalar = None
    # These variables have no fingerprint, so the task may have mutated them undetected, and a restore leaves
    # them unbound until a cell reads them. The field is ignored unless `requires_sequence` is True.
    unchecked_inputs: Sequence[str] = ()
    # The task mutated these inputs, whose new values are stored as outputs instead of as a delta. Each name
    # maps to the result of `compute_sharing_digest` that the input must have for the record to be valid.
    replaced_inputs: Mapping[str, str] = field(default_factory=dict)
    # These calls may have set library state that a restore does not set.
    library_calls: LibraryCalls = field(default_factory=dict)

    @property
    def aliased_inputs(self) -> list[str]:
        """The inputs whose objects the serialized values reference instead of copying."""
        return [name for serialized in self.serialized_values for name in serialized.referenced_inputs]

    @property
    def has_omitted_values(self) -> bool:
        """Whether the values were not stored, because recomputing them is cheaper than storing them."""
        return any(OMITTED_DIGEST in serialized.blob_digests for serialized in self.serialized_values)

    @property
    def has_current_fingerprints(self) -> bool:
        """Whether this process would compute the same `output_digests` for the same values."""
        return self.format_version == FORMAT_VERSION and self.bytecode_version == MAGIC_NUMBER

    @property
    def stored_output_digests(self) -> dict[str, str | None]:
        """The fingerprints of the outputs in `serialized_values`, by name.

        The deferred outputs are excluded, and so is the task's result if `result_alias` is set.
        """
        return {
            name: digest
            for name, digest in self.output_digests.items()
            if (name != RESULT_NAME or not self.result_alias) and name not in self.deferred_outputs
        }

    def load_values(
        self, read_blobs: BlobReader, inputs: Mapping[str, Snapshot], user_namespace: Namespace | None
    ) -> dict[str, Any]:
        """Deserialize the outputs, and rebuild the result from them if there is a `result_alias`."""
        values = deserialize_values(self.serialized_values, read_blobs, inputs, user_namespace)
        if (alias := self.result_alias) and RESULT_NAME not in self.deferred_outputs:
            values[RESULT_NAME] = values[alias] if isinstance(alias, str) else tuple(map(values.get, alias))
        return values


def encode_record(
    record: ExecutionRecord, blobs: BlobsByDigest, scope: str, task: str, key: str
) -> CacheEntry:
    """Return the cache entry for `record`, and add the fields that are too large for the index to `blobs`."""
    fields = _encode_fields(record, blobs)
    data = FORMAT_PREFIX + pickle.dumps(fields, PICKLE_PROTOCOL)
    variant = (
        _compute_variant(record, fields)
        if record.observations or record.external_effects or record.location
        else ""
    )
    size_bytes = len(data)
    for blob in blobs.values():
        size_bytes += blob.nbytes
    return CacheEntry(scope, task, key, variant, data, tuple(blobs), size_bytes)


def decode_record(
    entry: CacheEntry, read_blob: Callable[[str], memoryview], includes_values: bool = True
) -> ExecutionRecord:
    """Invert `encode_record`. If `includes_values` is false, skip the values and the cell outputs."""
    if entry.data.startswith(FORMAT_PREFIX):
        return _decode_fields(pickle.loads(entry.data[len(FORMAT_PREFIX) :]), read_blob, includes_values)
    from nbdag.store import format1

    record = _decode_fields(format1.migrate_record(entry.data), read_blob, includes_values)
    record.format_version = 1
    make_unpickler = format1.make_unpickler_factory(
        record.source_lines_by_filename, lambda: open_store().list_encoded_records(entry.scope)
    )
    record.serialized_values = [
        serialized._replace(make_unpickler=make_unpickler) for serialized in record.serialized_values
    ]
    return record


def replace_sequence_digest(entry: CacheEntry, sequence_digest: str, result_scalar: Scalar) -> CacheEntry:
    """Return a copy of `entry` whose record has `sequence_digest` and `result_scalar`.

    `entry` must have the current store format.
    """
    fields = pickle.loads(entry.data[len(FORMAT_PREFIX) :])
    fields["sequence"] = sequence_digest, False, result_scalar
    data = FORMAT_PREFIX + pickle.dumps(fields, PICKLE_PROTOCOL)
    return entry._replace(data=data, size_bytes=entry.size_bytes + len(data) - len(entry.data))


def _encode_fields(record: ExecutionRecord, blobs: BlobsByDigest) -> dict[str, Any]:
    """Return the fields of `record` by tag, without the empty optional ones.

    A tag is part of the storage format, and must never change.
    """
    fields: dict[str, Any] = {
        "run_id": record.run_id,
        "created_at": record.created_at,
        "duration": record.duration_seconds,
        "code_digest": record.code_digest,
        "source": record.source_text,
        "inputs": record.input_digests,
        "outputs": record.output_digests,
        "bytecode_version": record.bytecode_version,
    }
    if record.serialized_values:
        fields["values"] = [
            encode_serialized_value(serialized, _spill_if_large(serialized.pickle_bytes, blobs))
            for serialized in record.serialized_values
        ]
    if record.sequence_digest and not record.uncacheable_reason:
        fields["sequence"] = record.sequence_digest, record.requires_sequence, record.result_scalar
        if record.unchecked_inputs:
            fields["unchecked"] = record.unchecked_inputs
    if record.ordering_run_ids:
        fields["predecessors"] = record.ordering_run_ids
    if record.mutated_input_digests:
        fields["mutations"] = record.mutated_input_digests
    if record.replaced_inputs:
        fields["replaced"] = record.replaced_inputs
    if record.deleted_names:
        fields["deletions"] = record.deleted_names
    if record.observations:
        observations = make_paths_relative(record.observations)
        fields["observations"] = _spill_if_large(pickle.dumps(observations, PICKLE_PROTOCOL), blobs)
    if record.location:
        fields["location"] = record.location
    if record.is_accepted:
        fields["accepted"] = True
    if record.external_effects:
        fields["external"] = _encode_reasons(record.external_effects)
    if record.nondeterminism_sources:
        fields["nondeterministic"] = _encode_reasons(record.nondeterminism_sources)
    if record.uncacheable_reason:
        fields["not_stored"] = _encode_reasons([record.uncacheable_reason])
    if record.overwrites_frame_memory:
        fields["overwrites_memory"] = True
    if record.source_lines_by_filename:
        fields["source_files"] = record.source_lines_by_filename
    if record.custom_pickled_outputs:
        fields["custom_loaded"] = record.custom_pickled_outputs
    if record.deferred_outputs:
        fields["deferred"] = {name: encode_reason(cause) for name, cause in record.deferred_outputs.items()}
    if record.cell_outputs:
        fields["display"] = _spill_if_large(pickle.dumps(record.cell_outputs, PICKLE_PROTOCOL), blobs)
    if record.library_calls:
        fields["library_calls"] = record.library_calls
    if record.key_parts:
        fields["key_parts"] = record.key_parts
    if record.result_alias:
        fields["result_names"] = record.result_alias
    return fields


def _decode_fields(
    fields: Mapping[str, Any], read_blob: Callable[[str], memoryview], includes_values: bool
) -> ExecutionRecord:
    """Invert `_encode_fields`. A tag that a later release added is ignored."""
    get_field = fields.get
    record = ExecutionRecord(
        get_field("run_id", ""),
        get_field("created_at", 0),
        get_field("duration", 0),
        get_field("code_digest", ""),
        get_field("source", ""),
        get_field("inputs", {}),
    )
    record.output_digests = get_field("outputs", {})
    record.bytecode_version = get_field("bytecode_version", b"")
    if sequence := get_field("sequence"):
        record.sequence_digest, record.requires_sequence, record.result_scalar = sequence[:3]
    if not COMMON_TAGS.issuperset(fields):
        _decode_optional_fields(record, fields, read_blob)
    if includes_values:
        record.serialized_values = [
            decode_serialized_value(encoded_value, _read_inline_or_blob(encoded_value[1], read_blob))
            for encoded_value in get_field("values", ())
        ]
        if encoded := get_field("display"):
            record.cell_outputs = pickle.loads(_read_inline_or_blob(encoded, read_blob))
    return record


def _decode_optional_fields(
    record: ExecutionRecord, fields: Mapping[str, Any], read_blob: Callable[[str], memoryview]
) -> None:
    get_field = fields.get
    record.ordering_run_ids = get_field("predecessors", {})
    record.mutated_input_digests = get_field("mutations", {})
    record.unchecked_inputs = get_field("unchecked", ())
    record.replaced_inputs = get_field("replaced", {})
    record.deleted_names = get_field("deletions", ())
    record.overwrites_frame_memory = get_field("overwrites_memory", False)
    record.source_lines_by_filename = get_field("source_files", {})
    record.custom_pickled_outputs = get_field("custom_loaded", ())
    record.library_calls = get_field("library_calls", {})
    record.key_parts = get_field("key_parts", {})
    record.result_alias = get_field("result_names", "")
    record.location = get_field("location", {})
    record.is_accepted = get_field("accepted", False)
    if encoded := get_field("deferred"):
        record.deferred_outputs = {name: decode_reason(cause) for name, cause in encoded.items()}
    if encoded := get_field("observations"):
        record.observations = make_paths_absolute(pickle.loads(_read_inline_or_blob(encoded, read_blob)))
    if encoded := get_field("external"):
        record.external_effects = list(map(decode_reason, encoded))
    if encoded := get_field("nondeterministic"):
        record.nondeterminism_sources = list(map(decode_reason, encoded))
    if encoded := get_field("not_stored"):
        record.uncacheable_reason = decode_reason(encoded[0])


def _compute_variant(record: ExecutionRecord, fields: Mapping[str, Any]) -> str:
    """Return a digest of the observations, the external effects and the directories of `record`.

    The digest distinguishes records that have the same cache key but that, for example, read different
    contents of a file.
    """
    stored_observations = fields.get("observations")
    is_spilled = isinstance(stored_observations, str)
    observations = stored_observations if is_spilled else record.observations
    return compute_digest(repr((observations, fields.get("external"), record.location)).encode())


def _encode_reasons(reasons: Sequence[Reason]) -> list[EncodedReason]:
    return list(map(encode_reason, reasons))


def _spill_if_large(data: bytes, blobs: BlobsByDigest) -> bytes | str:
    """Return `data` if it is small. Otherwise add it to `blobs` and return its digest."""
    if len(data) < MIN_BLOB_BYTES:
        return data
    digest = compute_digest(data)
    blobs[digest] = memoryview(data)
    return digest


def _read_inline_or_blob(data_or_digest: bytes | str, read_blob: Callable[[str], memoryview]) -> bytes:
    return bytes(read_blob(data_or_digest)) if isinstance(data_or_digest, str) else data_or_digest
