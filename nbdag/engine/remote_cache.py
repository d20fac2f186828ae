"""Download a result from the project's remote cache after the local store has missed.

Only the results that are signed with a trusted key are used.
"""

import time
from collections.abc import Callable, Iterator

from nbdag.core.errors import NbdagError
from nbdag.core.reasons import remote as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.error import ReasonError
from nbdag.execute.job import Job
from nbdag.execute.record import ExecutionRecord, decode_record
from nbdag.observe.files.portability import require_writes_inside
from nbdag.observe.observations import get_file_observation
from nbdag.store.remote.manifest import SharedResult
from nbdag.store.remote.reader import RemoteReader
from nbdag.store.remote.settings import RemoteSettings
from nbdag.store.remote.signing import require_remote_extra
from nbdag.store.store import CacheEntry, Store

DOWNLOAD_MARGIN_SECONDS = 2  # A download may take this much longer than the task took to run.
# The time limit of a download is multiplied by this factor if running the task again may give other values,
# because new values would make the task's descendants miss the cache too.
UNREPEATABLE_DOWNLOAD_FACTOR = 10

type MissReasonGetter = Callable[[Job, ExecutionRecord], Iterator[Reason]]


class RemoteCache:
    """Downloads results from the remote. Any failure is a cache miss, and each cause is reported once."""

    def __init__(self, store: Store, working_directory: str) -> None:
        self._store = store
        self._working_directory = working_directory
        self._reader: RemoteReader | None = None
        self._trusted_keys: list[str] = []
        self._project_directory = working_directory
        # This is the time spent on downloads, minus the recorded durations of the tasks whose results were
        # downloaded. A positive value means that running those tasks would have been faster.
        self._lost_seconds = 0.0
        self._latency_seconds = 0.0
        self._reported_causes: set[Reason] = set()
        self._pending_notes: list[Reason] = []

    def expire_index(self) -> None:
        """List the remote again on the next lookup."""
        self._lost_seconds = self._latency_seconds = 0
        if self._reader:
            self._reader.expire_index()

    def pop_notes(self) -> list[Reason]:
        notes, self._pending_notes = self._pending_notes, []
        return notes

    def load_settings(self) -> None:
        try:
            settings = RemoteSettings(self._working_directory)
            url = settings.get_url()
            if self._reader and self._reader.client.url != url:
                self._reader.client.connection.close()
                self._reader = None
            if url:
                require_remote_extra()
                self._trusted_keys = settings.list_trusted_keys()
                self._project_directory = settings.get_project_directory()
                self._reader = self._reader or RemoteReader(url, settings.get_timeout_seconds())
        except (NbdagError, OSError) as error:
            self._reader = None
            self._report_cause(reasons.RemoteMisconfigured(str(error).removesuffix(".")))

    def download_result(
        self, scope: str, job: Job, key: str, iter_miss_reasons: MissReasonGetter
    ) -> tuple[CacheEntry, ExecutionRecord] | None:
        """Copy a valid result for `key` into the local store, and return it."""
        if not (reader := self._reader):
            return None
        causes = []
        for result in reader.iter_results(key, self._trusted_keys):
            if isinstance(result, Reason):
                causes.append(result)
            # A result is used only by a task of the same name. Native code can draw random numbers without an
            # observer noticing, so two tasks with the same code may be meant to give different values.
            elif result.entry.task == job.node.key:
                result = result._replace(entry=result.entry._replace(scope=scope))
                try:
                    if downloaded := self._download_if_valid(reader, result, job, iter_miss_reasons):
                        return downloaded
                except ReasonError as error:
                    causes.append(error.reason)
                    if not reader.is_available or error.reason == reasons.RemoteSlowerThanTask():
                        break
        if causes:
            self._report_cause(causes[0])
        return None

    def _download_if_valid(
        self, reader: RemoteReader, result: SharedResult, job: Job, iter_miss_reasons: MissReasonGetter
    ) -> tuple[CacheEntry, ExecutionRecord] | None:
        """Download `result` if it is valid for `job`.

        Its observations are checked before its values are downloaded.
        """
        store = self._store

        def read_observations(digest: str) -> memoryview:
            reader.download_blobs(result, [digest], store.blobs, DOWNLOAD_MARGIN_SECONDS)
            return store.read_blob(digest)

        entry = result.entry
        try:
            record = decode_record(entry, read_observations, includes_values=False)
            if observation := get_file_observation(record.observations):
                require_writes_inside(observation, self._project_directory)
            if next(iter_miss_reasons(job, record), None):
                return None
            if not all(map(store.blobs.get_size, entry.blob_digests)):
                self._download_values(reader, result, job, record)
            record = decode_record(entry, store.read_blob)
        except ReasonError:
            raise
        except Exception as error:  # Unpickling may raise any exception if another release wrote the record.
            raise ReasonError(reasons.RemoteManifestInvalid()) from error
        store.put_entry(entry, {}, is_map_item=bool(job.node.options.map))
        return entry, record

    def _download_values(
        self, reader: RemoteReader, result: SharedResult, job: Job, record: ExecutionRecord
    ) -> None:
        """Download the blobs of `result`, or raise `ReasonError` if running the task is probably faster.

        Running is considered faster if two conditions hold: the downloads so far have taken over
        `DOWNLOAD_MARGIN_SECONDS` longer than running their tasks would have, and the task's recorded duration
        is shorter than the fastest of those downloads.
        """
        max_seconds = record.duration_seconds + DOWNLOAD_MARGIN_SECONDS
        if record.nondeterminism_sources or job.has_cache_opt_in:
            max_seconds *= UNREPEATABLE_DOWNLOAD_FACTOR
        elif self._lost_seconds > DOWNLOAD_MARGIN_SECONDS and record.duration_seconds < self._latency_seconds:
            raise ReasonError(reasons.RemoteSlowerThanTask())
        start_time = time.monotonic()
        try:
            reader.download_blobs(result, result.entry.blob_digests, self._store.blobs, max_seconds)
            self._lost_seconds -= record.duration_seconds
        finally:
            elapsed_seconds = time.monotonic() - start_time
            self._lost_seconds += elapsed_seconds
            self._latency_seconds = min(self._latency_seconds or elapsed_seconds, elapsed_seconds)

    def _report_cause(self, cause: Reason) -> None:
        if cause not in self._reported_causes and not self._pending_notes:
            self._reported_causes.add(cause)
            self._pending_notes.append(reasons.RemoteNotUsed(cause))
