"""Looks up and downloads results during a run. A failing remote must not slow the run noticeably."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from nbdag.core.reasons import remote as reasons
from nbdag.core.reasons.base import Reason
from nbdag.store.blobs import BlobStore
from nbdag.store.errors import StoreError
from nbdag.store.remote import manifest
from nbdag.store.remote.client import RemoteClient, RemoteIndex, build_index
from nbdag.store.remote.connection import RemoteTimeoutError
from nbdag.store.remote.manifest import SharedResult

RETRY_INTERVAL_SECONDS = 60
MAX_MANIFESTS_PER_KEY = 16
# A download is not abandoned as too slow until it has run this long, because before that its measured rate
# would mostly reflect latency.
MIN_RATE_SAMPLE_SECONDS = 1


class RemoteReader:
    """Finds and downloads results on the remote at `url`.

    After the remote has failed, every lookup misses immediately. The remote's index is then requested in the
    background, at most once in `RETRY_INTERVAL_SECONDS`, and lookups resume when that request succeeds.
    """

    def __init__(self, url: str, timeout_seconds: float) -> None:
        self.client = RemoteClient(url, timeout_seconds)
        self._index: RemoteIndex | None = None
        self._failed_at: float | None = None
        self._invalid_manifests: dict[str, Reason] = {}  # The keys are manifest ids.

    @property
    def is_available(self) -> bool:
        return not self._failed_at

    def expire_index(self) -> None:
        self._index = None
        self._invalid_manifests.clear()

    def iter_results(self, key: str, trusted_keys: Collection[str]) -> Iterator[SharedResult | Reason]:
        """Yield the results for `key` that a trusted key signed, and a `Reason` for each rejected result."""
        try:
            index_names = self._get_index().get(key, [])
        except StoreError as error:
            self._record_failure()
            is_missing = error.reason == reasons.RemoteObjectMissing()
            yield reasons.RemoteNotFound() if is_missing else error.reason
            return
        for name in [name for name in index_names if name.signer in trusted_keys][:MAX_MANIFESTS_PER_KEY]:
            if self._failed_at:
                return
            yield from self._read_results(name)
        for name in index_names:
            if name.signer not in trusted_keys:
                yield reasons.RemoteSignerUntrusted(name.signer)

    def download_blobs(
        self, result: SharedResult, digests: Iterable[str], blobs: BlobStore, max_seconds: float
    ) -> None:
        """Download the missing `digests`. Raise `StoreError` if that would exceed `max_seconds`."""
        chunks_by_blob = {
            digest: result.chunks_by_blob[digest] for digest in digests if blobs.get_size(digest) is None
        }
        total_bytes = sum(chunk.size_bytes for chunks in chunks_by_blob.values() for chunk in chunks)
        start_time = time.monotonic()
        received_bytes = 0

        def check_progress(byte_count: int) -> None:
            nonlocal received_bytes
            received_bytes += byte_count
            elapsed_seconds = time.monotonic() - start_time
            # `share` is the fraction of the download that is done. `received_bytes` counts only complete
            # chunks, so the chunks still being downloaded are optimistically counted as received.
            share = min(1, (received_bytes + manifest.MAX_BYTES_IN_FLIGHT) / max(total_bytes, 1))
            is_measured = elapsed_seconds > MIN_RATE_SAMPLE_SECONDS and received_bytes < total_bytes
            if is_measured and elapsed_seconds / share > max_seconds:
                raise StoreError(reasons.RemoteSlowerThanTask())

        if chunks_by_blob:
            try:
                self.client.download_blobs(chunks_by_blob, blobs, check_progress)
            except StoreError as error:
                self._record_if_unavailable(error)
                raise

    def _read_results(self, name: manifest.IndexName) -> Iterable[SharedResult | Reason]:
        if name.manifest_id in self._invalid_manifests:
            return [self._invalid_manifests[name.manifest_id]]
        try:
            signer, results_by_key = self.client.read_manifest(name.manifest_id)
        except StoreError as error:
            self._record_if_unavailable(error)
            return [self._invalid_manifests.setdefault(name.manifest_id, error.reason)]
        if signer != name.signer or name.key not in results_by_key:
            return [reasons.RemoteManifestMismatch()]
        return [
            result
            if result.platform == manifest.get_platform()
            else reasons.RemotePlatformDiffers(result.platform)
            for result in results_by_key[name.key]
        ]

    def _get_index(self) -> RemoteIndex:
        if self._failed_at:
            self._poll_recovery(self._failed_at)
            if self._failed_at:
                return {}
        if self._index is None:
            connection, timeout_seconds = self.client.connection, self.client.timeout_seconds
            self._index = build_index(
                connection.call("list_objects", manifest.INDEX_DIRECTORY, timeout_seconds=timeout_seconds)
            )
        return self._index

    def _poll_recovery(self, failed_at: float) -> None:
        """Mark the remote as available if the background request for its index has succeeded.

        Otherwise, send that request again once `RETRY_INTERVAL_SECONDS` have passed since `failed_at`.

        After a failure, the request for the index is the only request that can be pending.
        """
        connection = self.client.connection
        with suppress(StoreError):
            if connection.has_pending_request:
                self._index = build_index(connection.receive_result(timeout_seconds=0))
                self._failed_at = None
                self._invalid_manifests.clear()
        if self._failed_at and time.monotonic() - failed_at > RETRY_INTERVAL_SECONDS:
            self._record_failure()
            with suppress(StoreError):
                connection.send_request("list_objects", manifest.INDEX_DIRECTORY)

    def _record_if_unavailable(self, error: StoreError) -> None:
        if isinstance(error, RemoteTimeoutError) or isinstance(error.reason, reasons.RemoteUnavailable):
            self.client.connection.close()
            self._record_failure()

    def _record_failure(self) -> None:
        self._failed_at = time.monotonic()
