"""The description of the process that a schedule starts on each tick."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nbdag.core.run_history import Run
from nbdag.core.secrets import SecretSet


@dataclass(frozen=True, slots=True)
class ScheduledJob:
    """The process that is started on each tick, which is a time at which the cron expression fires.

    The process runs `command`, and receives the tick in the environment variable `NBDAG_TICK`.
    """

    scope: str  # The runs are recorded in the history of this scope.
    # Other users can see a process's command line, so parameters are passed in `stdin`.
    command: Sequence[str]
    cwd: Path | str
    stdin: bytes = field(default=b"", repr=False)
    # These secrets are redacted from the log.
    secrets: SecretSet = field(default_factory=SecretSet, repr=False)
    variant: str = ""  # The variant distinguishes the jobs of one scope that differ in tasks or parameters.
    # Store format 1 computed `variant` with other rules for omitting secret parameters. This is that older
    # `variant`, which locates the schedule state that format 1 wrote.
    format1_variant: str | None = field(default=None, repr=False)
    # `refresh` returns the job for the current path of its notebook, which may be renamed between ticks.
    refresh: Callable[[], ScheduledJob] | None = field(default=None, repr=False)
    # `report_failure` is called with each run that fails, and must not raise an exception.
    report_failure: Callable[[Run], None] | None = field(default=None, repr=False)
