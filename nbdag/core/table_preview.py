"""The extension point through which integrations supply the first rows of their table types.

The consumer is `render/preview.py`. The declaration is here because integrations cannot import `render`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from nbdag.core.registry import ExtensionPoint


class TableColumn(Struct, frozen=True):
    name: object
    dtype: object
    values: Sequence[object]


class TableHead(Struct, frozen=True):
    """The first rows and columns of a table, independent of the library that defines its type."""

    index_name: str
    row_labels: Sequence[object]
    columns: Sequence[TableColumn]


# The arguments are a table, `max_rows` and `max_columns`.
type TableHeadReader = Callable[[Any, int, int], TableHead]

# The keys are table types. An entry also applies to subclasses.
TABLE_HEAD_READERS = ExtensionPoint[type, TableHeadReader]()
