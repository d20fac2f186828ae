"""Reasons that observers report: external effects, nondeterminism and changed resources."""

from nbdag.core.reasons.base import Reason

# The following reasons are external effects: the result is reused only with `ttl=`, `cache=on` or `version=`.


class UsedNetwork(Reason, tag="used_network"):
    pass


class RanSubprocess(Reason, tag="ran_subprocess"):
    pass


class RanSubinterpreter(Reason, tag="ran_subinterpreter"):
    pass


class RequestedInput(Reason, tag="requested_input"):
    pass


class UsedDatabase(Reason, tag="used_database"):
    pass


class ReadCurrentTime(Reason, tag="read_current_time"):
    pass


class CalledIntrospectionFunction(Reason, tag="called_introspection_function"):
    function_name: str


class CalledUniqueValueFunction(Reason, tag="called_unique_value_function"):
    function_name: str


class ReadSystemFile(Reason, tag="read_system_file"):
    path: str


class ReadSpecialFile(Reason, tag="read_special_file"):
    path: str


class ReadUnobservedFiles(Reason, tag="read_unobserved_files"):
    megabytes: float


class ReadUntrackedVariable(Reason, tag="read_untracked_variable"):
    name: str


class LibraryReadVariable(Reason, tag="library_read_variable"):
    name: str


class ModuleReadNamespace(Reason, tag="module_read_namespace"):
    function_name: str


class ReadSystemState(Reason, tag="read_system_state"):
    function_name: str


class ModuleHoldsUnpicklableValue(Reason, tag="module_holds_unpicklable_value"):
    module_name: str
    cause: Reason


class UsedSeededLibrary(Reason, tag="used_seeded_library"):
    package: str


# The following reasons say that the task configured a library. If the call or assignment certainly changes
# the library's state, the task is never reused. If it only might, the result is reused only with `ttl=`,
# `cache=on` or `version=`.


class CalledConfigurationFunction(Reason, tag="called_configuration_function"):
    function_name: str


class AssignedLibraryAttribute(Reason, tag="assigned_library_attribute"):
    attribute_name: str


class UsedUnobservedMagic(Reason, tag="used_unobserved_magic"):
    magic_name: str


# The following reasons make a task uncacheable: its result is never reused.


class UnrestorableEffect(Reason, tag="unrestorable_effect"):
    effect: Reason


class RanNestedDag(Reason, tag="ran_nested_dag"):
    pass


class AppendedToFile(Reason, tag="appended_to_file"):
    path: str


class RemovedFile(Reason, tag="removed_file"):
    path: str


class ModifiedFile(Reason, tag="modified_file"):
    path: str


class ReadAndModifiedFile(Reason, tag="read_and_modified_file"):
    path: str


class CreatedUniqueFile(Reason, tag="created_unique_file"):
    directory: str


class LogRecordLimitExceeded(Reason, tag="log_record_limit_exceeded"):
    record_limit: int


class ConfiguredLogger(Reason, tag="configured_logger"):
    pass


class UsedLibraryCounter(Reason, tag="used_library_counter"):
    counter_name: str


class LeftThreadRunning(Reason, tag="left_thread_running"):
    pass


class UsedOpenFigure(Reason, tag="used_open_figure"):
    pass


class SetSecretVariable(Reason, tag="set_secret_variable"):
    name: str


class SetUnpicklableOption(Reason, tag="set_unpicklable_option"):
    pass


class SourceAnalysisFailed(Reason, tag="source_analysis_failed"):
    error: str


class IntegrationFailed(Reason, tag="integration_failed"):
    package: str
    error: str


# The following reasons are nondeterminism: another run could give other values.


class DrewUnseededRandomNumbers(Reason, tag="drew_unseeded_random_numbers"):
    pass


class ReadTimer(Reason, tag="read_timer"):
    pass


# The following reasons say that a file, setting or other resource differs from what the task observed when
# its result was stored.


class FileChanged(Reason, tag="file_changed"):
    path: str


class FileAppeared(Reason, tag="file_appeared"):
    path: str


class FileDisappeared(Reason, tag="file_disappeared"):
    path: str


class DirectoryListingChanged(Reason, tag="directory_listing_changed"):
    directory: str


class WorkingDirectoryChanged(Reason, tag="working_directory_changed"):
    pass


class EnvironmentVariableChanged(Reason, tag="environment_variable_changed"):
    name: str


class EnvironmentNamesChanged(Reason, tag="environment_names_changed"):
    pass


class ModuleChanged(Reason, tag="module_changed"):
    module_name: str


class ModuleAppeared(Reason, tag="module_appeared"):
    module_name: str


class UnpickledDefinitionChanged(Reason, tag="unpickled_definition_changed"):
    name: str


class PackageVersionChanged(Reason, tag="package_version_changed"):
    distribution: str
    old_version: str
    new_version: str | None  # The version is None if the distribution is no longer installed.


class LibraryImportChanged(Reason, tag="library_import_changed"):
    module_name: str
    package: str


class LibraryConfigurationChanged(Reason, tag="library_configuration_changed"):
    package: str


class ImportConfigurationChanged(Reason, tag="import_configuration_changed"):
    package: str
    setting: str  # The setting is a path, or "$" and the name of an environment variable.


class LibraryOptionChanged(Reason, tag="library_option_changed"):
    group_name: str
    option_name: str


class ProcessSettingChanged(Reason, tag="process_setting_changed"):
    name: str


class RandomStateChanged(Reason, tag="random_state_changed"):
    module_name: str


class CurrentDateChanged(Reason, tag="current_date_changed"):
    pass


class FigureIsOpen(Reason, tag="figure_is_open"):
    pass


class WarningSuppressed(Reason, tag="warning_suppressed"):
    pass


class WarningsUnsuppressed(Reason, tag="warnings_unsuppressed"):
    pass
