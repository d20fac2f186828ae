"""A process that copies a stream of output with the secrets masked.

A thread cannot be used instead: it would deadlock if native code filled the pipe while holding the GIL, and
it would lose the last output of a process that crashes.
"""

import codecs
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader, FileIO

from nbdag.core import atomic_files
from nbdag.core.secrets import SecretSet

READ_BYTES = 1 << 16
MAX_LINE_CHARACTERS = 1 << 20
# A child process that outlives the run may keep the pipe open, so a marker ends the output instead of EOF.
END_MARKER = "\0nbdag-end-of-output\0"
# To start quickly, the filter process runs without the `site` module. `BOOTSTRAP_CODE` also registers an
# empty `nbdag` package, because the real `nbdag/__init__.py` would import the engine.
BOOTSTRAP_CODE = f"""
import sys
sys.modules["nbdag"] = package = type(sys)("nbdag")
package.__path__ = sys.argv[1:]
from {__name__} import copy_redacted_output
copy_redacted_output(sys.stdin.buffer, open(1, "wb", buffering=0))
"""


@contextmanager
def open_output_filter(destination: int, secrets: SecretSet, *, is_log: bool = False) -> Iterator[int]:
    """Yield a descriptor whose data is redacted and written to the descriptor `destination`.

    With `is_log`, the output is line-buffered, and any literal that looks like a secret is redacted too.
    """
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", BOOTSTRAP_CODE, *sys.modules["nbdag"].__path__],
        stdin=subprocess.PIPE,
        stdout=destination,
        stderr=subprocess.PIPE,
        # In its own session the filter does not receive Ctrl-C, so it still copies what the interrupted run
        # prints.
        start_new_session=True,
    )
    assert process.stdin
    assert process.stderr
    with process.stderr:
        try:
            pickle.dump((secrets, is_log), process.stdin)
            process.stdin.flush()
            yield process.stdin.fileno()
        finally:
            with suppress(OSError), process.stdin:
                process.stdin.write(END_MARKER.encode())
            process.stderr.read(1)  # The filter writes one byte to stderr when it has processed `END_MARKER`.
            threading.Thread(target=process.wait, name="nbdag-output-filter", daemon=True).start()


@contextmanager
def redact_standard_descriptors(secrets: SecretSet) -> Iterator[None]:
    """Redact all that this process, its native code and its children write to descriptors 1 and 2."""
    with ExitStack() as stack:
        _flush_standard_streams()
        # One filter for both descriptors preserves the order of their output in a shared file.
        for descriptors in [(1, 2)] if os.path.sameopenfile(1, 2) else [(1,), (2,)]:
            pipe = stack.enter_context(open_output_filter(descriptors[0], secrets))
            for descriptor in descriptors:
                original = os.dup(descriptor)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, descriptor)
                os.dup2(pipe, descriptor)
        stack.callback(_flush_standard_streams)
        yield


def _flush_standard_streams() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError):  # a task may have closed the stream
            stream.flush()


def copy_redacted_output(source: BufferedReader, destination: FileIO) -> None:
    """Run the filter. `source` starts with the pickled arguments of `open_output_filter`."""
    secrets, is_log = pickle.load(source)
    redact = secrets.redact_text_and_literals if is_log else secrets.redact_text

    def write_redacted(text: str) -> None:
        # The filter keeps reading the pipe after an error, or the writing process would block.
        with suppress(OSError):
            atomic_files.write_all(destination, redact(text).encode(errors="surrogateescape"))

    pending = ""
    for text in codecs.iterdecode(iter(lambda: source.read1(READ_BYTES), b""), "utf-8", "surrogateescape"):
        pending += text
        if END_MARKER in pending:
            complete, _, pending = pending.partition(END_MARKER)
            write_redacted(complete)
            with suppress(OSError):
                os.write(2, b"\n")
        marker_offset = pending.rfind("\0", -len(END_MARKER))
        if marker_offset >= 0 and END_MARKER.startswith(pending[marker_offset:]):
            continue
        end = len(pending)
        if is_log and end < MAX_LINE_CHARACTERS:
            end = max(pending.rfind("\n"), pending.rfind("\r")) + 1
        complete = secrets.trim_incomplete_secret(pending[:end])
        write_redacted(complete)
        pending = pending[len(complete) :]
    write_redacted(pending)
