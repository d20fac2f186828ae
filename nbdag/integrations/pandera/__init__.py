"""The integration for pandera, which keeps the schema of a validated frame in a table outside the frame."""

from importlib import import_module
from typing import Any

from nbdag.integrations import REDUCERS
from nbdag.integrations.pandas.frames import reduce_frame
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.tags import register_tags


def attach_schema(frame: Any, schema: Any) -> None:
    import_module("pandera.accessors.pandas_accessor")  # The import registers the accessor `pandera`.
    frame.pandera.add_schema(schema)


def _reduce_validated_frame(frame: Any) -> Reduction | None:
    # pandera registers its accessor only when it first validates a frame.
    schema = frame.pandera.schema if hasattr(type(frame), "pandera") else None
    return None if schema is None else (*reduce_frame(frame), schema, None, None, attach_schema)


REDUCERS.register("pandas.DataFrame", _reduce_validated_frame)
REDUCERS.register("pandas.Series", _reduce_validated_frame)
register_tags({"pandera_schema": attach_schema})
