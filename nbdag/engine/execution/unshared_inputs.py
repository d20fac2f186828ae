"""Handle the possible mutations of sampled inputs, for a record that has `requires_sequence`.

Such a record is reused only at the same execution sequence digest, and stores no mutation. A restore instead
unbinds each input that the task may have mutated, so a cell that reads the input makes the task run. That is
correct only if the input is unshared, which means that no other variable can hold one of its objects. This
module proves that an input is unshared by inspecting the tasks that used the input.
"""

from collections.abc import Iterator
from types import FunctionType, ModuleType

from msgspec import Struct

from nbdag.core.module_classification import is_library_module_name
from nbdag.core.reasons.serialization import CostlyFingerprint
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue, VariableVersion
from nbdag.engine.state.superseded_versions import iter_object_versions, list_using_results
from nbdag.execute.job import Job
from nbdag.execute.namespace_diff import UnboundValue
from nbdag.execute.read_only_containers import has_representative_sample, is_read_only_definition
from nbdag.execute.record import ExecutionRecord
from nbdag.execute.storage_cost import justifies_type_check
from nbdag.execute.traversed_inputs import compute_sharing_digest, list_assumed_inputs
from nbdag.observe.observations import get_written_data_digests
from nbdag.serialization.snapshot import Namespace, Snapshot, is_small_scalar
from nbdag.serialization.snapshot_cache import take_snapshot
from nbdag.serialization.traversal import is_fully_traversed


class UnsharedInput(Struct, frozen=True):
    results: list[NodeResult]  # The first of these tasks created the input, and the others read it.
    # These are the other variables through which those tasks could have shared an object with the input. They
    # are immutable values, classes, functions and modules, unless `shares_data` is True.
    related_versions: list[VariableVersion]
    related_snapshots: list[Snapshot]  # These belong to the mutable values among `related_versions`.
    # If True, the related variables include small data, so the input is unshared only apart from that data.
    shares_data: bool

    @property
    def duration_seconds(self) -> float:
        return sum(result.status.execution_seconds for result in self.results)


class SampledInputGuard:
    """Prevents `job` from being stored with `requires_sequence` if a restore would miss a mutation.

    The proof that a task only reads an input covers only a sample of the input's objects. Outside the sample
    there may be an object that changes when it is read, such as a `defaultdict` or an iterator. Checking the
    type of every object rules that out, but takes about as long as creating the objects. For a quick task and
    an unshared input, the type check is skipped and the task is assumed to mutate the input. The input may
    then share small data with other variables, provided that none of that data changes when it is read.
    """

    def __init__(self, state: EngineState, job: Job) -> None:
        self._job = job
        self._state = state
        self._unchecked_inputs: dict[str, tuple[VariableVersion, Snapshot]] = {}

    def prepare_job(self) -> None:
        """Set `job.unshared_inputs`, and clear `job.may_require_sequence` if a type check fails."""
        job = self._job
        job.unshared_inputs = unshared_inputs = {}
        for name, snapshot in job.inputs.items():
            if not snapshot.is_sampled:
                continue
            version = self._state.find_visible_version(name, job.node.key)[1]
            assert version
            unshared = find_unshared_input(self._state, job, name)
            if unshared and not _can_confine_mutations(job, snapshot, unshared):
                unshared = None
            # A mutation of shared data is detected only through the frontier of an assumed mutation.
            if unshared and (name in list_assumed_inputs(job.inputs) or not unshared.shares_data):
                unshared_inputs[name] = unshared.related_snapshots
            # No type check is needed if `version` has already passed one, or if `snapshot` is of the subclass
            # `TraversedSnapshot`, from which a mutation is detected directly.
            if type(snapshot) is not Snapshot or version.has_representative_sample:
                continue
            if unshared:
                self._unchecked_inputs[name] = version, snapshot
            elif not check_types(version, snapshot, self._job.user_namespace):
                job.may_require_sequence = False

    def complete_record(self, record: ExecutionRecord) -> None:
        """List in `record.unchecked_inputs` the inputs whose type check is too slow or fails."""
        record.unchecked_inputs = [
            name
            for name, (version, snapshot) in self._unchecked_inputs.items()
            if not justifies_type_check(snapshot, record.duration_seconds)
            or not check_types(version, snapshot, self._job.user_namespace)
        ]


def check_types(version: VariableVersion, snapshot: Snapshot, user_namespace: Namespace | None) -> bool:
    """Return whether `snapshot` has a representative sample. That is computed once for each `version`."""
    if version.has_representative_sample is None:
        version.has_representative_sample = has_representative_sample(snapshot, user_namespace)
    return version.has_representative_sample


def _can_confine_mutations(job: Job, snapshot: Snapshot, unshared: UnsharedInput) -> bool:
    """Return whether every mutation that `job` can make undetected stays inside the value of `snapshot`."""
    return is_fully_traversed(snapshot) or all(
        is_read_only_definition(related, job) for related in unshared.related_snapshots
    )


def find_unshared_input(state: EngineState, job: Job, name: str) -> UnsharedInput | None:
    """Return a description of the input `name` if the input is unshared and recomputable, or else None.

    The other variables that could share an object with the input, through a task that used the input, must
    all be classes, functions, modules, immutable values, or small data that has not changed since.
    """
    if not (results := list_using_results(state, name, job.node.key)):
        return None
    creator = results[0]
    if not creator.record or creator.record.deferred_outputs.get(name) != CostlyFingerprint():
        return None
    later_results = [result for result in state.node_results.values() if result.serial > creator.serial]
    if any(
        result.record and get_written_data_digests(result.record.observations) for result in later_results
    ):
        # A later node wrote data that `creator` may read, so running `creator` again might give another
        # value.
        return None
    return _prove_unshared(state, job, name, results)


def can_replace_input(state: EngineState, job: Job, name: str, sharing_digest: str) -> bool:
    """Return whether binding `name` to a stored, mutated copy of its value is equivalent to the mutation.

    Other variables must share the same objects with the value as when the copy was stored, which
    `sharing_digest` identifies. The copy refers to those objects, and the task did not mutate them.
    """
    if not (history := list(iter_object_versions(state, name, job.node.key))):
        return False
    creator, get_index = history[-1][0], state.graph.index_by_key.__getitem__
    later_results = [
        result
        for key, result in state.node_results.items()
        if result.serial > creator.serial and get_index(key) < get_index(job.node.key)
    ]
    # A plain cell has no record, and may have read `name` through a function or through `globals()`.
    if not all(result.record for result in (creator, *later_results)):
        return False
    readers = [result for result in later_results if name in result.input_versions]
    unshared = _prove_unshared(state, job, name, [creator, *readers])
    return (
        unshared is not None
        and compute_sharing_digest(job.inputs[name], unshared.related_snapshots) == sharing_digest
    )


def is_immutable_version(version: VariableVersion) -> bool:
    value = version.value
    return value is UnboundValue or is_small_scalar(value) or bool(version.digest and not version.object_ids)


def _prove_unshared(
    state: EngineState, job: Job, name: str, results: list[NodeResult]
) -> UnsharedInput | None:
    """Return None if one of `results` may have shared an object of `name` with another variable."""
    versions, snapshots = [], []
    shares_data = False
    for result in results:
        if not all(map(is_library_module_name, result.node.def_use.imports.values())):
            return None
        for other in _iter_other_versions(state, result, name, result is results[0]):
            if other is None or other.value is ReleasedValue:
                return None
            versions.append(other)
            if is_immutable_version(other):
                continue
            is_data = not isinstance(other.value, type | FunctionType | ModuleType)
            if is_data and not (other.digest and other.is_cheap_to_fingerprint):
                return None
            snapshots.append(take_snapshot(other.value, job.user_namespace))
            if is_data and snapshots[-1].digest != other.digest:
                return None
            shares_data |= is_data
    if any(snapshot.user_modules for snapshot in snapshots):
        return None
    return UnsharedInput(results, versions, snapshots, shares_data)


def _iter_other_versions(
    state: EngineState, result: NodeResult, name: str, is_creator: bool
) -> Iterator[VariableVersion | None]:
    """Yield the versions that may share an object with the variable `name` because of the task of `result`.

    These are the task's other outputs, and also its other inputs if it created or mutated the value.
    """
    yield from (version for other, version in result.versions.items() if other != name)
    if name in result.versions:
        for other in filter(str.isidentifier, result.input_versions):
            if is_creator or other != name:
                yield state.find_visible_version(other, result.node.key)[1]
