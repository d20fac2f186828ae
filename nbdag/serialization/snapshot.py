"""The fingerprint of a value at one moment, and the objects that were found while computing it."""

from collections import Counter
from collections.abc import Collection, Sequence
from types import FunctionType, ModuleType
from typing import Any, Protocol

from msgspec import Struct

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.serialization import CostlyFingerprint, Figure
from nbdag.serialization.connections import ConnectionState
from nbdag.serialization.digest_cache import MIN_BLOB_BYTES
from nbdag.serialization.memory_regions import MemoryRegion
from nbdag.serialization.round_trip_trust import is_round_trip_safe_package

Namespace = dict[str, Any]
# This maps the id of a container to its tree, and to the slice of `Snapshot.mutable_objects` that holds the
# tree's objects. The tree does not list them too, since `sampling` counts references to detect sharing.
type ColumnTrees = dict[int, tuple[PickledTree, slice]]
SCALAR_TYPES = frozenset({type(None), bool, int, float, complex})
HASHED_BYTES_PER_SECOND = 15e9
SECONDS_PER_OBJECT = 1e-7
FIGURE_REASON = Figure()


class VerifiableState(Protocol):
    """The part of `reference_state.ReferenceState` that the holder of a snapshot uses."""

    def is_current(self) -> bool: ...

    def count_references(self) -> Counter[int]: ...


class PickledTree(Struct, frozen=True):
    """The pickle of a large container, and what was found inside it."""

    pickle_bytes: bytes
    mutable_objects: list[Any]  # These are the lists, dicts and instances below the root.
    sampled_strings: list[str]
    item_count: int  # The items at every depth are counted.
    references: Sequence[Any] = ()  # `pickle_bytes` refers to these objects by index, and does not hold them.


class Snapshot(Struct):
    value: Any
    digest: str | None  # The digest is the fingerprint, or None if the value has none.
    unpicklable_reason: Reason | None = None  # This reason explains why `digest` is None.
    # `pickle_bytes` is None if pickling failed, or if the pickle serves only for hashing and would not load
    # as the value, as when the value holds a user-defined function or class.
    pickle_bytes: bytes | None = None
    buffers: Sequence[memoryview] = ()  # These are views of the value's own memory, not copies.
    buffer_digests: Sequence[str] = ()
    # Snapshots with the same `digest` list corresponding objects in the same order.
    mutable_objects: Sequence[Any] = ()
    memory_regions: Sequence[MemoryRegion] = ()
    user_functions: Sequence[FunctionType] = ()
    library_functions: Sequence[Any] = ()  # Bound methods are included.
    global_names: Sequence[str] = ()  # `user_functions` use these notebook variables.
    packages: Sequence[str] = ()  # These top-level packages define the library objects in the value.
    user_modules: Sequence[ModuleType] = ()
    sampled_strings: Sequence[str] = ()
    connections: Sequence[tuple[Any, ConnectionState]] = ()  # The value holds these database connections.
    data_sources: Sequence[str] = ()  # Lazy values read these paths, glob patterns and URLs.
    object_count: int = 0  # Loading the value creates about this many objects.
    unverified_objects: Sequence[Any] = ()  # The pickling code of these objects is not known to be lossless.
    # These modules define the library classes in the value that no integration supports.
    instance_modules: Collection[str] = ()
    column_trees: ColumnTrees | None = None  # Storing the value reuses these.
    capture_seconds: float = 0  # Taking the snapshot again with an empty digest cache would take this long.
    # If this state is set and is current, the value has not changed since the snapshot was taken.
    reference_state: VerifiableState | None = None
    # `execute/standalone_copy` keeps the `SerializedValue` here, and reuses it for later tasks.
    standalone_payloads: Sequence[Any] = ()

    @property
    def size_bytes(self) -> int:
        size_bytes = len(self.pickle_bytes or b"")
        for buffer in self.buffers:  # This is a hot path, and a loop is faster than `sum` over a generator.
            size_bytes += buffer.nbytes
        return size_bytes

    @property
    def is_sampled(self) -> bool:
        """Whether only a sample of the value was visited. `capture_seconds` is then an estimate."""
        return type(self.unpicklable_reason) is CostlyFingerprint

    @property
    def needs_round_trip_check(self) -> bool:
        """Whether storing and loading the value might change its fingerprint."""
        if not (self.digest and self.mutable_objects):
            return False
        return not (self.pickle_bytes and all(map(is_round_trip_safe_package, self.packages)))

    @property
    def may_change_digest_when_loaded(self) -> bool:
        """Whether the value may have another fingerprint after it is stored and loaded.

        One cause is lossy pickling. The other is a value that holds both data frames and a plain array,
        because the fingerprint records which arrays overlap in memory. Data frames that shared memory are
        loaded as separate copies, so an array that overlapped several of the frames then overlaps only one.
        """
        return self.needs_round_trip_check or len({region.in_frame for region in self.memory_regions}) > 1

    @property
    def estimated_cost_seconds(self) -> float:
        """An estimate of the time needed to hash the value, or to load the value."""
        return self.size_bytes / HASHED_BYTES_PER_SECOND + self.object_count * SECONDS_PER_OBJECT


def is_small_scalar(value: Any) -> bool:
    """Return whether `value` is None, a number or a short string: immutable and cheap to pickle."""
    value_type = type(value)
    if value_type is str or value_type is bytes:
        return len(value) < MIN_BLOB_BYTES
    return value_type in SCALAR_TYPES
