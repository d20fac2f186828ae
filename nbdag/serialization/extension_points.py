"""The tables through which integrations describe the values of their libraries."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from io import BytesIO
from typing import Any, Protocol

from msgspec import Struct

from nbdag.core.reasons.base import Reason
from nbdag.core.registry import ExtensionPoint, TypeExtensionPoint
from nbdag.serialization.memory_regions import MemoryRegion
from nbdag.serialization.reduction import Reducer, Reduction, ReductionProxy

# The content of an object consists of the objects that it refers to, which are compared by identity, and a
# summary of its other data, which is compared with `==`.
type ObjectContent = tuple[Sequence[Any], object]
type StateReader = Callable[[Any], ObjectContent | None]

# A container with more items than this, or an array with more bytes, is fingerprinted about as fast as it is
# compared. A `StateReader` should return None for such an object.
MAX_COMPARED_ITEMS = 1000
MAX_COMPARED_BYTES = 1 << 18


class ArrayReducers(Struct, frozen=True):
    """The reducers of an array type. A view is stored so that it shares its owner's memory after loading."""

    # The arguments are the array, and whether a data frame holds the array.
    reduce_array: Callable[[Any, bool], Reduction]
    # The arguments are the region of a view, and the region of the owner, which is the array whose memory
    # contains the view. The returned reduction may have the owner's region among its arguments. On loading,
    # that argument is the owner array itself.
    reduce_view: Callable[[MemoryRegion, MemoryRegion], Reduction]


class BulkPickler(Protocol):
    """Pickles a library's large object graphs, such as figures, into `file` with the fast C pickler.

    A `ReductionProxy` from `create_proxy` may have the bulk pickler itself among its arguments.
    `ReferencePickler` replaces that argument by a buffer with the final content of `file`.
    """

    file: BytesIO

    def create_proxy(self, value: Any) -> ReductionProxy | None:
        """Pickle `value` and return the proxy that loads `value`. Return None for another library's value."""

    def check_no_shared_objects(self, objects: Iterable[Any], input_objects: Iterable[Any]) -> None:
        """Raise `SharedObjectError` if `file` holds a mutable item of `objects`, or one of `input_objects`.

        `create_proxy` must not be called after this method.
        """

    def list_arrays(self) -> list[Any]:
        """Return the arrays in `file`."""


class ValueKind(Enum):
    # The value is a copy-on-write table, column or index whose data are arrays, as in pandas.
    ARRAY_BACKED_FRAME = auto()
    # The value is a table or column that exposes no writable array, as in Polars.
    SELF_CONTAINED_FRAME = auto()
    TENSOR = auto()  # A tensor is mutable, although its class defines `__hash__`.


# The following tables apply both to fingerprints and to storage.

# The reducers that match a value's type are tried in order until one returns a reduction instead of None. A
# reducer may raise `UnpicklableValueError`.
REDUCERS = TypeExtensionPoint[Reducer]()
ARRAY_REDUCERS = TypeExtensionPoint[ArrayReducers]()
# These reducers reduce a long list as a whole, and are selected by the type of the list's first item.
LIST_REDUCERS = TypeExtensionPoint[Reducer]()
# Each predicate returns True for an immutable value whose equal instances should be pickled as one object.
INTERNING_PREDICATES = TypeExtensionPoint[Callable[[Any], bool]]()
# A module name maps to the module's attribute `nan`, as "numpy" maps to `numpy.nan`. That float is loaded as
# the identical object instead of as a new NaN. The storage format supports only one entry.
CANONICAL_NANS = ExtensionPoint[str, float]()
# A library name maps to a function that returns the address of a buffer, so that two views of the same bytes
# are hashed once.
BUFFER_ADDRESS_GETTERS = ExtensionPoint[str, Callable[[memoryview], int]]()
VALUE_KINDS = TypeExtensionPoint[ValueKind]()

# The following tables apply only to fingerprints.

# These functions serve types whose pickle differs for equal values, for example because it holds a random id.
# Each function returns a label and an object, which are fingerprinted in place of the value.
CONTENT_FINGERPRINTS = TypeExtensionPoint[Callable[[Any], tuple[str, object]]]()
# Each function raises `UnpicklableValueError` for a value whose pickle does not determine its behaviour.
FINGERPRINT_CHECKS = TypeExtensionPoint[Callable[[Any], None]]()
# Each function returns all the content that the fingerprint of its argument depends on, or None if it cannot.
# A value whose content is unchanged keeps its fingerprint without being pickled again.
STATE_READERS = TypeExtensionPoint[StateReader]()
# Each function takes an array or a frame and a sample size. It returns how many of the value's items are
# Python objects that are slow to fingerprint, and about that sample size of those items.
ITEM_SAMPLERS = TypeExtensionPoint[Callable[[Any, int], tuple[int, list[Any]]]]()

# The following tables apply only to storage.

# These reducers take precedence over `REDUCERS` in `ReferencePickler`. That pickler stores a value if the
# pickle made for its fingerprint cannot be reused: the value holds user code, shares objects with another
# value, or has no fingerprint.
STORAGE_REDUCERS = TypeExtensionPoint[Reducer]()
# Each key is a `Snapshot.unpicklable_reason`, such as `Figure()`. Each entry creates the `BulkPickler` that
# stores the values with that reason. Its argument is a predicate that returns True for the modules, classes
# and functions that must be pickled by their import name.
BULK_PICKLERS = ExtensionPoint[Reason, Callable[[Callable[[Any], bool]], BulkPickler]]()
# A package maps to True if its values are loaded exactly as they were stored, and so need no verification.
ROUND_TRIP_SAFE_PACKAGES = ExtensionPoint[str, bool]()
# A tag is the name by which a stored pickle refers to one of nbdag's objects. Each tag maps to the library
# whose integration registers the tag, as "tensor" maps to "torch".
TAG_LIBRARIES = ExtensionPoint[str, str]()

# Each function returns the objects that a native object refers to but hides from the garbage collector.
NATIVE_REFERENT_GETTERS = TypeExtensionPoint[Callable[[Any], Iterable[Any]]]()

# The following tables apply to in-place mutation.

# Each function overwrites its first argument with its second, for a type whose state Python cannot inspect.
STATE_OVERWRITERS = TypeExtensionPoint[Callable[[Any, Any], None]]()
# Each function returns a copy with the same fingerprint, or None if copying is expensive. The type must also
# be in `STATE_OVERWRITERS`.
SMALL_VALUE_COPIERS = TypeExtensionPoint[Callable[[Any], Any]]()
# Each function returns an `ObjectGroup` with the state of many instances, or None if the instances cannot be
# recorded in bulk.
GROUP_RECORDERS = TypeExtensionPoint[Callable[[Sequence[Any]], Any]]()
# Each function returns the names of the assignable attributes that are in neither `__dict__` nor `__slots__`.
NATIVE_ATTRIBUTE_GETTERS = TypeExtensionPoint[Callable[[Any], Sequence[str]]]()


def read_immutable_state(_value: object) -> ObjectContent:
    """Return no content. This is the `StateReader` of a type whose instances never change."""
    return (), None


def apply_reducers(reducers: TypeExtensionPoint[Reducer], value: object) -> Reduction | None:
    """Return the first reduction of `value` that one of `reducers` returns."""
    value_type: Any = type(value)
    for reducer in reducers.find_all(value_type):
        if reduction := reducer(value):
            return reduction
    return None
