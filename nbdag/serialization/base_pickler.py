"""The pickler that fingerprints and storage share, so that most values are pickled only once.

Equal values give equal bytes in every process, large buffers are referenced instead of copied, and the
identity of mutable objects is preserved.
"""

import io
import pickle
import sys
from collections.abc import Set
from enum import IntEnum
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from nbdag.core.garbage_collection import disable_garbage_collection
from nbdag.core.module_classification import find_singleton_name, is_library_module_name
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.serialization import UnreproducibleSetOrder
from nbdag.core.registry import load_integrations
from nbdag.serialization import reconstructor_tags, reconstructors  # noqa: F401  (the import registers the tags)
from nbdag.serialization.builtin_containers import (
    MIN_TREE_LENGTH,
    has_duplicate_objects,
    pickle_tree,
)
from nbdag.serialization.canonical_nan import find_nan_module
from nbdag.serialization.class_aliases import find_class_alias
from nbdag.serialization.column_decoder import fill_container
from nbdag.serialization.digest_cache import MIN_BLOB_BYTES
from nbdag.serialization.errors import SharedObjectError, UnpicklableValueError
from nbdag.serialization.extension_points import (
    ARRAY_REDUCERS,
    INTERNING_PREDICATES,
    LIST_REDUCERS,
    REDUCERS,
    ArrayReducers,
    apply_reducers,
)
from nbdag.serialization.lru_caches import LRU_CACHE_WRAPPER_TYPE
from nbdag.serialization.memory_regions import FrameArray
from nbdag.serialization.object_graph import get_instance_dict
from nbdag.serialization.plain_types import is_plain_user_type, starts_with_plain_instance
from nbdag.serialization.reduction import ReductionProxy
from nbdag.serialization.set_order import reduce_set
from nbdag.serialization.snapshot import SCALAR_TYPES, PickledTree
from nbdag.serialization.stdlib_reducers import register_stdlib_reducers
from nbdag.serialization.string_sets import decode_string_set, encode_string_set

CONTAINER_TYPES = frozenset({dict, list, tuple, set, frozenset, bytearray})
DEFINITION_TYPES = (type, FunctionType, ModuleType, LRU_CACHE_WRAPPER_TYPE)
MAX_SHARED_FRACTION = 0.25

register_stdlib_reducers()


class BulkMode(IntEnum):
    NONE = 0
    BUILTIN_DATA = 1
    COLUMNS = 2  # This mode also covers the instances of plain user types.


class BasePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value.

    `bulk_mode` selects the large containers that are pickled whole, as a `PickledTree`. `serialize_value`
    raises `SharedObjectError` if a mutable object inside such a container is also referenced from another
    part of the value. The caller then tries again with `fallback_mode`.
    """

    def __init__(self, bulk_mode: BulkMode) -> None:
        # The integrations of newly imported libraries must register their reducers now, because tables such
        # as `REDUCERS` cache the result of the first lookup for each type.
        load_integrations()
        self.file = io.BytesIO()
        # cloudpickle's table is a `ChainMap`, whose lookup runs Python code for each pickled instance.
        own_reducers, global_reducers = cloudpickle.Pickler.dispatch_table.maps
        self.dispatch_table = global_reducers | own_reducers
        super().__init__(self.file, 5)
        self.bulk_mode = bulk_mode
        self.fallback_mode = BulkMode.NONE
        self.buffers: list[memoryview] = []
        # These are the results of `encode_string_set`, which are also in `buffers`. The order of the strings
        # in each blob differs between processes, so the fingerprint must use an order-independent digest for
        # these buffers.
        self.string_set_blobs: list[bytes] = []
        self.interned_strings: dict[str, str] = {}
        self._interned_constants: dict[tuple[type, Any], Any] = {}
        # The id of each visited container maps to the container and the proxy that is pickled in its place,
        # which is None if the container is pickled normally.
        self._container_proxies: dict[int, tuple[Any, ReductionProxy | None]] = {}
        self._tree_objects: list[Any] = []
        self._plain_instances: list[Any] = []  # These were pickled one by one.
        self._nan_proxy: ReductionProxy | None = None
        # After the first instance of one of these classes, the others skip the search for a reducer.
        self._plain_types: set[type] = set()

    def serialize_value(self, value: object) -> bytes:
        with disable_garbage_collection():
            pickle.Pickler.dump(self, value)
        if self._tree_objects and has_duplicate_objects(self.list_visited_objects()):
            raise SharedObjectError
        return self.file.getvalue()

    def list_visited_objects(self) -> list[Any]:
        """Return the containers and the instances of plain user types that have been pickled."""
        containers = [container for container, _ in self._container_proxies.values()]
        return [*self._tree_objects, *self._plain_instances, *containers]

    def visit_mutable_object(self, value: Any) -> None:
        """Handle a list, dict, set or bytearray, or an instance that is not passed to `reduce_instance`.

        This hook is called once for each object, and not for the objects inside a `PickledTree`.
        """

    def visit_tree(self, tree: PickledTree) -> None:
        """Handle a container that is pickled in bulk."""

    def visit_column_tree(self, container: Any, tree: PickledTree) -> None:
        """Handle `container`, which is pickled by column. `visit_tree` is called for `tree` afterwards."""

    def find_shared_ids(self, tree: PickledTree) -> Set[int]:
        """Return the ids of the objects in `tree` that are known to be referenced from outside the tree."""
        return frozenset()

    def get_column_tree(self, container: Any) -> PickledTree | None:
        return _pickle_columns(container, frozenset())

    def handle_unreproducible_set_order(self) -> None:
        """Handle a set whose iteration order would differ after loading."""
        raise UnpicklableValueError(UnreproducibleSetOrder())

    def persistent_id(self, value: Any) -> Any:
        """Return what `pickle` writes in place of `value`, or None to pickle `value` normally.

        The result is either a reference such as `("buffer", 0)`, or an object that loads as `value`.
        """
        value_type: Any = type(value)
        if value_type is str:
            return self.interned_strings.setdefault(value, value)
        if value_type in SCALAR_TYPES:
            return None if value == value else self._get_nan_proxy(value)
        if value_type is tuple and len(value) < MIN_TREE_LENGTH:
            return None
        if value_type in CONTAINER_TYPES:
            container_id = get_object_id(value)
            if container_id in self._container_proxies:
                _, proxy = self._container_proxies[container_id]
            else:
                proxy = self._create_container_proxy(value)
                self._container_proxies[container_id] = value, proxy
                if value_type is not tuple and value_type is not frozenset:
                    self.visit_mutable_object(value)
            return ("tuple", proxy) if proxy and value_type is tuple else proxy
        if value_type is pickle.PickleBuffer:
            if (buffer := value.raw()).nbytes < MIN_BLOB_BYTES:
                return ReductionProxy(bytearray, (buffer.tobytes(),))
            self.buffers.append(buffer)
            return "buffer", len(self.buffers) - 1
        if value_type is bytes and len(value) >= MIN_BLOB_BYTES:
            return ReductionProxy(bytes, (pickle.PickleBuffer(value),))
        if value_type is bytes or (
            (can_intern := INTERNING_PREDICATES.find(value_type)) and can_intern(value)
        ):
            return self._interned_constants.setdefault((value_type, value), value)
        return None

    def reducer_override(self, value: Any) -> Any:
        value_type: Any = type(value)
        if value_type in self._plain_types:
            self._plain_instances.append(value)
            self.visit_mutable_object(value)
            return NotImplemented
        if value_type is ReductionProxy:
            return value.reduction
        if value_type is FrameArray:
            return self.reduce_array(value.array, in_frame=True)
        if issubclass(value_type, DEFINITION_TYPES):
            if value_type is type and (alias := find_class_alias(value)):
                return reconstructors.load_module_attribute, alias
            return self.reduce_definition(value)
        if not is_library_module_name(value_type.__module__):
            if is_plain_user_type(value_type):
                self._plain_types.add(value_type)
                self._plain_instances.append(value)
        elif name := find_singleton_name(value):
            return reconstructors.load_module_attribute, (value_type.__module__, name)
        if value is sys.stdout:
            return reconstructors.load_module_attribute, ("sys", "stdout")
        if value is sys.stderr:
            return reconstructors.load_module_attribute, ("sys", "stderr")
        return self.reduce_instance(value)

    def reduce_definition(self, definition: Any) -> Any:
        """Reduce `definition`, an instance of `DEFINITION_TYPES`."""
        raise NotImplementedError

    def reduce_instance(self, value: Any) -> Any:
        """Reduce `value` through `REDUCERS`, or return `NotImplemented` to use its own `__reduce_ex__`."""
        if reduction := apply_reducers(REDUCERS, value):
            return reduction
        value_type: Any = type(value)
        if ARRAY_REDUCERS.find(value_type):
            return self.reduce_array(value, in_frame=False)
        if issubclass(value_type, dict) and _is_attribute_dict(value):
            items, set_items = dict(dict.items(value)), reconstructors.update_instance_dict
            return reconstructors.create_attribute_dict, (value_type,), items, None, None, set_items
        return NotImplemented

    def reduce_array(self, array: Any, in_frame: bool) -> Any:
        return get_array_reducers(array).reduce_array(array, in_frame)

    def _get_nan_proxy(self, value: object) -> ReductionProxy | None:
        if not (module_name := find_nan_module(value)):
            return None
        if not self._nan_proxy:
            self._nan_proxy = ReductionProxy(reconstructors.load_module_attribute, (module_name, "nan"))
        return self._nan_proxy

    def _create_set_proxy(self, members: set[Any] | frozenset[Any]) -> ReductionProxy:
        if blob := encode_string_set(members):
            self.string_set_blobs.append(blob)
            return ReductionProxy(decode_string_set, (type(members), pickle.PickleBuffer(blob)))
        if proxy := reduce_set(members):
            return proxy
        self.handle_unreproducible_set_order()
        return ReductionProxy(reconstructors.rebuild_set, (type(members), tuple(members), False))

    def _create_container_proxy(self, container: Any) -> ReductionProxy | None:
        container_type = type(container)
        if container_type is set or container_type is frozenset:
            return self._create_set_proxy(container)
        if container_type is bytearray or len(container) < MIN_TREE_LENGTH:
            return None
        if container_type is list:
            item_type: Any = type(container[0])
            if (reduce_list := LIST_REDUCERS.find(item_type)) and (reduction := reduce_list(container)):
                return ReductionProxy(*reduction)
        return self._create_tree_proxy(container) if self.bulk_mode else None

    def _create_tree_proxy(self, container: Any) -> ReductionProxy | None:
        allows_columns = self.bulk_mode is BulkMode.COLUMNS and type(container) is not tuple
        if allows_columns and starts_with_plain_instance(container):
            tree = self.get_column_tree(container)
            if proxy := tree and self._create_column_proxy(container, tree, self.find_shared_ids(tree)):
                return proxy
            # In a graph, trying again for each node's container would take quadratic time.
            self.bulk_mode = BulkMode.BUILTIN_DATA
            return None
        if not (tree := pickle_tree(container)):
            return None
        if shared_ids := self.find_shared_ids(tree):
            return self._create_column_proxy(container, tree, shared_ids) if allows_columns else None
        return ReductionProxy(reconstructors.rebuild_tree, (self._add_tree(tree),))

    def _create_column_proxy(
        self, container: Any, tree: PickledTree, shared_ids: Set[int]
    ) -> ReductionProxy | None:
        """A few `shared_ids`, such as that of the last value of a loop variable, are pickled one by one."""
        if shared_ids:
            has_few = len(shared_ids) <= MAX_SHARED_FRACTION * len(tree.mutable_objects)
            unshared_tree = _pickle_columns(container, shared_ids) if has_few else None
            if not unshared_tree or self.find_shared_ids(unshared_tree):
                return None
            tree = unshared_tree
        self.visit_column_tree(container, tree)
        self.fallback_mode = BulkMode.BUILTIN_DATA
        # The references are part of the state, not of the arguments, because they may refer to `container`.
        state = self._add_tree(tree), tuple(tree.references)
        return ReductionProxy(type(container), (), state, None, None, fill_container)

    def _add_tree(self, tree: PickledTree) -> pickle.PickleBuffer:
        self.visit_tree(tree)
        self._tree_objects += tree.mutable_objects
        return pickle.PickleBuffer(tree.pickle_bytes)


def _pickle_columns(container: Any, excluded_ids: Set[int]) -> PickledTree | None:
    from nbdag.serialization.column_encoder import pickle_columns  # deferred for start-up time

    return pickle_columns(container, excluded_ids)


def _is_attribute_dict(value: Any) -> bool:
    """Return whether `value` has run `self.__dict__ = self`, a link that its default pickle would lose."""
    value_type: Any = type(value)
    return value_type.__reduce__ is object.__reduce__ and get_instance_dict(value) is value


def get_array_reducers(array: object) -> ArrayReducers:
    array_type: Any = type(array)
    return ARRAY_REDUCERS.find_all(array_type)[0]
