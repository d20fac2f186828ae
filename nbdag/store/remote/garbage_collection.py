"""Remove a remote's old objects."""

import re
import time
from typing import NamedTuple

from nbdag.core.reasons import remote as reasons
from nbdag.store.errors import StoreError
from nbdag.store.remote import manifest
from nbdag.store.remote.client import RemoteClient

# A file with any other name is not nbdag's, and is never removed.
OBJECT_NAME_PATTERN = re.compile(r"[0-9a-f]{32,64}(\.[0-9a-f]{16,64})*(\.tmp)?")


class RemoteCleanup(NamedTuple):
    result_count: int
    size_bytes: int


def collect_remote_garbage(client: RemoteClient, max_age_seconds: float) -> RemoteCleanup:
    """Remove the objects that are older than `max_age_seconds`, except the chunks of newer manifests."""
    cutoff_time = time.time() - max_age_seconds
    directories = manifest.INDEX_DIRECTORY, manifest.MANIFESTS_DIRECTORY, manifest.CHUNKS_DIRECTORY
    listings = {directory: client.list_objects(directory) for directory in directories}
    expired = {
        directory: {
            name
            for name, (_, modified_at) in listing.items()
            if modified_at < cutoff_time and OBJECT_NAME_PATTERN.fullmatch(name)
        }
        for directory, listing in listings.items()
    }
    for manifest_id in listings[manifest.MANIFESTS_DIRECTORY].keys() - expired[manifest.MANIFESTS_DIRECTORY]:
        expired[manifest.CHUNKS_DIRECTORY] -= _list_chunk_names(client, manifest_id)
    for name in listings[manifest.INDEX_DIRECTORY]:
        index_name = manifest.parse_index_name(name)
        if index_name and index_name.manifest_id in expired[manifest.MANIFESTS_DIRECTORY]:
            expired[manifest.INDEX_DIRECTORY].add(name)
    # The objects are removed in the reverse of their upload order, so that none refers to a missing one.
    for directory in directories:
        client.remove_objects([f"{directory}/{name}" for name in expired[directory]])
    return RemoteCleanup(
        len(expired[manifest.INDEX_DIRECTORY]),
        sum(listings[directory][name][0] for directory in directories for name in expired[directory]),
    )


def _list_chunk_names(client: RemoteClient, manifest_id: str) -> set[str]:
    """Return the chunks that the manifest `manifest_id` refers to.

    The manifest's signer need not be trusted, because the returned set only protects chunks from removal.
    """
    try:
        results_by_key = client.read_manifest(manifest_id).results_by_key
    except StoreError as error:
        if error.reason in (reasons.RemoteManifestInvalid(), reasons.RemoteObjectMissing()):
            return set()
        raise
    return {
        chunk.sha256
        for results in results_by_key.values()
        for result in results
        for chunks in result.chunks_by_blob.values()
        for chunk in chunks
    }
