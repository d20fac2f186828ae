"""The program that performs all I/O on a remote. It imports nothing of nbdag, so that it starts quickly.

The program runs as a separate process, so that a transfer can be killed, and so that the transfer's imports,
threads and sockets are not attributed to a task. Each line of stdin and stdout is JSON.

The first line of stdin is the remote's URL, and each later line is a request, `[operation, *arguments]`. The
response to a request is any number of `["progress", byte_count]` lines, and then one `[type, value]` line,
whose type is "result", "missing", "corrupt" or "error".
"""

import base64
import json
import os
import posixpath
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from datetime import datetime
from hashlib import sha256
from queue import SimpleQueue
from typing import Any, TextIO

THREAD_COUNT = 4
HEARTBEAT_INTERVAL_SECONDS = 0.4
MODIFICATION_TIME_FIELDS = ("mtime", "LastModified", "last_modified")  # fsspec does not standardize the name

# The items are the object's name, and a local path, offset and size.
type ChunkTransfer = tuple[str, str, int, int]


class CorruptChunkError(Exception):
    pass


class RemoteFileSystem:
    def __init__(self, url: str, send_message: Callable[[str, object], None]) -> None:
        import fsspec

        self._filesystem, self._root = fsspec.core.url_to_fs(url)
        self._send_message = send_message
        # An object store has no directories, and its objects appear atomically.
        self._is_object_store = self._filesystem.async_impl

    def has_root(self) -> bool:
        """Return whether the bucket or the directory exists."""
        return bool(
            self._filesystem.exists(self._root.partition("/")[0] if self._is_object_store else self._root)
        )

    def list_objects(self, directory: str) -> dict[str, tuple[int, float]]:
        """Return the size and the modification time of each object, by its name in `directory`."""
        self._filesystem.invalidate_cache()
        try:
            listing = self._filesystem.ls(self._get_path(directory), detail=True)
        except FileNotFoundError:
            if self.has_root():
                return {}
            raise
        return {
            posixpath.basename(details["name"]): (details["size"], self._get_modification_time(details))
            for details in listing
            if details["type"] == "file"
        }

    def read_object(self, name: str, max_bytes: int) -> str:
        return base64.b64encode(self._read_range(name, max_bytes)).decode()

    def write_objects(self, contents: dict[str, str]) -> None:
        with ThreadPoolExecutor(4 * THREAD_COUNT) as pool:
            list(pool.map(self._write_atomically, contents, map(base64.b64decode, contents.values())))

    def remove_objects(self, names: Sequence[str]) -> None:
        def remove_object(name: str) -> None:
            try:
                self._filesystem.rm_file(self._get_path(name))
            except FileNotFoundError:  # another process removed it
                return

        with ThreadPoolExecutor(4 * THREAD_COUNT) as pool:
            list(pool.map(remove_object, names))

    def download_chunks(self, transfers: Sequence[ChunkTransfer]) -> None:
        """Download `transfers` in threads, and report the progress.

        Whenever no chunk completes within `HEARTBEAT_INTERVAL_SECONDS`, one byte is read from the remote and
        a progress of 0 bytes is reported. The parent process thus does not time out while the remote is slow
        but still responds.
        """
        pool = ThreadPoolExecutor(THREAD_COUNT)
        try:
            pending = {pool.submit(self._download_chunk, *transfer) for transfer in transfers}
            while pending:
                finished, pending = wait(pending, HEARTBEAT_INTERVAL_SECONDS, FIRST_COMPLETED)
                if not finished:
                    self._read_range(transfers[-1][0], 1)
                self._send_message("progress", sum(future.result() for future in finished))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def upload_chunks(self, transfers: Sequence[ChunkTransfer]) -> None:
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            for size_bytes in pool.map(lambda transfer: self._upload_chunk(*transfer), transfers):
                self._send_message("progress", size_bytes)

    def _download_chunk(self, name: str, path: str, offset: int, size_bytes: int) -> int:
        content = _verify_chunk(name, self._read_range(name, size_bytes))
        with open(path, "r+b") as file:
            file.seek(offset)
            return file.write(content)

    def _upload_chunk(self, name: str, path: str, offset: int, size_bytes: int) -> int:
        with open(path, "rb") as file:
            file.seek(offset)
            self._write_atomically(name, _verify_chunk(name, file.read(size_bytes)))
        return size_bytes

    def _read_range(self, name: str, max_bytes: int) -> bytes:
        """Read up to `max_bytes` of `name`. Without a range, s3fs would first request the object's size."""
        content: bytes = self._filesystem.cat_file(self._get_path(name), start=0, end=max_bytes)
        return content

    def _write_atomically(self, name: str, content: bytes) -> None:
        path = self._get_path(name)
        if self._is_object_store:
            self._filesystem.pipe_file(path, content)
            return
        temporary_path = f"{path}.{os.urandom(8).hex()}.tmp"
        self._filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
        self._filesystem.pipe_file(temporary_path, content)
        self._filesystem.mv(temporary_path, path)

    def _get_path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"

    def _get_modification_time(self, details: dict[str, Any]) -> float:
        times = (details[field] for field in MODIFICATION_TIME_FIELDS if details.get(field))
        modified_at = next(times, None) or self._filesystem.modified(details["name"])
        return modified_at.timestamp() if isinstance(modified_at, datetime) else float(modified_at)


def _verify_chunk(name: str, content: bytes) -> bytes:
    if sha256(content).hexdigest() != posixpath.basename(name):
        raise CorruptChunkError(name)
    return content


def _read_requests(requests: SimpleQueue[Any]) -> None:
    """Queue the lines of stdin. Exit, even during a transfer, once the parent closes stdin or dies."""
    for line in sys.stdin:
        requests.put(json.loads(line))
    os._exit(0)


def serve_requests(output: TextIO) -> None:
    def send_message(message_type: str, value: object) -> None:
        print(json.dumps([message_type, value]), file=output, flush=True)

    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    url = requests.get()  # The URL is not a command-line argument, because it may contain a password.
    remote = None
    while True:
        operation, *arguments = requests.get()
        try:
            if not remote:
                remote = RemoteFileSystem(url, send_message)
                send_message("progress", 0)
            send_message("result", getattr(remote, operation)(*arguments))
        except FileNotFoundError:
            send_message("missing", None)
        except CorruptChunkError:
            send_message("corrupt", None)
        except Exception as error:  # each backend of fsspec has exceptions of its own
            send_message("error", getattr(error, "strerror", None) or str(error) or type(error).__name__)


if __name__ == "__main__":
    # What a back end prints must not be mixed with the messages.
    message_stream, sys.stdout = sys.stdout, sys.stderr
    serve_requests(message_stream)
