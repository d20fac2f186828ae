"""Loads the notebook variables that one Airflow task reads, and stores those that it binds or mutates."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from nbdag.execute.mutation_detection import MutationDetector
from nbdag.export.airflow.value_store import ValueStore
from nbdag.export.runtime.variables import UNSET
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot

# This type maps a variable's name to the index of the step that last wrote the variable, and to the
# `ValueStore` digest of the variable's value.
StoredVariables = Mapping[str, tuple[int, str]]


@dataclass(frozen=True, slots=True)
class LazyVariable:
    step_index: int
    # `load` returns the variable together with the variables that alias it.
    load: Callable[[], Mapping[str, Any]]


class TaskVariables:
    """The variables that one Airflow task can read.

    The caller must register the variables in notebook order. Each value is loaded when it is first read.
    """

    def __init__(self, value_store: ValueStore) -> None:
        self.value_store = value_store
        self.versions: dict[str, LazyVariable] = {}
        self.loaded_values: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name in self.versions and name not in self.loaded_values:
            load = self.versions[name].load
            self.loaded_values |= {
                loaded_name: value
                for loaded_name, value in load().items()
                if self.versions[loaded_name].load is load
            }
        return self.loaded_values.get(name, UNSET)

    def bind_values(self, step_index: int, values: Mapping[str, Any]) -> None:
        self.versions |= dict.fromkeys(values, LazyVariable(step_index, lambda: values))
        self.loaded_values |= values

    def register_version(self, name: str, version: LazyVariable) -> None:
        """Register `version` for `name`, unless a version that a later step wrote is already registered.

        A step also stores the unchanged variables that alias its outputs, under their original `step_index`.
        Such a variable must not replace a newer value that another step has written.
        """
        if name not in self.versions or version.step_index >= self.versions[name].step_index:
            self.versions[name] = version
            self.loaded_values.pop(name, None)

    def register_stored(self, stored: StoredVariables) -> None:
        loaders = {
            digest: cache(partial(self.value_store.load_values, digest)) for _, digest in stored.values()
        }
        for name, (step_index, digest) in stored.items():
            self.register_version(name, LazyVariable(step_index, loaders[digest]))

    def create_mutation_detector(self) -> MutationDetector:
        """Snapshot the loaded variables. Call this after loading a step's inputs and before running it."""
        return MutationDetector(self._take_snapshots(self.loaded_values), self.value_store.user_namespace)

    def store_outputs(
        self,
        step_index: int,
        outputs: Mapping[str, Any],
        mutated_names: Collection[str],
        later_reads: Collection[str],
    ) -> StoredVariables:
        """Store each variable in `later_reads` that the step bound or mutated.

        The other variables in `later_reads` that share an object with a stored variable are stored with it.
        """
        rebound_names = {name for name in outputs if self.loaded_values.get(name, self) is not outputs[name]}
        written_names = {*rebound_names, *mutated_names}
        snapshots = self._take_snapshots(
            {
                name: value
                for name, value in (self.loaded_values | dict(outputs)).items()
                if name in later_reads
            }
        )
        stored: dict[str, tuple[int, str]] = {}
        # A value that has no fingerprint and that the step did not write, such as a connection from a setup
        # cell, is not stored. Each task creates that value itself by calling the setup cell's function.
        for group in _group_aliased_names(
            {
                name: snapshot
                for name, snapshot in snapshots.items()
                if snapshot.digest or name in written_names
            }
        ):
            if not written_names.isdisjoint(group):
                digest = self.value_store.store_values({name: snapshots[name].value for name in group})
                stored |= {
                    name: (step_index if name in written_names else self.versions[name].step_index, digest)
                    for name in group
                }
        return stored

    def _take_snapshots(self, values: Mapping[str, Any]) -> dict[str, Snapshot]:
        thread_digest_cache.clear()
        return {name: take_snapshot(value, self.value_store.user_namespace) for name, value in values.items()}


def _group_aliased_names(snapshots: Mapping[str, Snapshot]) -> list[list[str]]:
    """Partition the names into groups such that no two groups share an object or memory."""
    groups: list[list[str]] = []
    for name, snapshot in snapshots.items():
        aliased_groups = [
            group
            for group in groups
            if any(_are_aliased(snapshot, snapshots[other_name]) for other_name in group)
        ]
        groups = [
            *(other_group for other_group in groups if other_group not in aliased_groups),
            [*(other_name for other_group in aliased_groups for other_name in other_group), name],
        ]
    return groups


def _are_aliased(first: Snapshot, second: Snapshot) -> bool:
    overlaps = (
        first_region.low_address < second_region.high_address
        and second_region.low_address < first_region.high_address
        for first_region in first.memory_regions
        for second_region in second.memory_regions
    )
    return not set(map(id, first.mutable_objects)).isdisjoint(map(id, second.mutable_objects)) or any(
        overlaps
    )
