"""The module and the class name of each observer, by key. A new observer is a module and an entry here.

An observer is imported on first use, because a restore needs only those that recorded something.
"""

from functools import cache
from importlib import import_module
from typing import Any, cast

from nbdag.observe.protocol import Observer

DATABASES_KEY = "databases"
FILES_KEY = "files"
IMPORTS_KEY = "imports"
ENVIRONMENT_KEY = "environment"
LIBRARY_CONFIGURATION_KEY = "library_configuration"
RANDOM_STATE_KEY = "random_state"

# The keys are part of the stored format. Observations are collected and replayed in this order. "imports"
# follows "options", because an import may need `sys.path`, and precedes "random_state", because an import may
# draw random numbers.
OBSERVER_LOCATIONS = {
    DATABASES_KEY: ("observers.databases", "DatabaseObserver"),
    "downloads": ("observers.downloads", "DownloadObserver"),
    "process_pools": ("observers.process_pools", "ProcessPoolObserver"),
    "external_io": ("observers.external_io", "ExternalIOObserver"),
    "indirect_files": ("observers.indirect_files", "IndirectFileObserver"),
    FILES_KEY: ("files.observer", "FileObserver"),
    "loaded_results": ("observers.loaded_results", "LoadedResultObserver"),
    "current_date": ("observers.nondeterminism", "NondeterminismObserver"),
    "dynamic_names": ("observers.dynamic_names", "DynamicNameObserver"),
    ENVIRONMENT_KEY: ("observers.environment", "EnvironmentObserver"),
    "magics": ("observers.library_configuration", "ReplayableMagicObserver"),
    "options": ("observers.library_options", "LibraryOptionsObserver"),
    "warning_filters": ("observers.warning_filters", "WarningFilterObserver"),
    IMPORTS_KEY: ("observers.imports", "ImportObserver"),
    "package_versions": ("observers.package_versions", "PackageVersionObserver"),
    RANDOM_STATE_KEY: ("observers.random_state", "RandomStateObserver"),
    "figures": ("observers.figures", "FigureObserver"),
    LIBRARY_CONFIGURATION_KEY: ("observers.library_configuration", "LibraryConfigurationObserver"),
    "import_configuration": ("observers.import_configuration", "ImportConfigurationObserver"),
    "indirect_reads": ("observers.indirect_reads", "IndirectReadObserver"),
    "log_records": ("observers.log_records", "LogRecordObserver"),
    "threads_and_logging": ("observers.threads_and_logging", "ThreadAndLoggingObserver"),
}


@cache
def load_observer_type(key: str) -> type[Observer[Any]]:
    """Return the observer for `key`, or the base class if a later release recorded `key`."""
    if key not in OBSERVER_LOCATIONS:
        return Observer
    module_name, class_name = OBSERVER_LOCATIONS[key]
    return cast("type[Observer[Any]]", getattr(import_module(f"nbdag.observe.{module_name}"), class_name))
