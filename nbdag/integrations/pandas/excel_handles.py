"""Reducers for pandas' Excel readers and writers that use openpyxl."""

from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.serialization.closed_handles import reduce_by_reopening
from nbdag.serialization.reconstructors import create_uninitialized_instance
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.round_trip_trust import CLOSED_HANDLE_COUNTERS


def _reduce_excel_writer(writer: Any) -> Reduction:
    return create_uninitialized_instance, (type(writer),), dict(vars(writer))


def _count_written_cells(writer: Any) -> int:
    # private API: pandas:ExcelWriter()._handles, openpyxl.worksheet.worksheet:Worksheet()._cells
    if not getattr(writer._handles.handle, "closed", False):
        return 0
    return sum(len(getattr(sheet, "_cells", ())) for sheet in writer.book.worksheets)


def _reduce_excel_file(file: Any) -> Reduction | None:
    if file.engine != "openpyxl" or not (file.book.read_only and file.book.data_only):
        return None
    # private API: pandas:ExcelFile()._reader
    return reduce_by_reopening(file._reader.handles.handle, "pandas", "ExcelFile", engine="openpyxl")


# private API: pandas.io.excel._openpyxl:OpenpyxlWriter
REDUCERS.register("pandas.OpenpyxlWriter", _reduce_excel_writer, inherited=False)
CLOSED_HANDLE_COUNTERS.register("pandas.OpenpyxlWriter", _count_written_cells, inherited=False)
REDUCERS.register("pandas.ExcelFile", _reduce_excel_file, inherited=False)
