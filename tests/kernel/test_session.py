"""Task cells behave like ordinary cells in a real kernel."""

import random
import threading

import pytest

from tests.support.kernel import KernelDriver
from tests.support.notebook_driver import split_cells, strip_headers

NOTEBOOK_SOURCE = """
%%task set_up
import asyncio, sys
import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, display
from tqdm import tqdm
%%task frame
df = pd.DataFrame({"a": [1, None, 3]})
df.dropna(inplace=True)
print("rows", len(df))
display(HTML("<b>hi</b>"))
df
# task: plot
plt.plot(df.a);
%%task waits
await asyncio.sleep(0)
total = sum(n for n in tqdm(range(3), file=sys.stderr))
total
%%task magics
%precision 2
here = %pwd
lines = !echo hello
lines[0], 1 / 3
%%task underscore
_
"""


def summarize_outputs(outputs):
    return [(output.stdout, output.displays, output.error_name) for output in outputs]


def test_headers_preserve_outputs_when_run_and_restored(kernel, tmp_path_factory):
    with KernelDriver(tmp_path_factory.mktemp("plain"), load="pass") as plain_kernel:
        expected = summarize_outputs(plain_kernel.run_all(strip_headers(split_cells(NOTEBOOK_SOURCE))))
    assert summarize_outputs(kernel.run_all(NOTEBOOK_SOURCE)) == expected
    kernel.restart()
    assert summarize_outputs(kernel.run_all()) == expected
    assert {kernel.get_states()[task] for task in ("frame", "plot", "waits")} == {"cached"}


def test_stdout_streams_and_interrupt_leaves_engine_usable(kernel):
    source = "%%task slow\nimport time\nx = 1\nprint('started', flush=True)\ntime.sleep(600)"
    output = kernel.execute(source, "slow", on_output=lambda _: kernel.manager.interrupt_kernel())
    assert (output.error_name, kernel.get_states()) == ("KeyboardInterrupt", {"slow": "cancelled"})
    kernel.execute(source.replace("600", "0"), "slow")
    assert kernel.get_states() == {"slow": "ran"}


def test_random_interrupts_leave_kernel_usable(kernel):
    cells = [f"%%task t{n}\nxs = [*xs, {n}]\nbox.append(len(xs))" for n in range(40)]
    kernel.run_all(["xs, box = [], []", *cells])
    delay_generator = random.Random(0)
    stopped, infinite_loop_source = threading.Event(), "print(flush=True)\nwhile True:\n    %dag run --force"

    def interrupt_until_stopped():
        """Repeat the interrupt, because Python discards one that arrives in a weakref callback."""
        kernel.manager.interrupt_kernel()
        while not stopped.wait(3):
            kernel.manager.interrupt_kernel()

    for _ in range(12):
        stopped.clear()
        timer = threading.Timer(delay_generator.uniform(0.005, 0.06), interrupt_until_stopped)
        try:
            kernel.execute(infinite_loop_source, on_output=lambda _, t=timer: t.start())
        finally:
            stopped.set()
        timer.join()
    assert [output for output in kernel.run_all() if output.error_name] == []
    assert kernel.evaluate_literal("xs, box") == (list(range(40)), list(range(1, 41)))


@pytest.mark.parametrize("cell", ["%%task a map=i:unbound\ni", "import nbdag\nnbdag.current().run('nope')"])
def test_usage_error_has_no_nbdag_frames(kernel, cell):
    (output,) = kernel.run_all(cell)
    assert output.error_name and ".py" not in output.traceback


def test_future_import_applies_to_later_cells(shell):
    shell.write_cells("%%task first\nfrom __future__ import annotations\n---\ndef later(x: Undefined): ...")
    for _ in "cold", "restored":
        assert not shell.run_all()[-1].error_name
        shell.restart()


def test_task_that_calls_input_is_not_cached(kernel):
    kernel.write_cells("%%task ask\ninput('name? ')")
    for name in ("Ada", "Grace"):
        kernel.input_replies = [name]
        assert kernel.run_cell("ask").displays == [repr(name)]


@pytest.mark.parametrize(
    ("body", "error"), [("x = 1\nx / 0", "ZeroDivisionError"), ("x = 1\nx = (", "SyntaxError")]
)
def test_traceback_has_user_line_and_no_nbdag_frames(kernel, body, error):
    (output,) = kernel.run_all(f"%%task bad\n{body}")
    assert output.error_name == error and "line 3" in output.traceback
    assert "nbdag" not in output.traceback and "run_cell_magic" not in output.traceback


def test_task_magic_has_completions_and_help(kernel):
    kernel.run_all("%%task clean\n1")
    assert kernel.get_completions("%%task train par") == ["parallel"]
    assert kernel.get_completions("%%task train deps=cl") == ["clean"]
    assert "retries=2" in kernel.evaluate_literal("get_ipython().find_cell_magic('task').__doc__")


def test_unload_removes_all_hooks_and_workers(tmp_path):
    hook_state_expression = """(
        [len(each) for each in ip.events.callbacks.values()], ip.transform_cell.__qualname__,
        len(ip.ast_transformers), len(ip.Completer.custom_matchers),
        'task' in ip.magics_manager.magics['cell'], 'dag' in ip.magics_manager.magics['line'],
        id(os.stat), id(open), id(random.seed), id(type(os.environ).__getitem__), sorted(vars(sys.stdout)),
        psutil.Process().children(), ip.builtin_trap._nested_level,
    )"""
    with KernelDriver(tmp_path, load="import os, psutil, random, sys\nip = get_ipython()") as kernel:
        initial_state = kernel.evaluate_repr(hook_state_expression)
        kernel.run_all("%load_ext nbdag\n%%task a\nx = os.listdir()\n---\n%reload_ext nbdag\n%%task b\ny = x")
        kernel.execute("%%task c parallel\nz = y")
        assert kernel.evaluate_literal("z") and kernel.get_states()["b"] == "ran"
        kernel.execute("%unload_ext nbdag")
        assert kernel.evaluate_repr(hook_state_expression) == initial_state
        assert kernel.evaluate_literal("y") == kernel.evaluate_literal("x")


def test_autoreload_invalidates_task(kernel, tmp_path):
    module = tmp_path / "tools.py"
    module.write_text("def answer(): return 1\n")
    kernel.run_all("%load_ext autoreload\n%autoreload 2\nfrom tools import answer\n%%task a\nanswer()")
    module.write_text("def answer(): return 1000\n")
    assert kernel.run_cell("a").displays == ["1000"]


def test_time_debug_and_interactive_figures_work_with_tasks(kernel):
    outputs = kernel.run_all("""
        %matplotlib widget
        import matplotlib.pyplot as plt
        %%task timed
        %%time
        x = 41
        %%task draw
        plt.subplots()[1].plot([x]);
        %%task bad
        def check(n): raise ValueError
        check(x)
    """)
    assert "Wall time" in outputs[1].stdout and len(outputs[2].displays) == 1
    kernel.input_replies = ["p n + 1", "q"]
    assert "42" in kernel.execute("%debug").stdout
    assert len(kernel.run_cell("draw").displays) == 1
    assert kernel.get_states()["draw"] == "ran"  # a live figure cannot be replayed
