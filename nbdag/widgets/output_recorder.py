"""Feeds an `OutputLog` with the cells that the kernel executes and the outputs that it publishes."""

import sys
from contextvars import copy_context
from threading import RLock
from typing import Any

from nbdag.core.cell_outputs import make_stream_output
from nbdag.core.patches import PatchSet
from nbdag.widgets.iopub_tap import IOPubTap, PublishedOutput
from nbdag.widgets.output_log import BACKGROUND_REQUEST_ID, OutputLog

# A page that is loading sends comm messages with these methods, which run no user code.
STATE_REQUEST_METHODS = ("request_state", "request_states")


def _may_run_user_code(request: dict[str, Any]) -> bool:
    message_type = request.get("header", {}).get("msg_type", "execute_request")
    if message_type == "comm_msg":
        data = request.get("content", {}).get("data")
        return not (isinstance(data, dict) and data.get("method") in STATE_REQUEST_METHODS)
    return bool(message_type == "execute_request")


class OutputRecorder:
    def __init__(self, shell: Any, output_log: OutputLog, lock: RLock) -> None:
        """Begin recording with the executing cell, including its outputs from before `%load_ext nbdag`."""
        self._shell = shell
        self._output_log = output_log
        self._streams = [stream for stream in (sys.stdout, sys.stderr) if hasattr(stream, "set_parent")]
        self._patches = PatchSet()
        for stream in self._streams:
            stream.flush()
            self._patch_background_parent(stream)
        self.begin_execution()
        self._record_earlier_outputs()
        self._tap = IOPubTap(shell.kernel.iopub_thread, output_log.record_published_output, lock)

    def begin_execution(self) -> None:
        """Start the log of the cell that the current request executes, if it executes one."""
        request = self._shell.kernel.get_parent()
        if cell_id := request.get("metadata", {}).get("cellId"):
            self._output_log.begin_execution(
                cell_id,
                request["content"]["code"],
                self._shell.execution_count - 1,
                request["header"]["msg_id"],
                request["header"]["session"],
            )

    def redirect_background_outputs(self) -> None:
        """Attribute the output of other threads and subprocesses to `BACKGROUND_REQUEST_ID`.

        The current request comes from the widget, so it has no cell that could display that output.
        """
        header = self._shell.kernel.get_parent()["header"] | {"msg_id": BACKGROUND_REQUEST_ID}
        for publisher in (*self._streams, self._shell.display_pub):
            # `set_parent` sets both the default request for other threads and a context variable for this
            # thread. Calling it in a copied context changes only the default.
            copy_context().run(publisher.set_parent, {"header": header})

    def restore_output_widgets(self) -> None:
        self._tap.restore_output_widgets()

    def _patch_background_parent(self, stream: Any) -> None:
        """Patch `stream` to attribute other threads' output to the last request that ran user code.

        ipykernel would attribute that output to the latest request of any kind. A request that runs no user
        code, such as one that a reloading page sends, has no cell in which the output could appear.
        """
        set_parent = stream.set_parent
        background_parent = self._shell.kernel.get_parent()

        def set_parent_of_this_thread(parent: dict[str, Any]) -> None:
            nonlocal background_parent
            set_parent(parent)
            if _may_run_user_code(parent):
                background_parent = parent
            else:
                copy_context().run(set_parent, background_parent)

        self._patches.set_attribute(stream, "set_parent", set_parent_of_this_thread)

    def close(self) -> None:
        self._patches.restore()
        self._tap.close()

    def _record_earlier_outputs(self) -> None:
        """Log the stdout and the displays that the executing cell has produced so far.

        stderr is omitted. IPython's `history_manager` records the writes of all threads, so its stderr
        entries include warnings from subshells, the kernel threads that handle other requests concurrently.
        """
        request_id = self._shell.kernel.get_parent()["header"]["msg_id"]
        for entry in self._shell.history_manager.outputs.get(self._shell.execution_count - 1, ()):
            if entry.output_type == "out_stream":
                output = make_stream_output("stdout", "".join(entry.bundle["stream"]))
            elif entry.output_type == "display_data":
                output = {"output_type": "display_data", "data": entry.bundle, "metadata": {}}
            else:
                continue
            self._output_log.record_published_output(PublishedOutput(output, request_id, False))
