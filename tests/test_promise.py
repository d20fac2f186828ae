"""After any sequence of actions, Run All gives the results of plain Python, run top to bottom.

NBDAG_EXAMPLES sets how many random notebooks each test tries.
"""

import os
import tempfile
from contextlib import chdir, contextmanager

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.kernel import KernelDriver
from tests.support.random_notebooks import (
    STATE_EXPRESSION,
    build_notebook_strategy,
    cell_body_strategy,
    render_cell_sources,
    run_without_nbdag,
)
from tests.support.shell import InProcessShell

EXAMPLE_COUNT = int(os.environ.get("NBDAG_EXAMPLES", "60"))
index_strategy = st.integers(0, 6)
actions_strategy = st.lists(
    st.one_of(
        st.tuples(st.just("edit"), index_strategy, cell_body_strategy),
        st.tuples(st.just("execute"), index_strategy),
        st.tuples(st.sampled_from(["restart", "run all", "undo"])),
    ),
    max_size=6,
)


@contextmanager
def use_temporary_directory():
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as directory, chdir(directory):
        yield


def apply_actions(notebook, cells, steps):
    """Apply random user actions between two Run All commands."""
    undo = []
    for step in steps:
        match step:
            case "edit", index, body:
                cell = cells[index % len(cells)]
                undo.append((cell, cell.body))
                cell.body = body
            case ("undo",) if undo:
                cell, body = undo.pop()
                cell.body = body
            case "execute", index:
                notebook.run_cell(1 + index % len(cells))
            case ("restart",):
                notebook.restart()
            case ("run all",):
                notebook.run_all()
        notebook.write_cells(render_cell_sources(cells))


def check_run_all(notebook, cells):
    state, expected_stdout = run_without_nbdag(cells)
    output = notebook.run_all()
    assert [cell_output.traceback for cell_output in output if cell_output.error_name] == []
    assert notebook.evaluate_literal(STATE_EXPRESSION) == state
    return [cell_output.stdout for cell_output in output], expected_stdout


@settings(max_examples=EXAMPLE_COUNT)
@given(build_notebook_strategy([""]), actions_strategy)
def test_run_all_after_edits_restarts_and_cells_out_of_order(cells, steps):
    with use_temporary_directory(), InProcessShell() as shell:
        shell.run_all(render_cell_sources(cells))
        apply_actions(shell, cells, steps)
        output, expected_stdout = check_run_all(shell, cells)
        assert output == expected_stdout


@settings(max_examples=EXAMPLE_COUNT // 3)
@given(build_notebook_strategy(["", "parallel"]), actions_strategy)
def test_run_on_two_workers_matches_plain_python(cells, steps):
    with use_temporary_directory(), InProcessShell() as shell:
        shell.write_cells(render_cell_sources(cells))
        apply_actions(shell, cells, steps)
        shell.restart()
        assert shell.run_headless(worker_count=2) == run_without_nbdag(cells)[1]
        assert shell.evaluate_literal(STATE_EXPRESSION) == run_without_nbdag(cells)[0]


def test_run_all_with_detached_parallel_cells_matches_plain_python(tmp_path):
    @settings(max_examples=EXAMPLE_COUNT // 4)
    @given(build_notebook_strategy(["", "parallel", "parallel"]))
    def check(cells):
        kernel.execute("%reset -f\n%reload_ext nbdag")
        kernel.write_cells(render_cell_sources(cells))
        check_run_all(kernel, cells)

    with KernelDriver(tmp_path) as kernel:
        check()
