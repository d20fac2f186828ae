"""The interface of a runner, and the messages between the engine and a runner."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct, field

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.node import Node
from nbdag.core.reasons.base import Reason
from nbdag.execute.output_capture import OutputDisplay
from nbdag.execute.record import ExecutionRecord
from nbdag.observe.process_state import SettingKey
from nbdag.serialization.payloads import SerializedValue
from nbdag.serialization.snapshot import Namespace

# A worker calls this factory to get the display and the namespace in which a cell runs.
WorkerShellFactory = Callable[[], tuple[OutputDisplay, Namespace]]


class WorkerDiedError(RuntimeError):
    """The worker process exited before its task finished."""


class SerializedJob(NamedTuple):
    """A job as plain data. Its large buffers are blobs in one of `blob_directories`."""

    node: Node
    # Each layer is one pickle. The first holds the body and the inputs, and for a `map=` task a second holds
    # the item. A layer may refer to objects of earlier layers.
    layers: Sequence[SerializedValue]
    input_digests: Mapping[str, str | None]  # The inputs must have these digests after deserialization.
    ordering_run_ids: Mapping[str, str]
    process_state: bytes
    blob_directories: Sequence[str]  # The worker writes to the first directory.
    worker_shell_factory: WorkerShellFactory | None


class WorkerResponse(Struct):
    """The result of a job. Without a `record`, one of the other fields says why the body did not finish."""

    record: ExecutionRecord | None = None
    error: BaseException | None = None  # This is a timeout, an interrupt or the death of the worker.
    # This is the exception that the body raised. The exception is pickled with references to the inputs,
    # because its class may be one of the inputs.
    serialized_error: SerializedValue | None = None
    # Each changed setting maps to its new value.
    changed_settings: Mapping[SettingKey, Any] = field(default_factory=dict)
    # This reason says why the job must run in the kernel instead.
    local_execution_reason: Reason | None = None
    has_read_conflict: bool = False  # A preceding task changed a file that the job had read.
    # This is True if the job waited for the preceding tasks before it changed an existing file, and the files
    # that it had read were still unchanged after the wait.
    passed_write_barrier: bool = False
    attempt_count: int = 1


class Submission(Struct, eq=False):
    """A job given to a runner. The runner posts the outputs and then one response, from any thread."""

    serialized_job: SerializedJob
    # This is (index of the task in the notebook, index of the item in a `map=` task). Lower values run first.
    priority: tuple[int, int]
    post_message: Callable[[CellOutput | WorkerResponse], None]
    predecessors_finished: threading.Event = field(default_factory=threading.Event)
    is_cancelled: bool = False


class Runner(Protocol):
    @property
    def is_local(self) -> bool:
        """Whether the workers share the file system and the environment of this machine."""

    def submit_jobs(self, submissions: Sequence[Submission]) -> None: ...

    def cancel_jobs(self, submissions: Collection[Submission]) -> None:
        """Stop `submissions`, and kill every process that they started."""
