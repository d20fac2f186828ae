"""The operations on a remote's objects, shared by lookups, pushes and garbage collection."""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from nbdag.core import atomic_files
from nbdag.core.reasons import remote as reasons
from nbdag.store.blobs import BlobStore
from nbdag.store.errors import StoreError, translate_os_error
from nbdag.store.remote import manifest
from nbdag.store.remote.connection import RemoteConnection
from nbdag.store.remote.manifest import Chunk, IndexName, Manifest

# This timeout applies to commands such as a push. It is longer than that of a task's lookup, because a task
# can compute its result after a timeout, whereas a command can only fail.
COMMAND_TIMEOUT_SECONDS = 300
CONNECT_TIMEOUT_SECONDS = 10

type Listing = dict[str, tuple[int, float]]  # Each name maps to a size and a modification time.
type RemoteIndex = dict[str, list[IndexName]]  # Each cache key maps to its entries, newest first.


class RemoteClient:
    """A client for the objects of the remote at `url`. Its methods raise only `StoreError`."""

    def __init__(self, url: str, timeout_seconds: float = COMMAND_TIMEOUT_SECONDS) -> None:
        self.url = url
        self.connection = RemoteConnection(url)
        self.timeout_seconds = timeout_seconds
        self._manifests: dict[str, Manifest] = {}

    def check_connection(self) -> None:
        """Fail within seconds if the remote does not respond, since other requests may take minutes."""
        self.connection.call("has_root", timeout_seconds=CONNECT_TIMEOUT_SECONDS)

    def list_index(self) -> RemoteIndex:
        return build_index(self.list_objects(manifest.INDEX_DIRECTORY))

    def list_objects(self, directory: str) -> Listing:
        """Return the objects in `directory`, or {} if the directory does not exist yet."""
        try:
            listing: Listing = self._call("list_objects", directory)
        except StoreError as error:
            if error.reason != reasons.RemoteObjectMissing():
                raise
            return {}
        return listing

    def read_manifest(self, manifest_id: str) -> Manifest:
        """Return the manifest with a verified signature. The caller decides whether its signer is trusted."""
        if manifest_id not in self._manifests:
            name = f"{manifest.MANIFESTS_DIRECTORY}/{manifest_id}"
            content = base64.b64decode(self._call("read_object", name, manifest.MAX_MANIFEST_BYTES))
            self._manifests[manifest_id] = manifest.decode_manifest(content, manifest_id)
        return self._manifests[manifest_id]

    def write_objects(self, contents: Mapping[str, bytes]) -> None:
        self._call(
            "write_objects", {name: base64.b64encode(data).decode() for name, data in contents.items()}
        )

    def remove_objects(self, names: Sequence[str]) -> None:
        self._call("remove_objects", names)

    def upload_chunks(self, transfers: Iterable[object], on_progress: Callable[[int], None]) -> None:
        """Upload the chunks that `transfers`, from `list_transfers`, describe."""
        self._call("upload_chunks", list(transfers), on_progress=on_progress)

    def download_blobs(
        self,
        chunks_by_blob: Mapping[str, Sequence[Chunk]],
        blobs: BlobStore,
        on_progress: Callable[[int], None],
    ) -> None:
        """Add the blobs to `blobs`, once the SHA-256 digest of every chunk has been verified."""
        paths = {digest: atomic_files.get_temporary_path(blobs.get_path(digest)) for digest in chunks_by_blob}
        transfers = [
            transfer
            for digest, path in paths.items()
            for transfer in list_transfers(path, chunks_by_blob[digest])
        ]
        try:
            for path in paths.values():
                atomic_files.open_private_file(path, "x").close()
            self._call("download_chunks", transfers, on_progress=on_progress)
            for digest, path in paths.items():
                blobs.move_file(path, digest)
        except BaseException as error:
            if self.connection.has_pending_request:
                self.connection.close()
            for path in paths.values():
                atomic_files.try_remove_file(path)
            if isinstance(error, OSError):
                raise translate_os_error(error) from error
            raise

    def _call(self, *request: object, on_progress: Callable[[int], None] | None = None) -> Any:
        return self.connection.call(*request, timeout_seconds=self.timeout_seconds, on_progress=on_progress)


def build_index(listing: Listing) -> RemoteIndex:
    index: RemoteIndex = {}
    for name in sorted(listing, key=lambda name: -listing[name][1]):
        if index_name := manifest.parse_index_name(name):
            index.setdefault(index_name.key, []).append(index_name)
    return index


def list_transfers(path: str, chunks: Sequence[Chunk]) -> list[tuple[str, str, int, int]]:
    """Return one transfer for each of `chunks`, which are the consecutive parts of the local file `path`.

    A transfer is the name of the remote object, `path`, the chunk's offset in the file, and the chunk's size.
    """
    offsets = accumulate((chunk.size_bytes for chunk in chunks), initial=0)
    return [
        (f"{manifest.CHUNKS_DIRECTORY}/{chunk.sha256}", path, offset, chunk.size_bytes)
        for chunk, offset in zip(chunks, offsets, strict=False)
    ]
