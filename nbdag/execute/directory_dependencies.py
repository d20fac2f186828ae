"""Find the absolute directories that a result depends on without reading a file or an input.

For example, an output may contain the path of the working directory. Such a result is reused only while that
directory is the same.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse
from typing import Any

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import (
    ProcessSettingChanged,
    ReadCurrentTime,
    UsedNetwork,
    WorkingDirectoryChanged,
)
from nbdag.execute.record import BlobsByDigest, ExecutionRecord
from nbdag.observe.context import ObservationContext
from nbdag.serialization.array_predicates import is_array

# These strings are the keys of `ExecutionRecord.location`, and are part of the stored format.
WORKING_DIRECTORY = "cwd"
PROGRAM_DIRECTORY = "program directory"
PYTHON_PREFIX = "sys.prefix"

SOURCE_LOCATION_NAMES = frozenset(
    {"__file__", "__path__", "__spec__", "co_filename", "getfile", "getsourcefile", "getabsfile"}
)
# These effects do not depend on the working directory. Any other external effect, such as a subprocess, may
# use the working directory without an observer noticing.
RELOCATABLE_EFFECT_TYPES = UsedNetwork, ReadCurrentTime
# Only this many bytes at the start of an array are searched. A blob of pickled objects is searched whole.
MAX_SEARCHED_BLOB_BYTES = 1 << 20


def find_directory_dependencies(
    record: ExecutionRecord, blobs: BlobsByDigest, context: ObservationContext, script_text: str
) -> dict[str, str]:
    """Return the directories whose paths the task used, or that occur in its values or cell outputs.

    The candidates are the working directory, the main program's directory and `sys.prefix`. All three are
    returned if the code uses a name such as `__file__`.
    """
    directories = _read_directories()
    if "__file__" in script_text or any(
        not SOURCE_LOCATION_NAMES.isdisjoint(unit.facts.member_names) for unit in context.code_units
    ):
        return directories
    location = _find_contained_paths(_iter_contents(record, blobs), directories)
    if not all(isinstance(effect, RELOCATABLE_EFFECT_TYPES) for effect in record.external_effects):
        location[WORKING_DIRECTORY] = directories[WORKING_DIRECTORY]
    return location


def find_location_changes(location: Mapping[str, str]) -> Iterator[Reason]:
    directories = _read_directories()
    for name, directory in location.items():
        if directories.get(name) != directory:
            yield WorkingDirectoryChanged() if name == WORKING_DIRECTORY else ProcessSettingChanged(name)


def _read_directories() -> dict[str, str]:
    program_path = getattr(sys.modules.get("__main__"), "__file__", None)
    is_program = program_path and not program_path.startswith(sys.prefix)
    return {
        WORKING_DIRECTORY: os.getcwd(),
        PROGRAM_DIRECTORY: os.path.dirname(program_path or "") if is_program else "",
        PYTHON_PREFIX: sys.prefix,
    }


def _find_contained_paths(contents: Iterable[bytes], paths: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `paths` that are not empty and occur in one of `contents`.

    Each item of `contents` may be a copy of a blob, so only one item is kept in memory at a time.
    """
    encoded_paths = {name: path.encode("utf-8", "surrogatepass") for name, path in paths.items() if path}
    # `rfind` searches a large blob two to four times as fast as the `in` operator.
    found_names = {
        name for content in contents for name, path in encoded_paths.items() if content.rfind(path) >= 0
    }
    return {name: path for name, path in paths.items() if name in found_names}


def _iter_contents(record: ExecutionRecord, blobs: BlobsByDigest) -> Iterator[bytes]:
    for serialized in record.serialized_values:
        yield serialized.pickle_bytes
    for blob in filterfalse(_holds_only_numbers, blobs.values()):
        yield blob.obj if type(blob.obj) is bytes else blob.cast("B")[:MAX_SEARCHED_BLOB_BYTES].tobytes()
    for output in record.cell_outputs:
        if output.get("name") != "stderr":  # stderr is ignored, because every warning contains a source path.
            text = output.get("text") or output.get("data", {}).get("text/plain", "")
            yield text.encode("utf-8", "surrogatepass")


def _holds_only_numbers(blob: memoryview) -> bool:
    """Return whether `blob` is the memory of an array of numbers or times. Single bytes may encode text."""
    array: Any = blob.obj
    owner = array.base if is_array(array) else None
    return owner is not None and is_array(owner) and owner.dtype.kind in "iufcmM" and owner.itemsize > 1
