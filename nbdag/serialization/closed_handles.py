"""Reducers for the standard library's resource handles. Only a closed handle can be copied.

`with ... as name` leaves a closed handle bound to `name`, which must not prevent storing the task's result.
"""

import gc
import io
import os
import sys
import threading
from typing import Any

from nbdag.core.reasons.serialization import OpenFile
from nbdag.core.stat_signatures import build_stat_signature
from nbdag.serialization import reconstructors
from nbdag.serialization.connections import DATA_SOURCES
from nbdag.serialization.errors import UnpicklableValueError
from nbdag.serialization.extension_points import REDUCERS
from nbdag.serialization.reduction import Reduction, ReductionProxy
from nbdag.serialization.snapshot import is_small_scalar

FILE_TYPES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
READER_TYPES = io.TextIOWrapper, io.BufferedReader
READ_MODES = "r", "rb", "rt"
FUTURE_STATE_ATTRIBUTES = "_state", "_result", "_exception"


def reduce_closed_connection(connection: Any) -> Reduction | None:
    """Reduce a closed DB-API `connection`, or return None if it is open.

    The result loads as `package.connect(":memory:")` followed by `close()`, so the connection's package must
    support in-memory databases.
    """
    package = sys.modules[type(connection).__module__.lstrip("_").partition(".")[0]]
    try:
        connection.cursor().close()
    except package.Error as error:
        if "closed" in str(error):
            return reconstructors.rebuild_closed_connection, (package.__name__,)
    return None


def reduce_by_reopening(
    file: Any, module_name: str, opener_name: str, **keywords: object
) -> Reduction | None:
    """Reduce a read-only handle on `file` to a call of `module_name.opener_name` with the path of `file`.

    Loading the reduction fails once the file has changed.
    """
    if type(file) is not io.BufferedReader or file.closed or not isinstance(file.name, str):
        return None
    path = os.path.abspath(file.name)
    signature = build_stat_signature(os.fstat(file.fileno()))
    if not os.path.exists(path) or build_stat_signature(os.stat(path)) != signature:
        return None
    return reconstructors.reopen_file, (module_name, opener_name, path, signature, tuple(keywords.items()))


def _reduce_closed_file(file: Any) -> Reduction:
    if not file.closed:
        raise UnpicklableValueError(OpenFile())
    try:
        name = file.name
    except AttributeError, ValueError:  # a closed compressed stream raises ValueError
        name = ""
    mode = getattr(file, "mode", "r")
    encoding = getattr(file, "encoding", None)
    is_buffered = not isinstance(file, io.FileIO)
    return reconstructors.rebuild_closed_file, (name, mode, encoding, is_buffered)


def _list_read_paths(file: Any) -> list[str]:
    """Return the path of `file` in a list if `file` is a read-only regular file, or else []."""
    is_read_only = not file.closed and getattr(file, "mode", "") in READ_MODES
    is_regular = is_read_only and isinstance(file.name, str) and os.path.isfile(file.name)
    return [os.path.abspath(file.name)] if is_regular else []


def _reduce_temporary_file(file: Any) -> Reduction:
    return type(file), (file.file, file.name, False)


def _reduce_zip_file(archive: Any) -> Reduction:
    if archive.fp:
        raise UnpicklableValueError(OpenFile())
    # private API: zipfile:ZipFile()._lock
    state = vars(archive) | {"_lock": ReductionProxy(threading.RLock, ())}
    return reconstructors.create_uninitialized_instance, (type(archive),), state


def _reduce_zip_member(member: Any) -> Reduction:
    if not member.closed:
        raise UnpicklableValueError(OpenFile())
    state = {name: value for name, value in vars(member).items() if is_small_scalar(value)}
    state["_close_fileobj"] = False  # private API: zipfile:ZipExtFile()._close_fileobj
    open_member = ReductionProxy(reconstructors.create_uninitialized_instance, (type(member),), state)
    return reconstructors.close_handle, (open_member, "close")


def _reduce_compressed_file(file: Any) -> Reduction:
    if not file.closed:
        raise UnpicklableValueError(OpenFile())
    state = {name: value if is_small_scalar(value) else None for name, value in vars(file).items()}
    return reconstructors.create_uninitialized_instance, (type(file),), state


def _reduce_thread_pool(pool: Any) -> Reduction | None:
    # private API: concurrent.futures:ThreadPoolExecutor().{_shutdown,_threads,_max_workers}
    if not pool._shutdown or any(thread.is_alive() for thread in pool._threads):
        return None
    return reconstructors.close_handle, (ReductionProxy(type(pool), (pool._max_workers,)), "shutdown")


def _reduce_finished_future(future: Any) -> Reduction | None:
    # private API: concurrent.futures:Future().{_condition,_state,_result,_exception}
    if not hasattr(future, "_condition") or not future.done():
        return None
    return type(future), (), {name: getattr(future, name) for name in FUTURE_STATE_ATTRIBUTES}


def _reduce_exhausted_generator(generator: Any) -> Reduction | None:
    return None if generator.gi_frame else (reconstructors.create_exhausted_generator, ())


def _reduce_csv_object(reader_or_writer: Any) -> Reduction | None:
    # A CSV reader holds its file directly. A CSV writer holds the file's bound `write` method, whose
    # `__self__` is the file.
    files = (getattr(referent, "__self__", referent) for referent in gc.get_referents(reader_or_writer))
    if not any(isinstance(file, io.IOBase) and file.closed for file in files):
        return None
    return reconstructors.rebuild_closed_csv_object, (getattr(reader_or_writer, "line_num", None),)


def register_handle_reducers() -> None:
    for file_type in FILE_TYPES:
        REDUCERS.register(file_type, _reduce_closed_file)
    for file_type in READER_TYPES:
        DATA_SOURCES.register(file_type, _list_read_paths, inherited=False)
    for class_name, reducer in {
        "builtins.generator": _reduce_exhausted_generator,
        "bz2.BZ2File": _reduce_compressed_file,
        "compression.ZstdFile": _reduce_compressed_file,
        "concurrent.Future": _reduce_finished_future,
        "concurrent.ThreadPoolExecutor": _reduce_thread_pool,
        "csv.reader": _reduce_csv_object,
        "csv.writer": _reduce_csv_object,
        "gzip.GzipFile": _reduce_compressed_file,
        "lzma.LZMAFile": _reduce_compressed_file,
        "sqlite3.Connection": reduce_closed_connection,
        # private API: tempfile:_TemporaryFileWrapper
        "tempfile._TemporaryFileWrapper": _reduce_temporary_file,
        "zipfile.ZipExtFile": _reduce_zip_member,
        "zipfile.ZipFile": _reduce_zip_file,
    }.items():
        REDUCERS.register(class_name, reducer, inherited=False)
