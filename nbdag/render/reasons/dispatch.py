"""The text of the reasons in `core.reasons.dispatch`."""

from nbdag.core.reasons import dispatch
from nbdag.render.reasons.template import Templates

UNKNOWN_CAUSE = "an unpicklable value"


def _format_input_name(name: str) -> str:
    return f"`{name}`" if name.isidentifier() else "the function"


TEMPLATES: Templates = {
    dispatch.UnpicklableInput: lambda name, cause: (
        f"{_format_input_name(name)} holds {cause or UNKNOWN_CAUSE}"
    ),
    dispatch.UnpicklableMapItem: lambda cause: f"an item holds {cause or UNKNOWN_CAUSE}",
    dispatch.DynamicGlobalRead: "it reads a global through a string",
    dispatch.RequestsUserInput: "it asks for input",
    dispatch.CreatesWidget: "it makes a widget",
    dispatch.UsesNotebookDag: "it uses the notebook's Dag",
    dispatch.ConfiguresLibrary: "it {effect}",
    dispatch.PackageConfiguredLocally: "`{package}` was set up in this process",
    dispatch.DisplayConfiguredLocally: "the way that values are shown was set up in this process",
    dispatch.JobSerializationFailed: "preparing it raised {error_type}",
    dispatch.JobDeserializationFailed: "loading it in a worker raised {error_type}: {message}",
    dispatch.InputDiffersInWorker: lambda name: f"{_format_input_name(name)} differs in a worker",
    dispatch.WorkerLacksFiles: "the worker does not have its files",
    dispatch.OutputNotTransferable: "{cause}, which cannot leave a worker",
    dispatch.WorkerStartFailed: "no worker could be started: {message}",
}
