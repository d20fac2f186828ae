"""Compute cache keys, and find the stored record that is valid for a job or the reasons for a miss."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import replace
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct

from nbdag.core.options import CachePolicy
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.data_access import DownloadUnverifiable
from nbdag.core.reasons.execution import CacheDisabled, SecretInOutputs
from nbdag.core.scalars import Scalar
from nbdag.core.secrets import SecretSet
from nbdag.engine.key_parts import compute_key_parts, iter_key_part_changes
from nbdag.engine.result_sharing import CodeDigestGetter, SharedResultFinder
from nbdag.execute.directory_dependencies import find_location_changes
from nbdag.execute.header_expressions import VERSION_INPUT_NAME
from nbdag.execute.job import Job
from nbdag.execute.module_inputs import compute_module_input_digest, is_user_module
from nbdag.execute.record import (
    BlobsByDigest,
    ExecutionRecord,
    decode_record,
    encode_record,
    replace_sequence_digest,
)
from nbdag.execute.secret_guard import add_job_secrets, find_stored_secret, redact_record
from nbdag.observe import observations
from nbdag.serialization.digest_cache import compute_repr_digest
from nbdag.serialization.snapshot import Namespace
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.store.directories import may_have_remote
from nbdag.store.entry import FORMAT_VERSION
from nbdag.store.store import CacheEntry, Store, StoreError

if TYPE_CHECKING:
    from nbdag.engine.remote_cache import RemoteCache

PYTHON_VERSION = sys.implementation.name, *sys.version_info[:3]
# Increment this when the observers start to record a new kind of access, which older records lack.
OBSERVATION_RULES_VERSION = 6
RUNTIME_DIGEST = compute_repr_digest(PYTHON_VERSION, OBSERVATION_RULES_VERSION)
MAX_VARIANTS_CHECKED = 8
# The result of a task that took longer than this is written to disk at once, and not with the store's next
# batch.
DURABLE_WRITE_THRESHOLD_SECONDS = 0.01
# Checking whether a remote cache is configured takes longer than running a pure arithmetic task, so such
# tasks check at most once in this many seconds.
REMOTE_CHECK_INTERVAL_SECONDS = 0.05
_NULL_CONTEXT = nullcontext()


class CacheHit(Struct, frozen=True):
    entry: CacheEntry
    record: ExecutionRecord
    is_downloaded: bool = False


class ResultCache:
    """Looks up and stores records.

    A store failure is not raised, but becomes the reason for a miss or for not storing a result.
    """

    def __init__(
        self, store: Store, scope: str, secrets: SecretSet, get_code_digest: CodeDigestGetter
    ) -> None:
        self.store = store
        self.scope = scope
        self.secrets = secrets
        self._shared_results = SharedResultFinder(store, get_code_digest)
        self._load_failures: dict[str, Reason] = {}  # The keys are task names.
        # Custom unpickling can change a value's digest. This maps the digest of such a loaded value to the
        # digest that the value had when it was stored.
        self._original_digests: dict[str | None, str | None] = {}
        # The remote cache's settings are searched for from this directory, which is saved now because a task
        # may call `os.chdir`.
        self.working_directory = os.getcwd()
        self._remote_cache: RemoteCache | None = None
        # This says whether a remote cache may be configured. The value is None until the run's first cache
        # miss.
        self._has_remote: bool | None = None
        self._next_remote_check_time = 0.0
        self._is_preview = False

    def begin_run(self, is_preview: bool, continues_previous_run: bool) -> None:
        """Reset the state of the previous run.

        If `is_preview`, nothing is downloaded and no file is restored. If `continues_previous_run`, as for
        the cells of one Run All, the index of the remote is reused.
        """
        self._is_preview = is_preview
        self._has_remote = False if is_preview else None
        if self._remote_cache and not continues_previous_run:
            self._remote_cache.expire_index()

    def pop_remote_notes(self) -> list[Reason]:
        """Return why the remote was not used, if that has not been reported yet."""
        return self._remote_cache.pop_notes() if self._remote_cache else []

    def flush(self) -> None:
        self.store.flush()

    def compute_key(self, job: Job, provenance_digests: Mapping[str, str]) -> str:
        """Return the cache key of `job`.

        `provenance_digests` identify the inputs whose fingerprints are missing or incomplete.
        """
        inputs = sorted(
            (
                name,
                compute_module_input_digest(job, name)
                if snapshot.user_modules and is_user_module(snapshot)
                else self._get_original_digest(snapshot.digest),
                provenance_digests.get(name),
            )
            for name, snapshot in job.inputs.items()
        )
        return compute_repr_digest(
            PYTHON_VERSION,
            OBSERVATION_RULES_VERSION,
            job.body.digest,
            inputs,
            compute_key_parts(job),
            sorted(job.ordering_run_ids.values()),
        )

    def record_loaded_digests(
        self, record: ExecutionRecord, values: Mapping[str, object], user_namespace: Namespace | None
    ) -> None:
        """Map the digests of loaded `values` to the stored ones, since custom unpickling may change them."""
        for name in values.keys() & record.custom_pickled_outputs:
            if (
                digest := take_snapshot(values[name], user_namespace).digest
            ) and digest != record.output_digests[name]:
                self._original_digests[digest] = self._get_original_digest(record.output_digests[name])

    def _get_original_digest(self, digest: str | None) -> str | None:
        return self._original_digests.get(digest, digest)

    def find_valid_result(self, job: Job, key: str) -> tuple[CacheHit | None, list[Reason]]:
        """Return a valid hit for the cache key `key` and an empty list, or None and the miss reasons.

        The reasons say why the newest record with that key is invalid.
        """
        if job.node.key in self._load_failures:
            return None, [self._load_failures.pop(job.node.key)]
        miss_reasons: list[Reason] = []
        try:
            for entry in self.store.find_entries(self.scope, job.node.key, key)[:MAX_VARIANTS_CHECKED]:
                record = decode_record(entry, self.store.read_blob)
                record_reasons = self._iter_lookup_miss_reasons(job, record)
                if (first_reason := next(record_reasons, None)) is None:
                    return CacheHit(entry, record), []
                miss_reasons = miss_reasons or [first_reason, *record_reasons]
            if hit := self._adopt_shared_result(job, key):
                return hit, []
        except StoreError as error:
            miss_reasons = [error.reason]
        if self._has_remote is not False and (hit := self._download_result(job, key)):
            return hit, []
        return None, miss_reasons

    def _download_result(self, job: Job, key: str) -> CacheHit | None:
        if job.node.options.cache is CachePolicy.OFF:
            return None
        if self._has_remote is None:
            if job.is_pure_arithmetic and time.monotonic() < self._next_remote_check_time:
                return None
            self._has_remote = may_have_remote(self.working_directory)
            if self._has_remote:
                from nbdag.engine.remote_cache import RemoteCache

                self._remote_cache = self._remote_cache or RemoteCache(self.store, self.working_directory)
                self._remote_cache.load_settings()
            else:
                self._next_remote_check_time = time.monotonic() + REMOTE_CHECK_INTERVAL_SECONDS
        if not (self._has_remote and self._remote_cache):
            return None
        downloaded = self._remote_cache.download_result(self.scope, job, key, self._iter_lookup_miss_reasons)
        return CacheHit(*downloaded, is_downloaded=True) if downloaded else None

    def _iter_lookup_miss_reasons(self, job: Job, record: ExecutionRecord) -> Iterator[Reason]:
        """Yield the reasons of `iter_miss_reasons`, ignoring the files that `restore_files` would write."""
        if (
            record.observations
            and not self._is_preview
            and observations.has_written_paths(record.observations)
        ):
            from nbdag.execute.written_files import exclude_restorable_files

            record = exclude_restorable_files(record, self.store)
        return self.iter_miss_reasons(job, record)

    def restore_files(self, record: ExecutionRecord) -> AbstractContextManager[None]:
        """Return a context manager that, on entry, recreates the files that the task of `record` wrote.

        Entering the context raises `RestoreError` if a file cannot be written.
        """
        if (
            record.observations
            and not self._is_preview
            and observations.has_written_paths(record.observations)
        ):
            from nbdag.execute.written_files import restore_written_files

            return restore_written_files(record, self.store)
        return _NULL_CONTEXT

    def _adopt_shared_result(self, job: Job, key: str) -> CacheHit | None:
        """Return a valid result stored under another task name or scope, such as a task's old name."""
        if job.node.options.cache is CachePolicy.OFF:
            return None
        candidates = self._shared_results.iter_candidates(self.scope, job, key)
        for entry, record in islice(candidates, MAX_VARIANTS_CHECKED):
            if next(self._iter_lookup_miss_reasons(job, record), None) is None:
                is_map_item = bool(job.node.options.map)
                return CacheHit(self.store.adopt_entry(entry, self.scope, job.node.key, is_map_item), record)
        return None

    def record_load_failure(self, task: str, reason: Reason) -> None:
        """Make the next lookup for `task` miss with `reason`, so that the task runs."""
        self._load_failures[task] = reason

    def iter_miss_reasons(self, job: Job, record: ExecutionRecord) -> Iterator[Reason]:
        options = job.node.options
        if options.cache is CachePolicy.OFF:
            yield CacheDisabled()
        elif record.uncacheable_reason:
            yield record.uncacheable_reason
        elif record.external_effects and not job.has_cache_opt_in:
            yield record.external_effects[0]
        elif record.format_version < FORMAT_VERSION:
            yield reasons.EarlierFormat()
        if options.ttl is not None and not 0 <= time.time() - record.created_at < options.ttl:
            yield reasons.TtlExpired()
        if record.location:
            yield from find_location_changes(record.location)
        for change in observations.find_changes(record.observations):
            if type(change) is not DownloadUnverifiable or not job.has_cache_opt_in:
                yield change

    def find_newest_result(self, task: str, with_values: bool = False) -> CacheHit | None:
        try:
            entry = self.store.get_newest_entry(self.scope, task)
            return CacheHit(entry, decode_record(entry, self.store.read_blob, with_values)) if entry else None
        except StoreError:
            return None

    def find_result_in_sequence(self, task: str, sequence_digest: str) -> CacheHit | None:
        """Return the newest result of `task`, if its record's sequence digest is `sequence_digest`."""
        try:
            entry = self.store.get_newest_entry(self.scope, task)
            if entry and sequence_digest.encode() in entry.data:  # this test avoids decoding most misses
                record = decode_record(entry, self.store.read_blob)
                return CacheHit(entry, record) if record.sequence_digest == sequence_digest else None
        except StoreError as error:
            # Reading a damaged blob deletes it, so the next lookup would report the blob as missing. The
            # error's reason is recorded so that the next lookup reports the damage instead.
            self.record_load_failure(task, error.reason)
        return None

    def store_sequence_digest(
        self, entry: CacheEntry, sequence_digest: str, result_scalar: Scalar
    ) -> CacheEntry:
        """Store and return a copy of `entry` whose record has `sequence_digest` and `result_scalar`.

        The caller has found `entry` valid at the point where the execution sequence has `sequence_digest`.
        """
        entry = replace_sequence_digest(entry, sequence_digest, result_scalar)
        with suppress(StoreError):  # a read-only store still serves results
            self.store.put_entry(entry, {})
        return entry

    def are_digests_equal(self, digest: str | None, stored_digest: str | None) -> bool:
        return self._get_original_digest(digest) == self._get_original_digest(stored_digest)

    def list_differences(self, job: Job, record: ExecutionRecord) -> list[Reason]:
        """Return how `job` differs from the earlier run in `record`."""
        if record.format_version < FORMAT_VERSION:  # the fingerprints of an older format are not comparable
            return [reasons.EarlierFormat()]
        differences: list[Reason] = []
        current = {name: self._get_original_digest(snapshot.digest) for name, snapshot in job.inputs.items()}
        stored = {name: self._get_original_digest(digest) for name, digest in record.input_digests.items()}
        names = [name for name in current | stored if current.get(name) != stored.get(name)]
        if record.code_digest != job.body.digest:
            differences.append(reasons.CodeChanged())
            # An input that only one version of the code reads is a consequence of the edit.
            names = [name for name in names if name in current and name in stored and name.isidentifier()]
        for name in names:
            if name == VERSION_INPUT_NAME:
                differences.append(reasons.VersionChanged())
            elif name.startswith("<"):
                differences.append(reasons.ImplicitInputChanged())
            else:
                differences.append(reasons.InputChanged(name))
        for parent, run_id in job.ordering_run_ids.items():
            if record.ordering_run_ids.get(parent, run_id) != run_id:
                differences.append(reasons.ParentRan(parent))
        if not differences:
            differences += iter_key_part_changes(job, record.key_parts)
            if record.ordering_run_ids.keys() != job.ordering_run_ids.keys():
                differences.append(reasons.HeaderChanged())
        differences += self.iter_miss_reasons(job, record)
        # For an input without a fingerprint, or with a connection whose session cannot be inspected, the
        # cache key has a digest of the code that produced the input. If nothing else differs, that digest
        # must have changed.
        return differences or [
            reasons.InputRecreated(name)
            for name, snapshot in job.inputs.items()
            if not snapshot.digest or any(state.has_opaque_state for _, state in snapshot.connections)
        ]

    def accept_newest_result(self, job: Job, key: str) -> CacheHit | None:
        """Store the task's newest result under the cache key `key` too, if its observations still hold."""
        if not (newest := self.find_newest_result(job.node.key, with_values=True)):
            return None
        input_digests = {name: snapshot.digest for name, snapshot in job.inputs.items()}
        input_digests |= {name: newest.record.input_digests[name] for name in newest.record.aliased_inputs}
        record = replace(
            newest.record,
            code_digest=job.body.digest,
            source_text=job.body.source_text,
            observations=observations.accept_code_edits(newest.record.observations),
            input_digests=input_digests,
            ordering_run_ids=job.ordering_run_ids,
            is_accepted=True,
            sequence_digest="",
        )
        if next(self.iter_miss_reasons(job, record), None):
            return None
        try:
            blob_digests = [digest for payload in record.serialized_values for digest in payload.blob_digests]
            entry = self.store_record(
                job, key, record, dict(zip(blob_digests, self.store.read_blobs(blob_digests), strict=True))
            )
        except StoreError:
            return None
        return CacheHit(entry, record) if entry else None

    def store_record(
        self, job: Job, key: str, record: ExecutionRecord, blobs: BlobsByDigest, is_map_item: bool = False
    ) -> CacheEntry | None:
        """Store `record`, and return its entry, or None if the record is uncacheable.

        An uncacheable record is stored without its values. If the record holds a secret or the store fails,
        `record.uncacheable_reason` is set.
        """
        add_job_secrets(self.secrets, job)
        reason = record.uncacheable_reason
        # The record is searched even if its reason is already `SecretInOutputs`, because only `self.secrets`
        # knows the variable from which a secret first came, and the reason should name that variable.
        if self.secrets and (not reason or type(reason) is SecretInOutputs):
            record.uncacheable_reason = find_stored_secret(self.secrets, record, blobs) or reason
        if not record.uncacheable_reason and observations.has_written_paths(record.observations):
            from nbdag.execute.written_files import store_written_files

            blobs = blobs | store_written_files(record, self.store, self.secrets)
        record.key_parts = compute_key_parts(job)
        stored_record = (
            replace(record, cell_outputs=(), serialized_values=(), observations={})
            if record.uncacheable_reason
            else record
        )
        blobs = {} if record.uncacheable_reason else blobs
        entry = encode_record(
            redact_record(self.secrets, stored_record), blobs, self.scope, job.node.key, key
        )
        try:
            self.store.put_entry(
                entry, blobs, is_map_item, durable=record.duration_seconds > DURABLE_WRITE_THRESHOLD_SECONDS
            )
        except StoreError as error:
            record.uncacheable_reason = record.uncacheable_reason or error.reason
        return None if record.uncacheable_reason else entry
