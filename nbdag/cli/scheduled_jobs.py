"""Builds the `ScheduledJob` that a schedule or a backfill runs on each tick."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nbdag.core.secrets import is_secret
from nbdag.documents.resolution import locate_document, resolve_notebook_scope
from nbdag.engine.engine import Engine
from nbdag.notebook.files import Notebook
from nbdag.notebook.parameters import check_parameters_declared, dump_parameters_yaml
from nbdag.schedule.format1_secret_detection import is_format1_secret
from nbdag.schedule.job import ScheduledJob


@dataclass(frozen=True, slots=True)
class JobSpec:
    """The arguments of each scheduled run. `jobs` and `on` are the values of `--jobs` and `--on`."""

    tasks: tuple[str, ...]
    parameters: Mapping[str, object] = field(repr=False)
    jobs: int | None = None
    on: str | None = None

    def build_job(
        self,
        engine: Engine,
        command: Sequence[str],
        working_directory: Path,
        serialize_stdin: Callable[[], bytes],
    ) -> ScheduledJob:
        """Validate `tasks` now, instead of at the first tick, and return the job that runs `command`."""
        for name in self.tasks:
            engine.graph.get_task(name)
        engine.secrets.add_parameters(self.parameters)
        engine.collect_secrets()
        return ScheduledJob(
            engine.scope,
            command,
            cwd=working_directory,
            stdin=serialize_stdin(),
            secrets=engine.secrets,
            variant=self._format_variant(is_secret),
            format1_variant=self._format_variant(is_format1_secret),
        )

    def _format_variant(self, is_omitted: Callable[[str, object], bool]) -> str:
        """Return the tasks and parameters as text that distinguishes the schedules of one document.

        The text is hashed into the path of the schedule's state, so its format must not change.
        """
        parameters = {
            name: value for name, value in sorted(self.parameters.items()) if not is_omitted(name, value)
        }
        return repr([sorted(self.tasks), parameters]) if self.tasks or parameters else ""


def build_notebook_job(engine: Engine, notebook: Notebook, spec: JobSpec) -> ScheduledJob:
    """Return the job that runs `notebook` through `nbdag run`, with the parameters on stdin."""
    check_parameters_declared(spec.parameters, notebook)
    worker_flags = [f"--{flag}={value}" for flag, value in (("jobs", spec.jobs), ("on", spec.on)) if value]

    def build_command(path: Path) -> list[str]:
        return [sys.executable, "-P", "-m", "nbdag", "run", str(path), *spec.tasks, *worker_flags, "-f", "-"]

    def refresh_job() -> ScheduledJob:
        scope = resolve_notebook_scope(notebook.path)
        is_path_current = scope == job.scope and notebook.path.exists()
        if not is_path_current and (path := locate_document(job.scope)):
            return replace(job, command=build_command(path), cwd=path.parent)
        # `scope` differs from `job.scope` if the scheduled notebook is gone and a different notebook now has
        # its path. That different notebook then runs, and the run is recorded in the history of `scope`.
        return replace(job, scope=scope)

    job = spec.build_job(
        engine,
        build_command(notebook.path),
        notebook.path.parent,
        lambda: dump_parameters_yaml(spec.parameters),
    )
    return replace(job, refresh=refresh_job)
