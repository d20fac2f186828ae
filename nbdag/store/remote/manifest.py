"""The signed list of the results of one push, and the names of a remote's objects."""

import base64
import json
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from nbdag.core.reasons import remote as reasons
from nbdag.store.entry import CacheEntry
from nbdag.store.errors import StoreError
from nbdag.store.remote import signing

CHUNKS_DIRECTORY = "chunks"
MANIFESTS_DIRECTORY = "manifests"
INDEX_DIRECTORY = "index"

CHUNK_BYTES = 1 << 23
MAX_BYTES_IN_FLIGHT = 4 * CHUNK_BYTES  # The transfer process downloads four chunks at a time.
MAX_MANIFEST_BYTES = 1 << 26
# This prefix is signed together with the body, and holds the version of the manifest format.
SIGNATURE_CONTEXT = b"nbdag manifest 1\n"
HEADER_PATTERN = re.compile(rf"({signing.PUBLIC_KEY_PATTERN.pattern}) ([0-9a-f]{{128}})\n".encode())
DIGEST_PATTERN = re.compile("[0-9a-f]{32}")
CHUNK_NAME_PATTERN = re.compile("[0-9a-f]{64}")
INDEX_NAME_PATTERN = re.compile(r"([0-9a-f]{32})\.([0-9a-f]{64})\.([0-9a-f]{32})")


class Chunk(NamedTuple):
    sha256: str
    size_bytes: int


class SharedResult(NamedTuple):
    entry: CacheEntry  # The entry's scope is empty.
    # The keys are the digests under which a local store keeps the blobs.
    chunks_by_blob: Mapping[str, Sequence[Chunk]]
    platform: str


class IndexName(NamedTuple):
    """The parts of an index object's name.

    The name is not signed, so a reader must check `key` and `signer` against the signed manifest.
    """

    key: str
    signer: str
    manifest_id: str

    def format_path(self) -> str:
        signer = self.signer.removeprefix(signing.PUBLIC_KEY_PREFIX)
        return f"{INDEX_DIRECTORY}/{self.key}.{signer}.{self.manifest_id}"


class Manifest(NamedTuple):
    signer: str
    results_by_key: Mapping[str, Sequence[SharedResult]]


def get_platform() -> str:
    return f"{sys.platform}-{platform.machine().lower()}"


def parse_index_name(name: str) -> IndexName | None:
    match = INDEX_NAME_PATTERN.fullmatch(name)
    return IndexName(match[1], signing.PUBLIC_KEY_PREFIX + match[2], match[3]) if match else None


def compute_manifest_id(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]


def split_into_chunks(blob: memoryview) -> list[Chunk]:
    views = (blob[offset : offset + CHUNK_BYTES] for offset in range(0, len(blob), CHUNK_BYTES))
    return [Chunk(sha256(view).hexdigest(), len(view)) for view in views]


def encode_manifest(results: Sequence[SharedResult], key: signing.SigningKey) -> bytes:
    fields = [
        {
            "task": entry.task,
            "key": entry.key,
            "variant": entry.variant,
            "record": base64.b64encode(entry.data).decode(),
            "blobs": chunks_by_blob,
            "platform": result_platform,
        }
        for entry, chunks_by_blob, result_platform in results
    ]
    body = json.dumps({"results": fields}).encode()
    return f"{key.public_key} {key.sign_message(SIGNATURE_CONTEXT + body).hex()}\n".encode() + body


def decode_manifest(content: bytes, manifest_id: str) -> Manifest:
    """Verify the digest and the signature of `content`, and only then parse it.

    The execution records in the manifest are returned as bytes, and are not decoded.
    """
    header = HEADER_PATTERN.match(content)
    if not header or compute_manifest_id(content) != manifest_id:
        raise StoreError(reasons.RemoteManifestInvalid())
    signer, body = header[1].decode(), content[header.end() :]
    if not signing.is_signature_valid(signer, bytes.fromhex(header[2].decode()), SIGNATURE_CONTEXT + body):
        raise StoreError(reasons.RemoteManifestInvalid())
    results_by_key: dict[str, list[SharedResult]] = {}
    try:
        for fields in json.loads(body)["results"]:
            chunks_by_blob = {
                _require_match(DIGEST_PATTERN, digest): [
                    Chunk(_require_match(CHUNK_NAME_PATTERN, name), int(size)) for name, size in chunks
                ]
                for digest, chunks in fields["blobs"].items()
            }
            data = base64.b64decode(fields["record"])
            size_bytes = len(data) + sum(size for chunks in chunks_by_blob.values() for _, size in chunks)
            entry = CacheEntry(
                "", fields["task"], fields["key"], fields["variant"], data, tuple(chunks_by_blob), size_bytes
            )
            results_by_key.setdefault(entry.key, []).append(
                SharedResult(entry, chunks_by_blob, fields["platform"])
            )
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise StoreError(reasons.RemoteManifestInvalid()) from error
    return Manifest(signer, results_by_key)


def _require_match(pattern: re.Pattern[str], name: str) -> str:
    """Return `name` if it matches `pattern`. The check is needed because `name` becomes part of a path."""
    if not pattern.fullmatch(name):
        raise ValueError(f"{name!r} is not a digest")
    return name
