"""Finds the files that a polars `LazyFrame` reads when it is collected, and the queries of `polars.sql`."""

import re
from typing import Any

from nbdag.observe.extension_points import EVENT_TARGETS, EventTarget
from nbdag.observe.instrumentation import NATIVE_CALL_EVENT
from nbdag.serialization.connections import DATA_SOURCES
from nbdag.serialization.errors import UnpicklableValueError

# A `LazyFrame`'s query plan is serialized as MessagePack. Each path is the string under the key "inner".
SCAN_KEY = b"\xa4Scan"
PATH_HEADER_PATTERN = re.compile(rb"\xa5inner(?:([\xa0-\xbf])|\xd9(.)|\xda(..))", re.DOTALL)
FIXED_STRING_LENGTH_MASK = 0x1F


def _list_scanned_paths(lazy_frame: Any) -> list[str]:
    plan = lazy_frame.__getstate__()
    paths = []
    for header in PATH_HEADER_PATTERN.finditer(plan) if SCAN_KEY in plan else ():
        length = (
            header[1][0] & FIXED_STRING_LENGTH_MASK if header[1] else int.from_bytes(header[2] or header[3])
        )
        paths.append(plan[header.end() : header.end() + length].decode(errors="surrogateescape"))
    if not paths and "SCAN" in lazy_frame.explain(optimized=False):
        raise UnpicklableValueError("a lazy scan of something other than named files")
    return paths


DATA_SOURCES.register("polars.LazyFrame", _list_scanned_paths)
# `polars.sql` looks the tables of its query up among the caller's variables.
EVENT_TARGETS.register(EventTarget("polars.sql.functions", "", "sql", ("sql",)), NATIVE_CALL_EVENT)
