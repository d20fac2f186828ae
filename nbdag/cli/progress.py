"""Reports a run in a shell: task output on its original stream, and a status line per task on stderr."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from copy import replace

import click

from nbdag.cli.console import Console
from nbdag.core.cell_outputs import CellOutput
from nbdag.core.events import Event, NodeFinished, OutputEmitted, StatusChanged
from nbdag.core.requests import RunMode, RunReport, RunRequest
from nbdag.core.states import TaskState, TaskStatus
from nbdag.engine.engine import Engine
from nbdag.render.text import format_duration, format_state_counts, format_status_line
from nbdag.runners.blob_spool import remove_abandoned_spools
from nbdag.schedule import dates
from nbdag.schedule.signals import handle_signals

TERMINAL_COLOURS = {
    TaskState.RAN: "green",
    TaskState.CACHED: "cyan",
    TaskState.FAILED: "red",
    TaskState.BLOCKED: "yellow",
    TaskState.CANCELLED: "magenta",
}


def run_with_progress(
    engine: Engine,
    run: Callable[[RunRequest], RunReport],
    request: RunRequest,
    format_traceback: Callable[[str], str],
) -> RunReport:
    """Call `run(request)` and print its progress. `format_traceback` takes a failed node's key."""
    remove_abandoned_spools()
    tick_dates = dates.read_tick_dates() or {}
    origin = dates.read_tick_origin() or ("cli" if request.origin == "python" else request.origin)
    request = replace(
        request, includes_plain_cells=True, origin=origin, logical_date=tick_dates.get("logical_date")
    )
    progress = ProgressReporter(engine, request, format_traceback)
    # Treat SIGTERM as an interrupt, so that the history and the executed notebook are still written.
    with handle_signals(signal.default_int_handler, signal.SIGTERM), ExitStack() as stack:
        stack.callback(engine.subscribe(progress.handle_event))
        is_terminal = sys.stderr.isatty()
        engine.collect_secrets()
        # `redact_standard_descriptors` replaces stdout and stderr with pipes, so subprocesses no longer see a
        # terminal. On a terminal, that drawback is accepted only if a parameter of the run is a secret.
        if engine.secrets.has_secret_parameter or (engine.secrets and not is_terminal):
            from nbdag.schedule.output_filter import redact_standard_descriptors

            stack.enter_context(redact_standard_descriptors(engine.secrets))
        if is_terminal:
            stack.enter_context(progress.console.show_footer(progress.format_footer))
        report = run(request)
    progress.print_summary(report)
    return report


class ProgressReporter:
    def __init__(self, engine: Engine, request: RunRequest, format_traceback: Callable[[str], str]) -> None:
        self.engine = engine
        self.request = request
        self.format_traceback = format_traceback
        self.console = Console()
        self.start_time = time.monotonic()
        self.running_statuses: dict[str, TaskStatus] = {}
        self.finished_tasks: set[str] = set()
        # The outputs of these nodes were printed, and are not printed again if the run repeats a node.
        self.printed_keys: set[str] = set()
        self.partial_lines: dict[tuple[str, str], str] = {}  # The keys are (node key, stream name).
        graph = engine.graph
        required_keys = graph.find_ancestors(request.targets & graph.nodes.keys()) or graph.nodes
        self.task_count = sum(graph.nodes[key].is_task for key in required_keys)

    def handle_event(self, event: Event) -> None:
        match event:
            case OutputEmitted(key, output) if (
                self.request.mode is RunMode.RUN and key not in self.printed_keys
            ):
                self._print_output(key, output)
            case StatusChanged(key, status) if status.state is TaskState.RUNNING:
                if key not in self.running_statuses and not self.console.has_footer:
                    self._write_line(format_status_line(key, status))
                self.running_statuses[key] = status
            case NodeFinished(key, status):
                self._on_node_finished(key, status)

    def format_footer(self) -> str:
        """Format the task count and the running tasks. The console's animation thread calls this."""
        segments = [f"{len(self.finished_tasks)}/{max(self.task_count, len(self.finished_tasks))} tasks"]
        for name, status in list(self.running_statuses.items()):
            item_progress = " {:,}/{:,}".format(*status.progress) if status.progress else ""
            estimate = (
                f" of about {format_duration(status.execution_seconds)}"
                if status.execution_seconds >= 1
                else ""
            )
            segments.append(
                f"{name}{item_progress} {format_duration(time.time() - status.started_at)}{estimate}"
            )
        return " · ".join(segments)

    def print_summary(self, report: RunReport) -> None:
        if report.interrupted:
            outcome = "Interrupted after"
        elif report.errors:
            outcome = "Failed after"
        else:
            outcome = "Done in"
        summary = f"{outcome} {format_duration(time.monotonic() - self.start_time)}"
        state_counts = format_state_counts(status.state for status in report.statuses.values())
        self._write_line(f"{summary}: {state_counts}" if state_counts else summary)

    def _print_output(self, key: str, output: CellOutput) -> None:
        """Print stream output, and the result of a task that the request names as a target."""
        if output["output_type"] == "stream":
            self._write_stream(key, output["name"], output["text"])
        elif output["output_type"] == "execute_result" and key in self.request.targets:
            self.console.write_line(
                "stdout", self.engine.secrets.redact_text(output["data"].get("text/plain", ""))
            )

    def _write_stream(self, key: str, stream: str, text: str, is_last: bool = False) -> None:
        """Write `text` from node `key` to `stream`, with secrets redacted.

        Unless `is_last`, the end of `text` is held back until the next call if it may be the start of a
        secret, or if it is an incomplete line while several tasks are running.
        """
        secrets = self.engine.secrets
        secrets.add_environment()  # the running cell may have loaded a `.env` file
        text = self.partial_lines.pop((key, stream), "") + text
        is_concurrent = len(self.running_statuses) > 1
        if not is_last and (is_concurrent or secrets):
            end = max(text.rfind("\n"), text.rfind("\r")) + 1 if is_concurrent else len(text)
            complete_text = secrets.trim_incomplete_secret(text[:end])
            text, self.partial_lines[key, stream] = complete_text, text[len(complete_text) :]
        if text:
            self.console.write(stream, secrets.redact_text(text))

    def _on_node_finished(self, key: str, status: TaskStatus) -> None:
        for stream in "stdout", "stderr":
            self._write_stream(key, stream, "", is_last=True)
        node = self.engine.graph.nodes[key]
        self.running_statuses.pop(key, None)
        if status.state in (TaskState.RAN, TaskState.CACHED):
            self.printed_keys.add(key)
        if node.is_task:
            self.finished_tasks.add(key)
        if status.state is TaskState.FAILED and self.engine.get_error(key):
            self._write_line(self.format_traceback(key).rstrip())
        if node.is_task or status.state is TaskState.FAILED:
            symbol, _, description = format_status_line(node.label, status).partition(" ")
            self._write_line(f"{click.style(symbol, fg=TERMINAL_COLOURS.get(status.state))} {description}")

    def _write_line(self, text: str) -> None:
        self.console.write_line("stderr", self.engine.secrets.redact_text_and_literals(text))
