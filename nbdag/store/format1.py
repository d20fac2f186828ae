"""The migration from storage format 1. No other module knows that format's names.

The index is migrated in one transaction when it is first opened. Execution records, pins and run files (the
values that the tasks of an Airflow run pass to each other) are translated each time they are read. They are
never rewritten, so a killed or concurrent process cannot damage them. History and schedule state are the same
in both formats.

The string literals here are names that stored data contains. They must stay unchanged when the functions or
fields that they once named are renamed.
"""

import io
import linecache
import marshal
import opcode
import pickle
import re
import struct
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from sqlite3 import Connection
from types import CodeType
from typing import IO, Any, Self

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from nbdag.core.reasons.base import EncodedReason, encode_reason
from nbdag.core.reasons.storage import StoredText
from nbdag.serialization.bytecode import CodeSource, find_definition
from nbdag.serialization.payloads import SerializedValue
from nbdag.serialization.tags import KEYWORD_MARKER_TAG, TAG_MODULE
from nbdag.serialization.unpickler import MissingSourceError, RecompilingUnpickler
from nbdag.store import index_rows
from nbdag.store.entry import FORMAT_PREFIX, CacheEntry

_RECONSTRUCTOR_TAGS = {
    "array": "array",
    "bare": "uninitialized_instance",
    "cell": "cell",
    "closed_connection": "closed_connection",
    "closed_file": "closed_file",
    "dict_iterator": "dict_iterator",
    "each": "pickle_sequence",
    "ended": "closed_handle",
    "fill": "update_dict",
    "frame": "pandas_object",
    "function": "function",
    "member": "module_attribute",
    "members": "set",
    "memoised": "cached_function",
    "module": "module",
    "plotly_figure": "plotly_figure",
    "polars_series": "polars_series",
    "reopened": "reopened_file",
    "same": "identity",
    "scalars": "scalar_list",
    "set_attributes": "set_attributes",
    "spent_csv": "exhausted_csv",
    "spent_generator": "exhausted_generator",
    "strings": "string_array",
    "subarray": "array_subclass",
    "tensor": "tensor",
    "tree": "plain_data",
    "view": "array_view",
}
_TAGS = {("nbdag.fingerprint.revive", name): tag for name, tag in _RECONSTRUCTOR_TAGS.items()} | {
    ("nbdag.fingerprint.memoised", "remember"): "fill_cache",
    ("nbdag.fingerprint.memoised", "MARKER"): KEYWORD_MARKER_TAG,
    ("nbdag.observe.settings", "Default"): "default_setting",
}
# Each field name of format 1 maps to its tag in format 2. The field `seen` held observations and is dropped,
# because results of format 1 are never reused.
_FIELD_TAGS = {
    "run": "run_id",
    "created": "created_at",
    "seconds": "duration",
    "code": "code_digest",
    "text": "source",
    "inputs": "inputs",
    "after": "predecessors",
    "outputs": "outputs",
    "changed": "mutations",
    "deleted": "deletions",
    "overwrites": "overwrites_memory",
    "cells": "source_files",
    "foreign": "custom_loaded",
    "shown": "display",
    "result_of": "result_names",
}
# This pattern captures the hash of a cell's text from the file name that IPython or ipykernel gives the cell,
# such as `1a2b` from `<ipython-input-3-1a2b>`.
_CELL_HASH = re.compile(r"(?:<ipython-input-\d+-|ipykernel_\d+[/\\])([0-9a-f]+)(?:>|\.py)$")


def migrate_index(connection: Connection) -> None:
    """Split the table `entries` into the tables `results` and `uses`, and drop the damaged rows.

    The caller must have started a transaction.
    """
    for statement in index_rows.TABLES:
        connection.execute(statement)
    query = "SELECT scope, task, key, variant, item, used, size, blobs, checksum, data FROM entries"
    for scope, task, key, variant, item, used, size, blobs, checksum, data in connection.execute(query):
        seed = xxh3_64_intdigest(f"{task}\0{key}\0{variant}\0{size}\0{blobs}".encode())
        if isinstance(scope, bytes) and isinstance(data, bytes) and checksum == xxh3_64_hexdigest(data, seed):
            entry = CacheEntry(
                index_rows.decode_scope(scope), task, key, variant, data, tuple(blobs.split()), size
            )
            index_rows.insert_rows(connection, [index_rows.encode_rows(entry, bool(item), used)])
    connection.execute("DROP TABLE entries")
    connection.execute("PRAGMA user_version = 2")


def migrate_record(data: bytes) -> dict[str, Any]:
    """Return the format 2 fields of the record in `data`. Load its values with `make_unpickler_factory`."""
    old_fields = pickle.loads(data)
    fields = {tag: old_fields[name] for name, tag in _FIELD_TAGS.items() if name in old_fields}
    fields["values"] = old_fields.get("packages", ())
    fields["not_stored"] = _migrate_reasons([old_fields["problem"]] if "problem" in old_fields else [])
    fields["external"] = _migrate_reasons(old_fields.get("outside", ()))
    fields["nondeterministic"] = _migrate_reasons(old_fields.get("varies", ()))
    return fields


def _migrate_reasons(messages: Iterable[str]) -> list[EncodedReason]:
    return [encode_reason(StoredText(message)) for message in messages]


def make_unpickler_factory(
    source_files: Mapping[str, Sequence[str]], list_records: Callable[[], Iterable[bytes]] = tuple
) -> Callable[[IO[bytes]], RecompilingUnpickler]:
    """Return a factory of unpicklers that recompile the functions of format 1 from their source.

    `source_files` maps the file name of each cell in one execution record to the cell's lines. `list_records`
    returns the notebook's other encoded records, which are searched for any other cell.
    """
    return partial(
        _Format1Unpickler, get_source=cache(partial(_find_cell_source, source_files, list_records))
    )


def _find_cell_source(
    source_files: Mapping[str, Sequence[str]], list_records: Callable[[], Iterable[bytes]], filename: str
) -> str:
    """Return the source of the cell `filename`, or an empty string if it is not found.

    `source_files` has only the cells of one task. Any other cell is found by the hash in `filename`.
    """
    if filename in source_files:
        return "".join(source_files[filename])
    if not (expected := _CELL_HASH.search(filename)):
        return ""
    candidates = {name: entry[2] for name, entry in list(linecache.cache.items()) if len(entry) == 4}
    for data in list_records():
        if not data.startswith(FORMAT_PREFIX):
            candidates |= pickle.loads(data).get("cells", {})
    for name, lines in candidates.items():
        if (match := _CELL_HASH.search(name)) and match[1] == expected[1]:
            return "".join(lines)
    return ""


def migrate_run_file(data: bytes | memoryview) -> list[SerializedValue]:
    """Return the serialized values in one of Airflow's run files."""
    factory = make_unpickler_factory({})
    return [
        SerializedValue._make((*fields, factory)) for fields in _RunFileUnpickler(io.BytesIO(data)).load()
    ]


class _PackageFields(tuple[Any, ...]):
    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


class _RunFileUnpickler(pickle.Unpickler):
    def find_class(self, module_name: str, name: str, /) -> Any:
        if (module_name, name) == ("nbdag.fingerprint.packing", "Package"):
            return _PackageFields
        return super().find_class(module_name, name)


class _Format1Unpickler(RecompilingUnpickler):
    def __init__(self, file: IO[bytes], get_source: Callable[[str], str]) -> None:
        super().__init__(file)
        self._get_source = get_source

    def find_class(self, module_name: str, name: str, /) -> Any:
        if (module_name, name) == ("marshal", "loads"):
            return self._load_code
        tag = _TAGS.get((module_name, name))
        resolved = super().find_class(TAG_MODULE, tag) if tag else super().find_class(module_name, name)
        if tag == "function":
            return lambda marshalled, *arguments: resolved(self._load_code(marshalled), *arguments)
        if tag == "module_attribute":
            return lambda *path: self.find_class(*path) if path in _TAGS else resolved(*path)
        if module_name.startswith("cloudpickle") and name == "_builtin_type":
            return lambda type_name: _refuse_code_object if type_name == "CodeType" else resolved(type_name)
        return resolved

    def _load_code(self, marshalled: bytes) -> CodeType:
        reader = _MarshalReader(marshalled)
        fields = reader.read_object()
        filename, first_line = fields["filename"], fields["first_line"]
        if reader.is_running_version():
            code: CodeType = marshal.loads(marshalled)
            return code
        # The stored line table is put into a dummy code object, so that `co_positions` can decode the source
        # positions. The format of line tables is unchanged since Python 3.11.
        line_table = (lambda: None).__code__.replace(co_linetable=fields["lines"], co_firstlineno=first_line)
        file_text = self._get_source(filename)
        text = find_definition(file_text, fields["name"], first_line, line_table.co_positions())
        variables = zip(fields["variables"], fields["variable_kinds"], strict=True)
        free_variables = tuple(name for name, flags in variables if flags & 0x80)  # 0x80 is CO_FAST_FREE.
        return self.recompile(
            CodeSource(filename, fields["qualified_name"], first_line, fields["flags"], free_variables, text)
        )


def _refuse_code_object(*_: object) -> CodeType:
    raise MissingSourceError("it holds a code object of an unknown Python version")


class _MarshalReader:
    """Parses the `marshal` data of a code object from Python 3.11 or later, without creating one."""

    def __init__(self, data: bytes) -> None:
        self._file = io.BytesIO(data)
        self._references: list[Any] = []
        self._bytecodes: list[bytes] = []

    def is_running_version(self) -> bool:
        """Return whether this interpreter is Python 3.14, and Python 3.14 compiled the parsed bytecode.

        Format 1 records no Python version, so the version is inferred from the opcode numbers. Every function
        has the opcode `RESUME`, whose number is 128 only from 3.14 on, so older bytecode fails
        `_is_valid_bytecode`.
        """
        return sys.version_info[:2] == (3, 14) and all(map(_is_valid_bytecode, self._bytecodes))

    def read_object(self) -> Any:
        """Read and return the next object.

        A code object is returned as a dict of its fields. Strings, bytes and tuples are returned as such. Any
        other value is skipped, and None is returned in its place.
        """
        [type_code] = self._file.read(1)
        index = len(self._references)
        if type_code & 0x80:  # The bit FLAG_REF means that a later object may refer to this object.
            self._references.append(None)
        value = self._read_payload(chr(type_code & 0x7F))
        if type_code & 0x80:
            self._references[index] = value
        return value

    def _read_payload(self, type_code: str) -> Any:
        if type_code == "r":
            return self._references[self._read_integer()]
        if type_code == "c":
            return self._read_code()
        if type_code == "s":
            return self._file.read(self._read_integer())
        if type_code in "utaAzZ":
            size = self._file.read(1)[0] if type_code in "zZ" else self._read_integer()
            return self._file.read(size).decode("utf-8", "surrogatepass")
        if type_code in "()>:":
            count = self._read_item_count(type_code)
            return tuple(self.read_object() for _ in range(count))
        if type_code == "l":
            self._file.read(2 * abs(self._read_integer()))
        else:
            self._file.read({"i": 4, "g": 8, "y": 16, "N": 0, "T": 0, "F": 0, ".": 0}[type_code])
        return None

    def _read_item_count(self, type_code: str) -> int:
        if type_code == ":":  # This code denotes a slice, which has three items.
            return 3
        return self._file.read(1)[0] if type_code == ")" else self._read_integer()

    def _read_code(self) -> dict[str, Any]:
        *_, flags = (self._read_integer() for _ in range(5))
        self._bytecodes.append(self.read_object())
        names = "constants", "names", "variables", "variable_kinds", "filename", "name", "qualified_name"
        fields = {name: self.read_object() for name in names}
        fields |= {"flags": flags, "first_line": self._read_integer(), "lines": self.read_object()}
        self.read_object()  # The exception table is skipped.
        return fields

    def _read_integer(self) -> int:
        return int(struct.unpack("<i", self._file.read(4))[0])


def _is_valid_bytecode(bytecode: bytes) -> bool:
    """Return whether `bytecode` is well formed under this interpreter's opcode numbers.

    Each opcode must be known and be followed by its number of zeroed inline cache entries. The first
    instruction after the `prologue` opcodes must be `RESUME`, and the last must return, raise or jump back.
    """
    cache_sizes: Mapping[str, int] = vars(opcode)["_inline_cache_entries"]
    names, offset = [], 0
    while offset < len(bytecode):
        names.append(name := opcode.opname[bytecode[offset]])
        end = offset + 2 + 2 * cache_sizes.get(name, 0)
        if name == "CACHE" or name not in opcode.opmap or any(bytecode[offset + 2 : end]):
            return False
        offset = end
    prologue = {"COPY_FREE_VARS", "MAKE_CELL", "EXTENDED_ARG", "RETURN_GENERATOR", "POP_TOP"}
    first_instruction = next((name for name in names if name not in prologue), None)
    return first_instruction == "RESUME" and names[-1].startswith(
        ("RETURN_VALUE", "RERAISE", "RAISE_", "JUMP_BACKWARD")
    )
