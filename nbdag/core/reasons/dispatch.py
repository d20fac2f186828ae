"""Why a task runs in the kernel's process although a worker was requested."""

from nbdag.core.reasons.base import Reason


class UnpicklableInput(Reason, tag="unpicklable_input"):
    """An input cannot be pickled. If `name` is not an identifier, the input is the task's function."""

    name: str
    cause: Reason | None


class UnpicklableMapItem(Reason, tag="unpicklable_map_item"):
    """An item of a map cannot be pickled."""

    cause: Reason | None


class DynamicGlobalRead(Reason, tag="dynamic_global_read"):
    """The task's function may look up a module global by a name in a string, as in `globals()["x"]`."""


class RequestsUserInput(Reason, tag="requests_user_input"):
    """The task prompts for input, and a worker has no stdin."""


class CreatesWidget(Reason, tag="creates_widget"):
    """The task creates a widget, which needs the kernel's channel to the front end."""


class UsesNotebookDag(Reason, tag="uses_notebook_dag"):
    """The task calls `nbdag.current`."""


class ConfiguresLibrary(Reason, tag="configures_library"):
    """The task changes library state that later cells need in the kernel."""

    effect: Reason


class PackageConfiguredLocally(Reason, tag="package_configured_locally"):
    """The task uses a package whose configuration exists only in this process."""

    package: str


class DisplayConfiguredLocally(Reason, tag="display_configured_locally"):
    """The task may display a value, and IPython's display settings were changed in the kernel only."""


class JobSerializationFailed(Reason, tag="job_serialization_failed"):
    """Serializing the body or the process state raised an exception."""

    error_type: str


class JobDeserializationFailed(Reason, tag="job_deserialization_failed"):
    """Deserializing the job in a worker raised an exception."""

    error_type: str
    message: str


class InputDiffersInWorker(Reason, tag="input_differs_in_worker"):
    """An input has another digest in the worker than in the kernel."""

    name: str


class WorkerLacksFiles(Reason, tag="worker_lacks_files"):
    """The task raised `OSError` in a worker whose host does not have the kernel's working directory."""


class OutputNotTransferable(Reason, tag="output_not_transferable"):
    """An output cannot be serialized, so the worker cannot send it back to the kernel."""

    cause: Reason


class WorkerStartFailed(Reason, tag="worker_start_failed"):
    """Starting the worker process raised an exception."""

    message: str
