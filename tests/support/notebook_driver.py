"""The base class of the test drivers, and the parser for notebooks written as one string."""

import ast
import re
import textwrap
from dataclasses import dataclass, field


def split_cells(text):
    """A `%%task` or `# task:` line starts a task cell, and a `---` line starts a plain one."""
    sources = re.split(r"(?m)^---$|^(?=%%task\b|# task:)", textwrap.dedent(text))
    return [source.strip() for source in sources if source.strip()]


def strip_headers(cells):
    return [re.sub(r"\A(%%task|# task:).*\n?", "", cell) for cell in cells]


@dataclass
class CellOutput:
    """The outputs of one cell execution."""

    stdout: str = ""
    stderr: str = ""
    displays: list = field(default_factory=list)  # the text of each display, or "<image>"
    status_lines: list = field(default_factory=list)  # the text of nbdag's own displays
    error_name: str = ""
    error_message: str = ""
    traceback: str = ""

    def record_display(self, data, metadata):
        if "nbdag" in (metadata or {}):
            self.status_lines.append(data.get("text/plain", ""))
        else:
            self.displays.append("<image>" if "image/png" in data else data.get("text/plain"))


class NotebookDriver:
    """Subclasses provide `execute(source, cell_id)`, `save()` and `restart()`."""

    cells = ()

    def write_cells(self, text):
        self.cells = split_cells(text) if isinstance(text, str) else list(text)
        self.save()

    def run_all(self, text=None):
        """Execute the cells in order until one fails, and return their outputs."""
        if text is not None:
            self.write_cells(text)
        outputs = []
        for index in range(len(self.cells)):
            outputs.append(self.run_cell(index))
            if outputs[-1].error_name:
                break
        return outputs

    def run_cell(self, index_or_name):
        """Execute the cell with the index or the task name `index_or_name`."""
        index = self.find_cell_index(index_or_name)
        return self.execute(self.cells[index], f"cell-{index}")

    def find_cell_index(self, index_or_name):
        if isinstance(index_or_name, int):
            return index_or_name % len(self.cells)
        return next(
            index
            for index, cell in enumerate(self.cells)
            if re.match(rf"(%%task|# task:) {index_or_name}\b", cell)
        )

    def edit_cell(self, old, new):
        """Replace `old` with `new` in the only cell that contains `old`, and return that cell's index."""
        (index,) = (index for index, cell in enumerate(self.cells) if old in cell)
        self.cells[index] = self.cells[index].replace(old, new)
        self.save()
        return index

    def evaluate_repr(self, expression):
        output = self.execute(f"print(repr(({expression})))", "probe")
        assert not output.error_name, f"{output.error_name}: {output.error_message}"
        return output.stdout.strip()

    def evaluate_literal(self, expression):
        return ast.literal_eval(self.evaluate_repr(expression))

    def get_states(self):
        return self.evaluate_literal("{t: d[t].state for d in [__import__('nbdag').current()] for t in d}")

    def get_reason(self, task):
        return self.evaluate_literal(f"__import__('nbdag').current()[{task!r}].reason")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
