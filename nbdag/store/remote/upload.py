"""Upload the results that a remote lacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from nbdag.store.entry import CacheEntry
from nbdag.store.errors import StoreError
from nbdag.store.remote import manifest
from nbdag.store.remote.client import RemoteClient, list_transfers
from nbdag.store.remote.manifest import IndexName, SharedResult
from nbdag.store.remote.reader import MAX_MANIFESTS_PER_KEY
from nbdag.store.remote.signing import SigningKey
from nbdag.store.store import Store

# Manifests are kept small, because a reader must receive a whole manifest within its timeout.
TARGET_MANIFEST_BYTES = 1 << 19


class Upload:
    """One push of `entries`. The constructor determines what to upload, and `send_objects` uploads it.

    If `overwrites` is true, objects that the remote already has are uploaded again.
    """

    def __init__(
        self,
        client: RemoteClient,
        key: SigningKey,
        store: Store,
        entries: Sequence[CacheEntry],
        overwrites: bool,
    ) -> None:
        self._client = client
        self._key = key
        self._index = {} if overwrites else client.list_index()
        chunk_listing = {} if overwrites else client.list_objects(manifest.CHUNKS_DIRECTORY)
        digests = {digest for entry in entries for digest in entry.blob_digests}
        chunks_by_blob = {
            digest: manifest.split_into_chunks(store.blobs.read_blob(digest)) for digest in digests
        }
        self._transfers = {
            chunk: transfer
            for digest, chunks in chunks_by_blob.items()
            for chunk, transfer in zip(
                chunks, list_transfers(store.blobs.get_path(digest), chunks), strict=True
            )
            if chunk_listing.get(chunk.sha256, [None])[0] != chunk.size_bytes
        }
        results = (
            SharedResult(
                entry._replace(scope=""),
                {digest: chunks_by_blob[digest] for digest in entry.blob_digests},
                manifest.get_platform(),
            )
            for entry in entries
        )
        self._unreadable_ids: set[str] = set()
        self.results = [result for result in results if not self._is_published(result)]
        self.chunk_bytes = sum(chunk.size_bytes for chunk in self._transfers)
        self.size_bytes = self.chunk_bytes + sum(len(result.entry.data) for result in self.results)

    def send_objects(self, on_progress: Callable[[int], None]) -> None:
        """Upload chunks, then each manifest, then its index objects, so none refers to a missing object."""
        self._client.upload_chunks(self._transfers.values(), on_progress)
        for results in self._iter_batches():
            content = manifest.encode_manifest(results, self._key)
            manifest_id = manifest.compute_manifest_id(content)
            self._client.write_objects({f"{manifest.MANIFESTS_DIRECTORY}/{manifest_id}": content})
            names = (IndexName(result.entry.key, self._key.public_key, manifest_id) for result in results)
            self._client.write_objects({name.format_path(): manifest_id.encode() for name in names})
            on_progress(sum(len(result.entry.data) for result in results))

    def _is_published(self, result: SharedResult) -> bool:
        """Return whether the remote has `result` under this signing key.

        Another signer's copy does not count, since a reader may trust only this key.
        """
        entry = result.entry
        names = [name for name in self._index.get(entry.key, ()) if name.signer == self._key.public_key]
        for name in names[:MAX_MANIFESTS_PER_KEY]:
            if name.manifest_id not in self._unreadable_ids:
                with suppress(StoreError):
                    signer, results_by_key = self._client.read_manifest(name.manifest_id)
                    if signer == name.signer and any(
                        (other.entry.task, other.entry.variant) == (entry.task, entry.variant)
                        for other in results_by_key.get(entry.key, ())
                    ):
                        return True
                    continue
                self._unreadable_ids.add(name.manifest_id)
        return False

    def _iter_batches(self) -> Iterator[list[SharedResult]]:
        batch: list[SharedResult] = []
        size_bytes = 0
        for result in self.results:
            batch.append(result)
            size_bytes += len(result.entry.data)
            if size_bytes > TARGET_MANIFEST_BYTES:
                yield batch
                batch, size_bytes = [], 0
        if batch:
            yield batch
