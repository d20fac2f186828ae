"""Connects a session to a notebook front end, and imports the widget libraries only if one is present."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nbdag.kernel.session import Session
    from nbdag.widgets.connection import FrontendConnection

active_connections: dict[Session, FrontendConnection] = {}


def attach_frontend(session: Session) -> Callable[[], None]:
    """Connect `session` to its front end, and return a function that disconnects it.

    The connection is retried before each cell, because an IPython profile can load the extension before any
    front end has sent a request.
    """

    def connect(_: object = None) -> None:
        if session not in active_connections and _has_interactive_frontend(session):
            from nbdag.widgets.connection import FrontendConnection

            active_connections[session] = FrontendConnection(session)

    def detach() -> None:
        session.shell.events.unregister("pre_run_cell", connect)
        if connection := active_connections.pop(session, None):
            connection.close()

    session.shell.events.register("pre_run_cell", connect)
    connect()
    return detach


def serve_frontend_request() -> None:
    """Handle the silent execute request that `frontend/connection.js` sends.

    The request's data is in the message metadata, so user-supplied text is never executed as code.
    """
    from IPython.core.getipython import get_ipython

    from nbdag.kernel.session import get_current_session

    shell: Any = get_ipython()
    session = get_current_session()
    request = shell.kernel.get_parent()["metadata"]["nbdag"]
    response = (
        active_connections[session].handle_request(request)
        if session in active_connections
        else {"is_closed": True}
    )
    shell.display_pub.publish({}, {"nbdag": {"response": response}})


def _has_interactive_frontend(session: Session) -> bool:
    """Return whether the current request has a cell id and allows stdin. nbclient's requests do neither."""
    kernel = getattr(session.shell, "kernel", None)
    request = kernel.get_parent() if kernel else {}
    return bool(request.get("metadata", {}).get("cellId") and request["content"].get("allow_stdin"))
