"""The result of a node's latest execution in this process, and the variable versions that it bound."""

import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import replace
from itertools import count
from types import FunctionType, ModuleType
from typing import Any

from msgspec import Struct, field

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.node import Node
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.states import TaskStatus
from nbdag.execute.mutation_detection import Mutation
from nbdag.execute.record import ExecutionRecord
from nbdag.serialization.snapshot import Snapshot, is_small_scalar
from nbdag.store.store import CacheEntry

RELEASE_THRESHOLD_BYTES = 1 << 20
# A value's size is estimated as at least this many bytes for each of its objects, because its pickle may be
# absent, or much smaller than the objects are in memory.
BYTES_PER_OBJECT = 32
MAX_TRACKED_OBJECT_IDS = 10_000
CHEAP_FINGERPRINT_SECONDS = 0.005
serial_counter = count(1)


class ReleasedValue:
    """The sentinel for a value that was released to save memory, or that has not been loaded yet."""


class _WeakValueReference(weakref.ref[Any]):
    """A distinct type, so that a user's `weakref.ref` is not mistaken for a released value."""

    __slots__ = ()


UNRELEASED_TYPES = type, FunctionType, _WeakValueReference


class VariableVersion(Struct, eq=False):
    """One version of a name. A deleted name, a file and a setting have the value `UnboundValue`."""

    reference: Any
    digest: str | None = None  # a plain cell's value has no digest until a task reads it
    is_mutation: bool = False  # The node mutated the object of an earlier version in place.
    size_bytes: int = RELEASE_THRESHOLD_BYTES
    is_cheap_to_fingerprint: bool = False
    is_used_by_task: bool = False  # a task has read or bound the value
    object_ids: frozenset[int] = frozenset()  # These are the ids of the mutable objects inside the value.
    has_untracked_objects: bool = False  # If True, `object_ids` lacks some of the value's mutable objects.
    load_value: Callable[[], Any] | None = None  # loads a released value from the store
    # This is True if the task was restored without loading or recomputing this value.
    is_deferred: bool = False
    is_pending: bool = False  # A lazy restore has yet to load the value.
    # This is True if the type of every object in the value was checked, and no object changes when it is
    # read, as an iterator or a `defaultdict` does. It is None until that check is made.
    has_representative_sample: bool | None = None
    # These tasks were proved not to mutate the value from a sample of its objects, and did not record them.
    sampling_reader_keys: tuple[str, ...] = ()
    # If the value has no fingerprint, this holds a digest of the parts that have one. The first item lists
    # the serials of the node results that may have mutated the value before that digest was computed.
    partial_digest: tuple[list[int], str] | None = None
    serial: int = field(default_factory=serial_counter.__next__)

    @property
    def value(self) -> Any:
        if type(self.reference) is _WeakValueReference:
            return ReleasedValue if (referent := self.reference()) is None else referent
        return self.reference

    def update_from_snapshot(self, snapshot: Snapshot) -> None:
        if not snapshot.is_sampled:
            self.digest = snapshot.digest
        self.size_bytes = max(snapshot.size_bytes, snapshot.object_count * BYTES_PER_OBJECT)
        self.is_cheap_to_fingerprint = snapshot.capture_seconds < CHEAP_FINGERPRINT_SECONDS
        self.is_used_by_task = True
        self.has_untracked_objects = (
            snapshot.is_sampled or len(snapshot.mutable_objects) > MAX_TRACKED_OBJECT_IDS
        )
        if len(snapshot.mutable_objects) > (len(self.object_ids) if snapshot.is_sampled else 0):
            self.object_ids = frozenset(
                map(get_object_id, snapshot.mutable_objects[-MAX_TRACKED_OBJECT_IDS:])
            )

    def reload_value(self) -> Any:
        """Load a released value from the store and return it, or return `ReleasedValue`."""
        if self.load_value:
            self.reference = self.load_value()
        return self.value

    @property
    def is_releasable(self) -> bool:
        """Whether this version keeps a value alive that may be large."""
        value = self.reference
        if self.size_bytes < RELEASE_THRESHOLD_BYTES or is_small_scalar(value):
            return False
        # The sentinel classes `ReleasedValue` and `UnboundValue`, and weak references, are callable, like
        # functions and classes, and none of them is worth releasing. A callable object such as a model is
        # releasable only if its size was measured, which shows as a `size_bytes` above the default.
        if callable(value):
            return self.size_bytes > RELEASE_THRESHOLD_BYTES and not isinstance(value, UNRELEASED_TYPES)
        return type(value) is not ModuleType

    def release_value(self, keeps_weak_reference: bool) -> None:
        value, self.reference = self.value, ReleasedValue
        if keeps_weak_reference and value is not ReleasedValue:
            with suppress(TypeError):
                self.reference = _WeakValueReference(value)


class InputVersion(Struct, frozen=True):
    """The version of a name that a node read."""

    serial: int
    digest: str | None
    # This is True if the node mutated the input or its outputs refer to the input. The node is then stale
    # even if the input is replaced by an equal object.
    is_aliased: bool


class NodeResult(Struct, eq=False):
    node: Node
    code_digest: str  # This is the digest of the body that was executed.
    status: TaskStatus
    versions: dict[str, VariableVersion] = field(default_factory=dict)
    input_versions: dict[str, InputVersion] = field(default_factory=dict)
    # This maps each `deps=` parent from which the node reads no variable to that parent's `run_id`.
    ordering_run_ids: dict[str, str] = field(default_factory=dict)
    record: ExecutionRecord | None = None
    entry: CacheEntry | None = None
    cell_outputs: Sequence[CellOutput] = ()
    error: BaseException | None = None
    mutation: Mutation | None = None
    invalidation_reason: Reason | None = None  # a cause of staleness that the graph does not show
    # The node's objects were released or mutated irreversibly, so they must be recreated.
    needs_rebuild: bool = False
    was_remote: bool = False
    names_with_plain_cell_data: Collection[str] = ()  # the outputs that share data with a plain cell's value
    skipping_branches: frozenset[str] = frozenset()  # the branch tasks that caused a skip
    # If the task had to run, these reasons say how it differed from the stored result.
    differences: Sequence[Reason] = ()
    previous_source_text: str = ""
    # This maps each input that holds a user's function to the source of the cell that defines the input.
    helper_sources: dict[str, str] = field(default_factory=dict)
    previous_helper_sources: dict[str, str] = field(default_factory=dict)
    serial: int = field(default_factory=serial_counter.__next__)

    @property
    def run_id(self) -> str:
        return self.record.run_id if self.record else str(self.serial)

    def invalidate(self, reason: Reason) -> None:
        """Mark the result as stale. An earlier reason is kept."""
        self.invalidation_reason = self.invalidation_reason or reason

    def request_rebuild(self, name: str) -> None:
        """Mark the result as stale, because its version of `name` was released or mutated irreversibly.

        A `name` that has no version describes state outside the namespace, which only running the node sets.
        """
        self.invalidation_reason = reasons.ValueNeededAgain(name)
        self.needs_rebuild |= name not in self.versions or not self.versions[name].is_mutation

    def discard_mutation(self) -> None:
        self.mutation = None

    def set_pinned(self, is_pinned: bool) -> None:
        if not is_pinned and isinstance(self.status.reason, reasons.Pinned):
            self.invalidation_reason = reasons.Unpinned()
        self.status = replace(self.status, pinned=is_pinned)
