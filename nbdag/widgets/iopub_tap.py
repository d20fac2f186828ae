"""Observes the cell outputs that the kernel publishes, whichever thread or forked process produced them."""

import json
import os
import re
from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, NamedTuple

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.patches import PatchSet
from nbdag.widgets.output_widget_log import OutputWidgetLog

OUTPUT_MESSAGE_TYPES = frozenset(
    {"stream", "display_data", "update_display_data", "execute_result", "error", "clear_output"}
)
# Only comm messages that match this pattern are parsed, because those of other widgets may be large.
OUTPUT_WIDGET_UPDATE_PATTERN = re.compile(rb'"state": ?\{"(msg_id|outputs)"')
# A Jupyter message is a list of ZeroMQ frames. This delimiter frame is followed by the signature, the header,
# the parent header, the metadata and the content.
FRAME_DELIMITER = b"<IDS|MSG>"


class PublishedOutput(NamedTuple):
    output: CellOutput
    request_id: str | None
    is_from_forked_process: bool


class IOPubTap:
    """Passes each output that a front end would add to a cell to `listener`, on the publishing thread."""

    def __init__(self, iopub_thread: Any, listener: Callable[[PublishedOutput], None], lock: RLock) -> None:
        """`lock` is held while each message is sent and passed to `listener`.

        `listener` therefore receives the messages of all threads in the order in which they were sent.
        """
        self._listener = listener
        self._process_id = os.getpid()
        self._lock = lock
        self._output_widget_log = OutputWidgetLog()
        self._patches = PatchSet()
        send_multipart = iopub_thread.send_multipart

        def send_and_observe(frames: Sequence[bytes], *arguments: Any, **keywords: Any) -> None:
            # A forked child does not observe its own messages. ipykernel pipes them to the kernel's process,
            # where they pass through this function again.
            if os.getpid() != self._process_id:
                send_multipart(frames, *arguments, **keywords)
                return
            with lock:
                send_multipart(frames, *arguments, **keywords)
                self._observe_message(frames)

        # private API: ipykernel.iostream:IOPubThread.send_multipart
        self._patches.set_attribute(iopub_thread, "send_multipart", send_and_observe)

    def restore_output_widgets(self) -> None:
        with self._lock:
            self._output_widget_log.restore_outputs()

    def close(self) -> None:
        self._patches.restore()

    def _observe_message(self, frames: Sequence[bytes]) -> None:
        header_frame, parent_frame, _, content_frame, *_ = frames[frames.index(FRAME_DELIMITER) + 2 :]
        header = _parse_message_frame(header_frame)
        if header["msg_type"] in OUTPUT_MESSAGE_TYPES:
            request_id = _parse_message_frame(parent_frame).get("msg_id")
            output = {"output_type": header["msg_type"], **_parse_message_frame(content_frame)}
            if not self._output_widget_log.capture_output(request_id, output):
                is_forked = f"_{self._process_id}_" not in header["msg_id"]
                self._listener(PublishedOutput(output, request_id, is_forked))
        elif header["msg_type"] == "comm_close":
            self._output_widget_log.discard_widget(_parse_message_frame(content_frame)["comm_id"])
        elif header["msg_type"] == "comm_msg" and OUTPUT_WIDGET_UPDATE_PATTERN.search(content_frame):
            self._output_widget_log.track_comm_message(_parse_message_frame(content_frame))


def _parse_message_frame(frame: bytes) -> Any:
    return json.loads(frame.decode(errors="replace"))  # printed text may contain undecodable bytes
