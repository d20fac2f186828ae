"""An IPython shell in the test's own process. A restart gives a new namespace, but not new modules."""

import atexit
import io
import sys
from contextlib import redirect_stderr, redirect_stdout

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from nbdag.analysis.cell_parser import Cell
from nbdag.core.requests import RunRequest
from nbdag.kernel.session import get_current_session
from tests.support.notebook_driver import CellOutput, NotebookDriver


class InProcessShell(NotebookDriver):
    def __init__(self, knows_order=True, has_ids=True):
        self.syncs_cell_order, self.sends_cell_ids = knows_order, has_ids
        self.start()

    def start(self):
        self.original_main_module = sys.modules["__main__"]
        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
        self.ipython = InteractiveShell.instance(config=config)
        atexit.unregister(self.ipython.atexit_operations)
        self.ipython.display_pub.publish = lambda data, metadata=None, **_: (
            self.current_output.record_display(data, metadata)
        )
        self.ipython.displayhook.write_output_prompt = lambda: None
        self.ipython.displayhook.write_format_data = lambda data, metadata: (
            self.current_output.record_display(data, metadata)
        )
        self.ipython._showtraceback = lambda _, __, lines: setattr(
            self.current_output, "traceback", "\n".join(lines)
        )
        self.ipython.run_line_magic("load_ext", "nbdag")
        self.save()

    def close(self):
        self.ipython.run_line_magic("unload_ext", "nbdag")
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = self.original_main_module

    def restart(self):
        self.close()
        self.start()

    def save(self):
        if self.syncs_cell_order:
            get_current_session().sync_cells(
                [Cell(source, f"cell-{index}") for index, source in enumerate(self.cells)]
            )

    def run_headless(self, **request):
        """Run every cell as `nbdag run` does, and return the stream text of each cell."""
        engine = get_current_session().engine
        assert engine.run(RunRequest(includes_plain_cells=True, **request)).errors == {}
        return [
            "".join(output.get("text", "") for output in engine.get_cell_outputs(key))
            for key in get_current_session().get_listed_keys()
        ]

    def execute(self, source, cell_id=None):
        self.current_output = output = CellOutput()
        with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
            result = self.ipython.run_cell(
                source, store_history=True, cell_id=cell_id if self.sends_cell_ids else None
            )
        output.stdout, output.stderr = stdout.getvalue(), stderr.getvalue()
        assert "Error in callback" not in output.stdout, output.traceback
        if error := result.error_before_exec or result.error_in_exec:
            output.error_name, output.error_message = type(error).__name__, str(error)
        return output
