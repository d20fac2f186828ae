"""A notebook on a screen, whose cells reach a kernel in the messages of one of four clients."""

import atexit
import base64
import io
import json
import os
import sys
import time
import uuid
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock
from urllib.parse import quote

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from nbdag.kernel import cell_requests
from tests.support.kernel import KernelDriver
from tests.support.notebook_driver import CellOutput

CLIENTS = ("jupyterlab", "vscode", "console", "nbclient")
PAUSE_SECONDS = cell_requests.MAX_REPLY_GAP_SECONDS + 0.05


@dataclass(eq=False)
class EditorCell:
    source: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    handle: int | None = None  # VS Code's number for the cell, which is in its URI


class InProcessKernel:
    """A shell in this process that sees each request as ipykernel would present it, with a virtual clock."""

    def __init__(self, directory, env):
        self.directory, self.env = directory, env
        self.clock_offset = 0
        self.start()

    def start(self):
        self.patches = [
            mock.patch.dict(os.environ, self.env),
            mock.patch.object(cell_requests, "monotonic", lambda: time.monotonic() + self.clock_offset),
            mock.patch("nbdag.magics.extension.attach_frontend", lambda session: lambda: None),
        ]
        self.main_module = sys.modules["__main__"]
        for patch in self.patches:
            patch.start()
        os.chdir(self.directory)
        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
        self.shell = shell = InteractiveShell.instance(config=config)
        atexit.unregister(shell.atexit_operations)
        shell.kernel = SimpleNamespace(
            get_parent=lambda: self.message,
            session=SimpleNamespace(send=lambda *_, **__: None),
            iopub_socket=None,
        )
        shell.display_pub.publish = shell.displayhook.write_format_data = lambda data, metadata=None, **_: (
            self.output.record_display(data, metadata)
        )
        shell.displayhook.write_output_prompt = shell._showtraceback = lambda *_: None

    def close(self):
        self.shell.extension_manager.unload_extension("nbdag")
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = self.main_module
        for patch in self.patches:
            patch.stop()

    def restart(self):
        self.close()
        self.start()

    def pause(self):
        self.clock_offset += PAUSE_SECONDS

    def send_requests(self, requests):
        """Queue `requests`, each a content and metadata, and return their outputs up to the first error."""
        date = datetime.fromtimestamp(time.time() + self.clock_offset, UTC)
        outputs = []
        for content, metadata in requests:
            self.message = {"header": {"date": date}, "content": content, "metadata": metadata}
            self.output = output = CellOutput()
            with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()):
                result = self.shell.run_cell(
                    content["code"], content["store_history"], cell_id=metadata.get("cellId")
                )
            output.stdout = stdout.getvalue()
            assert "Error in callback" not in output.stdout, output.stdout
            outputs.append(output)
            if error := result.error_before_exec or result.error_in_exec:
                output.error_name, output.error_message = type(error).__name__, str(error)
                break
        return outputs


class ProcessKernel(KernelDriver):
    """An ipykernel process, in which nothing has been executed at first."""

    def __init__(self, directory, env):
        super().__init__(directory, load=None, env={"JPY_SESSION_NAME": ""} | env)

    def save(self):
        """Do nothing, because the editor owns the file."""

    def pause(self):
        time.sleep(PAUSE_SECONDS)

    def send_requests(self, requests):
        """Queue `requests`, each a content and metadata, and return their outputs up to the first error."""
        messages = [
            self.client.session.msg("execute_request", content, metadata=metadata)
            for content, metadata in requests
        ]
        for message in messages:
            self.client.shell_channel.send(message)
            self.request_ids_by_cell[message["metadata"].get("cellId")] = message["msg_id"]
        outputs = [self.wait_for_output(message["msg_id"]) for message in messages]
        failed_indexes = (index for index, output in enumerate(outputs) if output.error_name)
        return outputs[: next(failed_indexes, len(outputs)) + 1]


class Editor:
    """Every user action that executes cells starts after a pause, as a person's does."""

    def __init__(self, directory, client, sources, kernel_type=InProcessKernel):
        self.path = directory / "Untitled.ipynb"
        self.client = client
        self.cells = [EditorCell(source) for source in sources]
        self.deleted_ids = []
        self.next_handle = 0
        self.save()
        env = {"JPY_SESSION_NAME": str(self.path)} if client == "jupyterlab" else {}
        self.kernel = kernel_type(directory, env)
        self.is_new_kernel = True

    def save(self):
        empty_cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        cells = [empty_cell | {"id": cell.id, "source": cell.source} for cell in self.cells]
        self.path.write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells}))

    def rename_file(self, relative_path):
        """`JPY_SESSION_NAME` keeps the old name, even after a restart."""
        self.path = self.path.rename(self.path.parent / relative_path)

    def reload(self):
        """Reopen the notebook with the same kernel, which discards the unsaved edits."""
        saved_cells = json.loads(self.path.read_text())["cells"]
        self.cells = [EditorCell(cell["source"], cell["id"]) for cell in saved_cells]
        self.deleted_ids, self.next_handle = [], 0

    def restart(self):
        self.kernel.restart()
        self.is_new_kernel = True

    def insert_cell(self, index, cell):
        """Insert a new source, or a cell that `remove_cell` returned, as undo and paste do."""
        self.cells.insert(index, EditorCell(cell) if isinstance(cell, str) else cell)

    def remove_cell(self, index):
        cell = self.cells.pop(index)
        self.deleted_ids.append(cell.id)
        cell.handle = None
        return cell

    def run_all(self):
        if self.client == "nbclient" and not self.is_new_kernel:
            self.restart()
        return self.run_cells(*range(len(self.cells)))

    def run_cells(self, *indexes):
        """Execute the cells at `indexes` with one command."""
        self.is_new_kernel = False
        self.kernel.pause()
        requests = [self.build_request(self.cells[index]) for index in indexes]
        self.deleted_ids = []
        if self.client == "jupyterlab":
            return self.kernel.send_requests(requests)
        outputs = []
        for request in requests:
            outputs += self.kernel.send_requests([request])
            if outputs[-1].error_name:
                break
            if self.client == "vscode":
                self.send_hidden_request("_variables = len(list(globals().values())); del _variables")
        return outputs

    def send_hidden_request(self, source):
        """Execute `source` as VS Code's variable viewer does."""
        content = {"code": source, "silent": False, "store_history": False, "allow_stdin": True}
        return self.kernel.send_requests([(content, {})])[0]

    def get_states(self):
        expression = "{t: str(d[t].state) for d in [__import__('nbdag').current()] for t in d}"
        return json.loads(self.send_hidden_request(f"print(__import__('json').dumps({expression}))").stdout)

    def build_request(self, cell):
        content = {
            "code": cell.source,
            "silent": False,
            "store_history": True,
            "allow_stdin": self.client != "nbclient",
            "stop_on_error": self.client == "jupyterlab",
        }
        if self.client == "jupyterlab":
            return content, {"cellId": cell.id, "deletedCells": self.deleted_ids}
        if self.client != "vscode":
            return content, {}
        for other_cell in self.cells:
            if other_cell.handle is None:
                other_cell.handle, self.next_handle = self.next_handle, self.next_handle + 1
        fragment = quote(base64.b64encode(f"{cell.handle}sfile".encode()))
        return content, {"cellId": f"vscode-notebook-cell:{quote(str(self.path))}#W{fragment}"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kernel.close()
