"""With `parallel` and `-j`, workers give the same results as a serial run."""

import os
import random
import time
import traceback
from pathlib import Path

import pytest

import nbdag
from nbdag.runners.process_pool import get_process_pool
from tests.support.command_line import run_nbdag, write_notebook
from tests.support.waiting import has_process_exited, wait_for_exit, wait_for_pids, wait_until

# Opening a FIFO blocks until its other end is opened, so two callers must run concurrently.
# The write barrier does not apply to a FIFO.
RENDEZVOUS_SOURCE = """
import os
def open_fifo(flag):
    os.close(os.open("fifo", flag))
    return os.getpid()
"""


def test_parallel_cell_runs_in_worker_with_same_outputs(shell):
    outputs = shell.run_all("""
        class Point:
            def __init__(self, x): self.x = x
        def shift(point): return Point(point.x + step)
        step, points = 2, [Point(1)]
        %%task moved parallel
        print("moving")
        points.append(shift(points[0]))
        alias = points
        len(points)
    """)
    assert (outputs[1].stdout, outputs[1].displays) == ("moving\n", ["2"])
    assert "in a worker" in outputs[1].status_lines[-1].split(" · ")
    assert shell.evaluate_literal("[p.x for p in points], alias is points, isinstance(points[1], Point)") == (
        [1, 3],
        True,
        True,
    )
    shell.restart()
    assert shell.run_all()[1].stdout == "moving\n"
    assert shell.get_states() == {"moved": "cached"}


def test_parallel_cells_overlap_and_reader_waits(kernel):
    os.mkfifo("fifo")
    kernel.write_cells(
        [
            RENDEZVOUS_SOURCE,
            "%%task a parallel\nopen_fifo(os.O_RDONLY)",
            "%%task b parallel\nopen_fifo(os.O_WRONLY)",
            "print(a != b)",
        ]
    )
    kernel.run_cell(0)
    kernel.run_cell(1)
    assert kernel.get_states()["a"] == "running"
    assert not kernel.run_cell(2).error_name
    assert kernel.run_cell(3).stdout == "True\n"


def test_background_outputs_go_to_their_cell(kernel):
    kernel.run_all("""
        %%task plot parallel
        import matplotlib.pyplot as plt
        print("drawing")
        plt.plot([1, 2]);
    """)
    background_output = kernel.wait_for_background_output(0)
    assert (background_output.stdout, background_output.displays) == ("drawing\n", ["<image>"])
    assert "ran" in background_output.status_lines[-1]


@pytest.mark.parametrize("reader", ["%%task after\ny = x", "y = x"])
def test_background_failure_stops_first_dependent_cell(kernel, reader):
    outputs = kernel.run_all(["%%task a parallel\nx = 1 / 0", "z = 1", reader, "done = True"])
    assert [output.error_name for output in outputs] == [
        "",
        "",
        "ZeroDivisionError" if "%%" in reader else "InputRejected",
    ]
    assert "----> 2 x = 1 / 0" in kernel.wait_for_background_output(0).traceback
    assert kernel.get_states()["a"] == "failed"


def test_interrupt_cancels_background_task(kernel, tmp_path):
    kernel.run_all(
        "%%task a parallel\nimport os\nopen('pid', 'w').write(str(os.getpid()))\nsum(range(10**13))"
    )
    (pid,) = wait_for_pids(tmp_path / "pid")
    kernel.manager.interrupt_kernel()
    assert "cancelled" in kernel.wait_for_background_output(0).status_lines[-1]
    assert has_process_exited(pid)


def test_no_process_outlives_killed_kernel(kernel, tmp_path):
    kernel.run_all("""
        %%task a parallel
        import os, subprocess
        child = subprocess.Popen(["sleep", "600"])
        open("pids", "w").write(f"{os.getpid()} {child.pid}")
        child.wait()
    """)
    pids = wait_for_pids(tmp_path / "pids")
    kernel.kill()
    wait_for_exit(pids)


def test_debug_opens_worker_failure_with_inputs(kernel):
    kernel.run_all("n = 0\n%%task a parallel\ndef ratio(k): return 1 / k\nratio(n)")
    kernel.wait_for_background_output(1)
    kernel.input_replies = ["p k + 41", "q"]
    assert "41" in kernel.execute("%dag debug a").stdout


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("x = lock.locked()", "lock holds"),
        ("x = (n for n in [1])", "cannot leave a worker"),
        ("import logging; logging.captureWarnings(False); x = 1", "logging.captureWarnings"),
    ],
)
def test_undispatchable_task_runs_locally_with_reason(shell, body, reason):
    outputs = shell.run_all(["import threading\nlock = threading.Lock()", f"%%task a parallel\n{body}"])
    assert shell.get_states() == {"a": "ran"}
    assert "not in a worker" in outputs[1].status_lines[-1] and reason in outputs[1].status_lines[-1]


def test_options_and_random_state_transfer_in_both_directions(shell):
    shell.write_cells("""
        import os, random, numpy as np
        random.seed(1); os.environ["STAGE"] = "test"; np.set_printoptions(precision=2)
        %%task a parallel
        first, text = [random.random() for _ in "ab"], str(np.array([1 / 3])) + os.environ["STAGE"]
        os.environ["STAGE"] = "done"
        %%task b parallel
        second = random.random()
    """)
    shell.run_cell(0)
    assert not shell.execute("%dag run -j 2").error_name
    actual = shell.evaluate_literal("[*first, second, random.random()], text, os.environ.pop('STAGE')")
    shell.execute("np.set_printoptions(precision=8); random.seed()")
    expected = random.Random(1)
    assert actual == ([expected.random() for _ in range(4)], "[0.33]test", "done")


@pytest.mark.parametrize(
    ("setup_source", "body", "expected_displays", "expected_note"),
    [
        ("%precision 2", "1 / 3", ["0.33"], "not in a worker"),
        ("%precision 2", "print(1 / 3)", [], "· in a worker"),
        ("%load_ext storemagic", "1 / 4", ["0.25"], "· in a worker"),
    ],
)
def test_display_configuration_of_kernel_is_respected(
    shell, setup_source, body, expected_displays, expected_note
):
    output = shell.run_all([setup_source, f"%%task a parallel\n{body}"])[1]
    assert output.displays == expected_displays and expected_note in output.status_lines[-1]


def test_function_keeps_its_source_in_worker():
    dag = nbdag.Dag()

    @dag.task(parallel=True)
    def line():
        return traceback.extract_stack()[-1].line

    assert dag.run("line") == "return traceback.extract_stack()[-1].line"
    assert "in a worker" in dag.why("line").status.notes


def test_jobs_runs_independent_functions_concurrently():
    os.mkfifo("fifo")
    dag = nbdag.Dag()
    for name, flag in (("a", os.O_RDONLY), ("b", os.O_WRONLY)):

        @dag.task(name=name)
        def open_fifo(flag=flag):
            os.close(os.open("fifo", flag))
            return os.getpid()

    assert len({os.getpid(), *dag.run("a", "b", jobs=2)}) == 3


def test_write_waits_for_preceding_reader(tmp_path):
    (tmp_path / "note").write_text("old")
    dag = nbdag.Dag()

    @dag.task(parallel=True)
    def before():
        time.sleep(1)
        with open("no" + "te"[:]) as file:
            return file.read()

    @dag.task(parallel=True)
    def write():
        with open("eton"[::-1], "w") as file:
            file.write("new")

    @dag.task(parallel=True)
    def after():
        with open("NOTE".lower()) as file:
            return file.read()

    assert dag.run("before", "write", "after", jobs=3) == ("old", None, "new")


def test_file_written_by_running_worker_is_not_external_change(kernel):
    os.mkfifo("fifo")
    kernel.write_cells(
        [
            "%%task first\nwith open('note.txt', 'w') as file: file.write('old')\nnumber = 1",
            "%%task second parallel\nwith open('note.txt', 'w') as other: other.write('new')\n"
            "open('fifo').close()",
            "%%task third parallel\ndouble = number * 2",
        ]
    )
    kernel.run_cell(0)
    kernel.run_cell(1)
    wait_until(lambda: Path("note.txt").read_text() == "new")
    assert not kernel.run_cell(2).error_name
    assert (kernel.get_states()["first"], Path("note.txt").read_text()) == ("ran", "new")


def test_mutation_reaches_task_started_out_of_order():
    dag = nbdag.Dag()

    @dag.task
    def rows():
        return [1]

    @dag.task(parallel=True)
    def grow(rows):
        time.sleep(0.5)
        rows.append(2)

    @dag.task(parallel=True, final=True)
    def total(rows):
        return sum(rows)

    assert dag.run() == 3


def test_large_input_is_memory_mapped_and_native_threads_are_limited():
    import numpy as np
    from threadpoolctl import threadpool_info

    dag = nbdag.Dag()

    @dag.task
    def big():
        return np.arange(1_000_000)

    @dag.task(parallel=True, final=True)
    def inspect_worker(big):
        with open("/proc/self/maps") as maps:
            return "blobs" in maps.read(), int(big.sum()), {pool["num_threads"] for pool in threadpool_info()}

    assert dag.run(jobs=len(os.sched_getaffinity(0))) == (True, 499_999_500_000, {1})


@pytest.mark.parametrize(("signal_number", "message"), [(11, "SIGSEGV"), (9, "memory")])
def test_worker_death_fails_only_its_task(signal_number, message):
    dag = nbdag.Dag()
    test_pid = os.getpid()

    @dag.task(parallel=True)
    def crash():
        assert os.getpid() != test_pid, "the signal would kill the test process"
        os.kill(os.getpid(), signal_number)

    dag.task(name="fine", parallel=True)(lambda: 1)
    with pytest.raises(RuntimeError, match=message):
        dag.run()
    assert (dag["crash"].state, dag["fine"].state) == ("failed", "ran")
    assert message in dag["crash"].reason


def test_option_of_library_that_worker_has_not_imported_is_transferred(shell):
    import sklearn

    with sklearn.config_context():
        shell.run_all(
            "import sklearn\nsklearn.set_config(assume_finite=True)\n"
            "%%task read parallel\nimport os\nprocess_id = os.getpid()\n---\nprocess_id"
        )
    assert shell.ipython.user_ns["process_id"] != os.getpid()


def test_worker_error_keeps_class_and_traceback():
    class CustomError(Exception):
        pass

    dag = nbdag.Dag()

    @dag.task(parallel=True)
    def check():
        raise CustomError("no")

    with pytest.raises(CustomError) as raised:
        dag.run()
    assert raised.traceback[-1].name == "check"


def test_workers_are_reused_and_stop_when_idle():
    dag = nbdag.Dag()
    dag.task(name="pid", parallel=True)(lambda: os.getpid())
    pid = dag.run("pid")
    assert dag.run("pid", force=True) == pid, dag.engine.get_status("pid").notes
    get_process_pool().stop_idle_workers()
    assert has_process_exited(pid)


def test_variable_that_library_sets_on_import_keeps_task_in_worker():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KMP_")}
    write_notebook("import threadpoolctl\n%%task count parallel\nlen(threadpoolctl.threadpool_info())")
    assert " · in a worker" in run_nbdag("run", "nb.ipynb", env=environment).stderr


def test_module_stub_keeps_only_importing_tasks_local():
    write_notebook("""
        import sys, types
        sys.modules["colorsys"] = types.SimpleNamespace(ONE_THIRD=7)
        %%task loop parallel
        total = len(list(range(3)))
        %%task use parallel
        from colorsys import ONE_THIRD
        print(ONE_THIRD)
        %%task use_by_name parallel
        print(__import__("colorsys").ONE_THIRD)
        """)
    completed = run_nbdag("run", "nb.ipynb")
    assert completed.stdout == "7\n7\n"
    worker_tasks = [line.split()[1] for line in completed.stderr.splitlines() if " · in a worker" in line]
    assert worker_tasks == ["loop"]
