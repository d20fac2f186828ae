"""The pickler that computes snapshots. User functions, classes and modules are fingerprinted by content."""

import sys
import threading
from abc import ABCMeta
from annotationlib import ForwardRef
from collections.abc import Mapping
from copy import replace
from enum import EnumType
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import cloudpickle

from nbdag.core.diagnostics import get_logger
from nbdag.core.module_classification import is_importable, is_library_module_name, is_library_namespace
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.serialization import ExcessiveObjectCount, UserNamespace
from nbdag.serialization import reconstructors
from nbdag.serialization.aliasing import compute_memory_overlap_signature
from nbdag.serialization.annotations import (
    CLASS_ANNOTATE,
    CLASS_CACHE,
    get_cached_annotations,
    is_deferred_evaluator,
    narrow_closure,
)
from nbdag.serialization.array_predicates import is_array_or_frame
from nbdag.serialization.base_pickler import BasePickler, BulkMode
from nbdag.serialization.builtin_containers import MAX_SAMPLED_STRINGS, MIN_TREE_LENGTH
from nbdag.serialization.code_hash import compute_code_fingerprint
from nbdag.serialization.connections import CONNECTIONS, DATA_SOURCES, ConnectionState
from nbdag.serialization.digest_cache import compute_buffer_digests, compute_digest, compute_repr_digest
from nbdag.serialization.errors import SharedObjectError, UnpicklableValueError, classify_pickling_error
from nbdag.serialization.extension_points import CONTENT_FINGERPRINTS, FINGERPRINT_CHECKS, VALUE_KINDS
from nbdag.serialization.lru_caches import LRU_CACHE_WRAPPER_TYPE, get_lru_cache_entries
from nbdag.serialization.memory_regions import MemoryRegion, get_memory_region
from nbdag.serialization.object_graph import get_raw_attributes, is_builtin_data
from nbdag.serialization.reduction import Reduction
from nbdag.serialization.round_trip_trust import is_round_trip_safe_type, may_be_mutated, may_lose_state
from nbdag.serialization.snapshot import ColumnTrees, PickledTree, Snapshot
from nbdag.serialization.stdlib_reducers import SINGLEDISPATCH_WRAPPER_CODE
from nbdag.serialization.string_sets import summarize_string_set
from nbdag.serialization.typing_objects import (
    TYPING_TYPES,
    is_library_attribute,
    reduce_typing_object,
)

LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
# This limit stops the pickling of a value whose reducers create new objects endlessly.
MAX_INSTANCE_COUNT = 2_000_000
# A class attribute whose name starts with one of these prefixes is omitted from the fingerprint, because
# Python or a library generates it or fills it in lazily.
IGNORED_CLASS_ATTRIBUTE_PREFIXES = (
    "__dict__",
    "__weakref__",
    "__module__",
    "__firstlineno__",
    "__static_attributes__",
    "__classdictcell__",
    "__slotnames__",
    "_abc_",
    "__pydantic",
)
MIN_HASH_MAGNITUDE = 1 << 32
FINGERPRINTED_MODULE_DUNDERS = "__version__", "__annotate__"


def compute_snapshot(
    value: object,
    user_namespace: Mapping[str, Any] | None,
    *,
    bulk_mode: BulkMode = BulkMode.COLUMNS,
    include_lru_cache_entries: bool = True,
) -> Snapshot:
    """Return a new snapshot of `value`. `take_snapshot` is the cached equivalent."""
    pickler = _FingerprintPickler(user_namespace, bulk_mode, include_lru_cache_entries)
    try:
        pickle_bytes = pickler.serialize_value(value)
    except SharedObjectError:
        return compute_snapshot(
            value,
            user_namespace,
            bulk_mode=pickler.fallback_mode,
            include_lru_cache_entries=include_lru_cache_entries,
        )
    except Exception as error:  # pickling runs the value's own code, which may raise anything
        if isinstance(error, UnpicklableValueError) and error.owner is not None:
            pickler.mutable_objects.append(error.owner)
        # The traceback is omitted, because a retained log record would keep `value` alive.
        get_logger(__name__).debug("cannot fingerprint a %s: %s", type(value).__name__, repr(error))
        return pickler.build_snapshot(value, None, classify_pickling_error(error, value))
    return pickler.build_snapshot(value, pickle_bytes, None)


def _is_data_string(text: str) -> bool:
    """Return whether the pickled string `text` may be the user's data.

    Pickling a class also writes its module's name, such as `numpy.random`. Such a name is excluded, because
    the observers search `Snapshot.sampled_strings` for paths and would take a dotted name for a file name.
    """
    return "." not in text or text not in sys.modules


def _is_user_function(value: object) -> bool:
    return type(value) is FunctionType and not is_library_namespace(value.__globals__)


def _list_virtual_subclass_names(cls: ABCMeta) -> list[str]:
    """Return the names of the classes that were passed to `cls.register`."""
    references = sys.modules["_abc"]._get_dump(cls)[0]  # private API: _abc:_get_dump
    subclasses = filter(None, (reference() for reference in references))
    return sorted({f"{subclass.__module__}.{subclass.__qualname__}" for subclass in subclasses})


def _list_member_attributes(enumeration: Any) -> tuple[tuple[str, str, object], ...]:
    """Return the attributes that user code gave the members of `enumeration`, which their pickles omit."""
    return tuple(
        (member_name, name, value)
        for member_name, member in enumeration.__members__.items()
        for name, value in vars(member).items()
        if not (name.startswith("_") and name.endswith("_"))
    )


def _is_derived_attribute(cls: Any, name: str, value: object) -> bool:
    """Return whether the attribute `name` of an instance of `cls` holds no data of its own.

    That is assumed if `value` is None, if `name` contains "cache" or is a `cached_property`, or if `value` is
    an int large enough to be a hash or an address. Hashes and addresses differ between processes.
    """
    return (
        value is None
        or "cache" in name
        or (type(value) is int and abs(value) >= MIN_HASH_MAGNITUDE)
        or _is_cached_property(cls, name)
    )


@lru_cache(maxsize=4096)
def _is_cached_property(cls: type, name: str) -> bool:
    return any(isinstance(vars(base).get(name), cached_property) for base in cls.__mro__)


class _FingerprintPickler(BasePickler):
    def __init__(
        self,
        user_namespace: Mapping[str, Any] | None,
        bulk_mode: BulkMode,
        include_lru_cache_entries: bool,
    ) -> None:
        super().__init__(bulk_mode)
        self.user_namespace = user_namespace
        self.include_lru_cache_entries = include_lru_cache_entries
        self.is_loadable = True
        self.object_count = 0
        self.instance_count = 0
        self.column_trees: ColumnTrees = {}
        self.unverified_objects: list[Any] = []
        self.native_fields: list[dict[str, Any]] = []  # Each dict holds the fields of one native object.
        self.instance_modules: set[str] = set()
        self.mutable_objects: list[Any] = []
        self.memory_regions: list[MemoryRegion] = []
        self.user_functions: list[FunctionType] = []
        self.library_functions: list[Any] = []
        self.global_names: dict[str, None] = {}
        self.user_modules: list[ModuleType] = []
        self.connections: list[tuple[Any, ConnectionState]] = []
        self.data_sources: list[str] = []
        self.library_module_names: set[str] = set()
        # These strings come from `PickledTree` objects, path objects, data sources and large sets of strings.
        # `persistent_id` does not add those strings to `interned_strings`.
        self.sampled_strings: list[str] = []

    def build_snapshot(
        self, value: object, pickle_bytes: bytes | None, unpicklable_reason: Reason | None
    ) -> Snapshot:
        digest = None
        buffer_digests = []
        if pickle_bytes is not None:
            buffer_digests = compute_buffer_digests(self.buffers)
            overlap_signature = compute_memory_overlap_signature(self.memory_regions)
            content_digests = self._summarize_string_sets(buffer_digests)
            digest = compute_repr_digest(
                compute_digest(pickle_bytes), content_digests, overlap_signature, *self.native_fields
            )
        packages = {name.partition(".")[0] for name in self.library_module_names if isinstance(name, str)}
        data_strings = filter(_is_data_string, islice(self.interned_strings, MAX_SAMPLED_STRINGS))
        return Snapshot(
            value=value,
            digest=digest,
            unpicklable_reason=unpicklable_reason,
            pickle_bytes=pickle_bytes if self.is_loadable else None,
            buffers=self.buffers if buffer_digests else (),
            buffer_digests=buffer_digests,
            mutable_objects=self.mutable_objects,
            memory_regions=self.memory_regions,
            user_functions=self.user_functions,
            library_functions=self.library_functions,
            global_names=list(self.global_names),
            packages=sorted(packages - {"nbdag"}),
            user_modules=self.user_modules,
            connections=self.connections,
            data_sources=self.data_sources,
            sampled_strings=[*self.sampled_strings[:MAX_SAMPLED_STRINGS], *data_strings],
            object_count=self.object_count + len(self.mutable_objects),
            unverified_objects=self.unverified_objects,
            instance_modules=self.instance_modules,
            column_trees=self.column_trees or None,
        )

    def _summarize_string_sets(self, buffer_digests: list[str]) -> list[str]:
        """Return `buffer_digests` with an order-independent digest for each set of strings.

        A sample of each set is added to `sampled_strings`.
        """
        content_digests = buffer_digests.copy()
        for blob in self.string_set_blobs:
            index = next(index for index, buffer in enumerate(self.buffers) if buffer.obj is blob)
            content_digests[index], sampled_strings = summarize_string_set(blob, buffer_digests[index])
            self.sampled_strings += sampled_strings
        return content_digests

    def visit_mutable_object(self, value: Any) -> None:
        self.mutable_objects.append(value)

    def visit_column_tree(self, container: Any, tree: PickledTree) -> None:
        start = len(self.mutable_objects)
        indices = slice(start, start + len(tree.mutable_objects))
        self.column_trees[get_object_id(container)] = replace(tree, mutable_objects=[]), indices

    def visit_tree(self, tree: PickledTree) -> None:
        self.mutable_objects += tree.mutable_objects
        self.object_count += tree.item_count
        if len(self.sampled_strings) < MAX_SAMPLED_STRINGS:
            self.sampled_strings += tree.sampled_strings

    def handle_unreproducible_set_order(self) -> None:
        self.is_loadable = False

    def reduce_by_content(self, value: Any, label: str, content: object) -> Any:
        """Return a reduction that pickles `label` and `content` in place of `value`, only to be hashed.

        `content` is passed as the state of the reduction, so `content` may refer back to `value`. The pickle
        would not load as `value`, so `is_loadable` is cleared.
        """
        self.is_loadable = False
        self.mutable_objects.append(value)
        return str, (label,), [content]

    def reduce_definition(self, definition: Any) -> Any:
        if isinstance(definition, ModuleType):
            return self.reduce_module(definition)
        if isinstance(definition, FunctionType) and not is_library_namespace(definition.__globals__):
            return self.reduce_function(definition, is_user_code=True)
        if is_library_module_name(definition.__module__):
            self.library_module_names.add(definition.__module__)
            if is_importable(definition):
                if type(definition) is FunctionType:
                    self.library_functions.append(definition)
                return NotImplemented
            if definition.__module__ == "builtins":
                return cloudpickle.Pickler.reducer_override(self, definition)
        if isinstance(definition, FunctionType):
            return self.reduce_function(definition, is_user_code=False)
        if isinstance(definition, LRU_CACHE_WRAPPER_TYPE):
            entries = get_lru_cache_entries(definition) if self.include_lru_cache_entries else ()
            if len(entries) >= MIN_TREE_LENGTH:  # In a tuple of their own, the entries are pickled in bulk.
                entries = [tuple(entries)]
            return self.reduce_by_content(definition, "memoised", (definition.__wrapped__, *entries))
        return self.reduce_class(definition)

    def reduce_class(self, cls: type) -> Any:
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith(IGNORED_CLASS_ATTRIBUTE_PREFIXES)
            and type(member) is not MemberDescriptorType
        }
        # Reading the annotations of a class that has none sets these attributes to empty values.
        for name in (CLASS_ANNOTATE, CLASS_CACHE):
            if not members.get(name):
                members.pop(name, None)
        if isinstance(cls, ABCMeta) and (names := _list_virtual_subclass_names(cls)):
            members["_abc_registry"] = names
        if isinstance(cls, EnumType) and (attributes := _list_member_attributes(cls)):
            members["_member_attributes_"] = attributes
        content = type(cls), cls.__bases__, sorted(members.items())
        if isinstance(cls, EnumType):
            self.unverified_objects.append(cls)
        label = f"superseded {cls.__qualname__}" if self._is_superseded(cls) else cls.__qualname__
        return self.reduce_by_content(cls, label, content)

    def _is_superseded(self, cls: type) -> bool:
        """Return whether reloading the module of `cls` has bound the name of `cls` to a new class."""
        namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        current = namespace.get(cls.__qualname__)
        return namespace is not self.user_namespace and isinstance(current, type) and current is not cls

    def reduce_module(self, module: ModuleType) -> Any:
        members = vars(module)
        if is_library_namespace(members):
            self.library_module_names.add(module.__name__)
            return reconstructors.load_module, (module.__name__, str(members.get("__version__")))
        if members is self.user_namespace:
            raise UnpicklableValueError(UserNamespace())
        self.user_modules.append(module)
        content = sorted(
            (name, member)
            for name, member in members.items()
            if not name.startswith("__") or (name in FINGERPRINTED_MODULE_DUNDERS and member)
        )
        return self.reduce_by_content(module, module.__name__, content)

    def reduce_function(self, function: FunctionType, is_user_code: bool) -> Any:
        if function.__code__ is SINGLEDISPATCH_WRAPPER_CODE:
            # The closure of a `singledispatch` function holds weak references, and only its `registry` of
            # implementations determines the behaviour.
            return self.reduce_by_content(function, "dispatcher", tuple(vars(function)["registry"].items()))
        code_digest, global_names = compute_code_fingerprint(function.__code__)
        used_globals = {}
        if is_user_code:
            # The observers analyze each of `user_functions` as code that the task may call. A
            # compiler-generated function such as `__annotate__` is omitted, so that a class does not count as
            # used merely because an annotation names it.
            if not is_deferred_evaluator(function):
                self.user_functions.append(function)
            namespace = function.__globals__
            if namespace is self.user_namespace:
                self.global_names |= dict.fromkeys(global_names)
            else:
                used_globals = {name: namespace[name] for name in global_names if name in namespace}
        content = (
            code_digest,
            (function.__defaults__, function.__kwdefaults__),
            narrow_closure(function),
            vars(function),
            used_globals,
            function.__doc__,
            function.__annotate__,
            get_cached_annotations(function),
            function.__type_params__,
        )
        return self.reduce_by_content(function, function.__qualname__, content)

    def reduce_instance(self, value: Any) -> Any:
        value_type: Any = type(value)
        self.instance_count += 1
        if self.instance_count > MAX_INSTANCE_COUNT:
            raise UnpicklableValueError(ExcessiveObjectCount(MAX_INSTANCE_COUNT))
        if value_type in LOCK_TYPES:
            return self.reduce_by_content(value, "lock", None)
        if value_type is CodeType:
            return self.reduce_by_content(value, compute_code_fingerprint(value).digest, None)
        # The globals that a `ForwardRef` names are omitted here. They are covered by the fingerprint of the
        # `__annotate__` function of `value.__owner__`, the annotated function or class.
        if value_type is ForwardRef:
            content = value.__forward_module__, value.__extra_names__, value.__owner__
            return self.reduce_by_content(value, value.__forward_arg__, content)
        if value_type in TYPING_TYPES and not is_library_attribute(value):
            arguments_and_state = reduce_typing_object(value, self.user_namespace)[1:3]
            return self.reduce_by_content(value, value_type.__name__, arguments_and_state)
        if value_type in (BuiltinFunctionType, MethodType):
            module_name = value.__module__ if is_library_module_name(value.__module__) else "builtins"
            self.library_module_names.add(module_name)
            self.library_functions.append(value)
            return NotImplemented
        # A `Task` of the decorator API has this method, and is fingerprinted as its function.
        if get_function := getattr(value_type, "__nbdag_function__", None):
            return self.reduce_by_content(value, "task", get_function(value))
        if (get_state := CONNECTIONS.find(value_type)) and (state := get_state(value)):
            return self.reduce_connection(value, state)
        if list_sources := DATA_SOURCES.find(value_type):
            self.data_sources += (sources := list(list_sources(value)))
            self.sampled_strings += sources
        if get_content := CONTENT_FINGERPRINTS.find(value_type):
            return self.reduce_by_content(value, *get_content(value))
        is_library_type = is_library_module_name(value_type.__module__)
        if is_library_type:
            self.library_module_names.add(value_type.__module__)
            for check in FINGERPRINT_CHECKS.find_all(value_type):
                check(value)
        if issubclass(value_type, PurePath):
            self.sampled_strings.append(PurePath.__str__(value))
        if (
            not is_library_type
            or value_type is CellType
            or may_be_mutated(value_type)
            or VALUE_KINDS.find(value_type)
        ):
            self.mutable_objects.append(value)
        if issubclass(value_type, BaseException) and (value.__cause__ or value.__context__):
            # The pickle of an exception omits the exceptions that are chained to it.
            self.unverified_objects.append(value)
            chained_errors = value.__cause__, value.__context__
            return self.reduce_by_content(value, "exception", (value.__reduce__(), chained_errors))
        reduction = super().reduce_instance(value)
        if reduction is NotImplemented and not is_round_trip_safe_type(value_type):
            if is_library_type:
                self.instance_modules.add(value_type.__module__)
            if may_lose_state(value_type):
                self.unverified_objects.append(value)
                native_reduction = self.reduce_native_state(value)
                return self.reduce_with_omitted_attributes(value, native_reduction, is_library_type)
        return reduction

    def reduce_native_state(self, value: Any) -> Reduction | None:
        """Add the native fields of `value` to the fingerprint, and return a reduction that stores them.

        Raise `UnpicklableValueError` if `value` has state that its fingerprint would miss.
        """
        from nbdag.serialization import native_state  # deferred for start-up time

        if reason := native_state.find_unpicklable_reason(value):
            raise UnpicklableValueError(reason)
        reduction, fields = native_state.reduce_with_native_fields(value)
        if fields:
            self.native_fields.append(fields)
        return reduction

    def reduce_with_omitted_attributes(
        self, value: Any, native_reduction: Reduction | None, is_library_type: bool
    ) -> Any:
        """Return the reduction of `value`, extended by the attributes that its `__reduce_ex__` omits.

        Only attributes that are arrays, data frames, built-in data or user functions are added. If there is a
        `native_reduction`, it is used in place of the result of `__reduce_ex__`.
        """
        attributes = get_raw_attributes(value)
        if not attributes or type(value) in self.dispatch_table:
            return native_reduction or NotImplemented
        if isinstance(reduction := native_reduction or value.__reduce_ex__(5), str):
            return NotImplemented
        constructor, arguments, state, *remainder = (*reduction, None, None, None)[:5]
        pickled_attributes = state if type(state) is dict else {}
        attributes = {
            name: item
            for name, item in attributes.items()
            if pickled_attributes.get(name, pickled_attributes) is not item
            and not (is_library_type and _is_derived_attribute(type(value), name, item))
            and (is_array_or_frame(item) or _is_user_function(item) or is_builtin_data(item))
        }
        if not attributes:
            return reduction
        self.is_loadable = False
        return constructor, arguments, (state, tuple(attributes.items())), *remainder

    def reduce_connection(self, connection: Any, state: ConnectionState) -> Any:
        """Fingerprint `connection` by its type, its database paths and `state.session`.

        The content of the database's files and server is not fingerprinted, because the observers track it.
        """
        self.connections.append((connection, state))
        self.library_module_names.add(type(connection).__module__.lstrip("_"))
        content = type(connection), state.list_relative_paths(), state.session
        return self.reduce_by_content(connection, state.product, content)

    def reduce_array(self, array: Any, in_frame: bool) -> Any:
        if array.dtype.hasobject:
            self.object_count += array.size
        self.memory_regions.append(get_memory_region(array, in_frame))
        return super().reduce_array(array, in_frame)
