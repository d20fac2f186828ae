"""A task during which an interrupt arrived is cancelled and not stored, even if it handled the interrupt."""

import contextlib
import itertools
import os
import signal
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nbdag
from nbdag.core import interrupts
from nbdag.core.interrupts import InterruptibleBlock, defer_interrupts, was_interrupted
from nbdag.core.requests import RunRequest
from nbdag.kernel.session import get_current_session
from nbdag.observe import audit_hooks, execution_trace
from tests.support import command_line

pytestmark = command_line.requires_posix

SETUP = "import signal\nfrom signal import SIGINT, raise_signal"
INTERRUPTING_VALUE = f"""import os
{SETUP}
class Value:
    def __reduce__(self):
        if os.path.exists("should_interrupt"):
            os.remove("should_interrupt")
            raise_signal(SIGINT)
        return Value, ()"""
CATCH = "try:\n    raise_signal(SIGINT)\nexcept KeyboardInterrupt:\n    pass"
AWAIT = """import asyncio
try:
    print("started", flush=True)
    while True:  # ipykernel's SIGINT handler does not wake an idle event loop
        await asyncio.sleep(0.01)
except asyncio.CancelledError:
    pass"""
BODIES = {
    "catch": CATCH,
    "convert": CATCH.replace("pass", "raise ValueError"),
    "own_handler": "previous = signal.signal(SIGINT, lambda *_: None)\nraise_signal(SIGINT)\n"
    "signal.signal(SIGINT, previous)",
}


@pytest.fixture(autouse=True)
def extend_deferral(monkeypatch):
    """System load must not end a deferral."""
    monkeypatch.setattr(interrupts, "MAX_DEFERRAL_SECONDS", 60)


@pytest.fixture(autouse=True)
def restore_handler():
    yield
    signal.signal(signal.SIGINT, signal.default_int_handler)


def interrupt_and_catch():
    with pytest.raises(KeyboardInterrupt), InterruptibleBlock():
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_handled_interrupt_cancels_task_without_retry(shell, body):
    shell.write_cells([SETUP, f"%%task fit cache=on retries=2\nepochs = 2\nprint('attempt')\n{body}"])
    for _ in range(2):
        output = shell.run_all()[-1]
        assert (output.error_name, output.stdout) == ("KeyboardInterrupt", "attempt\n")
        assert (shell.get_states(), shell.evaluate_literal("epochs")) == ({"fit": "cancelled"}, 2)
        engine = get_current_session().engine
        assert engine.store.get_newest_entry(engine.scope, "fit") is None
        shell.restart()


def test_handled_interrupt_ends_run(shell):
    shell.write_cells([SETUP, f"%%task fit\nx = 1\n{CATCH}", "%%task child\ny = x", "%%task other\nz = 1"])
    assert get_current_session().engine.run(RunRequest(includes_plain_cells=True)).interrupted
    assert {"x", "y", "z"} & shell.ipython.user_ns.keys() == {"x"}
    assert shell.run_cell("other").error_name == ""


def test_handled_interrupt_in_replayed_plain_cell_ends_run(shell):
    shell.write_cells([SETUP, f"x = 1\n{CATCH}", "%%task child\ny = x"])
    report = get_current_session().engine.run(RunRequest(includes_plain_cells=True))
    assert (report.interrupted, "y" in shell.ipython.user_ns) == (True, False)
    assert get_current_session().engine.get_status(report.replayed_cells[-1]).state == "cancelled"


def test_handled_interrupt_ends_map_and_item_is_not_stored(shell):
    body = f"print(item)\nif item == 2:\n{textwrap.indent(CATCH, '    ')}\nitem"
    shell.write_cells([f"{SETUP}\nitems = [1, 2, 3]", f"%%task each map=item:items cache=on\n{body}"])
    engine = get_current_session().engine
    for _ in range(2):
        assert engine.run(RunRequest(includes_plain_cells=True, worker_count=1)).interrupted
        assert "".join(output["text"] for output in engine.get_cell_outputs("each")) == "1\n2\n"
        assert engine.get_status("each").state == "cancelled"


def test_interrupt_handled_in_worker_cancels_task_without_retry(shell):
    body = f"with open('attempts', 'a') as log: log.write('x')\n{BODIES['own_handler']}"
    shell.run_all([SETUP, f"%%task fit parallel retries=2\n{body}"])
    assert (shell.get_states(), Path("attempts").read_text()) == ({"fit": "cancelled"}, "x")


@pytest.mark.parametrize("body", ["!echo started; sleep 600", AWAIT], ids=["shell_command", "await"])
def test_kernel_interrupt_cancels_task_that_handles_it(kernel, body):
    def interrupt_once_started(text):
        if "started" in text:
            kernel.manager.interrupt_kernel()

    output = kernel.execute(f"%%task slow ttl=1h\n{body}\nx = 1", "slow", on_output=interrupt_once_started)
    assert (output.error_name, kernel.get_states()) == ("KeyboardInterrupt", {"slow": "cancelled"})
    assert kernel.evaluate_literal("x") == 1


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_command_line_run_exits_as_interrupted(name):
    body = CATCH.replace("SIGINT", f"signal.{name}")
    command_line.write_notebook(f"{SETUP}\n%%task fit\n{body}\n%%task other\nx = 1")
    result = command_line.run_nbdag("run", "nb.ipynb", "--json", status=130)
    assert command_line.parse_task_states(result) == {"fit": "cancelled", "other": "cancelled"}


def test_decorated_task_calls_user_handler_and_raises():
    received = []

    def handler(signal_number, _):
        received.append(signal_number)

    dag = nbdag.Dag()

    @dag.task()
    def fit():
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, handler)
    with pytest.raises(KeyboardInterrupt):
        dag.run(fit)
    assert (received, dag["fit"].state) == ([signal.SIGINT], "cancelled")
    assert signal.getsignal(signal.SIGINT) is handler


def test_defer_interrupts_hides_wrapper_and_keeps_new_handler():
    with defer_interrupts():
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.signal(signal.SIGINT, print) is signal.default_int_handler
    assert signal.getsignal(signal.SIGINT) is print


def test_ignored_signal_is_not_an_interrupt():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with defer_interrupts():
        signal.raise_signal(signal.SIGINT)
        assert not was_interrupted()


def test_interrupt_reaches_enclosing_block_but_not_later_ones():
    with defer_interrupts():
        with defer_interrupts():
            interrupt_and_catch()
        assert was_interrupted()
    with defer_interrupts():
        assert not was_interrupted()


def test_interrupt_does_not_cancel_run_in_another_thread():
    dag = nbdag.Dag()

    @dag.task()
    def answer():
        return 42

    with defer_interrupts(), ThreadPoolExecutor() as pool:
        interrupt_and_catch()
        assert pool.submit(dag.run, answer).result() == 42


def test_deferred_interrupt_is_delivered_at_end_of_block():
    steps = []
    with pytest.raises(KeyboardInterrupt), defer_interrupts():
        signal.raise_signal(signal.SIGINT)
        steps.append(was_interrupted())
    assert steps == [False]


def test_deferred_interrupt_is_delivered_before_interruptible_block():
    with defer_interrupts():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt), InterruptibleBlock():
            pytest.fail("the block ran")
        assert was_interrupted()


def test_repeated_interrupt_is_not_deferred():
    with defer_interrupts():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_deferred_interrupt_is_delivered_after_a_timeout(monkeypatch):
    monkeypatch.setattr(interrupts, "MAX_DEFERRAL_SECONDS", 0.01)
    with defer_interrupts(), pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
        time.sleep(60)


@pytest.mark.parametrize("later_cells", [[], ["%%task child\ny = 1"]], ids=["last task", "earlier task"])
def test_interrupt_while_result_is_stored_ends_run_and_keeps_result(shell, later_cells):
    shell.write_cells([INTERRUPTING_VALUE, "%%task fit cache=on\nvalue = Value()", *later_cells])
    Path("should_interrupt").touch()
    assert get_current_session().engine.run(RunRequest(includes_plain_cells=True)).interrupted
    assert (
        list(shell.get_states().items()) == [("fit", "ran"), ("child", "cancelled")][: 1 + len(later_cells)]
    )


@pytest.mark.parametrize("statement", ["pass", "await asyncio.sleep(0)"])
def test_interrupt_while_result_is_stored_fails_the_cell(kernel, statement):
    kernel.execute(f"import asyncio\n{INTERRUPTING_VALUE}", "setup")
    Path("should_interrupt").touch()
    output = kernel.execute(f"%%task fit\n{statement}\nvalue = Value()", "fit")
    assert (output.error_name, kernel.get_states()) == ("KeyboardInterrupt", {"fit": "ran"})


def test_command_line_run_reports_an_interrupt_while_the_last_result_is_stored():
    command_line.write_notebook(f"{INTERRUPTING_VALUE}\n%%task fit\nvalue = Value()")
    Path("should_interrupt").touch()
    result = command_line.run_nbdag("run", "nb.ipynb", "--json", status=130)
    assert command_line.parse_task_states(result) == {"fit": "ran"}


def test_interrupt_stops_the_generator_of_a_map(shell):
    pages = "def list_pages():\n    raise_signal(SIGINT)\n    open('finished', 'w').close()\n    yield 1"
    shell.write_cells([f"{SETUP}\n{pages}\nitems = list_pages()", "%%task each map=item:items\nitem"])
    assert get_current_session().engine.run(RunRequest(includes_plain_cells=True)).interrupted
    assert not Path("finished").exists()


def get_installed_hooks():
    return [*audit_hooks._subscriptions, *execution_trace._active_traces, sys.stdout, sys.stderr]


def interrupt_at_call(call_index, package):
    """Raise SIGINT at the call with `call_index`, among the later calls of the functions in `package`."""
    countdown = itertools.count(-call_index)

    def count_call(frame, event, _argument):
        if (
            event == "call"
            and frame.f_globals.get("__name__", "").startswith(package)
            and not next(countdown)
        ):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(count_call)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from interrupted finalizers
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("runs_plain_cell", [False, True], ids=["tasks", "plain_cell"])
def test_interrupt_at_any_call_leaves_the_engine_usable(shell, runs_plain_cell):
    Path("step.txt").write_text("1")
    tasks = [f"%%task t{n}\nxs = [*xs, {n}]\nbox.append(int(open('step.txt').read()))" for n in range(2)]
    shell.run_all(["xs, box = [], []", *tasks])
    engine, initial_hooks = get_current_session().engine, get_installed_hooks()
    for call_index in itertools.count(0, 6):
        interrupt_at_call(call_index, "nbdag.observe." if runs_plain_cell else "nbdag.")
        with contextlib.suppress(KeyboardInterrupt):
            if runs_plain_cell:
                shell.ipython.run_cell(shell.cells[0], store_history=True, cell_id="cell-0")
            else:
                engine.run(RunRequest(force=True))
        was_reached = not sys.getprofile()
        sys.setprofile(None)
        assert get_installed_hooks() == initial_hooks, call_index
        assert [output.traceback for output in shell.run_all() if output.error_name] == [], call_index
        assert shell.evaluate_literal("xs, box") == ([0, 1], [1, 1]), call_index
        if not was_reached:
            break
    assert call_index > (30 if runs_plain_cell else 1000)
