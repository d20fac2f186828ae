"""A page ends up with the kernel's outputs after any sequence of executions, saves and reloads."""

import random
from itertools import count

from nbdag.core.cell_outputs import apply_clears_and_updates, make_stream_output
from nbdag.widgets import output_log
from nbdag.widgets.iopub_tap import PublishedOutput
from nbdag.widgets.message_buffer import MAX_STREAM_CHARACTERS, MessageBuffer
from nbdag.widgets.output_area import OutputArea

CELL_IDS = "abc"
STEPS = ("execute", "button", "print", "print", "print", "clear", "save", "reload", "initialize")


def format_outputs(outputs):
    return "".join(output["text"] for output in apply_clears_and_updates(outputs))


class SimulatedNotebook:
    """Simulates a kernel, a saved file and one page at a time.

    `expected` holds the outputs that a page would display if it were never reloaded.
    """

    def __init__(self):
        self.message_buffer = MessageBuffer(self.apply_batch, lambda seconds, callback: None)
        self.log = output_log.OutputLog(self.message_buffer)
        self.serials = count()
        # This maps each cell id to the request id and the client id of the cell's latest execution.
        self.requests = {}
        self.expected = {cell_id: [] for cell_id in CELL_IDS}
        self.saved = {cell_id: [] for cell_id in CELL_IDS}
        self.reload_page()

    def apply_batch(self, batch):
        for edit in batch["edits"]:
            if self.has_widget and edit["client_id"] in (None, self.client_id):
                outputs = self.page[edit["cell_id"]]
                self.page[edit["cell_id"]] = (
                    [*outputs, edit["output"]] if edit["operation"] == "append" else []
                )

    def reload_page(self):
        self.page = dict(self.saved)
        self.client_id = f"client-{next(self.serials)}"
        self.has_widget = False

    def initialize_widget(self):
        self.has_widget = True
        self.log.restore_outputs(self.client_id, {cell_id: cell_id for cell_id in CELL_IDS}, ())

    def save_page(self):
        self.saved = dict(self.page)
        if self.has_widget:
            self.log.mark_saved(self.client_id, float("inf"))

    def execute_cell(self, cell_id):
        request_id = f"request-{next(self.serials)}"
        self.requests[cell_id] = request_id, self.client_id
        self.page[cell_id], self.expected[cell_id] = [], []
        self.log.begin_execution(cell_id, cell_id, 1, request_id, self.client_id)

    def run_from_button(self, cell_id):
        self.requests[cell_id] = None
        self.expected[cell_id] = []
        self.log.begin_routed_outputs(cell_id, cell_id)

    def emit_output(self, cell_id, output):
        if cell_id not in self.requests:
            return
        self.expected[cell_id].append(output)
        if not self.requests[cell_id]:
            self.log.append_routed_output(cell_id, output)
            return
        request_id, client_id = self.requests[cell_id]
        if client_id == self.client_id:
            self.page[cell_id] = [*self.page[cell_id], output]
        self.log.record_published_output(PublishedOutput(output, request_id, False))


def test_page_matches_kernel_after_random_saves_and_reloads():
    for seed in range(500):
        generator = random.Random(seed)
        notebook = SimulatedNotebook()
        for step in range(40):
            cell_id = generator.choice(CELL_IDS)
            match generator.choice(STEPS):
                case "execute":
                    notebook.execute_cell(cell_id)
                case "button":
                    notebook.run_from_button(cell_id)
                case "print":
                    notebook.emit_output(cell_id, make_stream_output("stdout", f"{step} "))
                case "clear":
                    notebook.emit_output(cell_id, {"output_type": "clear_output", "wait": step % 2 == 0})
                case "save":
                    notebook.save_page()
                case "reload":
                    notebook.reload_page()
                case "initialize" if not notebook.has_widget:
                    notebook.initialize_widget()
            notebook.message_buffer.flush()
            if notebook.has_widget:
                for cell_id, outputs in notebook.expected.items():
                    assert format_outputs(notebook.page[cell_id]) == format_outputs(outputs), (seed, step)


def test_reconnected_client_gets_the_outputs_that_it_may_have_missed():
    notebook = SimulatedNotebook()
    notebook.initialize_widget()
    notebook.execute_cell("a")
    notebook.emit_output("a", make_stream_output("stdout", "missed"))
    notebook.page["a"] = []
    notebook.log.forget_client(notebook.client_id)
    notebook.initialize_widget()
    notebook.message_buffer.flush()
    assert format_outputs(notebook.page["a"]) == "missed"


def test_output_area_keeps_the_end_of_a_long_stream():
    output_area = OutputArea()
    for digit in "0123456789":
        output_area.add_output(make_stream_output("stdout", digit * MAX_STREAM_CHARACTERS))
    [output] = output_area.get_outputs()
    assert output["text"] == "[earlier output not shown]\n" + "9" * MAX_STREAM_CHARACTERS
