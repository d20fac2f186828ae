"""What the workers of a task's process pools read and wrote, as `worker_probe` logs it in each worker."""

import json
import os
import time
from collections.abc import Iterator

from nbdag.core.module_classification import is_library_path
from nbdag.core.reasons.data_access import ChangedWhileRunning, WorkerUsedEnvironment
from nbdag.core.reasons.observation import (
    ModifiedFile,
    RanSubprocess,
    ReadCurrentTime,
    RemovedFile,
    UsedNetwork,
)
from nbdag.observe import process_pool_patches
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.clock_calls import ClockRead
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import get_library_traits, get_loaded_entries
from nbdag.observe.files.signatures import (
    PATH_ABSENT,
    PATH_DIRECTORY,
    DirectoryQuery,
    compute_listing_digest,
    format_display_path,
    get_stat_signature,
    is_system_path,
    probe_path_type,
)
from nbdag.observe.instrumentation import IMPORT_EVENT
from nbdag.observe.native_entry_points import is_library_private_path
from nbdag.observe.observers.nondeterminism import may_return_clock_value
from nbdag.observe.protocol import ObservationResult, Observer


class ProcessPoolObserver(Observer[None]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.start_time_ns = time.time_ns()
        self.log_path = ""
        process_pool_patches.patch_pool_classes({name.partition(".")[0] for name in context.expected_modules})

    def get_listeners(self) -> EventListeners:
        return {
            IMPORT_EVENT: self._on_import,
            process_pool_patches.POOL_SUBMIT_EVENT: self._on_submit,
            "nbdag.process_start": self._on_process_start,
        }

    def _on_import(self, _arguments: EventArguments) -> None:
        process_pool_patches.patch_pool_classes(())

    def _on_submit(self, arguments: EventArguments) -> None:
        from nbdag.observe.worker_probe import ProbedFunction

        if not self.log_path:
            self.log_path = _create_log_file()
        functions = arguments[0]
        functions[0] = ProbedFunction(functions[0], self.log_path)

    def _on_process_start(self, arguments: EventArguments) -> None:
        process = arguments[0]
        functions = [getattr(process, "_target", None)]  # private API: multiprocessing:Process()._target
        if getattr(functions[0], "__module__", "") in get_loaded_entries(
            process_pool_patches.WORKER_LOOP_MODULES
        ):
            self._on_submit((functions,))
            process._target = functions[0]
            process_pool_patches.observed_processes.add(process)

    def collect_observation(self) -> None:
        if not self.log_path:
            return
        self.context.file_accesses.has_child_processes = True
        if self.context.uses_any_attribute(("environ", "getenv")):
            self.result.external_effects.append(WorkerUsedEnvironment())
        for kind, subject in self._read_log():
            if kind == "network":
                self.result.external_effects.append(UsedNetwork())
            elif kind in ClockRead:
                if _may_clock_read_affect_result(ClockRead(kind), subject):
                    self.result.external_effects.append(ReadCurrentTime())
            elif kind == "subprocess":
                if not any(get_library_traits(name).has_internal_subprocesses for name in subject.split()):
                    self.result.external_effects.append(RanSubprocess())
            elif not (is_system_path(subject) or is_library_path(subject)):
                self._record_file_access(kind, subject)

    def _read_log(self) -> Iterator[tuple[str, str]]:
        with open(self.log_path, encoding="utf-8") as log:
            entries = [tuple(json.loads(line)) for line in log if line.endswith("\n")]
        os.remove(self.log_path)
        return iter(dict.fromkeys(entries))

    def _record_file_access(self, kind: str, path: str) -> None:
        accesses, reasons = self.context.file_accesses, self.result.uncacheable_reasons
        if "__pycache__" in path or f"{os.sep}<" in path or is_library_private_path(path):
            return
        signature = get_stat_signature(path)
        if kind == "list":
            query = DirectoryQuery(path, ("*",), False)
            accesses.directory_listings.setdefault(query, compute_listing_digest(*query))
        elif kind == "absent":
            accesses.probed_paths[path] = PATH_ABSENT
        elif kind in ("mkdir", "probe"):
            accesses.probed_paths.setdefault(path, probe_path_type(path))
        elif kind in ("read", "database"):
            for part in (path, f"{path}-wal") if kind == "database" else (path,):
                signature = get_stat_signature(part)
                if part in accesses.written_paths or part in accesses.read_files:
                    continue
                accesses.read_files[part] = signature
                if isinstance(signature, tuple) and signature[0] and signature[1] > self.start_time_ns:
                    reasons.append(ChangedWhileRunning(format_display_path(part)))
        elif signature != PATH_DIRECTORY:
            if kind != "write" and path not in accesses.written_paths:
                reasons.append((RemovedFile if kind == "remove" else ModifiedFile)(format_display_path(path)))
            accesses.written_paths.add(path)


def _may_clock_read_affect_result(read: ClockRead, subject: str) -> bool:
    """Return whether a worker's clock `read` may affect the task's result.

    `subject` has two lines: the packages on the worker's call stack, and the file that read the clock.
    """
    packages, _, filename = subject.partition("\n")
    if any(get_library_traits(package).is_plotting_backend for package in packages.split()):
        return False
    return read is ClockRead.DATE_KEYWORD or may_return_clock_value(filename)


def _create_log_file() -> str:
    import tempfile

    descriptor, path = tempfile.mkstemp(prefix="nbdag-workers-")
    os.close(descriptor)
    return path
