"""Displays `%dag` and `%dag history` as a widget, static HTML or text, depending on the front end."""

from nbdag.core.cell_outputs import CellOutput
from nbdag.history.reader import list_runs
from nbdag.kernel.session import Session
from nbdag.render.history import build_history_output
from nbdag.render.html import build_static_graph_output
from nbdag.render.task_graph import build_task_graph
from nbdag.widgets.lazy_connection import active_connections
from nbdag.widgets.saved_outline import read_saved_outline

MAX_HISTORY_RUNS = 20


def show_graph(session: Session) -> None:
    if session in active_connections:
        outputs = active_connections[session].build_graph_outputs()
    else:
        task_graph = build_task_graph(session.engine.graph, read_saved_outline(session.path))
        statuses = {name: session.engine.get_status(name) for name in task_graph.tasks}
        outputs = [build_static_graph_output(task_graph, statuses)]
    for output in outputs:
        _publish_output(session, output)


def show_history(session: Session) -> None:
    _publish_output(session, build_history_output(list_runs(session.engine.scope, MAX_HISTORY_RUNS)))


def _publish_output(session: Session, output: CellOutput) -> None:
    session.shell.display_pub.publish(output["data"], output["metadata"])
