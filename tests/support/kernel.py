"""Drives a real kernel with the messages that JupyterLab sends."""

import json
import os
import re
import subprocess
import tempfile
from collections import defaultdict

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from tests.support.notebook_driver import CellOutput, NotebookDriver

TIMEOUT_SECONDS = 120
LOAD_EXTENSION_SOURCE = "%load_ext nbdag"


class KernelDriver(NotebookDriver):
    def __init__(self, directory, load=LOAD_EXTENSION_SOURCE, env=None):
        self.path = directory / "notebook.ipynb"
        self.load_source = load
        self.env = dict(env or {})
        self.input_replies = []  # for `input`
        self.request_ids_by_cell = {}  # the latest request of each cell
        self.outputs_by_request = defaultdict(CellOutput)  # includes outputs after the reply
        self.save()
        self.start()

    def start(self):
        self.socket_directory = tempfile.TemporaryDirectory(prefix="kernel-")
        self.manager = KernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),  # leaves only this interpreter's kernel
            connection_file=os.path.join(self.socket_directory.name, "k.json"),
            transport="ipc" if os.name == "posix" else "tcp",
        )
        env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
        env |= {"JPY_SESSION_NAME": str(self.path), "no_proxy": "127.0.0.1"} | self.env
        null_streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.manager.start_kernel(cwd=str(self.path.parent), env=env, **null_streams)
        self.client = self.manager.client()
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(timeout=TIMEOUT_SECONDS)
        if self.load_source:
            load_output = self.execute(self.load_source, "load")
            assert not load_output.error_name, load_output.traceback

    def close(self, now=True):
        if self.manager.has_kernel:
            self.client.stop_channels()
            self.manager.shutdown_kernel(now=now)
            self.socket_directory.cleanup()

    def kill(self):
        """Send SIGKILL to the kernel process only, as the out-of-memory killer does."""
        self.manager.provisioner.process.kill()
        self.manager.provisioner.process.wait()

    def restart(self):
        self.close(now=False)
        self.start()

    def save(self):
        sources = {"load": self.load_source} | {
            f"cell-{index}": cell for index, cell in enumerate(self.cells)
        }
        empty_cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        cells = [empty_cell | {"id": cell_id, "source": source} for cell_id, source in sources.items()]
        self.path.write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells}))

    def execute(self, source, cell_id=None, silent=False, on_output=None, **metadata):
        """Execute `source` and return its `CellOutput`. `on_output` receives each chunk of stdout."""
        content = {"code": source, "silent": silent, "allow_stdin": True, "stop_on_error": False}
        metadata |= {"cellId": cell_id} if cell_id else {}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        while self.input_replies:
            self.client.get_stdin_msg(timeout=TIMEOUT_SECONDS)
            self.client.input(self.input_replies.pop(0))
        self.request_ids_by_cell[cell_id] = request["msg_id"]
        return self.wait_for_output(request["msg_id"], on_output)

    def wait_for_output(self, request_id, on_output=None):
        while not self.receive_message(request_id, on_output):
            pass
        output = self.outputs_by_request.pop(request_id)
        reply = self.wait_for_reply(request_id)
        output.error_name, output.error_message = reply.get("ename", ""), reply.get("evalue", "")
        return output

    def wait_for_background_output(self, index_or_name):
        """Return what a `parallel` cell displayed after it returned, up to its status line."""
        output = self.outputs_by_request[
            self.request_ids_by_cell[f"cell-{self.find_cell_index(index_or_name)}"]
        ]
        while not output.status_lines:
            self.receive_message(None)
        return output

    def receive_message(self, request_id, on_output=None):
        """Record one IOPub message. Return whether it completes the request `request_id`."""
        message = self.client.get_iopub_msg(timeout=TIMEOUT_SECONDS)
        message_type = message["msg_type"]
        content = message["content"]
        parent_id = message["parent_header"].get("msg_id")
        output = self.outputs_by_request[parent_id]
        if message_type == "stream":
            setattr(output, content["name"], getattr(output, content["name"]) + content["text"])
            if on_output and content["name"] == "stdout":
                on_output(content["text"])
        elif message_type in ("display_data", "execute_result"):
            output.record_display(content["data"], content["metadata"])
        elif message_type == "error":
            output.traceback += re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
        return parent_id == request_id and message_type == "status" and content["execution_state"] == "idle"

    def wait_for_reply(self, message_id):
        while True:
            reply = self.client.get_shell_msg(timeout=TIMEOUT_SECONDS)
            if reply["parent_header"]["msg_id"] == message_id:
                return reply["content"]

    def get_completions(self, text):
        return self.wait_for_reply(self.client.complete(text))["matches"]
