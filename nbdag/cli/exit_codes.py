"""The exit codes of the commands."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nbdag.core.requests import RunReport

SUCCESS = 0
FAILED = 1
USAGE_ERROR = 2
INTERRUPTED = 130  # 128 + SIGINT


def get_exit_code(report: RunReport) -> int:
    if report.interrupted:
        return INTERRUPTED
    return FAILED if report.errors else SUCCESS
