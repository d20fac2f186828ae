"""What the user can do about each cause that keeps a result from being reused."""

from nbdag.core.reasons import data_access, execution, observation, storage
from nbdag.core.reasons.base import Reason

OPT_IN = "Add `ttl=1h` or `cache=on` to reuse it"
SPLIT_TASK = "Move that step to a cell of its own"
USE_PLAIN_CELL = "Move that statement to a plain cell"
PASS_AS_VARIABLE = "Read that in a plain cell and use the variable, or add `cache=on`"
NAME_VARIABLE = "Mention the variable in the cell's code"
FREE_SPACE = "Free some space, or set `NBDAG_HOME` to another disk"
CHECK_STORE = "Set `NBDAG_HOME` to a writable directory"

# A remedy is empty if the reason's own text already says what to do, or if there is nothing to fix, as with
# `cache=off`.
REMEDIES: dict[type[Reason], str] = {
    observation.UsedNetwork: OPT_IN,
    observation.RanSubprocess: OPT_IN,
    observation.RanSubinterpreter: OPT_IN,
    observation.UsedDatabase: OPT_IN,
    observation.RequestedInput: "Ask in a plain cell, and use the answer as a variable",
    observation.ReadCurrentTime: "Read the date in a plain cell and use the variable, or add `ttl=1h`",
    observation.CalledIntrospectionFunction: PASS_AS_VARIABLE,
    observation.CalledUniqueValueFunction: "Add `cache=on` to keep the first value",
    observation.ReadSystemFile: PASS_AS_VARIABLE,
    observation.ReadSystemState: PASS_AS_VARIABLE,
    observation.ReadSpecialFile: PASS_AS_VARIABLE,
    observation.ReadUnobservedFiles: "",
    observation.ReadUntrackedVariable: NAME_VARIABLE,
    observation.LibraryReadVariable: NAME_VARIABLE,
    observation.ModuleReadNamespace: "Pass the variables as arguments, or add `cache=on`",
    observation.ModuleHoldsUnpicklableValue: "Create that object inside a function, or add `cache=on`",
    observation.UsedSeededLibrary: "Pass a seed to the call that draws, and add `cache=on`",
    observation.UnrestorableEffect: USE_PLAIN_CELL,
    observation.RanNestedDag: "Run the other Dag outside this task",
    observation.AppendedToFile: "Overwrite the file, or append in a cell of its own",
    observation.RemovedFile: SPLIT_TASK,
    observation.ModifiedFile: "Write a new file, or change this one in a cell of its own",
    observation.ReadAndModifiedFile: "Write to another path",
    observation.CreatedUniqueFile: "Give the file a fixed name",
    observation.LogRecordLimitExceeded: "Raise the logger's level",
    observation.ConfiguredLogger: USE_PLAIN_CELL,
    observation.UsedLibraryCounter: "Keep such objects inside a function, and return only data",
    observation.LeftThreadRunning: "Join the thread, or start it in a plain cell",
    observation.UsedOpenFigure: "Create and close each figure within one cell",
    observation.SetSecretVariable: USE_PLAIN_CELL,
    observation.SetUnpicklableOption: USE_PLAIN_CELL,
    observation.SourceAnalysisFailed: "Upgrade nbdag",
    observation.IntegrationFailed: "Upgrade nbdag, or install the library's previous version",
    data_access.QueriedServer: "",
    data_access.WroteToDatabase: "",
    data_access.UsedUncommittedWrites: "",
    data_access.UsedPendingRows: "",
    data_access.UsedOpaqueConnection: "",
    data_access.ChangedWhileRunning: "",
    data_access.OpenedTooManyFiles: "",
    data_access.WorkerUsedEnvironment: "",
    data_access.DownloadHasNoValidator: "",
    data_access.DownloadUsedCredentials: "",
    execution.CacheDisabled: "",
    execution.UnhashableInput: (
        "Such an input cannot be compared between runs: create it inside the task, or add `cache=on`"
    ),
    execution.UnserializableOutput: "",
    execution.UnstoredOutputRead: "",
    execution.OutputLimitExceeded: "Print less, or write to a file",
    execution.LiveWidgetDisplayed: "Display the widget in a cell of its own",
    execution.RetryInputsMutated: "Work on a copy of the inputs",
    execution.SecretInOutputs: "",
    storage.CheaperToRecompute: "",
    storage.DiskFull: FREE_SPACE,
    storage.DiskFailure: FREE_SPACE,
    storage.StoreReadOnly: CHECK_STORE,
    storage.StoreUnavailable: CHECK_STORE,
    storage.StoreLocked: "Run the task again when that process has finished",
    storage.BufferChangedDuringWrite: "Join that thread before the cell ends",
}
