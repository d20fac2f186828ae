"""The pickler for values that hold user code, or that share objects with each other or with inputs."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from copy import replace
from enum import EnumType
from itertools import chain, compress, repeat
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import cloudpickle

from nbdag.core.module_classification import is_importable, is_library_namespace
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.serialization import FigureSharesMemory
from nbdag.serialization import reconstructors
from nbdag.serialization.aliasing import find_view_owners, list_memory_regions
from nbdag.serialization.annotations import (
    CLASS_ANNOTATE,
    FUNCTION_ATTRIBUTES,
    Closure,
    add_annotation_state,
    copy_without_annotations,
    narrow_closure,
)
from nbdag.serialization.base_pickler import MAX_SHARED_FRACTION, BasePickler, BulkMode, get_array_reducers
from nbdag.serialization.builtin_containers import MIN_TREE_LENGTH, MUTABLE_CONTAINER_TYPES
from nbdag.serialization.bytecode import reduce_code
from nbdag.serialization.digest_cache import compute_buffer_digests
from nbdag.serialization.errors import (
    SerializationError,
    SharedObjectError,
    UnpicklableValueError,
    classify_pickling_error,
)
from nbdag.serialization.extension_points import BULK_PICKLERS, STORAGE_REDUCERS, BulkPickler, apply_reducers
from nbdag.serialization.instance_dicts import find_instance_dict_owners, replace_by_copy
from nbdag.serialization.lru_caches import (
    LRU_CACHE_WRAPPER_TYPE,
    get_lru_cache_entries,
    set_lru_cache_entries,
)
from nbdag.serialization.memory_regions import MemoryRegion, RegionKey, get_memory_region, regions_overlap
from nbdag.serialization.mutation_deltas import PickledByValue
from nbdag.serialization.object_graph import get_instance_dict
from nbdag.serialization.reduction import NEW_OBJECT, NO_LIBRARY_REFERENCES, LibraryReferences, ReductionProxy
from nbdag.serialization.round_trip_trust import may_lose_state
from nbdag.serialization.serialized_value import SerializedValue
from nbdag.serialization.snapshot import SCALAR_TYPES, Namespace, PickledTree, Snapshot
from nbdag.serialization.stdlib_reducers import SINGLEDISPATCH_WRAPPER_CODE, reduce_single_dispatcher
from nbdag.serialization.typing_objects import (
    NAMED_TYPES,
    TYPED_DICT_BASE,
    TYPING_TYPES,
    is_module_attribute,
    reduce_typing_object,
)

# `persistent_id` leaves values of these types to `pickle`. Unlike `BasePickler`, it does not intern equal
# strings, because this module's pickles are not hashed into fingerprints.
UNREFERENCED_TYPES = SCALAR_TYPES | {str}
NAMED_DEFINITION_TYPES = type, FunctionType, LRU_CACHE_WRAPPER_TYPE
POSSIBLY_NAMED_TYPES: tuple[Any, ...] = ModuleType, *NAMED_DEFINITION_TYPES, *NAMED_TYPES

logger = logging.getLogger(__name__)


def serialize_with_references(
    values: Mapping[str, Snapshot],
    inputs: Mapping[str, Snapshot],
    user_namespace: Namespace | None,
    library_references: LibraryReferences = NO_LIBRARY_REFERENCES,
    *,
    bulk_mode: BulkMode = BulkMode.COLUMNS,
) -> tuple[SerializedValue, list[memoryview]]:
    """Return one pickle of all `values`, and its buffers. Objects of `inputs` are pickled as references."""
    pickler = ReferencePickler(list(values.values()), inputs, user_namespace, library_references, bulk_mode)
    objects = tuple(snapshot.value for snapshot in values.values())
    try:
        pickle_bytes = pickler.serialize_value(objects if len(objects) > 1 else objects[0])
    except SharedObjectError:
        return serialize_with_references(
            values, inputs, user_namespace, library_references, bulk_mode=pickler.fallback_mode
        )
    except Exception as error:  # pickling runs the values' own code, which may raise anything
        name = next((name for name, snapshot in values.items() if not snapshot.digest), next(iter(values)))
        if len(values) > 1 and not isinstance(error, _FigureMemoryError):
            # Each value is serialized alone to find the one that failed. The call for that value raises a
            # `SerializationError` with its name.
            for other_name, snapshot in values.items():
                serialize_with_references({other_name: snapshot}, inputs, user_namespace, library_references)
        logger.debug("cannot serialize %s: %s", name, repr(error))
        raise SerializationError(name, classify_pickling_error(error, values[name].value)) from None
    serialized_value = SerializedValue(
        names=tuple(values),
        pickle_bytes=pickle_bytes,
        blob_digests=compute_buffer_digests(pickler.buffers),
        referenced_inputs=sorted(pickler.referenced_inputs),
    )
    return serialized_value, pickler.buffers


class _FigureMemoryError(UnpicklableValueError):
    """An array in a value that has no fingerprint overlaps the array of another value."""


class ReferencePickler(BasePickler):
    def __init__(
        self,
        values: Sequence[Snapshot],
        inputs: Mapping[str, Snapshot],
        user_namespace: Namespace | None,
        library_references: LibraryReferences,
        bulk_mode: BulkMode,
    ) -> None:
        super().__init__(bulk_mode)
        self.user_namespace = user_namespace
        self.library_references = library_references
        # A value without a fingerprint, such as a figure, has arrays that no snapshot lists. Pickling fails
        # if such an array overlaps one of `fingerprinted_regions`, the arrays that the snapshots do list,
        # because the two arrays would not share memory after loading.
        self.fingerprinted_regions: dict[RegionKey, MemoryRegion] = {}
        if any(snapshot.unpicklable_reason for snapshot in values):
            regions = list_memory_regions([*inputs.values(), *values])
            self.fingerprinted_regions = {region.key: region for region in regions if not region.in_frame}
        self.referenced_inputs: set[str] = set()
        # `narrow_closure` may create new cells on each call, which `pickle` would not recognize as already
        # written. Each function's first result is therefore reused, so that pickling a function that refers
        # to itself terminates.
        self.closures: dict[FunctionType, Closure] = {}
        self.values = values
        self.inputs = inputs
        self.input_references = self._index_input_objects(inputs)
        # A value that is the `__dict__` of an instance is pickled as a call of `vars` on that instance.
        dict_owners = find_instance_dict_owners(values, inputs.values())
        self.dict_owner_ids = set(map(get_object_id, dict_owners.values()))
        self.dict_proxies = {
            dict_id: ReductionProxy(vars, (owner,)) for dict_id, owner in dict_owners.items()
        }
        self.array_views = find_view_owners(list_memory_regions(inputs.values()), list_memory_regions(values))
        self.view_owners = {
            owner.key: owner
            for _, owner in self.array_views.values()
            if get_object_id(owner) not in self.input_references
        }
        self.bulk_pickler = self._create_bulk_pickler(values) if bulk_mode else None
        self.bulk_buffer_index: int | None = None

    def _index_input_objects(self, inputs: Mapping[str, Snapshot]) -> dict[int, tuple[Any, ...]]:
        """Return the persistent ids of the mutable objects and memory regions of `inputs`, by object id."""
        references: dict[int, tuple[Any, ...]] = {}
        possibly_named: dict[int, Any] = {}
        # The first reference to an object is kept, so inputs and objects are added from last to first.
        for name, snapshot in reversed(list(inputs.items())):
            for index, region in reversed(list(enumerate(snapshot.memory_regions))):
                references[get_object_id(region)] = "input", name, "memory", index
            objects = snapshot.mutable_objects
            ids = zip(repeat("input"), repeat(name), repeat("part"), range(len(objects) - 1, -1, -1))
            references.update(zip(map(get_object_id, reversed(objects)), ids, strict=True))
            if named_types := {
                cls for cls in set(map(type, objects)) if issubclass(cls, POSSIBLY_NAMED_TYPES)
            }:
                members = list(compress(objects, map(named_types.__contains__, map(type, objects))))
                possibly_named.update(zip(map(get_object_id, members), members, strict=True))
        for object_id, member in possibly_named.items():
            if self.is_pickled_by_name(member):
                del references[object_id]
        return references

    def _iter_input_objects(self) -> Iterator[Any]:
        for snapshot in self.inputs.values():
            yield from (
                value for value in snapshot.mutable_objects if get_object_id(value) in self.input_references
            )

    def _create_bulk_pickler(self, values: Sequence[Snapshot]) -> BulkPickler | None:
        for snapshot in values:
            reason = snapshot.unpicklable_reason
            if reason and (create_pickler := BULK_PICKLERS.get_entries().get(reason)):
                return create_pickler(self.is_pickled_by_name)
        return None

    def serialize_value(self, value: object) -> bytes:
        pickle_bytes = super().serialize_value(value)
        if self.bulk_pickler and self.bulk_buffer_index is not None:
            memoized_objects = [memoized for _, memoized in self.memo.copy().values()]
            visited_objects = memoized_objects + self.list_visited_objects()
            self.bulk_pickler.check_no_shared_objects(visited_objects, self._iter_input_objects())
            if self.fingerprinted_regions:
                self._check_no_shared_memory(self.bulk_pickler.list_arrays())
            self.buffers[self.bulk_buffer_index] = memoryview(self.bulk_pickler.file.getvalue())
        return pickle_bytes

    def _check_no_shared_memory(self, arrays: Sequence[Any]) -> None:
        if regions_overlap(list(map(get_memory_region, arrays)), self.fingerprinted_regions.values()):
            raise _FigureMemoryError(FigureSharesMemory())

    def is_pickled_by_name(self, value: Any) -> bool:
        """Return whether `value` is a module or is importable from a module other than the user namespace."""
        if type(value) in MUTABLE_CONTAINER_TYPES:
            return False
        if isinstance(value, ModuleType):
            return True
        is_definition = isinstance(value, NAMED_DEFINITION_TYPES)
        if not (is_importable(value) if is_definition else is_module_attribute(value)):
            return False
        # `runners/job_serialization` registers a module for pickling by value when a worker cannot import it.
        if value.__module__ in cloudpickle.list_registry_pickle_by_value():
            return False
        return vars(sys.modules[value.__module__]) is not self.user_namespace

    def get_column_tree(self, container: Any) -> PickledTree | None:
        container_id = get_object_id(container)
        for snapshot in self.values:
            if snapshot.digest and snapshot.column_trees and container_id in snapshot.column_trees:
                tree, indices = snapshot.column_trees[container_id]
                return replace(tree, mutable_objects=list(snapshot.mutable_objects[indices]))
        return super().get_column_tree(container)

    def find_shared_ids(self, tree: PickledTree) -> Set[int]:
        # A larger value may hold the tree's container, through which it shares the objects harmlessly.
        max_count = MAX_SHARED_FRACTION * len(tree.mutable_objects)
        small_values = (
            other.mutable_objects for other in self.values if len(other.mutable_objects) <= max_count
        )
        value_ids = set(map(get_object_id, chain.from_iterable(small_values)))
        shared_ids: set[int] = set()
        for ids in filter(
            None, (value_ids, self.input_references, self.dict_proxies, self.library_references)
        ):
            shared_ids.update(filter(ids.__contains__, map(get_object_id, tree.mutable_objects)))
        return shared_ids

    def persistent_id(self, value: Any) -> Any:
        value_type = type(value)
        if value_type in UNREFERENCED_TYPES and value == value:
            return self.library_references.get(get_object_id(value)) if self.library_references else None
        if value_type is tuple and len(value) < MIN_TREE_LENGTH:
            return None
        if reference := self.input_references.get(get_object_id(value)):
            self.referenced_inputs.add(reference[1])
            return reference
        if proxy := self.library_references.get(get_object_id(value)):
            return proxy
        if self.dict_proxies and (proxy := self.dict_proxies.get(get_object_id(value))):
            return proxy
        if value is self.user_namespace:
            return "home", 0
        if self.bulk_pickler:
            # `serialize_value` replaces this empty buffer by the final content of `bulk_pickler.file`.
            if value is self.bulk_pickler:
                self.bulk_buffer_index = len(self.buffers)
                self.buffers.append(memoryview(b""))
                return "buffer", self.bulk_buffer_index
            if proxy := self.bulk_pickler.create_proxy(value):
                return proxy
        return BasePickler.persistent_id(self, value)

    def reducer_override(self, value: Any) -> Any:
        value_type = type(value)
        if value_type is CodeType:
            return reduce_code(value)
        if value_type is PickledByValue:
            return self.reduce_by_value(value.opaque_object)
        # A `MemoryRegion` is reached only as the owner argument in the reduction of an array view. The region
        # is pickled as its array, so that all views of that array share its memory after loading.
        if value_type is MemoryRegion:
            if not value.in_frame:
                return reconstructors.return_unchanged, (value.array,)
            return super().reduce_array(value.array, in_frame=True)
        if value_type in TYPING_TYPES and not self.is_pickled_by_name(value):
            return reduce_typing_object(value, self.user_namespace)
        reduction = apply_reducers(STORAGE_REDUCERS, value) or super().reducer_override(value)
        if self.dict_owner_ids and get_object_id(value) in self.dict_owner_ids:
            reduction = value.__reduce_ex__(5) if reduction is NotImplemented else reduction
            return replace_by_copy(reduction, get_instance_dict(value))
        return reduction

    def reduce_instance(self, value: Any) -> Any:
        value_type: Any = type(value)
        reduction = super().reduce_instance(value)
        if reduction is NotImplemented and may_lose_state(value_type):
            # The import is deferred to reduce start-up time.
            from nbdag.serialization.native_state import reduce_with_native_fields

            return reduce_with_native_fields(value)[0] or reduction
        return reduction

    def reduce_by_value(self, value: Any) -> Any:
        reduction = self.reduce_instance(value)
        constructor, *rest = value.__reduce_ex__(5) if reduction is NotImplemented else reduction
        # `pickle` accepts `NEW_OBJECT` only with the class of the object that it is writing. That object is
        # the `PickledByValue` wrapper and not `value`, so the equivalent `call_new_method` is used.
        return reconstructors.call_new_method if constructor is NEW_OBJECT else constructor, *rest

    def reduce_array(self, array: Any, in_frame: bool) -> Any:
        key = get_object_id(array), in_frame
        if self.fingerprinted_regions and not (
            in_frame or key in self.fingerprinted_regions or key in self.view_owners
        ):
            self._check_no_shared_memory([array])
        if key in self.array_views:
            return get_array_reducers(array).reduce_view(*self.array_views[key])
        if in_frame and key in self.view_owners:
            return reconstructors.return_unchanged, (self.view_owners.pop(key),)
        return super().reduce_array(array, in_frame)

    def reduce_definition(self, definition: Any) -> Any:
        if isinstance(definition, ModuleType):
            return reconstructors.load_module, (definition.__name__, "")
        if self.is_pickled_by_name(definition):
            return NotImplemented
        if isinstance(definition, LRU_CACHE_WRAPPER_TYPE):
            arguments = definition.__wrapped__, definition.cache_parameters()
            entries = tuple(get_lru_cache_entries(definition))
            return (
                reconstructors.rebuild_lru_cache_wrapper,
                arguments,
                entries,
                None,
                None,
                set_lru_cache_entries,
            )
        if isinstance(definition, FunctionType):
            if definition.__code__ is SINGLEDISPATCH_WRAPPER_CODE:
                return reduce_single_dispatcher(definition)
            closure = self.closures.setdefault(definition, narrow_closure(definition))
            reduction = self.reduce_function(copy_without_annotations(definition, closure))
            return add_annotation_state(reduction, definition)
        return self.reduce_class(definition)

    def reduce_class(self, cls: type) -> Any:
        """Return cloudpickle's reduction of `cls`, with the attributes that cloudpickle drops."""
        if cls is TYPED_DICT_BASE:
            return reconstructors.load_module_attribute, ("typing", "_TypedDict")
        reduction = cloudpickle.Pickler.reducer_override(self, cls)
        if reduction is NotImplemented or len(reduction) == 2:  # These reductions pickle the class by name.
            return reduction
        attributes = vars(cls)
        stored_attributes, _ = reduction[2]
        _, _, _, class_body, *_ = reduction[1]
        # cloudpickle omits an enum's aliases, and its flags that combine several bits.
        if isinstance(cls, EnumType):
            members: Mapping[str, Any] = cls.__members__
            class_body.clear()
            # private API: enum:Enum()._value_
            class_body.update((name, member._value_) for name, member in members.items())
            for name in members:
                stored_attributes.pop(name, None)
        else:
            # `__slots__` creates slots only if it is in `class_body`, the namespace from which the class is
            # created on loading. Tuple subclasses, such as named tuples, are skipped, because they cannot
            # have slots.
            if "__slots__" in attributes and not issubclass(cls, tuple):
                class_body["__slots__"] = attributes["__slots__"]
                for name, member in attributes.items():
                    # Slots are found by type, because the name of a private slot is mangled.
                    if type(member) is MemberDescriptorType:
                        stored_attributes.pop(name, None)
            # cloudpickle drops an attribute that is identical to that of a base class, such as
            # `__hash__ = None` in both a dataclass and its base.
            for base in cls.__bases__:
                for name in sorted(attributes.keys() & vars(base).keys()):
                    if attributes[name] is vars(base)[name]:
                        stored_attributes[name] = attributes[name]
            if "__annotations__" in attributes:
                # Unless the class body has the key `__annotations__`, `setattr` stores the annotations under
                # `__annotations_cache__`.
                class_body["__annotations__"] = {}
        if annotate := attributes.get(CLASS_ANNOTATE):
            stored_attributes[CLASS_ANNOTATE] = annotate
        return reduction

    def reduce_function(self, function: FunctionType) -> Any:
        """Reduce `function` with its closure cells, so that functions that share a cell still do."""
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        namespace: object = function.__globals__
        code = function.__code__
        if module and vars(module) is namespace and is_library_namespace(vars(module)):
            namespace = ReductionProxy(vars, (module,))
        elif namespace is not self.user_namespace:  # cloudpickle includes the globals that `function` uses
            constructor, (_, *base_arguments, _), *state = cloudpickle.Pickler.reducer_override(
                self, function
            )
            return constructor, (code, *base_arguments, function.__closure__), *state
        attributes = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES}
        arguments = code, namespace, function.__closure__
        return (
            reconstructors.rebuild_function,
            arguments,
            attributes,
            None,
            None,
            reconstructors.set_attributes,
        )
