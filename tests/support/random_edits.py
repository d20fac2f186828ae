"""Random edits of a notebook, and the outputs that plain Python gives for the result."""

import ast
import io
from collections import Counter
from contextlib import redirect_stdout
from itertools import count

from tests.support.notebook_driver import strip_headers

LOAD_LINE = "%load_ext nbdag\n"
ALREADY_LOADED_NOTICE = "The nbdag extension is already loaded. To reload it, use:\n  %reload_ext nbdag\n"
FINAL_SOURCE = "print(a, b, xs)"
INTERRUPT_LINE = "\nimport signal; signal.raise_signal(signal.SIGINT)"
BODY_TEMPLATES = (
    "a = {n}",
    "a = a + {n}",
    "a = a * 2",
    "b = a + b\nprint('b', b)",
    "b = {n}\nb",
    "xs.append(a + {n})",
    "xs = [*xs, b]\nxs",
    "xs.reverse()\nprint(xs)",
    "u = a - {n}",
    "b = u + 1\nprint('u', u)",
    "def f(value):\n    return value + a + {n}",
    "b = f(b)\nb",
    "print(a, b)\nsum(xs)",
)


def run_in_plain_python(sources):
    """Return the stdout and the displayed result of each cell, run in order with no header."""
    namespace, outputs = {}, []
    for source in strip_headers(sources):
        statements = ast.parse(source.removeprefix(LOAD_LINE)).body
        expression = statements.pop().value if statements and isinstance(statements[-1], ast.Expr) else None
        with redirect_stdout(io.StringIO()) as stdout:
            exec(compile(ast.Module(statements, []), "", "exec"), namespace)
            value = expression and eval(compile(ast.Expression(expression), "", "eval"), namespace)
        outputs.append((stdout.getvalue(), [] if value is None else [repr(value)]))
    return outputs


def is_valid_notebook(sources):
    try:
        run_in_plain_python(sources)
    except NameError:
        return False
    return True


class SourceGenerator:
    def __init__(self, generator):
        self.generator = generator
        self.task_numbers = count()

    def make_loading_source(self):
        return f"{LOAD_LINE}a, b, xs = {self.generator.randrange(9)}, 1, []"

    def make_header(self):
        return f"%%task t{next(self.task_numbers)}\n"

    def make_body(self):
        return self.generator.choice(BODY_TEMPLATES).format(n=self.generator.randrange(1, 5))

    def make_source(self):
        return (self.make_header() if self.generator.random() < 0.7 else "") + self.make_body()

    def make_notebook(self):
        while True:
            sources = [self.make_loading_source(), *(self.make_source() for _ in range(5)), FINAL_SOURCE]
            if is_valid_notebook(sources):
                return sources


class RandomUser(SourceGenerator):
    """Applies random actions to an `Editor`. The first and the last cell keep their indexes."""

    ACTIONS = (
        *("type", "type", "type_first", "insert", "move", "cut_and_paste", "delete", "undo", "duplicate"),
        *("rename_task", "rename_file", "save", "save", "restart", "reload", "interrupt", "execute"),
    )

    def __init__(self, generator):
        super().__init__(generator)
        self.action_counts = Counter()
        self.deleted_cells = []  # with their indexes
        self.log = []

    def edit_and_compare(self, editor):
        """Apply some actions, and assert that Run All then gives plain Python's outputs."""
        for action in self.generator.choices(self.ACTIONS, k=self.generator.randint(1, 4)):
            self.apply_action(editor, action)
        sources = [cell.source for cell in editor.cells]
        outputs = editor.run_all()
        self.action_counts["run_all"] += 1
        self.log.append(("run_all", sources))
        actual = [
            output.error_name + output.error_message
            or (output.stdout.removeprefix(ALREADY_LOADED_NOTICE), output.displays)
            for output in outputs
        ]
        expected = run_in_plain_python(sources)
        assert actual == expected, "\n".join(map(str, [*self.log, actual, expected]))

    def apply_action(self, editor, action):
        """An edit after which plain Python would raise `NameError` is not applied."""
        index = self.generator.randrange(1, len(editor.cells) - 1)
        target_index = self.generator.randrange(1, len(editor.cells) - 1)
        sources = [cell.source for cell in editor.cells]
        source = sources[index]
        body = strip_headers([source])[0]
        header = source.removesuffix(body)
        match action:
            case "type":
                sources[index] = header + self.make_body()
            case "type_first":
                index, sources[0] = 0, self.make_loading_source()
            case "rename_task":  # or add or remove the header
                sources[index] = self.generator.choice([self.make_header(), self.make_header(), ""]) + body
            case "insert":
                sources.insert(index, self.make_source())
            case "duplicate":
                sources.insert(index := target_index, (header and self.make_header()) + body)
            case "move" | "cut_and_paste":
                sources.insert(target_index, sources.pop(index))
            case "delete":
                del sources[index]
            case "undo" if self.deleted_cells:
                index = min(self.deleted_cells[-1][0], len(sources) - 1)
                sources.insert(index, self.deleted_cells[-1][1].source)
            case "undo":
                return
        if len(sources) < 4 or not is_valid_notebook(sources):
            return
        self.action_counts[action] += 1
        self.log.append((action, index, target_index, sources[index]))
        match action:
            case "type" | "type_first" | "rename_task":
                editor.cells[index].source = sources[index]
            case "insert" | "duplicate":
                editor.insert_cell(index, sources[index])
            case "move":
                editor.cells.insert(target_index, editor.cells.pop(index))
            case "cut_and_paste":
                editor.insert_cell(target_index, editor.remove_cell(index))
            case "delete":
                self.deleted_cells.append((index, editor.remove_cell(index)))
            case "undo":
                editor.insert_cell(index, self.deleted_cells.pop()[1])
            case "rename_file":
                editor.rename_file(f"renamed{len(self.log)}.ipynb")
            case "reload":
                self.deleted_cells.clear()
                editor.reload()
            case "execute":
                if editor.is_new_kernel:
                    editor.run_cells(0)
                editor.run_cells(index)
            case "interrupt":
                editor.cells[index].source += INTERRUPT_LINE
                assert editor.run_all()[-1].error_name == "KeyboardInterrupt", self.log
                editor.cells[index].source = source
            case "save" | "restart":
                getattr(editor, action)()


def assert_edited_tasks_match_plain_run(shell, rng, setup, generate_body, state_expression):
    """Run four tasks below `setup` four times, with random reruns, edits and restarts in between.

    `generate_body` takes a number that is unique to its call.
    """
    bodies = [generate_body(number) for number in range(20, 24)]
    history = []
    for number in range(30, 34):
        shell.write_cells([f"%%task task{index}\n{body}" for index, body in enumerate(setup + bodies)])
        history.append(bodies.copy())
        assert not any(output.error_name for output in shell.run_all()), history
        exec("\n".join(setup + bodies), namespace := {})
        if rng.random() < 0.5 or number == 33:
            assert shell.evaluate_literal(state_expression) == eval(state_expression, namespace), history
        if rng.random() < 0.5:
            shell.run_cell(len(setup) + rng.randrange(len(bodies)))
        if rng.random() < 0.7:
            bodies[rng.randrange(len(bodies))] = generate_body(number)
        if rng.random() < 0.5:
            shell.restart()
