"""The unit of work that is run or restored."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace

from nbdag.core.node import Node
from nbdag.core.object_identity import get_object_id
from nbdag.core.options import CachePolicy
from nbdag.execute.body import NodeBody
from nbdag.execute.output_capture import OutputDisplay, OutputSink
from nbdag.observe.configuration_log import BUILTINS_PACKAGE, configuration_log
from nbdag.observe.context import CodeUnit, iter_snapshot_code_units
from nbdag.observe.process_state import ProcessState
from nbdag.serialization.memory_regions import MemoryRegion, regions_overlap
from nbdag.serialization.snapshot import Namespace, Snapshot, is_small_scalar

type InputRecreator = Callable[[str], Snapshot | None]

_get_value = attrgetter("value")


class OpaqueState(Struct, frozen=True):
    """The variables without a fingerprint that a task may have mutated, and the objects in their values.

    Restoring the task leaves `names` unbound, so an output that shares one of those objects is deferred.
    """

    names: Sequence[str]
    object_ids: Set[int]  # These are the ids of the objects that are reachable from those values.
    memory_regions: list[MemoryRegion]  # These belong to the arrays among those objects.

    def shares_objects_with(self, snapshot: Snapshot) -> bool:
        shares_object = not self.object_ids.isdisjoint(map(get_object_id, snapshot.mutable_objects))
        return shares_object or regions_overlap(self.memory_regions, snapshot.memory_regions)


class Job(Struct):
    """A node's body with its resolved inputs, its namespace and the destination of its outputs."""

    node: Node
    body: NodeBody
    namespace: Namespace
    # For a cell, this is the same dict as `namespace`, and is the globals of the functions that cells define.
    # For a decorated function, this is None.
    user_namespace: Namespace | None
    output_display: OutputDisplay
    sink: OutputSink | None  # If set, `sink` receives the cell outputs in place of `output_display`.
    inputs: dict[str, Snapshot] = field(default_factory=dict)
    # This maps each `deps=` parent from which the task reads no variable to that parent's `run_id`.
    ordering_run_ids: Mapping[str, str] = field(default_factory=dict)
    reads_any_name: bool = False
    # This is True in a worker, which must serialize even uncacheable outputs to send them back.
    is_remote: bool = False
    # If this is True, an input or output whose fingerprint would be slow may get a snapshot of a sample of
    # its objects instead, which has no digest.
    may_skip_fingerprints: bool = False
    # This is True if the body only applies operators and pure builtins to small scalars. The job then has no
    # side effect, and runs without the observers. `update_purity` sets this field.
    is_pure_arithmetic: bool = False
    # If this is True, the `ExecutionSequence` determines the value of each input that has no fingerprint, so
    # the record may be stored with `requires_sequence` set.
    may_require_sequence: bool = False
    # The keys are the names of the sampled inputs that share no object with another variable, apart from
    # classes and functions. Each value lists the snapshots of the classes and functions that may be shared.
    unshared_inputs: Mapping[str, Sequence[Snapshot]] | None = None
    # This function is called after the body has run, with the names of the inputs that have no fingerprint.
    # The function returns what the body may have mutated through those inputs, or None if a restore could
    # miss an effect. `opaque_state` keeps the return value.
    find_opaque_state: Callable[[Collection[str]], OpaqueState | None] | None = None
    opaque_state: OpaqueState | None = None
    # This function takes the name of an input that the body is assumed to mutate. It returns the snapshot of
    # a copy of the input's original value, or None if no such copy can be created.
    recreate_input: InputRecreator | None = None
    # If the caller has just captured the state of the process, the job's first attempt takes it from here.
    initial_process_state: ProcessState | None = None

    def copy_with_inputs(self, inputs: dict[str, Snapshot]) -> Job:
        """Return a copy that runs in this process with other `inputs`."""
        job = replace(self, inputs=inputs, is_remote=False, may_skip_fingerprints=False)
        job.update_purity()
        return job

    def list_code_units(self) -> list[CodeUnit]:
        """Return the code of the body, and of the user's functions that the inputs hold."""
        return [*self.body.get_code_units(self.namespace), *iter_snapshot_code_units(self.inputs.values())]

    def update_purity(self) -> None:
        """Set `is_pure_arithmetic`. Call this once `inputs` holds the variables that the body reads."""
        self.is_pure_arithmetic = (
            self.body.is_arithmetic
            and not self.node.options.files
            # Code that looks like arithmetic may have effects once user code has changed `builtins`.
            and BUILTINS_PACKAGE not in configuration_log
            and all(map(is_small_scalar, map(_get_value, self.inputs.values())))
        )

    @property
    def has_cache_opt_in(self) -> bool:
        """Whether the options allow reusing a result that has external effects."""
        options = self.node.options
        return options.cache is CachePolicy.ON or options.ttl is not None or options.version is not None
