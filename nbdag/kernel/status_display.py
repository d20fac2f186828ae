"""Shows a task's status line in the cell that is executing."""

from typing import TYPE_CHECKING

from nbdag.core.states import TaskStatus
from nbdag.kernel.stream_flushes import skip_empty_flushes
from nbdag.render.status_line import build_status_output
from nbdag.render.text import format_status_line

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def publish_status_line(shell: InteractiveShell, name: str, status: TaskStatus) -> None:
    if hasattr(shell, "kernel"):
        output = build_status_output(name, status)
        with skip_empty_flushes():
            shell.display_pub.publish(output["data"], output["metadata"])
    else:
        shell.display_pub.publish({"text/plain": format_status_line(name, status)}, {"nbdag": {"task": name}})
