"""The progress output of a run in a shell."""

import nbdag
from nbdag.cli.progress import ProgressReporter
from nbdag.core.cell_outputs import make_stream_output
from nbdag.core.events import NodeFinished, OutputEmitted, StatusChanged
from nbdag.core.requests import RunRequest
from nbdag.core.states import TaskState, TaskStatus


def test_concurrent_task_output_is_line_buffered(capsys):
    dag = nbdag.Dag()
    for name in "left", "right":
        dag.task(name=name)(lambda: None)
    progress = ProgressReporter(dag.engine, RunRequest(), str)
    for name in dag:
        progress.handle_event(StatusChanged(name, TaskStatus(TaskState.RUNNING)))
    for name, text in ("left", "a"), ("right", "1"), ("left", "b\nc"), ("right", "2\n"):
        progress.handle_event(OutputEmitted(name, make_stream_output("stdout", text)))
    progress.handle_event(NodeFinished("left", TaskStatus(TaskState.RAN)))
    assert capsys.readouterr().out == "ab\n12\nc"


def test_rebuilt_task_output_is_printed_once(capsys):
    dag = nbdag.Dag()
    dag.task(name="load")(lambda: None)
    progress = ProgressReporter(dag.engine, RunRequest(), str)
    for _ in range(2):
        progress.handle_event(OutputEmitted("load", make_stream_output("stdout", "3 rows\n")))
        progress.handle_event(NodeFinished("load", TaskStatus(TaskState.CACHED)))
    assert capsys.readouterr().out == "3 rows\n"
