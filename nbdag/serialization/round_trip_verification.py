"""Finds the outputs that would not be loaded as they were stored, by loading a copy and comparing it.

Only the objects whose pickling may be lossy are copied, together with the objects inside them. Arrays,
classes, functions, modules and the task's inputs are referenced instead of copied, so verification copies no
array data. Enums are the only classes that are copied.
"""

import io
import logging
import weakref
from collections.abc import Collection, Iterator, Mapping
from enum import EnumType
from inspect import isroutine
from itertools import chain
from types import CellType, FunctionType
from typing import Any

from nbdag.core.module_classification import is_library_module_name
from nbdag.core.object_identity import get_object_id
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.serialization import (
    BorrowedMemory,
    HiddenSharing,
    LossyPickle,
    TooLargeToVerify,
)
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.base_pickler import DEFINITION_TYPES, BulkMode
from nbdag.serialization.borrowed_memory import iter_borrowing_outputs
from nbdag.serialization.checkpoint import Checkpoint
from nbdag.serialization.extension_points import REDUCERS, VALUE_KINDS
from nbdag.serialization.native_state import find_unpicklable_reason
from nbdag.serialization.object_graph import ObjectBudgetError, find_reachable_objects, get_raw_items
from nbdag.serialization.reduction import LibraryReferences
from nbdag.serialization.reference_pickler import ReferencePickler
from nbdag.serialization.round_trip_trust import (
    OBJECTS_PER_INSTANCE,
    VERIFIED_FALLBACK_TYPES,
    is_round_trip_safe_type,
    may_lose_state,
)
from nbdag.serialization.snapshot import FIGURE_REASON, Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.serialization.structural_comparison import StructureComparator
from nbdag.serialization.unpickler import ValueUnpickler

logger = logging.getLogger(__name__)


class RoundTripVerifier:
    """Verifies the outputs of one task. No traversal visits more than `max_object_count` objects."""

    def __init__(
        self,
        inputs: Mapping[str, Snapshot],
        user_namespace: Namespace | None,
        library_references: LibraryReferences,
        max_object_count: int,
    ) -> None:
        self._inputs = inputs
        self._user_namespace = user_namespace
        self._max_object_count = max_object_count
        input_objects = chain.from_iterable(snapshot.mutable_objects for snapshot in inputs.values())
        self._referenced_ids = {*map(get_object_id, input_objects), *library_references}

    def find_lossy_outputs(
        self, outputs: Mapping[str, Snapshot], mutated_names: Collection[str]
    ) -> dict[str, Reason]:
        """Map the name of each of `outputs` that may not load as it was stored to the reason.

        The snapshots of the inputs in `mutated_names` predate the task's mutations and are not checked. The
        caller must include the `MutationDelta` of those inputs in `outputs` instead.
        """
        causes = {}
        for name, snapshot in outputs.items():
            try:
                if cause := self._verify_output(snapshot):
                    causes[name] = cause
                else:
                    for sharing_name, cause in self._iter_outputs_with_hidden_sharing(snapshot, outputs):
                        causes[name] = causes[sharing_name] = cause
            except ObjectBudgetError:
                causes[name] = TooLargeToVerify(type(snapshot.value).__name__)
        for snapshot in (snapshot for name, snapshot in self._inputs.items() if name not in mutated_names):
            try:
                causes.update(self._iter_outputs_with_hidden_sharing(snapshot, outputs))
            except ObjectBudgetError:
                cause = TooLargeToVerify(type(snapshot.value).__name__)
                causes |= {name: cause for name, output in outputs.items() if output.mutable_objects}
        verified = {name: output for name, output in outputs.items() if name not in causes}
        owners = [*self._inputs.values(), *(outputs[name] for name in causes)]
        for name in iter_borrowing_outputs(verified, owners, self._referenced_ids):
            causes[name] = BorrowedMemory()
        return causes

    def _verify_output(self, snapshot: Snapshot) -> Reason | None:
        candidates = snapshot.unverified_objects
        # Fingerprinting stopped at an unsupported object, such as a figure, so `unverified_objects` is
        # incomplete.
        if snapshot.digest is None:
            reached = find_reachable_objects(
                [snapshot.value], self._max_object_count, self._should_follow_references
            )
            candidates = [value for value in reached.values() if may_lose_state(type(value))]  # type: ignore[arg-type]
        originals = [value for value in candidates if get_object_id(value) not in self._referenced_ids]
        if not originals:
            return None
        # An output with a fingerprint has passed this check already.
        if not snapshot.digest and (
            reason := next(filter(None, map(find_unpicklable_reason, originals)), None)
        ):
            return reason
        if self._estimate_object_count(snapshot) > self._max_object_count:
            raise ObjectBudgetError
        if self._survives_round_trip(originals, snapshot):
            return None
        if snapshot.unpicklable_reason and snapshot.unpicklable_reason != FIGURE_REASON:
            return snapshot.unpicklable_reason
        first = originals[0]
        return LossyPickle((first if isinstance(first, type) else type(first)).__name__)

    def _estimate_object_count(self, snapshot: Snapshot) -> int:
        """Estimate the cost of copying `snapshot` as a number of containers.

        Objects that belong to an input or a library are referenced instead of copied, and are not counted.
        """
        return sum(
            1 if type(value) in (list, dict, set) else OBJECTS_PER_INSTANCE
            for value in snapshot.mutable_objects
            if get_object_id(value) not in self._referenced_ids
        )

    def _survives_round_trip(self, originals: list[Any], snapshot: Snapshot) -> bool:
        if any(_has_user_finalizer(type(value)) for value in originals):
            return False  # The copy's `__del__` could release a resource that the original still uses.
        # Loading the copy calls user code, which may update a class attribute or a global variable, such as a
        # counter of instances. `checkpoint` and `bindings` detect and revert such side effects.
        namespace = self._user_namespace or {}
        classes = [value for value in snapshot.mutable_objects if isinstance(value, type)]
        bindings = {name: namespace[name] for name in snapshot.global_names if name in namespace}
        class_members = [member for cls in classes for member in vars(cls).values()]
        containers = [
            value for value in (*bindings.values(), *class_members) if type(value) in (list, dict, set)
        ]
        checkpoint = Checkpoint([Snapshot(None, None, mutable_objects=classes + containers)], None)
        comparator = StructureComparator(self._max_object_count, self._get_fingerprint)
        try:
            is_equivalent = comparator.is_equivalent(originals, self._load_copy(originals))
        except ObjectBudgetError:
            raise
        except Exception as error:  # pickling and loading run the values' own code
            logger.debug("cannot verify a %s: %s", type(snapshot.value).__name__, repr(error))
            is_equivalent = False
        finally:
            checkpoint.discard_unchanged_objects()
            has_side_effect = bool(checkpoint.mutable_objects) or any(
                namespace.get(name) is not value for name, value in bindings.items()
            )
            if has_side_effect:
                checkpoint.revert_objects(lambda _digests: [])
                namespace.update(bindings)
        return is_equivalent and not has_side_effect

    def _load_copy(self, originals: list[Any]) -> Any:
        pickler = _ProbePickler(self._user_namespace, self._referenced_ids)
        unpickler = _ProbeUnpickler(io.BytesIO(pickler.serialize_value(originals)))
        unpickler.referents = {
            "buffer": [memoryview(bytearray(buffer)) for buffer in pickler.buffers],
            "home": [self._user_namespace],
            "live": pickler.live_objects,
        }
        return unpickler.load()

    def _iter_outputs_with_hidden_sharing(
        self, owner: Snapshot, outputs: Mapping[str, Snapshot]
    ) -> Iterator[tuple[str, Reason]]:
        """Yield the `outputs` that hold an object which `owner` contains but omits from its pickle."""
        other_outputs = {
            name: output for name, output in outputs.items() if output is not owner and output.mutable_objects
        }
        if not (other_outputs and owner.unverified_objects):
            return
        reached = find_reachable_objects(
            owner.unverified_objects, self._max_object_count, self._should_follow_references
        )
        hidden_ids = reached.keys() - map(get_object_id, owner.mutable_objects) - self._referenced_ids
        for name, output in other_outputs.items():
            shared_ids = hidden_ids.intersection(map(get_object_id, output.mutable_objects))
            shared_objects = map(reached.get, shared_ids)
            # `isroutine` recognizes the functions that Cython compiles, which are pickled by name too.
            if not all(isinstance(value, DEFINITION_TYPES) or isroutine(value) for value in shared_objects):
                yield name, HiddenSharing(type(owner.unverified_objects[0]).__name__)

    def _should_follow_references(self, value: Any) -> bool:
        value_type: Any = type(value)
        if value is self._user_namespace or issubclass(value_type, DEFINITION_TYPES):
            return False
        # A logger is pickled as its name, so its attributes are never copied. Following them would also reach
        # the IPython shell and all of its objects, through the logger's handlers.
        if issubclass(value_type, logging.Logger):
            return False
        return not is_round_trip_safe_type(value_type) or bool(get_raw_items(value))

    def _get_fingerprint(self, value: Any) -> str | None:
        return take_snapshot(value, self._user_namespace).digest


def _has_user_finalizer(cls: type) -> bool:
    return any(
        "__del__" in vars(base) and not is_library_module_name(base.__module__) for base in cls.__mro__
    )


class _ProbePickler(ReferencePickler):
    """Writes the objects that need no verification as indices into `live_objects`."""

    def __init__(self, user_namespace: Namespace | None, referenced_ids: Collection[int]) -> None:
        super().__init__([], {}, user_namespace, {}, BulkMode.NONE)
        self.referenced_ids = referenced_ids
        self.live_objects: list[Any] = []

    def persistent_id(self, value: Any) -> Any:
        if not self._is_kept_by_reference(value):
            return super().persistent_id(value)
        self.live_objects.append(value)
        return "live", len(self.live_objects) - 1

    def _is_kept_by_reference(self, value: Any) -> bool:
        value_type: Any = type(value)
        if get_object_id(value) in self.referenced_ids:
            return True
        if issubclass(value_type, DEFINITION_TYPES):
            is_reconstructor = value_type is FunctionType and value.__module__ == "cloudpickle.cloudpickle"
            return not (issubclass(value_type, EnumType) or is_reconstructor)
        if is_array(value) or VALUE_KINDS.find(value_type):
            return True
        # A weak reference cannot be pickled, so the copy holds the same weak reference as the original.
        # `StructureComparator` then reports a difference if the reference's target was itself copied.
        if value_type is weakref.ref:
            return True
        if REDUCERS.find(value_type) and not issubclass(value_type, dict | BaseException | CellType):
            return not VERIFIED_FALLBACK_TYPES.find(value_type)
        return hasattr(value_type, "__del__") and not may_lose_state(value_type)


class _ProbeUnpickler(ValueUnpickler):
    def find_class(self, module_name: str, name: str, /) -> Any:
        resolved = super().find_class(module_name, name)
        # private API: cloudpickle.cloudpickle:_make_skeleton_enum
        if name != "_make_skeleton_enum":
            return resolved
        # The second-last argument is the id by which cloudpickle recognizes a class that already exists in
        # this process. The id is replaced by None, so that cloudpickle creates a copy of the enum instead of
        # returning the original.
        return lambda *arguments: resolved(*arguments[:-2], None, arguments[-1])
