"""The text of the reasons in `core.reasons.observation`."""

from nbdag.core.reasons import observation
from nbdag.render.reasons.template import Templates

TEMPLATES: Templates = {
    observation.UsedNetwork: "used the network",
    observation.RanSubprocess: "ran a subprocess",
    observation.RanSubinterpreter: "ran a subinterpreter",
    observation.RequestedInput: "asked for input",
    observation.UsedDatabase: "used a database",
    observation.ReadCurrentTime: "read the current date or time",
    observation.CalledIntrospectionFunction: "called `{function_name}`, whose answer cannot be checked",
    observation.CalledUniqueValueFunction: "called `{function_name}`, which is new each time",
    observation.ReadSystemFile: "read `{path}`",
    observation.ReadSpecialFile: "read `{path}`, which is not a regular file",
    observation.ReadUnobservedFiles: (
        "read {megabytes:.1f} MB from files that could not be seen; name them with `files=`"
    ),
    observation.ReadUntrackedVariable: "read `{name}` through a string built at run time",
    observation.ModuleHoldsUnpicklableValue: "`{module_name}` holds {cause}",
    observation.UsedSeededLibrary: "may draw from the seeded generator of `{package}`",
    observation.CalledConfigurationFunction: "calls `{function_name}`",
    observation.AssignedLibraryAttribute: "changes `{attribute_name}`",
    observation.UsedUnobservedMagic: "uses `%{magic_name}`",
    observation.UnrestorableEffect: "{effect}, which cannot be restored",
    observation.RanNestedDag: "runs another Dag",
    observation.AppendedToFile: "appends to `{path}`",
    observation.RemovedFile: "removes `{path}`",
    observation.ModifiedFile: "changes `{path}`",
    observation.ReadAndModifiedFile: "reads and changes `{path}`",
    observation.CreatedUniqueFile: "adds a new file to `{directory}` each time",
    observation.LogRecordLimitExceeded: "logs more than the {record_limit:,} records that are kept",
    observation.LibraryReadVariable: "a library looked up `{name}`, which the cell does not name",
    observation.ModuleReadNamespace: "called `{function_name}`, which can read any variable of its caller",
    observation.ReadSystemState: "called `{function_name}`, which reads the state of the machine",
    observation.ImportConfigurationChanged: "`{setting}` changed, which `{package}` reads on import",
    observation.ConfiguredLogger: "sets up a logger, which cannot be restored",
    observation.UsedLibraryCounter: "takes ids from `{counter_name}`, which a restore would not advance",
    observation.LeftThreadRunning: "leaves a thread running",
    observation.UsedOpenFigure: "uses a figure that is still open",
    observation.SetSecretVariable: "sets `${name}` to a value that is not kept in the store",
    observation.SetUnpicklableOption: "sets a library option that cannot be stored",
    observation.SourceAnalysisFailed: "has code that cannot be analysed ({error})",
    observation.IntegrationFailed: (
        "uses `{package}`, whose installed version nbdag cannot observe ({error})"
    ),
    observation.DrewUnseededRandomNumbers: "drew unseeded random numbers",
    observation.ReadTimer: "measured elapsed time",
    observation.FileChanged: "`{path}` changed",
    observation.FileAppeared: "`{path}` appeared",
    observation.FileDisappeared: "`{path}` is gone",
    observation.DirectoryListingChanged: "the files in `{directory}` changed",
    observation.WorkingDirectoryChanged: "the working directory changed",
    observation.EnvironmentVariableChanged: "`${name}` changed",
    observation.EnvironmentNamesChanged: "an environment variable was added or removed",
    observation.ModuleChanged: "the module `{module_name}` changed",
    observation.ModuleAppeared: "the module `{module_name}` appeared",
    observation.UnpickledDefinitionChanged: "`{name}` changed",
    observation.PackageVersionChanged: lambda distribution, old_version, new_version: (
        f"`{distribution}` changed from {old_version} to {'nothing' if new_version is None else new_version}"
    ),
    observation.LibraryConfigurationChanged: "a statement that configures `{package}` changed",
    observation.LibraryImportChanged: (
        "an import of `{module_name}`, which extends `{package}`, was added or removed"
    ),
    observation.LibraryOptionChanged: "the {group_name} option `{option_name}` changed",
    observation.ProcessSettingChanged: "`{name}` changed",
    observation.RandomStateChanged: "the state of `{module_name}` changed",
    observation.CurrentDateChanged: "today's date changed",
    observation.FigureIsOpen: "a figure is open",
    observation.WarningSuppressed: "a warning that it showed is now hidden",
    observation.WarningsUnsuppressed: "warnings are no longer hidden",
}
