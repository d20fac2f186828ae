"""Fingerprints mapped classes by the source that defines them, since the ORM's internals change on use."""

import re
import sys
from collections.abc import Iterable
from typing import Any

from nbdag.core.module_classification import is_library_file
from nbdag.observe.files.signatures import compute_file_digest, get_stat_signature
from nbdag.serialization.connections import CONNECTIONS, ConnectionState
from nbdag.serialization.errors import UnpicklableValueError
from nbdag.serialization.extension_points import REDUCERS

ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-f]+")


def _describe_opaque_object(*identity: object) -> ConnectionState:
    """Return a `ConnectionState` that fingerprints an ORM object by the values in `identity`.

    Two different objects may have the same `identity`. `has_opaque_state` therefore makes the engine add the
    code of the cells that may have defined the object to the cache key of each task that reads the object.
    """
    return ConnectionState("SQLAlchemy", identity, has_opaque_state=True)


def _describe_tables(tables: Iterable[Any]) -> ConnectionState:
    return _describe_opaque_object(*sorted(ADDRESS_PATTERN.sub("", repr(table)) for table in tables))


def _describe_registry(registry: Any) -> ConnectionState:
    """Describe `registry` by the digests of the user modules that define its classes and their bases."""
    classes = {base for mapper in registry.mappers for base in mapper.class_.__mro__}
    paths = {getattr(sys.modules.get(cls.__module__), "__file__", None) or "" for cls in classes} - {""}
    digests = (
        compute_file_digest(path, get_stat_signature(path)) for path in paths if not is_library_file(path)
    )
    return _describe_opaque_object(*sorted(filter(None, digests)))


def _reject_attached_instance(state: Any) -> None:
    # A copy would be detached from the session, and could not load its relationships.
    if state.session_id is not None:
        raise UnpicklableValueError("an object that belongs to an open SQLAlchemy session")


CONNECTIONS.register("sqlalchemy.registry", _describe_registry)
CONNECTIONS.register("sqlalchemy.Mapper", lambda mapper: _describe_opaque_object(mapper.class_))
CONNECTIONS.register("sqlalchemy.ClassManager", lambda manager: _describe_opaque_object(manager.class_))
CONNECTIONS.register(
    "sqlalchemy.InstrumentedAttribute",
    lambda attribute: _describe_opaque_object(attribute.class_, attribute.key),
)
CONNECTIONS.register("sqlalchemy.Table", lambda table: _describe_tables([table]))
CONNECTIONS.register("sqlalchemy.MetaData", lambda metadata: _describe_tables(metadata.tables.values()))
REDUCERS.register("sqlalchemy.InstanceState", _reject_attached_instance)
